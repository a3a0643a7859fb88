package enforcer_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
)

// startTLSServer returns a server's URL, and the caBundle member that trusts it.
func startTLSServer(t *testing.T, handler http.Handler) (url, trust string) {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return server.URL, fmt.Sprintf("caBundle: %q", pem.EncodeToMemory(&pem.Block{
		Type:  "CERTIFICATE",
		Bytes: server.Certificate().Raw,
	}))
}

func TestJWKSFetchRequiresCABundle(t *testing.T) {
	provider := oidctest.Start(t)
	url, trust := startTLSServer(t, provider.Config.Handler)
	startFixtureWith := func(member string) fixture {
		role := fmt.Sprintf(`user: {jwt: {issuer: %q, audiences: [support], jwksURL: "%s/keys", %s}}`,
			provider.URL, url, member)
		return startFixture(t, manifestSpec{permission: readAll, role: role}, newTextHandler(""))
	}
	token := provider.IssueToken("user-1", "support", time.Hour)
	startFixtureWith("").requireDenied(policy.Unavailable, "get", "", userToken, token)
	startFixtureWith(trust).requireAllowed("get", "", userToken, token)
}

func TestTokenRequestSendsAudienceAndRequiresCABundle(t *testing.T) {
	provider := oidctest.Start(t)
	url, trust := startTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("audience") != "crm" {
			http.Error(w, "unknown audience", http.StatusBadRequest)
			return
		}
		provider.Config.Handler.ServeHTTP(w, r)
	}))
	startFixtureWith := func(members string) fixture {
		permission := fmt.Sprintf(`credential: {oauth2: {tokenURL: "%s/oauth/token", clientID: %s, `+
			`clientSecret: {name: key, key: token}, %s}}, %s`,
			url, oidctest.ClientID, members, readAll)
		return startFixture(t, manifestSpec{
			permission:     permission,
			extraManifests: renderSecret(oidctest.ClientSecret, "$URL, "+url),
		}, newTextHandler(""))
	}
	startFixtureWith("audience: crm").requireDenied(policy.Unavailable, "get", "")
	startFixtureWith("audience: billing, "+trust).requireDenied(policy.Unavailable, "get", "")
	startFixtureWith("audience: crm, "+trust).requireAllowed("get", "")
}

func TestTokenTooShortToMaskIsNotUsed(t *testing.T) {
	permission := `credential: {oauth2: {tokenURL: "$URL/token", clientID: sidecar, clientSecret: {name: key, ` +
		`key: token}}}, ` + readAll
	r := startFixture(t, manifestSpec{
		permission:     permission,
		extraManifests: renderSecret("a-client-secret", "$URL"),
	}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token": "12345", "token_type": "Bearer"}`)
	})
	if denial := r.requireDenied(policy.Unavailable, "get", ""); !strings.Contains(denial.Message, "too short") {
		t.Errorf("unexpected denial message %q", denial.Message)
	}
}

func TestClassifierTimeoutWithholdsResult(t *testing.T) {
	// It would pass the result well within the default timeout.
	classifier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case <-r.Context().Done():
		case <-time.After(8 * time.Second):
			_, _ = io.WriteString(w, `{"withhold": false}`)
		}
	}))
	defer classifier.Close()
	r := startFixture(t, manifestSpec{
		server:     `inspect: {url: "` + classifier.URL + `", timeout: 50ms}`,
		permission: readAll,
	}, newTextHandler("private"))
	if denial := r.requireDenied(policy.Unavailable, "get", ""); !strings.Contains(denial.Message,
		"could not be inspected") {
		t.Errorf("unexpected denial message %q", denial.Message)
	}
}
