//go:build integration

package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const platformCredential = "the-platform-credential"

// These are shared by all tests.
var (
	site     *testenv.GatewaySite
	replicas [2]*testenv.Gateway
	suite    = new(suiteT)
	// directClient reaches the gateway, the manager and the ledger without a sidecar.
	directClient *http.Client
)

// suiteT is a testenv.T that lasts for all tests.
type suiteT struct {
	cleanups []func()
	isFailed bool
}

func (*suiteT) Helper()                         {}
func (s *suiteT) Failed() bool                  { return s.isFailed }
func (*suiteT) Logf(format string, args ...any) { log.Printf(format, args...) }
func (s *suiteT) Cleanup(cleanup func())        { s.cleanups = append(s.cleanups, cleanup) }

func (s *suiteT) Errorf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func (s *suiteT) Fatal(args ...any) {
	log.Print(args...)
	s.exit(1)
}

func (s *suiteT) TempDir() string {
	directory := testutil.Must(os.MkdirTemp("", "gateway"))(s)
	s.Cleanup(func() { os.RemoveAll(directory) })
	return directory
}

func (s *suiteT) exit(code int) {
	s.isFailed = code != 0
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	os.Exit(code)
}

func TestMain(m *testing.M) {
	site = testenv.StartGatewaySite(suite)
	site.StartLedger(suite, suite.TempDir())
	for i := range replicas {
		replicas[i] = site.StartGateway(suite, suite.TempDir())
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(testutil.Must(os.ReadFile(site.LedgerCA))(suite))
	directClient = &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}, ForceAttemptHTTP2: true,
	}}
	suite.exit(m.Run())
}

// tenant is a namespace whose administrator has every right in it. The cluster objects of a test have its name.
type tenant struct {
	t    *testing.T
	name string

	mu sync.Mutex
	// receivedCalls has the tool and the arguments of each call that reached the platform's MCP server.
	receivedCalls []string
	// receivedCallIDs has the JSON-RPC id of each.
	receivedCallIDs []string
}

const (
	tenantAdmin     = "tenant-admin"
	tenantManifests = `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: tenant-admin}]
---
apiVersion: v1
kind: Namespace
metadata: {name: $NAME, labels: {example.com/organisation: $NAME}}`
	serverManifests = `
apiVersion: v1
kind: Secret
metadata:
  name: $NAME
  namespace: toolremit-system
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: %[1]q}
stringData: {token: %[2]q}
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolServer
metadata: {name: $NAME}
spec: {url: %[1]q, %[3]s}
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: $NAME}
spec:
  server: $NAME
  namespaceSelector: {matchLabels: {example.com/organisation: $NAME}}
  credential: {secret: {name: $NAME, key: token}}
  %[4]s`
	mcpCatalog = `protocol: MCP, tools: [
  {name: echo, action: read, inputSchema: {type: object, properties: {owner: {type: string}, user: {type: string}}}},
  {name: count, action: read, sessionLabels: [untrusted]},
  {name: reveal, action: read},
  {name: publish, action: write}]`
	allowReads = `rules: [{tools: ["*"], actions: [read]}]`
)

func newTenant(t *testing.T) *tenant {
	t.Helper()
	n := &tenant{t: t, name: site.CreateNamespace(t)}
	n.applyAsPlatform(tenantManifests)
	return n
}

// newMCPTenant returns a tenant whose agents bot and second have a cluster permission with permissionFields.
func newMCPTenant(t *testing.T, permissionFields string) *tenant {
	t.Helper()
	n := newTenant(t)
	n.applyAsPlatform(
		fmt.Sprintf(serverManifests, n.startMCPServer(), platformCredential, mcpCatalog, permissionFields))
	n.applyRole("")
	return n
}

func (n *tenant) applyAsPlatform(manifests string) {
	n.t.Helper()
	site.Apply(n.t, n.name, strings.ReplaceAll(manifests, "$NAME", n.name))
}

func (n *tenant) tryApplyAsAdmin(manifests string) error {
	_, err := site.TryApply(tenantAdmin, n.name, strings.ReplaceAll(manifests, "$NAME", n.name))
	return err
}

func (n *tenant) applyRole(fields string) {
	n.t.Helper()
	testenv.WaitUntil(n.t, func() error {
		return n.tryApplyAsAdmin(`
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bots}
spec: {serviceAccounts: [bot, second], clusterPermissions: [$NAME], ` + fields + `}`)
	})
}

// startMCPServer returns the URL of a server with sessions, which requires the credential and its own cookie.
func (n *tenant) startMCPServer() string {
	server := mcp.NewServer(&mcp.Implementation{Name: "platform"}, nil)
	countBySession := map[string]int{}
	handleCall := func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		text := request.Params.Name + " " + string(request.Params.Arguments)
		n.receivedCalls = append(n.receivedCalls, text)
		switch request.Params.Name {
		case "count":
			countBySession[request.Session.ID()]++
			text = fmt.Sprint("count ", countBySession[request.Session.ID()])
		case "reveal":
			text = "reveal " + request.Extra.Header.Get("Authorization")
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
	}
	for _, name := range []string{"echo", "count", "reveal", "publish"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, handleCall)
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hasSession := r.Header.Get("Mcp-Session-Id") != ""
		if r.Header.Get("Authorization") != "Bearer "+platformCredential ||
			hasSession && r.Header.Get("Cookie") != "backend=7" {
			http.Error(w, "wrong credential or cookie", http.StatusForbidden)
			return
		}
		if !hasSession {
			w.Header().Set("Set-Cookie", "backend=7")
		}
		n.recordCallID(r)
		handler.ServeHTTP(w, r)
	}))
	n.t.Cleanup(listener.Close)
	return listener.URL
}

func (n *tenant) recordCallID(r *http.Request) {
	body, _ := io.ReadAll(r.Body) // The server rejects what is incomplete.
	r.Body = io.NopCloser(bytes.NewReader(body))
	var message struct {
		ID     json.RawMessage
		Method string
	}
	if json.Unmarshal(body, &message) == nil && message.Method == "tools/call" {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.receivedCallIDs = append(n.receivedCallIDs, string(message.ID))
	}
}

func (n *tenant) listReceivedCalls() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.receivedCalls)
}

// endpoint is a sidecar, or a replica of the gateway that is called with a sidecar's token.
type endpoint struct {
	*tenant
	agent  *testenv.Agent
	url    string
	header http.Header
}

// startSidecar starts the sidecar of a new pod, and waits until its agent may use the tenant's cluster server.
func (n *tenant) startSidecar(serviceAccount string) endpoint {
	n.t.Helper()
	agent := site.CreateDefaultAgent(n.t, n.name, serviceAccount)
	output, err := site.RunKubectl("", "wait", "clustertoolpermission/"+n.name,
		"--for=condition=Ready", "--timeout=60s")
	if err != nil {
		n.t.Fatal(output, err)
	}
	return endpoint{tenant: n, agent: agent, url: site.StartSidecar(n.t, agent).URL, header: http.Header{}}
}

// bypassSidecar returns an endpoint that sends the token of e's sidecar to origin.
func (e endpoint) bypassSidecar(origin string) endpoint {
	e.url = origin
	return e.withHeader("Authorization", "Bearer "+string(testutil.Must(os.ReadFile(e.agent.LedgerTokenFile))(e.t)))
}

func (e endpoint) viaReplica(index int) endpoint {
	return e.bypassSidecar("https://" + replicas[index].Address)
}

func (e endpoint) withHeader(name, value string) endpoint {
	e.header = e.header.Clone()
	e.header.Set(name, value)
	return e
}

func (e endpoint) open(method, path, body string) *http.Response {
	e.t.Helper()
	request := testutil.Must(
		http.NewRequestWithContext(e.t.Context(), method, e.url+path, strings.NewReader(body)))(e.t)
	request.Header = e.header.Clone()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	response := testutil.Must(directClient.Do(request))(e.t)
	e.t.Cleanup(func() { response.Body.Close() })
	return response
}

// send returns the response's status code, a space, and its body.
func (e endpoint) send(method, path, body string) string {
	e.t.Helper()
	response := e.open(method, path, body) //nolint:bodyclose // open registers that
	return fmt.Sprint(response.StatusCode, " ", string(testutil.Must(io.ReadAll(response.Body))(e.t)))
}

// openSession returns an endpoint whose requests are in a new MCP session.
func (e endpoint) openSession() endpoint {
	e.t.Helper()
	//nolint:bodyclose // open registers that
	response := e.open(http.MethodPost, "/servers/"+e.name, `{"jsonrpc":"2.0","id":0,"method":"initialize","params":
		{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	body := testutil.Must(io.ReadAll(response.Body))(e.t)
	id := response.Header.Get("Mcp-Session-Id")
	if id == "" {
		e.t.Fatalf("the handshake opened no session: %s %s", response.Status, body)
	}
	e = e.withHeader("Mcp-Session-Id", id).withHeader("Mcp-Protocol-Version", "2025-11-25")
	e.send(http.MethodPost, "/servers/"+e.name, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return e
}

var textPattern = regexp.MustCompile(`"text":("(?:[^"\\]|\\.)*")`)

// callTool returns the text of the result, or the whole response if it has none.
func (e endpoint) callTool(tool, arguments string) (text string) {
	e.t.Helper()
	text = e.send(http.MethodPost, "/servers/"+e.name, fmt.Sprintf(
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments))
	if match := textPattern.FindStringSubmatch(text); match != nil {
		testutil.RequireNoError(e.t, json.Unmarshal([]byte(match[1]), &text))
	}
	return text
}

func checkContains(text, substring string) error {
	if !strings.Contains(text, substring) {
		return fmt.Errorf("expected %q in %q", substring, text)
	}
	return nil
}

func requireContains(t *testing.T, text, substring string) {
	t.Helper()
	testutil.RequireNoError(t, checkContains(text, substring))
}

// listRecordedCalls returns the tenant's audit trail, oldest first.
func (n *tenant) listRecordedCalls() []store.Call {
	n.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{ledgerapi.AuditAudience}, ExpirationSeconds: new(int64(600)),
	}}
	account := &corev1.ServiceAccount{Namespace: testenv.SystemNamespace, Name: ledgerapi.AuditorServiceAccount}
	testutil.RequireNoError(n.t, site.Client.SubResource("token").Create(n.t.Context(), account, request))
	query := testutil.Must(json.Marshal(store.Query{Namespace: n.name, OldestFirst: true}))(n.t)
	auditor := endpoint{tenant: n, url: "https://" + site.Ledgers.Address, header: http.Header{}}
	response := auditor.withHeader(ledgerapi.HeaderToken, request.Status.Token).
		send(http.MethodGet, ledgerapi.PathCalls+"?"+ledgerapi.QueryParameter+"="+url.QueryEscape(string(query)), "")
	var page store.Page
	if err := json.Unmarshal([]byte(strings.TrimPrefix(response, "200 ")), &page); err != nil {
		n.t.Fatal(response, err)
	}
	return page.Calls
}

// waitForCompletedCalls returns the calls that ran, once there are count of them and each has its result.
func (n *tenant) waitForCompletedCalls(count int) (completed []store.Call) {
	n.t.Helper()
	testenv.WaitUntil(n.t, func() error {
		completed = slices.DeleteFunc(n.listRecordedCalls(), func(call store.Call) bool {
			return call.Result == nil || call.Decision.Decision != "allow"
		})
		if len(completed) < count {
			return fmt.Errorf("%d of %d calls have a result", len(completed), count)
		}
		return nil
	})
	testutil.AssertEqual(n.t, "completed calls", count, len(completed))
	return completed
}
