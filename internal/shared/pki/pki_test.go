package pki

import (
	"bytes"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4/jwt"

	"toolremit.dev/toolremit/internal/testutil"
)

var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func isPublished(keys *SigningKeys, id string) bool {
	set := keys.PublicKeySet()
	return len(set.Key(id)) == 1
}

func TestSigningKeysOverlap(t *testing.T) {
	keys := testutil.Must(NewSigningKeys(startTime))(t)
	signers := map[string]bool{}
	const step = 20 * time.Minute
	for now := startTime; now.Before(startTime.Add(70 * 24 * time.Hour)); now = now.Add(step) {
		before := keys
		keys = testutil.Must(keys.Rotate(now, false))(t)
		if keys != before {
			keys = testutil.Must(ParseSigningKeys(testutil.Must(keys.Marshal())(t)))(t)
		}
		signers[keys.KeyID(now)] = true
		if !isPublished(before, keys.KeyID(now)) {
			t.Fatalf("at %v the active key was not in the previous key set, expected it to be prepublished", now)
		}
		if !isPublished(keys, before.KeyID(now.Add(-step))) {
			t.Fatalf("at %v the key of an unexpired token is not published, expected it in the key set", now)
		}
	}
	if len(signers) != 3 || len(keys.keys) != 1 {
		t.Errorf("%d keys signed and %d remain, expected 3 and 1", len(signers), len(keys.keys))
	}
}

func TestForcedRotationReplacesPendingKeys(t *testing.T) {
	now := startTime.Add(signingPeriod - time.Hour)
	planned := testutil.Must(testutil.Must(NewSigningKeys(startTime))(t).Rotate(now, false))(t)
	old := planned.KeyID(now)
	pendingID := planned.KeyID(now.Add(prepublishPeriod))
	forced := testutil.Must(planned.Rotate(now, true))(t)
	if forced.KeyID(now) != old || forced.KeyID(now.Add(forcedPrepublishPeriod)) == old ||
		isPublished(forced, pendingID) {
		t.Error("expected the old key to sign until a new one is active, and the pending key to be removed")
	}
	if isPublished(testutil.Must(forced.Rotate(now.Add(time.Hour), false))(t), old) {
		t.Error("the old key is still published after its tokens expired, expected its removal")
	}
}

func TestOIDCLibraryVerifiesTokens(t *testing.T) {
	keys := testutil.Must(NewSigningKeys(time.Now()))(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keys.Handler("http://"+r.Host).ServeHTTP(w, r)
	}))
	defer server.Close()
	claims := jwt.Claims{
		Issuer:   server.URL,
		Audience: jwt.Audience{"crm"},
		Expiry:   jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}
	verifier := testutil.Must(oidc.NewProvider(t.Context(), server.URL))(t).Verifier(&oidc.Config{ClientID: "crm"})
	if _, err := verifier.Verify(t.Context(), testutil.Must(keys.Sign(time.Now(), claims))(t)); err != nil {
		t.Error(err)
	}
	if !keys.PublicKeySet().Keys[0].IsPublic() {
		t.Error("PublicKeySet contains a private key, expected only public keys")
	}
}

func TestCorruptKeysAreRejected(t *testing.T) {
	for _, data := range []string{"", "[]", "{}", `[{"key":{"kty":"oct","k":"AA"}}]`} {
		if _, err := ParseSigningKeys([]byte(data)); err == nil {
			t.Errorf("%q was accepted, expected an error", data)
		}
	}
	if _, err := ParseAuthority(nil); err == nil {
		t.Error("ParseAuthority(nil) succeeded, expected an error")
	}
}

func verifyChain(t *testing.T, pair KeyPair, bundle []byte, host string, now time.Time) error {
	options := x509.VerifyOptions{
		DNSName:       host,
		CurrentTime:   now,
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
	}
	options.Roots.AppendCertsFromPEM(bundle)
	options.Intermediates.AppendCertsFromPEM(pair.Certificate)
	_, err := testutil.Must(decodeCertificates(pair.Certificate))(t)[0].Verify(options)
	return err
}

func TestAuthorityOverlap(t *testing.T) {
	hosts := []string{"manager.example.com", "127.0.0.1"}
	first := testutil.Must(NewAuthority(startTime))(t)
	oldPair := testutil.Must(first.Renew(KeyPair{}, hosts, startTime))(t)
	third := testutil.Must(testutil.Must(first.Rotate(startTime, true))(t).Rotate(startTime, true))(t)
	third = testutil.Must(ParseAuthority(testutil.Must(third.Marshal())(t)))(t)
	newPair := testutil.Must(third.Renew(oldPair, hosts, startTime))(t)

	if err := verifyChain(t, newPair, first.EncodeBundle(), hosts[0], startTime); err != nil {
		t.Errorf("a client that missed two rotations: %v", err)
	}
	if err := verifyChain(t, oldPair, third.EncodeBundle(), hosts[1], startTime); err != nil {
		t.Errorf("a server that missed two rotations: %v", err)
	}
	later := startTime.Add(trustOverlap)
	pruned := testutil.Must(third.Rotate(later, false))(t)
	if verifyChain(t, oldPair, pruned.EncodeBundle(), hosts[0], later) == nil {
		t.Error("the replaced root is still trusted after trustOverlap, expected a verification error")
	}
	if err := verifyChain(t, newPair, pruned.EncodeBundle(), hosts[0], later); err != nil {
		t.Error(err)
	}
}

func TestRenewalHappensOnlyWhenDue(t *testing.T) {
	hosts := []string{"manager.example.com"}
	authority := testutil.Must(NewAuthority(startTime))(t)
	pair := testutil.Must(authority.Renew(KeyPair{}, hosts, startTime))(t)
	isRenewed := func(hosts []string, after time.Duration) bool {
		return !bytes.Equal(testutil.Must(authority.Renew(pair, hosts, startTime.Add(after)))(t).Key, pair.Key)
	}
	if isRenewed(hosts, servingLifetime/3) || !isRenewed(hosts, servingLifetime/2) ||
		!isRenewed([]string{"other.example.com"}, 0) {
		t.Error("expected renewal at half the lifetime and for a new host, and not before")
	}
	if testutil.Must(authority.Rotate(startTime.Add(authorityLifetime/3), false))(t) != authority ||
		testutil.Must(authority.Rotate(startTime.Add(authorityLifetime/2), false))(t).root == authority.root {
		t.Error("expected a new root at half the lifetime, and not before")
	}
}
