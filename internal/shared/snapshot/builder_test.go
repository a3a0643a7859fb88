package snapshot_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/pki"
	policysnapshot "toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/testutil"
)

var (
	agent = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}
	now   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

const (
	crmServerSpec   = `protocol: MCP, url: "https://crm.example.com/mcp"`
	localServerSpec = `protocol: Local`
)

func newObjects(t testing.TB, server, credential string) policy.Objects {
	t.Helper()
	var objects policy.Objects
	err := yaml.UnmarshalStrict([]byte(`
Servers:
- {metadata: {name: crm}, spec: {`+server+`, tools: [{name: get, action: read}, {name: put}]}}
- {metadata: {name: payroll}, spec: {protocol: MCP, url: "https://payroll.example.com"}}
Permissions:
- {metadata: {name: read}, spec: {server: crm, credential: `+credential+`, rules: [{tools: ["*"], actions: [read]}]}}
- {metadata: {name: pay}, spec: {server: payroll}}
Roles:
- {metadata: {name: support}, spec: {serviceAccounts: [bot], permissions: [read, missing],
    user: {jwt: {issuer: "https://id.example.com", audiences: [app]}}}}
- {metadata: {name: stopped}, spec: {serviceAccounts: [bot], permissions: [pay], suspend: true}}
- {metadata: {name: finance}, spec: {serviceAccounts: [other], permissions: [pay]}}
`), &objects)
	testutil.RequireNoError(t, err)
	return objects
}

func newBuilder(t testing.TB, secret *corev1.Secret) *policysnapshot.Builder {
	t.Helper()
	keys, err := pki.NewSigningKeys(now)
	testutil.RequireNoError(t, err)
	return &policysnapshot.Builder{
		Issuer:  "https://manager.example.com",
		GetKeys: func() *pki.SigningKeys { return keys },
		GetSecret: func(namespace, name string) *corev1.Secret {
			if namespace != agent.Namespace || name != "key" {
				return nil
			}
			return secret
		},
	}
}

func TestIssuedTokens(t *testing.T) {
	builder := newBuilder(t, nil)
	snapshot, failures := builder.Build(t.Context(), agent, newObjects(t, crmServerSpec, "null"), now)
	objects := snapshot.Objects
	if len(failures) != 0 || len(objects.Roles) != 2 || len(objects.Permissions) != 2 || len(objects.Servers) != 2 ||
		len(snapshot.Credentials) != 1 {
		t.Fatalf("expected the objects of the agent's roles and one credential, got %+v and %v", objects, failures)
	}
	user := feedapi.User{Issuer: "https://id.example.com", Subject: "user-1"}
	userToken, err := builder.IssueUserToken(snapshot, "read", user, now)
	testutil.RequireNoError(t, err)
	for expectedUser, credential := range map[feedapi.User]feedapi.Credential{
		{}: snapshot.Credentials["read"], user: userToken,
	} {
		var claims struct {
			jwt.Claims
			Scope string       `json:"scope"`
			User  feedapi.User `json:"user"`
		}
		token, err := jwt.ParseSigned(credential.Value, []jose.SignatureAlgorithm{jose.ES256})
		if err != nil || token.Claims(builder.GetKeys().PublicKeySet(), &claims) != nil {
			t.Fatalf("the token does not verify: %v", err)
		}
		expected := jwt.Expected{
			Issuer: builder.Issuer, Subject: "system:serviceaccount:sales:bot",
			AnyAudience: jwt.Audience{"https://crm.example.com/mcp"}, Time: now,
		}
		err = claims.Validate(expected)
		if err != nil || claims.Scope != "get:read" || claims.User != expectedUser ||
			!claims.Expiry.Time().Equal(now.Add(policysnapshot.TokenLifetime)) {
			t.Errorf("got %+v, %v, expected the scope get:read, the user %v and an expiry in %v",
				claims, err, expectedUser, policysnapshot.TokenLifetime)
		}
	}
	if _, err := builder.IssueUserToken(snapshot, "pay", user, now); err == nil {
		t.Error("IssueUserToken succeeded for a permission that the agent lacks, expected an error")
	}
	_, err = builder.IssueUserToken(
		snapshot, "read", feedapi.User{Issuer: "https://other.example.com", Subject: "user-1"}, now,
	)
	if err == nil {
		t.Error("IssueUserToken succeeded for an issuer that no role accepts, expected an error")
	}
}

func TestVersionDependsOnlyOnSpecs(t *testing.T) {
	builder := newBuilder(t, nil)
	objects := newObjects(t, crmServerSpec, "null")
	buildVersion := func(at time.Time) string {
		snapshot, _ := builder.Build(t.Context(), agent, objects, at)
		return snapshot.Version
	}
	objects.Roles[1].Spec.Permissions = nil
	first := buildVersion(now)
	slices.Reverse(objects.Roles)
	objects.Servers[0].Status.Tools = 7
	objects.Servers[1].Spec.URL = "https://elsewhere.example.com"
	if buildVersion(now.Add(time.Hour)) != first {
		t.Error("time, order, status or another agent's server changed the version, expected no change")
	}
	objects.Servers[0].Spec.Tools[1].Action = v1alpha1.ActionRead
	if buildVersion(now) == first {
		t.Error("the version is unchanged after a catalog change, expected a new version")
	}
}

func TestSecretsAreSentOnlyToAnnotatedDestinations(t *testing.T) {
	const (
		secret = `{secret: {name: key, key: token}}`
		oauth2 = `{oauth2: {tokenURL: "https://id.example.com/token", clientID: bot, clientSecret: {name: key, ` +
			`key: token}}}`
		origin = "https://crm.example.com"
	)
	for name, testCase := range map[string]struct {
		server, credential, label, sendTo, value, expectedValue, expectedError string
	}{
		"listed": {crmServerSpec, secret, "true", origin, "hunter2", "hunter2", ""},
		"among others": {
			crmServerSpec, secret, "true", "https://a.example.com,\n HTTPS://CRM.example.com:443\n", "hunter2",
			"hunter2", "",
		},
		"saved from a file": {crmServerSpec, secret, "true", origin, "\ufeffhunter2\r\n", "hunter2", ""},
		"two lines":         {crmServerSpec, secret, "true", origin, "hunter2\nX-Admin: 1", "", "line break"},
		"empty":             {crmServerSpec, secret, "true", origin, "\n", "", "is empty"},
		"short":             {crmServerSpec, secret, "true", origin, "12345\n", "", "shorter than 6 bytes"},
		"binary":            {crmServerSpec, secret, "true", origin, "hunter2\xff", "", "not UTF-8"},
		"unlabelled":        {crmServerSpec, secret, "false", origin, "hunter2", "", v1alpha1.LabelCredential},
		"no annotation":     {crmServerSpec, secret, "true", "", "hunter2", "", "must add " + origin},
		"another scheme":    {crmServerSpec, secret, "true", "http://crm.example.com", "hunter2", "", "must add"},
		"another port":      {crmServerSpec, secret, "true", origin + ":8443", "hunter2", "", "must add"},
		"a bare host": {
			crmServerSpec, secret, "true", "crm.example.com", "hunter2", "", v1alpha1.AnnotationSendTo,
		},
		"only the caller": {crmServerSpec, secret, "true", "caller", "hunter2", "", "must add"},
		"another key": {
			crmServerSpec, `{secret: {name: key, key: other}}`, "true", origin, "hunter2", "", `no key "other"`,
		},
		"local": {
			localServerSpec, secret, "true", "caller", "hunter2\nline two\n", "hunter2\nline two\n", "",
		},
		"local, unlisted": {localServerSpec, secret, "true", origin, "hunter2", "", "must add caller"},
		"oauth2": {
			crmServerSpec, oauth2, "true", origin + " https://id.example.com", "hunter2\n", "hunter2", "",
		},
		"no token endpoint": {crmServerSpec, oauth2, "true", origin, "hunter2", "", "must add https://id.example.com"},
		"oauth2, no server": {
			crmServerSpec, oauth2, "true", "https://id.example.com", "hunter2", "", "must add " + origin,
		},
	} {
		t.Run(name, func(t *testing.T) {
			builder := newBuilder(t, &corev1.Secret{
				Labels:      map[string]string{v1alpha1.LabelCredential: testCase.label},
				Annotations: map[string]string{v1alpha1.AnnotationSendTo: testCase.sendTo},
				Data:        map[string][]byte{"token": []byte(testCase.value)},
			})
			snapshot, failures := builder.Build(
				t.Context(), agent, newObjects(t, testCase.server, testCase.credential), now,
			)
			actual := snapshot.Credentials["read"]
			if actual.Value != testCase.expectedValue ||
				actual.ToCaller != (testCase.expectedValue != "" && testCase.server == localServerSpec) {
				t.Errorf("got %+v, expected %q", actual, testCase.expectedValue)
			}
			assertCredentialFailure(t, snapshot, failures, testCase.expectedError)
		})
	}
}

func assertCredentialFailure(
	t *testing.T, snapshot *feedapi.Snapshot, failures []policysnapshot.CredentialFailure, expectedMessage string,
) {
	t.Helper()
	if expectedMessage == "" && len(failures) > 0 {
		t.Errorf("got the credential failures %v, expected none", failures)
	}
	_, hasCredential := snapshot.Credentials["read"]
	onlyRestricts := !hasCredential && slices.Equal(snapshot.Objects.UnavailablePermissions, []string{"read"})
	hasExpectedFailure := len(failures) == 1 && strings.Contains(failures[0].Message, expectedMessage) &&
		!strings.Contains(failures[0].Message, "hunter2")
	if expectedMessage != "" && (!hasExpectedFailure || !onlyRestricts) {
		t.Errorf("got %v, expected the permission to be unavailable for %q", failures, expectedMessage)
	}
}

func TestKubernetesTokensAreSentOnlyToAPIServerOrListedOrigins(t *testing.T) {
	const rules = `rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]`
	builder := newBuilder(t, nil)
	buildSnapshot := func(server, origins string) (*feedapi.Snapshot, []policysnapshot.CredentialFailure) {
		return builder.Build(
			t.Context(), agent, newObjects(t, server, `{kubernetes: {`+rules+`, origins: [`+origins+`]}}`), now,
		)
	}
	const apiServer = `protocol: MCP, url: "https://kubernetes.default.svc:443/"`
	snapshot, failures := buildSnapshot(apiServer, "")
	assertCredentialFailure(t, snapshot, failures, "kubernetesCredentials.enabled")

	builder.APIServer = policysnapshot.APIServer{Origins: []string{"https://kubernetes.default.svc"}}
	builder.KubernetesToken = func(
		context.Context, policy.Agent, *v1alpha1.ToolPermission,
	) (feedapi.Credential, error) {
		return feedapi.Credential{Value: "token"}, nil
	}
	for _, testCase := range []struct{ server, origins, expectedError string }{
		{apiServer, "", ""},
		{crmServerSpec, `"https://crm.example.com"`, ""},
		{crmServerSpec, `"https://other.example.com"`, "credential.kubernetes.origins"},
		{`protocol: MCP, url: "http://kubernetes.default.svc"`, "", "credential.kubernetes.origins"},
	} {
		snapshot, failures := buildSnapshot(testCase.server, testCase.origins)
		assertCredentialFailure(t, snapshot, failures, testCase.expectedError)
		if sent := snapshot.Credentials["read"].Value != ""; sent != (testCase.expectedError == "") {
			t.Errorf("%s: sent is %v, expected %v", testCase.server, sent, !sent)
		}
	}
}
