package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const notesPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: HTTP
  url: %s
  tools:
  - {name: read, action: read, http: {method: GET, path: "/read/{id}"},
     inputSchema: &id {type: object, properties: {id: {type: string}}}}
  - {name: scarce, action: read, http: {method: GET, path: "/scarce/{id}"}, inputSchema: *id}
  - {name: metered, action: read, http: {method: GET, path: "/metered/{id}"}, inputSchema: *id}
  - {name: write, action: write, http: {method: GET, path: "/write/{id}"}, inputSchema: *id}
  - {name: purge, action: delete, http: {method: GET, path: "/purge/{id}"}, inputSchema: *id}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: everyday}
spec:
  server: notes
  credential: {none: {}}
  rules: [{tools: ["*"], actions: [read, write], confirm: None}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: purging}
spec:
  server: notes
  credential: {none: {}}
  rules: [{tools: [purge], actions: [delete]}]
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: notes}
spec:
  serviceAccounts: [bot]
  user: {trustHeader: true}
  permissions: [everyday, purging]
  limits:
  - {calls: 100, window: 1h, per: Agent, tools: [scarce]}
  - {calls: 1000000, window: 1h, per: Agent, tools: [metered]}
`

// tenant is a namespace whose agent has a server that counts the calls that it receives, by id.
type tenant struct {
	*testenv.ControlPlane
	t          *testing.T
	namespace  string
	mu         sync.Mutex
	callCounts map[string]int
}

func newTenant(t *testing.T, s *testenv.ControlPlane) *tenant {
	return newTenantInNamespace(t, s, s.CreateNamespace(t))
}

func newTenantInNamespace(t *testing.T, s *testenv.ControlPlane, namespace string) *tenant {
	n := &tenant{ControlPlane: s, t: t, namespace: namespace, callCounts: map[string]int{}}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.callCounts[path.Base(r.URL.Path)]++
		fmt.Fprint(w, "done")
	}))
	t.Cleanup(upstream.Close)
	s.Apply(t, n.namespace, fmt.Sprintf(notesPolicy, upstream.URL))
	return n
}

func (n *tenant) countExecutions(id string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.callCounts[id]
}

// runRemit runs the CLI with an administrator's certificate, unless args override it.
func (n *tenant) runRemit(expectedCode int, args ...string) string {
	n.t.Helper()
	code, output := n.tryRemit(args...)
	if code != expectedCode {
		n.t.Fatalf("remit %v exited with the unexpected code %d:\n%s", args, code, output)
	}
	return output
}

func (n *tenant) tryRemit(args ...string) (int, string) {
	argv := append([]string{"remit", "--kubeconfig", n.Kubeconfig, "--cache-dir", n.t.TempDir(), "-n", n.namespace},
		args...)
	if args[0] == "audit" {
		argv = append(argv, "--ledger-url", "https://"+n.Ledgers.Address, "--ledger-ca", n.LedgerCA)
	}
	var output bytes.Buffer
	code := cli.Run(n.t.Context(), argv,
		genericiooptions.IOStreams{In: strings.NewReader(""), Out: &output, ErrOut: &output})
	return code, output.String()
}

func (n *tenant) runKubectl(args ...string) (string, error) {
	return n.RunKubectl("", append([]string{"-n", n.namespace}, args...)...)
}

// pod is an injected agent pod whose sidecar is the real program.
type pod struct {
	*tenant
	agent   *testenv.Agent
	sidecar *testenv.Sidecar
	url     atomic.Pointer[string]
}

func (n *tenant) startPod() *pod {
	p := &pod{tenant: n, agent: n.CreateDefaultAgent(n.t, n.namespace, "bot")}
	p.startSidecar()
	return p
}

func (p *pod) startSidecar() {
	p.sidecar = p.StartSidecar(p.t, p.agent)
	p.url.Store(&p.sidecar.URL)
	testenv.WaitUntil(p.t, func() error {
		// The role is the last policy object to be applied, and listing tools writes no audit record.
		if _, body := p.sendGet("/v1/tools?server=notes", "user-1"); !bytes.Contains(body, []byte("purge")) {
			return fmt.Errorf("the sidecar lists %s", body)
		}
		return nil
	})
}

func (p *pod) sendGet(path, user string) (int, []byte) {
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, *p.url.Load()+path, nil)
	request.Header.Set(podconfig.HeaderUser, `{"sub":"`+user+`"}`)
	request.Header.Set(podconfig.HeaderSession, "chat-1")
	// On a connection that was used before, Go repeats a GET that fails, and that would be a second call.
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, body
}

// callResponse has the reason OK for a call that ran.
type callResponse struct{ Reason, Confirmation, Detail string }

func (p *pod) callToolAs(user, tool, id string) callResponse {
	status, body := p.sendGet("/servers/notes/"+tool+"/"+id, user)
	actual := callResponse{Reason: "OK"}
	if status != http.StatusOK {
		actual = callResponse{Detail: string(body)}
		_ = json.Unmarshal(body, &actual)
	}
	return actual
}

func (p *pod) expectReason(reason, tool, id string) callResponse {
	p.t.Helper()
	actual := p.callToolAs("user-1", tool, id)
	if actual.Reason != reason {
		p.t.Fatalf("%s %s got %+v, expected %s", tool, id, actual, reason)
	}
	return actual
}

// callConcurrently makes callsPerGoroutine calls from each of goroutines, and counts the responses by reason.
func callConcurrently(pods []*pod, goroutines, callsPerGoroutine int, tool, id string) map[string]int {
	var mu sync.Mutex
	var group sync.WaitGroup
	reasons := map[string]int{}
	for i := range goroutines {
		group.Go(func() {
			for range callsPerGoroutine {
				actual := pods[i%len(pods)].callToolAs("user-1", tool, id)
				mu.Lock()
				reasons[actual.Reason]++
				mu.Unlock()
			}
		})
	}
	group.Wait()
	return reasons
}
