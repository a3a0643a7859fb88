package console

import (
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// fixture is a console on a state directory that a proxy has open.
type fixture struct {
	*testing.T
	console   *Console
	store     *store.Store
	callCount int
}

func newFixture(t *testing.T, config Config) *fixture {
	f := &fixture{T: t}
	dir := t.TempDir()
	var err error
	f.store, err = store.Open(t.Context(), store.Config{Dir: dir})
	testutil.RequireNoError(f, err)
	t.Cleanup(func() { _ = f.store.Close() })
	config.AuditClient, err = auditclient.OpenLocal(t.Context(), dir)
	testutil.RequireNoError(f, err)
	t.Cleanup(func() { _ = config.AuditClient.Close() })
	f.console = New(config)
	return f
}

// sendRequest sends a request as the console's own page would. headers are name-value pairs that override its own.
func (f *fixture) sendRequest(method, path, body string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(f.Context(), method, "http://127.0.0.1:7366"+path,
		strings.NewReader(body))
	response := httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+f.console.secret)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	f.console.ServeHTTP(response, request)
	return response
}

func (f *fixture) expectResponse(status int, text, method, path, body string) {
	f.Helper()
	response := f.sendRequest(method, path, body)
	if response.Code != status || !strings.Contains(response.Body.String(), text) {
		f.Errorf("%s %.80s %.80s: actual %d %.200s, expected %d %s",
			method, path, body, response.Code, response.Body, status, text)
	}
}

func getJSON[T any](f *fixture, path string) (value T) {
	f.Helper()
	response := f.sendRequest(http.MethodGet, path, "")
	if response.Code != http.StatusOK {
		f.Fatalf("%s: %d %s, expected %v", path, response.Code, response.Body, http.StatusOK)
	}
	testutil.RequireNoError(f, json.Unmarshal(response.Body.Bytes(), &value))
	return value
}

func (f *fixture) getAgentLedger(namespace string) *store.Agent {
	return f.store.ForAgent(policy.Agent{Namespace: namespace, ServiceAccount: "bot"})
}

func (f *fixture) newDecision(arguments string) *audit.Record {
	f.callCount++
	return &audit.Record{
		Type:      audit.TypeDecision,
		Time:      time.Now().Add(-10 * time.Minute),
		Call:      fmt.Sprint("call-", f.callCount),
		User:      "user-1",
		Session:   "chat-1",
		Server:    "crm",
		Tool:      "refund",
		Action:    "write",
		Arguments: []byte(arguments),
		Decision:  audit.Allow,
	}
}

// recordDenials records count denied calls, each after change has been applied to it.
func (f *fixture) recordDenials(count int, change func(*audit.Record)) {
	f.Helper()
	for range count {
		record := f.newDecision(`{}`)
		record.Decision = audit.Deny
		record.Reason = "ToolNotAllowed"
		change(record)
		testutil.RequireNoError(f, f.getAgentLedger("sales").Record(record))
	}
}

// admitCall makes a call that needs an approver.
func (f *fixture) admitCall(namespace, arguments string) ledgerapi.AdmissionDecision {
	f.Helper()
	decisions := testutil.Must(f.getAgentLedger(namespace).Admit(f.Context(), []ledgerapi.Admission{
		{Confirm: v1alpha1.ConfirmApprover, Fingerprint: arguments, Record: f.newDecision(arguments)},
	}))(f)
	return decisions[0]
}

func TestRequestsRequireSecretAndSameOrigin(t *testing.T) {
	f := newFixture(t, Config{})
	hold := "/api/approvals/sales/" + f.admitCall("sales", `{}`).Confirmation
	routes := []string{"GET /api/context", "GET /api/approvals", "GET " + hold, "POST " + hold, "GET /api/calls",
		"GET /api/counts?period=1h", "GET /api/denials?period=1h", "GET /api/matrix"}
	for header, status := range map[[2]string]int{
		{"Authorization", ""}:                               http.StatusUnauthorized,
		{"Authorization", "Bearer "}:                        http.StatusUnauthorized,
		{"Authorization", "Bearer " + New(Config{}).secret}: http.StatusUnauthorized,
		{"Host", "rebound.example:7366"}:                    http.StatusForbidden,
		{"Host", "127.0.0.1.example:7366"}:                  http.StatusForbidden,
		{"Origin", "https://page.example"}:                  http.StatusForbidden,
		{"Origin", "http://127.0.0.1:7367"}:                 http.StatusForbidden,
		{"Origin", "null"}:                                  http.StatusForbidden,
		{"Sec-Fetch-Site", "same-site"}:                     http.StatusForbidden,
		{"Sec-Fetch-Site", "cross-site"}:                    http.StatusForbidden,
	} {
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			if response := f.sendRequest(method, path, `{"approve":true}`, header[:]...); response.Code != status {
				t.Errorf("%s with %q: actual %d, expected %d", route, header, response.Code, status)
			}
		}
	}
	if state := getJSON[approvalView](f, hold).State; state != store.Pending {
		t.Fatalf("a rejected request left the hold %s, expected %v", state, store.Pending)
	}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		response := f.sendRequest(method, path, `{"approve":true}`, "Origin", "http://127.0.0.1:7366",
			"Sec-Fetch-Site", "same-origin")
		if response.Code != http.StatusOK {
			t.Errorf("%s from the page: %d %s, expected %v", route, response.Code, response.Body, http.StatusOK)
		}
	}
}

func TestEveryResponseHasSecurityHeaders(t *testing.T) {
	f := newFixture(t, Config{})
	routes := map[string]int{
		"GET /":              200,
		"GET /api/calls":     200,
		"GET /package.json":  404,
		"GET /api/none":      404,
		"OPTIONS /api/calls": 405,
	}
	files := testutil.Must(fs.ReadDir(webFiles, "web"))(f)
	for _, file := range files {
		routes["GET /"+strings.TrimSuffix(file.Name(), "index.html")] = 200
	}
	for route, status := range routes {
		method, path, _ := strings.Cut(route, " ")
		response := f.sendRequest(method, path, "")
		if response.Code != status || strings.Contains(response.Body.String(), f.console.secret) {
			t.Errorf("%s: actual %d, expected %d and no secret", route, response.Code, status)
		}
		policy := response.Header().Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") ||
			strings.Contains(policy, "unsafe") ||
			response.Header().Get("X-Content-Type-Options") != "nosniff" ||
			response.Header().Get("Access-Control-Allow-Origin")+response.Header().Get("Set-Cookie") != "" {
			t.Errorf("%s has the headers %v, expected a strict Content-Security-Policy, nosniff, no CORS and no cookie",
				route, response.Header())
		}
	}
}

func TestListensOnlyOnLoopback(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(address); err == nil || !strings.Contains(err.Error(), "give a loopback address") {
			t.Errorf("%s: actual error %v, expected one that asks for a loopback address", address, err)
		}
	}
}

func TestRequestsAreLimitedToConfiguredNamespace(t *testing.T) {
	f := newFixture(t, Config{Namespace: "sales"})
	f.admitCall("sales", `{}`)
	other := "/api/approvals/hr/" + f.admitCall("hr", `{}`).Confirmation
	list := getJSON[[]approvalView](f, "/api/approvals")
	page := getJSON[callPage](f, "/api/calls?agent=/bot")
	if len(list) != 1 || len(page.Calls) != 1 || page.Calls[0].Agent != "sales/bot" {
		t.Errorf("actual %+v and %+v, expected one approval and one call, of sales/bot", list, page)
	}
	for _, path := range []string{
		other, "/api/calls?agent=hr/bot", "/api/counts?period=1h&agent=hr/bot", "/api/denials?period=1h&agent=hr/bot",
	} {
		f.expectResponse(http.StatusForbidden, "only the namespace sales", http.MethodGet, path, "")
	}
	f.expectResponse(http.StatusForbidden, "only the namespace sales", http.MethodPost, other, `{"approve":true}`)
}
