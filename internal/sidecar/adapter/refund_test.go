package adapter_test

import (
	"encoding/json/v2"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const refundManifests = `
apiVersion: v1
kind: List
items:
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolServer
  metadata: {name: api}
  spec:
    protocol: HTTP
    url: $URL
    tools:
    - {name: get, action: read, http: {method: POST, path: /get}}
    - {name: put, action: write, http: {method: POST, path: /put}}
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolServer
  metadata: {name: mcp}
  spec: {protocol: MCP, url: $URL, tools: [{name: get, action: read}, {name: put, action: write}]}
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolPermission
  metadata: {name: api}
  spec: {server: api, rules: &rules [{tools: [get], actions: [read]}, {tools: [put], actions: [write], confirm: User}]}
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolPermission
  metadata: {name: mcp}
  spec: {server: mcp, rules: *rules}
- apiVersion: toolremit.dev/v1alpha1
  kind: AgentRole
  metadata: {name: role}
  spec: {serviceAccounts: [agent], permissions: [api, mcp], limits: [{calls: 3, window: 1h}, {calls: 3, per: Session}]}
`

var toolRequests = map[string]func(tool string) request{
	"HTTP": func(tool string) request { return request{path: "/servers/api/" + tool, body: "{}"} },
	"MCP": func(tool string) request {
		return request{
			path: "/servers/mcp",
			body: `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `"}}`,
		}
	},
}

// approveHold approves the only call that waits for the user.
func approveHold(t *testing.T, sidecar *sidecartest.Sidecar) {
	t.Helper()
	var list struct {
		Confirmations []struct {
			ID string `json:"id"`
		} `json:"confirmations"`
	}
	_, body := sidecar.Do(http.MethodGet, "/v1/confirmations", "")
	if err := json.Unmarshal([]byte(body), &list); err != nil || len(list.Confirmations) != 1 {
		t.Fatalf("expected one hold, got %s (%v)", body, err)
	}
	if status, body := sidecar.Do(http.MethodPost, "/v1/confirmations/"+list.Confirmations[0].ID,
		`{"approve":true}`); status >= 300 {
		t.Fatalf("approving returned %d %s, expected a status below 300", status, body)
	}
}

func listDecisions(sidecar *sidecartest.Sidecar) (decisions []string) {
	for _, record := range sidecar.Records() {
		if record.Type == audit.TypeDecision {
			decisions = append(decisions, strings.TrimSpace(record.Tool+" "+record.Decision+" "+record.Reason))
		}
	}
	return decisions
}

func TestOnlyCallsThatWereNotSentKeepTheirLimitAndApproval(t *testing.T) {
	refunded := []string{
		"put allow", "get allow", "get allow", "get deny RateLimited", "put hold ConfirmationRequired",
	}
	spent := []string{"put hold ConfirmationRequired", "get deny RateLimited", "get deny RateLimited",
		"get deny RateLimited", "put hold ConfirmationRequired"}
	for name, test := range map[string]struct {
		startServer func(*testing.T) (url string)
		expected    []string
	}{
		"closed port": {func(t *testing.T) string {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			testutil.RequireNoError(t, err)
			defer listener.Close()
			return "http://" + listener.Addr().String()
		}, refunded},
		"untrusted certificate": {func(t *testing.T) string {
			server := httptest.NewUnstartedServer(http.NotFoundHandler())
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.StartTLS()
			t.Cleanup(server.Close)
			return server.URL
		}, refunded},
		"connection reset after the request": {func(t *testing.T) string {
			server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				panic(http.ErrAbortHandler)
			}))
			t.Cleanup(server.Close)
			return server.URL
		}, spent},
	} {
		for protocol, newRequest := range toolRequests {
			t.Run(name+"/"+protocol, func(t *testing.T) {
				t.Parallel()
				var runCount atomic.Int64
				healthy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					runCount.Add(1)
					w.Header().Set("Content-Type", "application/json")
					_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{"content":[]}}`)
				}))
				t.Cleanup(healthy.Close)
				sidecar := sidecartest.Start(t, strings.ReplaceAll(refundManifests, "$URL", test.startServer(t)))
				callTools := func(tools ...string) {
					for _, tool := range tools {
						newRequest(tool).send(t.Context(), sidecar)
					}
				}
				callTools("put")
				approveHold(t, sidecar)
				callTools("put", "get", "get")
				sidecar.Apply(strings.ReplaceAll(refundManifests, "$URL", healthy.URL))
				callTools("put", "get", "get", "get", "put")

				expected := append([]string{"put hold ConfirmationRequired", "put allow", "get allow", "get allow"},
					test.expected...)
				testutil.AssertEqual(t, "decisions", expected, listDecisions(sidecar))
				expectedRunCount := int64(strings.Count(strings.Join(test.expected, ","), "allow"))
				if runCount.Load() != expectedRunCount {
					t.Errorf("the server ran %d calls, expected %d", runCount.Load(), expectedRunCount)
				}
			})
		}
	}
}
