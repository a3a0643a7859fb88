package jwtverify

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
)

func allowAnyURL(string) bool { return true }

func newDiscoverySpec(provider *oidctest.Provider) v1alpha1.JWT {
	return v1alpha1.JWT{Issuer: provider.URL, Audiences: []string{"other", "support"}}
}

func TestKeysLoadFromDiscoveryURLOrInlineJWKS(t *testing.T) {
	provider := oidctest.Start(t)
	response := testutil.Must(http.Get(provider.URL + "/keys"))(t)
	keys, _ := io.ReadAll(response.Body)
	byURL := newDiscoverySpec(provider)
	inline := newDiscoverySpec(provider)
	byURL.JWKSURL = provider.URL + "/keys"
	inline.JWKS = string(keys)
	for _, spec := range []v1alpha1.JWT{newDiscoverySpec(provider), byURL, inline} {
		identity, err := New(spec, allowAnyURL).Verify(t.Context(), provider.IssueToken("user-1", "support", time.Hour),
			time.Now())
		if err != nil || identity.Subject != "user-1" || identity.Claims["role"] != "staff" {
			t.Errorf("%+v: got %+v, %v, expected the subject user-1 with the role staff", spec, identity, err)
		}
	}
}

func TestInvalidTokensAreRejected(t *testing.T) {
	provider := oidctest.Start(t)
	otherProvider := oidctest.Start(t)
	validParts := strings.Split(provider.IssueToken("user-1", "support", time.Hour), ".")
	other := strings.Split(provider.IssueToken("user-2", "support", time.Hour), ".")
	payload, _ := base64.RawURLEncoding.DecodeString(validParts[1])
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)
	signed, _ := signer.Sign(payload)
	symmetric, _ := signed.CompactSerialize()

	verifier := New(newDiscoverySpec(provider), allowAnyURL)
	for token, expected := range map[string]string{
		provider.IssueToken("user-1", "support", -time.Second):   "expired",
		provider.IssueToken("user-1", "billing", time.Hour):      "another audience",
		provider.IssueToken("", "support", time.Hour):            "lacks sub",
		otherProvider.IssueToken("user-1", "support", time.Hour): "issuer",
		validParts[0] + "." + other[1] + "." + validParts[2]:     "not signed by",
		"eyJhbGciOiJub25lIn0." + validParts[1] + ".":             "not a JWT signed with",
		symmetric: "not a JWT signed with",
	} {
		if _, err := verifier.Verify(t.Context(), token, time.Now()); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestTokenIsNotCachedPastExpiry(t *testing.T) {
	provider := oidctest.Start(t)
	verifier := New(newDiscoverySpec(provider), allowAnyURL)
	now := time.Now()
	token := provider.IssueToken("user-1", "support", 30*time.Second)
	testutil.Must(verifier.Verify(t.Context(), token, now))(t)
	if _, err := verifier.Verify(t.Context(), token, time.Now().Add(31*time.Second)); err == nil {
		t.Error("an expired token was accepted from the cache, expected an error")
	}
}

func TestKeysRotate(t *testing.T) {
	provider := oidctest.Start(t)
	verifier := New(newDiscoverySpec(provider), allowAnyURL)
	verify := func(token string, elapsed time.Duration) error {
		_, err := verifier.Verify(t.Context(), token, time.Now().Add(elapsed))
		return err
	}
	old := provider.IssueToken("user-1", "support", 3*time.Hour)
	testutil.RequireNoError(t, verify(old, 0))
	provider.RotateKey(false)
	if err := errors.Join(verify(provider.IssueToken("user-1", "support", time.Hour), 0), verify(old, 0)); err != nil {
		t.Fatalf("during the overlap: %v", err)
	}
	provider.RotateKey(true)
	if verify(old, keyRefreshInterval+time.Second) == nil {
		t.Error("a revoked key is accepted after keyRefreshInterval, expected an error")
	}
}

func TestCachedKeysExpireDuringLongOutage(t *testing.T) {
	provider := oidctest.Start(t)
	verifier := New(newDiscoverySpec(provider), allowAnyURL)
	token := provider.IssueToken("user-1", "support", 3*time.Hour)
	for _, elapsed := range []time.Duration{0, 2 * keyRefreshInterval} {
		if _, err := verifier.Verify(t.Context(), token, time.Now().Add(elapsed)); err != nil {
			t.Fatalf("after %s: %v", elapsed, err)
		}
		provider.Close()
	}
	if _, err := verifier.Verify(t.Context(), token, time.Now().Add(2*maxKeyAge)); !errors.Is(err, ErrKeysUnavailable) {
		t.Errorf("got %v, expected ErrKeysUnavailable", err)
	}
}

func TestFailingIssuerBlocksOnlyRetryingCall(t *testing.T) {
	provider := oidctest.Start(t)
	requested := make(chan struct{})
	var requests atomic.Int32
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1:
			provider.Config.Handler.ServeHTTP(w, r)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		default:
			close(requested)
			<-r.Context().Done()
		}
	}))
	defer keys.Close()
	defer keys.CloseClientConnections()
	spec := newDiscoverySpec(provider)
	spec.JWKSURL = keys.URL + "/keys"
	verifier := New(spec, allowAnyURL)
	start := time.Now()
	token := provider.IssueToken("user-1", "support", time.Hour)
	other := provider.IssueToken("user-2", "support", time.Hour)
	for _, elapsed := range []time.Duration{0, 2 * keyRefreshInterval} {
		testutil.Must(verifier.Verify(t.Context(), token, start.Add(elapsed)))(t)
	}
	//nolint:errcheck // Only the key request that it starts matters.
	go verifier.Verify(t.Context(), token,
		start.Add(3*keyRefreshInterval))
	<-requested
	failure := verifier.keys.current.Load()
	if _, err := verifier.Verify(t.Context(), other, start.Add(3*keyRefreshInterval)); err != nil ||
		verifier.keys.current.Load() != failure {
		t.Errorf("a second call waited for the issuer, or got %v, expected success without a key refresh", err)
	}
}

func TestDiscoveredJWKSURLMustMatchGuardrail(t *testing.T) {
	provider := oidctest.Start(t)
	verifier := New(newDiscoverySpec(provider), func(string) bool { return false })
	_, err := verifier.Verify(t.Context(), provider.IssueToken("user-1", "support", time.Hour), time.Now())
	if err == nil || !strings.Contains(err.Error(), "guardrail") {
		t.Errorf("got %v, expected an error that contains 'guardrail'", err)
	}
}
