package guard_test

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/guard"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/pki"
	"toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/testutil"
)

const audience = "http://crm.example.com/mcp"

const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec:
  protocol: MCP
  url: URL
  tools:
  - {name: get, action: read}
  - {name: purge, action: delete}
  - {name: resources/read, action: read}
  - {name: manage, actionFrom: {argument: op, values: {get: read, list: read, remove: delete}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: read}
spec: {server: crm, rules: [{tools: [get, manage, resources/read], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: documents}
spec: {server: crm, mcp: {resources: ["**"]}}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent, other], permissions: [read, documents]}
`

var agent = policy.Agent{Namespace: "sales", ServiceAccount: "agent"}

// issuer signs tokens as the manager does.
type issuer struct {
	t    testing.TB
	keys *pki.SigningKeys
	*httptest.Server
}

func newIssuer(t testing.TB) *issuer {
	i := &issuer{t: t, keys: testutil.Must(pki.NewSigningKeys(time.Now()))(t)}
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.keys.Handler(i.URL).ServeHTTP(w, r)
	}))
	t.Cleanup(i.Close)
	return i
}

func loadObjects(t testing.TB, manifests, namespace, serverURL string) policy.Objects {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(strings.Replace(manifests, "URL", serverURL, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	return testutil.Must(manifest.Load([]string{path}, nil, namespace))(t).GetObjects(namespace)
}

func (i *issuer) issueToken(manifests string, agent policy.Agent, serverURL, permission string, now time.Time) string {
	builder := &snapshot.Builder{Issuer: i.URL, GetKeys: func() *pki.SigningKeys { return i.keys }}
	snapshot, _ := builder.Build(i.t.Context(), agent, loadObjects(i.t, manifests, agent.Namespace, serverURL), now)
	return snapshot.Credentials[permission].Value
}

func (i *issuer) issueDefaultToken(agent policy.Agent, permission string) string {
	return i.issueToken(manifests, agent, audience, permission, time.Now())
}

func (i *issuer) newGuard() *guard.Guard {
	return guard.New(guard.Config{
		Tokens: v1alpha1.JWT{Issuer: i.URL, Audiences: []string{audience}},
		Agents: []policy.Agent{agent, {Namespace: "ops", ServiceAccount: guard.AnyAgent}},
		Log:    slog.New(slog.DiscardHandler),
	})
}

func startServer(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startEchoServer starts a server that echoes each request.
func startEchoServer(t testing.TB, path string) *url.URL {
	return testutil.Must(url.Parse(startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "served %s %s %s ", r.Method, r.RequestURI, testutil.Must(io.ReadAll(r.Body))(t))
		_ = r.Header.Write(w)
	})) + path))(t)
}

func sendRequest(t testing.TB, method, target, token, body string, headers ...string) *http.Response {
	r := testutil.Must(http.NewRequest(method, target, strings.NewReader(body)))(t)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return testutil.Must(http.DefaultClient.Do(r))(t)
}

func readResponse(t testing.TB, response *http.Response) string {
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, testutil.Must(io.ReadAll(response.Body))(t))
}

func assertResponse(t *testing.T, response *http.Response, parts ...string) string {
	t.Helper()
	actual := readResponse(t, response)
	for _, part := range parts {
		if !strings.Contains(actual, part) {
			t.Errorf("expected %q in the response: %s", part, actual)
		}
	}
	return actual
}

func buildRequest(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, cmp.Or(params, "{}"))
}

func TestGuardAcceptsOnlyIssuedTokensOfListedAgents(t *testing.T) {
	i, otherIssuer := newIssuer(t), newIssuer(t)
	target := startServer(t, i.newGuard().NewMCPHandler(guard.Upstream{URL: startEchoServer(t, "/mcp")}))
	forgedToken := otherIssuer.issueDefaultToken(agent, "read")
	otherIssuer.keys, otherIssuer.Server = testutil.Must(pki.NewSigningKeys(time.Now()))(t), i.Server
	validToken := i.issueDefaultToken(agent, "read")
	for _, c := range []struct{ token, status, cause string }{
		{validToken, "200 ", "served"},
		{i.issueDefaultToken(policy.Agent{Namespace: "ops", ServiceAccount: "other"}, "read"), "200 ", "served"},
		{"", "401 ", "through an agent's sidecar"},
		{"text", "401 ", "not a JWT"},
		{"eyJhbGciOiJub25lIn0." + strings.Split(validToken, ".")[1] + ".", "401 ", "not a JWT"},
		{forgedToken, "401 ", "not issued by"},
		{otherIssuer.issueDefaultToken(agent, "read"), "401 ", "not signed"},
		{i.issueToken(manifests, agent, audience+"2", "read", time.Now()), "401 ", "another audience"},
		{i.issueToken(manifests, agent, audience, "read", time.Now().Add(-time.Hour)), "401 ", "expired"},
		{i.issueDefaultToken(policy.Agent{Namespace: "sales", ServiceAccount: "other"}, "read"), "403 ", "sales/other"},
		{
			i.issueDefaultToken(policy.Agent{Namespace: "elsewhere", ServiceAccount: "agent"}, "read"), "403 ",
			"elsewhere/agent",
		},
	} {
		assertResponse(t, sendRequest(t, "POST", target, c.token, buildRequest("ping", "")), c.status, c.cause)
	}
	assertResponse(t, sendRequest(t, "GET", target+guard.HealthPath, "", ""), "200 ok")
}

func TestGuardDeniesWhileKeysAreUnavailable(t *testing.T) {
	i := newIssuer(t)
	i.Close()
	target := startServer(t, i.newGuard().NewMCPHandler(guard.Upstream{URL: startEchoServer(t, "/mcp")}))
	assertResponse(t, sendRequest(t, "POST", target, i.issueDefaultToken(agent, "read"), buildRequest("ping", "")),
		"503 ", "Unavailable")
}

func TestGuardEnforcesTokenScopeOnEachCall(t *testing.T) {
	i := newIssuer(t)
	target := startServer(t, i.newGuard().NewMCPHandler(guard.Upstream{URL: startEchoServer(t, "/mcp")}))
	buildCall := func(params string) string { return buildRequest("tools/call", params) }
	tokens := map[string]string{
		"read": i.issueDefaultToken(agent, "read"), "documents": i.issueDefaultToken(agent, "documents"),
	}
	for _, c := range []struct{ permission, body, expected string }{
		{"read", buildCall(`{"name":"get"}`), "served"},
		{"read", buildCall(`{"name":"purge"}`), "ToolNotAllowed"},
		{"read", buildCall(`{"name":"GET"}`), "ToolNotAllowed"},
		{"read", buildCall(`{}`), "ToolNotAllowed"},
		{"read", buildCall(`{"name":"manage","arguments":{"op":"list"}}`), "served"},
		{"read", buildCall(`{"name":"manage","arguments":{"op":"remove"}}`), "ActionNotAllowed"},
		{"read", buildCall(`{"name":"manage","arguments":{"op":["get"]}}`), "ActionNotAllowed"},
		{"read", buildCall(`{"name":"manage","arguments":{}}`), "ActionNotAllowed"},
		{"read", buildCall(`{"name":"manage"}`), "InvalidArguments"},
		{"read", buildCall(`{"name":"manage","arguments":{"op":"get","OP":"remove"}}`), "InvalidArguments"},
		{"read", buildCall(`{"name":"manage","arguments":{"op":"get","op":"remove"}}`), "400 "},
		{"read", buildCall(`{"name":"get","Name":"purge"}`), "400 "},
		{"read", "[" + buildCall(`{"name":"purge"}`) + "]", "batches"},
		{"read", `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"purge"}}`, "403 "},
		{"read", `{"jsonrpc":"2.0","id":"s-1","result":{}}`, "served"},
		{"read", "{", "-32700"},
		{"read", buildRequest("tools/list", ""), "served"},
		{"read", buildRequest("acme/export", ""), "ToolNotAllowed"},
		// A tool that is named after a method does not grant the method, and vice versa.
		{"read", buildRequest("resources/read", `{"uri":"file:///a"}`), "ToolNotAllowed"},
		{"documents", buildCall(`{"name":"resources/read"}`), "ToolNotAllowed"},
		{"documents", buildRequest("resources/read", `{"uri":"file:///a"}`), "served"},
		{"documents", buildRequest("completion/complete", `{"ref":{"type":"ref/resource"}}`), "served"},
		{"documents", buildRequest("completion/complete", `{"ref":{"type":"ref/prompt"}}`), "ToolNotAllowed"},
		{"documents", buildRequest("prompts/get", `{"name":"p"}`), "ToolNotAllowed"},
		{"documents", strings.Repeat(" ", 16<<20+1), "413 "},
	} {
		assertResponse(t, sendRequest(t, "POST", target, tokens[c.permission], c.body), c.expected)
	}
	assertResponse(t, sendRequest(t, "POST", target, tokens["read"], buildCall(`{"name":"get"}`), "Mcp-Name", "purge"),
		"400 ", "-32020")
}

func TestGuardForwardsOnlyCheckedDataToConfiguredEndpoint(t *testing.T) {
	i := newIssuer(t)
	target := startServer(t, i.newGuard().NewMCPHandler(guard.Upstream{URL: startEchoServer(t, "/mcp")}))
	token := i.issueDefaultToken(agent, "read")
	actual := assertResponse(t,
		sendRequest(t, "POST", target+"/admin?x=1", token, buildRequest("ping", ""),
			"Content-Type", "text/plain; charset=utf-7",
			"Connection", "Upgrade", "Upgrade", "websocket", "X-HTTP-Method-Override", "PUT", "Mcp-Session-Id", "s"),
		"served POST /mcp "+buildRequest("ping", ""), "Content-Type: application/json", "Mcp-Session-Id: s")
	for _, withheld := range []string{token, "websocket", "PUT"} {
		if strings.Contains(actual, withheld) {
			t.Errorf("the server was sent %q, expected that text to be withheld", withheld)
		}
	}
	assertResponse(t,
		sendRequest(t, "GET", target, token, buildRequest("tools/call", `{"name":"purge"}`), "Accept",
			"text/event-stream"),
		"served GET /mcp  ")
	assertResponse(t, sendRequest(t, "PUT", target, token, ""), "405 ")
	assertResponse(t, sendRequest(t, "DELETE", target, token, ""), "405 ")
}
