package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const confirmationPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: %[1]s}
spec: {%[2]s, tools: [{name: send, action: write, inputSchema: {properties: {id: {type: integer}}}, %[3]s}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: %[1]s}
spec: {server: %[1]s, rules: [{tools: [send], actions: [write], confirm: User}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: %[1]s}
spec: {serviceAccounts: [bot], permissions: [%[1]s], user: {trustHeader: true}}
`

var holdIDPattern = regexp.MustCompile(`hold-[a-z0-9]{16}`)

// postAsUser returns the response's body, or the error's text.
func postAsUser(url, body, waitSeconds string) string {
	request, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	request.Header = http.Header{
		"Remit-User": {`{"sub":"user-1"}`}, "Remit-Session": {"chat-1"}, "Remit-Wait": {waitSeconds},
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func waitForWaitingCalls(t *testing.T, sidecar *testenv.Sidecar, count int) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		metrics, err := testenv.GetBody(sidecar.URL + "/metrics")
		if err == nil && !strings.Contains(metrics, fmt.Sprintf("\ntoolremit_waiting_calls %d\n", count)) {
			err = fmt.Errorf("expected %d waiting calls", count)
		}
		return err
	})
}

func TestApprovedCallRunsOnceAcrossSidecars(t *testing.T) {
	var upstreamCallCount atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct {
			ID     json.RawMessage
			Method string
		}
		_ = json.NewDecoder(r.Body).Decode(&message)
		w.Header().Set("Content-Type", "application/json")
		result := `{"content":[{"type":"text","text":"delivered"}]}`
		switch message.Method {
		case "", "tools/call":
			upstreamCallCount.Add(1)
		case "initialize":
			result = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"mail"}}`
		default:
			w.WriteHeader(http.StatusAccepted)
			return
		}
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, message.ID, result)
	}))
	t.Cleanup(upstream.Close)
	protocols := []struct{ name, serverFields, toolFields, path, body, success string }{
		{
			"local", "protocol: Local", "", "/v1/check",
			`{"server":"local","tool":"send","arguments":{"id":%d}}`, `"allowed":true`,
		},
		{
			"http", `protocol: HTTP, url: "` + upstream.URL + `"`, "http: {method: POST, path: /send}",
			"/servers/http/send", `{"id":%d}`, "delivered",
		},
		{
			"mcp", `protocol: MCP, url: "` + upstream.URL + `"`, "", "/servers/mcp",
			`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send","arguments":{"id":%d}}}`,
			"delivered",
		},
	}
	site := testenv.StartControlPlane(t)
	ledgerDirectory := t.TempDir()
	ledger := site.StartLedger(t, ledgerDirectory)
	namespace := site.CreateNamespace(t)
	for _, p := range protocols {
		site.Apply(t, namespace, fmt.Sprintf(confirmationPolicy, p.name, p.serverFields, p.toolFields))
	}
	var sidecars [2]*testenv.Sidecar
	for i := range sidecars {
		agent := site.CreateDefaultAgent(t, namespace, "bot")
		sidecars[i] = site.StartSidecar(t, agent)
	}
	// holdCall retries until every sidecar has the policy, and returns the URL path of the hold.
	holdCall := func(t *testing.T, path, body string) (holdPath string) {
		for _, sidecar := range sidecars {
			testenv.WaitUntil(t, func() error {
				response := postAsUser(sidecar.URL+path, body, "0")
				holdPath = "/v1/confirmations/" + holdIDPattern.FindString(response)
				if !holdIDPattern.MatchString(response) {
					return fmt.Errorf("got %s, expected a hold", response)
				}
				return nil
			})
		}
		return holdPath
	}

	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			const roundCount = 4
			upstreamCallCount.Store(0)
			for round := range roundCount {
				body := fmt.Sprintf(p.body, round)
				holdPath := holdCall(t, p.path, body)
				var requests sync.WaitGroup
				var successCount atomic.Int64
				send := func(url, body, waitSeconds string) {
					response := postAsUser(url, body, waitSeconds)
					if strings.Contains(response, p.success) {
						successCount.Add(1)
					} else if !strings.Contains(response, "hold-") {
						t.Errorf("%s responded with %s, expected a result or a hold", url, response)
					}
				}
				approved := make(chan struct{})
				for _, sidecar := range sidecars {
					requests.Go(func() { send(sidecar.URL+p.path, body, "120") })
					requests.Go(func() { send(sidecar.URL+holdPath+"/run", "", "120") })
					requests.Go(func() { <-approved; send(sidecar.URL+holdPath+"/run", "", "0") })
					requests.Go(func() { <-approved; send(sidecar.URL+p.path, body, "0") })
					waitForWaitingCalls(t, sidecar, 2)
				}
				// In odd rounds the requests that do not wait race with the approval itself.
				if round%2 == 1 {
					close(approved)
				}
				response := postAsUser(sidecars[round%2].URL+holdPath, `{"approve":true}`, "0")
				if round%2 == 0 {
					close(approved)
				}
				requests.Wait()
				testutil.AssertEqual(t, "the answer's response", `{"approve":true}`, response)
				testutil.AssertEqual(t, "calls that ran", 1, successCount.Load())
			}
			if p.name != "local" {
				testutil.AssertEqual(t, "calls that the server got", roundCount, upstreamCallCount.Load())
			}
		})
	}

	local := protocols[0]
	startWaitingCall := func(t *testing.T, id int) (holdPath string, _ <-chan string) {
		body := fmt.Sprintf(local.body, id)
		holdPath = holdCall(t, local.path, body)
		response := make(chan string, 1)
		go func() { response <- postAsUser(sidecars[0].URL+local.path, body, "120") }()
		waitForWaitingCalls(t, sidecars[0], 1)
		return holdPath, response
	}
	assertContains := func(t *testing.T, response, expected string) {
		t.Helper()
		if !strings.Contains(response, expected) {
			t.Errorf("got %s, expected %s", response, expected)
		}
	}

	// The ledger is killed during the wait.
	holdPath, response := startWaitingCall(t, 100)
	ledger.Terminate(syscall.SIGKILL)
	site.StartLedger(t, ledgerDirectory)
	testenv.WaitUntil(t, func() error {
		if actual := postAsUser(sidecars[1].URL+holdPath, `{"approve":true}`, "0"); actual != `{"approve":true}` {
			return fmt.Errorf("the answer got %s", actual)
		}
		return nil
	})
	assertContains(t, <-response, local.success)

	// The sidecar stops during the wait, and the other one runs the call.
	holdPath, response = startWaitingCall(t, 101)
	testutil.AssertEqual(t, "exit code", 0, sidecars[0].Terminate(syscall.SIGTERM))
	assertContains(t, <-response, "ConfirmationRequired")
	postAsUser(sidecars[1].URL+holdPath, `{"approve":true}`, "0")
	assertContains(t, postAsUser(sidecars[1].URL+holdPath+"/run", "", "0"), local.success)
}
