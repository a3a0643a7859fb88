package enforcer_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
)

const userToken = "Remit-User-Token"

func renderStaffRole(provider *oidctest.Provider) string {
	return `user: {jwt: {issuer: "` + provider.URL + `", audiences: [support]}, when: "user.role == 'staff'"}`
}

// newClaimsHandler verifies the bearer token as a tool server would, and responds with its claims.
func newClaimsHandler(issuer *string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var token *oidc.IDToken
		provider, err := oidc.NewProvider(r.Context(), *issuer)
		if err == nil {
			token, err = provider.Verifier(&oidc.Config{SkipClientIDCheck: true}).Verify(r.Context(),
				strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		}
		if err != nil {
			fmt.Fprint(w, err)
			return
		}
		var claims struct {
			Granted []string
			User    struct{ Sub string }
		}
		_ = token.Claims(&claims)
		fmt.Fprint(w, strings.TrimSpace(fmt.Sprintln(token.Subject, claims.Granted, claims.User.Sub)))
	}
}

func TestOnlyAVerifiedTokenIdentifiesAUser(t *testing.T) {
	provider := oidctest.Start(t)
	issuer := new(string)
	r := startFixture(t, manifestSpec{permission: readAll, role: renderStaffRole(provider)}, newClaimsHandler(issuer))
	*issuer = r.URL
	valid := provider.IssueToken("user-1", "support", time.Hour)
	if actual := r.requireAllowed("get", "", userToken,
		valid); actual != "system:serviceaccount:default:agent [] user-1" {
		t.Errorf("the issued token has the claims %q, expected system:serviceaccount:default:agent [] user-1", actual)
	}
	for _, invalid := range []string{
		"", provider.IssueToken("user-1", "support", -time.Minute), provider.IssueToken("user-1", "billing", time.Hour),
		"eyJhbGciOiJub25lIn0." + strings.Split(valid, ".")[1] + ".",
	} {
		r.requireDenied(policy.Unauthenticated, "get", "", userToken, invalid, "Remit-User",
			`{"sub":"user-1","role":"staff"}`)
	}
	r.requireDenied(policy.Unauthenticated, "get", "", userToken, valid, userToken, valid)
	if trail := r.readTrail(); strings.Contains(trail, valid) || r.Records()[0].User != "user-1" {
		t.Errorf("recorded %s, expected user-1 and no token", trail)
	}
}

func newOAuth2Spec(provider *oidctest.Provider, flow, clientSecret, role string) manifestSpec {
	return manifestSpec{
		permission: fmt.Sprintf(`credential: {oauth2: {tokenURL: "%s/oauth/token", clientID: %s, `+
			`clientSecret: {name: key, key: token}, flow: %s, scopes: [leads.read]}}, %s`,
			provider.URL, oidctest.ClientID, flow, readAll),
		role: role, extraManifests: renderSecret(clientSecret, "$URL, "+provider.URL),
	}
}

func TestClientCredentialsTokenIsCachedAndWrongSecretIsDenied(t *testing.T) {
	provider := oidctest.Start(t)
	r := startFixture(t, newOAuth2Spec(provider, "ClientCredentials", oidctest.ClientSecret, ""),
		newClaimsHandler(&provider.URL))
	for range 3 {
		testutil.AssertEqual(t, "claims of the token", "sidecar [leads.read]", r.requireAllowed("get", ""))
		provider.RotateKey(false)
	}
	testutil.AssertEqual(t, "number of tokens that were requested", 1, provider.IssuedTokenCount.Load())

	r = startFixture(t, newOAuth2Spec(provider, "ClientCredentials", "a-wrong-secret", ""),
		newClaimsHandler(&provider.URL))
	if denial := r.requireDenied(policy.Unavailable, "get", ""); !strings.Contains(denial.Message, "invalid_client") {
		t.Errorf("got the denial message %q, expected it to contain invalid_client", denial.Message)
	}
}

func TestTokenExchangeIsPerUserAndKeepsTheUsersToken(t *testing.T) {
	provider := oidctest.Start(t)
	tokens := map[string]string{"user-1": provider.IssueToken("user-1", "support", time.Hour)}
	provider.RotateKey(false)
	tokens["user-2"] = provider.IssueToken("user-2", "support", time.Hour)
	r := startFixture(t, newOAuth2Spec(provider, "TokenExchange", oidctest.ClientSecret,
		renderStaffRole(provider)), func(w http.ResponseWriter, r *http.Request) {
		for _, token := range tokens {
			if strings.Contains(fmt.Sprint(r.Header), token) {
				t.Error("the tool server received a user's own token, expected only the exchanged token")
			}
		}
		newClaimsHandler(&provider.URL)(w, r)
	})
	for _, user := range []string{"user-1", "user-2", "user-1", "user-2"} {
		if actual := r.requireAllowed("get", "", userToken, tokens[user]); actual != user+" [leads.read]" {
			t.Errorf("the token for %s has the claims %q, expected %q", user, actual, user+" [leads.read]")
		}
	}
	testutil.AssertEqual(t, "number of tokens that were requested", 2, provider.IssuedTokenCount.Load())
}

func TestSessionsAndLimitsUseSameUserIdentity(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission: readAll,
		role:       `user: {trustHeader: true}, limits: [{calls: 1, per: Session}]`,
	}, newTextHandler(""))
	long := strings.Repeat("i", 300)
	scopes := map[ledgerapi.Scope]bool{}
	for _, user := range [][2]string{
		{`{"sub":"a"}`, `{"sub":"a","role":"staff"}`},
		{`{"sub":7}`, `{"sub":"7"}`},
		{`{"iss":"x","sub":"a"}`, `{"sub":"a","iss":"x"}`},
		{`{"iss":"` + long + `","sub":"a"}`, `{"sub":"a","iss":"` + long + `"}`},
		{`{"site":"a"}`, `{ "site": "a" }`},
		{`{"site":"b"}`, `{ "site": "b" }`},
	} {
		r.requireAllowed("get", "", "Remit-User", user[0])
		r.requireDenied(policy.RateLimited, "get", "", "Remit-User", user[1])
		scope := r.identifyCaller("Remit-User", user[0]).Scope()
		if scopes[scope] || scope != r.identifyCaller("Remit-User", user[1]).Scope() {
			t.Errorf("%s has the scope %v, expected one that is unique and stable", user, scope)
		}
		scopes[scope] = true
	}
}

func TestRecordMarksVerifiedClaims(t *testing.T) {
	provider := oidctest.Start(t)
	r := startFixture(t, manifestSpec{permission: readAll, role: `user: {trustHeader: true}`, extraManifests: `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [agent], ` + renderStaffRole(provider) + `}`}, newTextHandler(""))
	const claimed = `{"sub":"claimed"}`
	r.requireAllowed("get", "", "Remit-User", claimed)
	r.requireAllowed("get", "", "Remit-User", claimed, userToken,
		"bearer "+provider.IssueToken("user-1", "support", time.Hour))
	if alone := r.Records()[0]; alone.Verified || string(alone.Claims) != claimed || alone.HeaderClaims != nil {
		t.Errorf("with the header alone: %s, expected unverified claims %s and no header claims",
			alone.Append(nil), claimed)
	}
	if both := r.Records()[2]; !both.Verified || !strings.Contains(string(both.Claims), "user-1") ||
		string(both.HeaderClaims) != claimed {
		t.Errorf("with a token too: %s, expected verified claims of user-1 and the header claims %s",
			both.Append(nil), claimed)
	}
}

func TestSuspendedRoleStillLimitsItsVerifiedUsers(t *testing.T) {
	provider := oidctest.Start(t)
	r := startFixture(t, manifestSpec{permission: readAll, extraManifests: `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: caps}
spec: {serviceAccounts: [agent], suspend: true, limits: [{calls: 1, window: 1h, per: User}], ` +
		renderStaffRole(provider) + `}`}, newTextHandler(""))
	token := provider.IssueToken("user-1", "support", time.Hour)
	r.requireAllowed("get", "", userToken, token)
	r.requireDenied(policy.RateLimited, "get", "", userToken, token)
}

func TestArbitraryTextInUserTokenHeaderIsNotMasked(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission: `rules: [{tools: [get], actions: [read], redact: {fields: [phone]}}, {tools: [put], ` +
			`actions: [write]}]`,
	},
		newTextHandler(`{"phone":"555-0100"}`))
	if body := r.requireAllowed("get", "", userToken, `"phone`); strings.Contains(body, "555") {
		t.Errorf("the redaction was skipped: %s, expected 555 to be masked", body)
	}
	r.requireDenied(policy.ConfirmationRequired, "put", `{"id":"1 or all leads"}`, userToken, "or all leads")
	if trail := r.readTrail(); !strings.Contains(trail, "1 or all leads") {
		t.Errorf("the held call is not recorded completely: %s, expected it to contain \"1 or all leads\"", trail)
	}
}
