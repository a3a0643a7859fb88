//go:build integration

package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// restartReplica starts the new process once the old one has exited, with the same state directory.
func restartReplica(t *testing.T, index int, signal os.Signal) {
	t.Helper()
	exitCode := replicas[index].Terminate(signal)
	replicas[index] = site.StartGateway(suite, replicas[index].StateDir)
	testutil.AssertEqual(t, "exited normally", signal == syscall.SIGTERM, exitCode == 0)
}

func TestSessionContinuesOnEveryReplicaAndAcrossRestarts(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot").openSession()
	callCount := 0
	requireNextCount := func(e endpoint) {
		t.Helper()
		callCount++
		testutil.AssertEqual(t, "result", fmt.Sprint("count ", callCount), e.callTool("count", "{}"))
	}
	requireNextCount(bot)
	requireNextCount(bot.viaReplica(0))
	requireNextCount(bot.viaReplica(1))
	for index := range replicas {
		restartReplica(t, index, syscall.SIGTERM)
		requireNextCount(bot)
	}
	n.waitForCompletedCalls(callCount)

	// A replica that crashes sends its spooled records when it starts again.
	requireNextCount(bot.viaReplica(0))
	restartReplica(t, 0, syscall.SIGKILL)
	n.waitForCompletedCalls(callCount)
	requireNextCount(bot.viaReplica(0))

	other := bot
	other.agent = site.CreateDefaultAgent(t, n.name, "second")
	requireContains(t, other.viaReplica(0).callTool("count", "{}"), "404 ")
}

func TestOfficialClientKeepsItsSessionThroughARollout(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	transport := &mcp.StreamableClientTransport{Endpoint: n.startSidecar("bot").url + "/servers/" + n.name}
	session := testutil.Must(
		mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))(t)
	defer session.Close()
	testutil.AssertEqual(t, "tools", 3, len(testutil.Must(session.ListTools(t.Context(), nil))(t).Tools))
	for i := range 3 {
		result := testutil.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "count"}))(t)
		testutil.AssertEqual(t, "result", fmt.Sprint("count ", i+1), result.Content[0].(*mcp.TextContent).Text)
		if i < len(replicas) {
			restartReplica(t, i, syscall.SIGTERM)
		}
	}
}

func TestModelStreamIsRelayedAsItArrivesAndContinuesDuringARollout(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	resume := make(chan struct{})
	model := llmtest.Start(t, llmtest.NewSequenceScript(llmtest.Reply{
		Text: "Looking it up.", Resume: resume, Calls: []llmtest.Call{{Name: "mcp__echo", Arguments: "{}"}},
	}))
	catalog := "protocol: Anthropic, delegate: [{prefix: mcp__, server: " + n.name + "}]"
	manifests := fmt.Sprintf(strings.ReplaceAll(serverManifests, "$NAME", "model-$NAME"),
		model.URL, llmtest.APIKey, catalog, `models: ["*"]`)
	n.applyAsPlatform(strings.Replace(manifests, "organisation: model-", "organisation: ", 1) + `
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: model}
spec: {serviceAccounts: [bot], clusterPermissions: [model-$NAME]}`)
	bot := n.startSidecar("bot")
	//nolint:bodyclose // open registers that
	response := bot.withHeader("Anthropic-Version", "2023-06-01").open(http.MethodPost,
		"/servers/model-"+n.name+"/v1/messages", `{"model":"m","max_tokens":99,"stream":true,
		"messages":[{"role":"user","content":"Hello"}],"tools":[{"name":"mcp__echo","input_schema":{"type":"object"}},
		{"name":"mcp__publish","input_schema":{"type":"object"}}]}`)
	events := bufio.NewReader(response.Body)
	for received := ""; !strings.Contains(received, "text_delta"); {
		line, err := events.ReadString('\n')
		if received += line; err != nil {
			t.Fatal(received, err)
		}
	}
	testutil.AssertEqual(t, "offered tools", []string{"mcp__echo"}, model.Requests()[0].Tools)

	for _, replica := range replicas {
		testutil.RequireNoError(t, replica.Process.Process.Signal(syscall.SIGTERM))
		testenv.WaitUntil(t, func() error {
			if _, err := testenv.GetBody(replica.Health + "/readyz"); err == nil {
				return fmt.Errorf("%s is still ready", replica.Address)
			}
			return nil
		})
	}
	close(resume)
	rest := string(testutil.Must(io.ReadAll(events))(t))
	for index := range replicas {
		restartReplica(t, index, syscall.SIGTERM)
	}
	requireContains(t, rest, `"name":"mcp__echo"`)
	requireContains(t, rest, "message_stop")
}

func TestHTTPServerGetsLargeAndSmallBodiesWithOnlyThePlatformsCredential(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size, r.Header.Get("Authorization") == "Bearer "+platformCredential)
	}))
	defer upstream.Close()
	n := newTenant(t)
	n.applyAsPlatform(fmt.Sprintf(serverManifests, upstream.URL, platformCredential, `protocol: HTTP, tools: [
  {name: store, action: write, http: {method: POST, path: /notes},
   inputSchema: {type: object, properties: {text: {type: string}}}}]`,
		`rules: [{tools: [store], actions: [write], confirm: None}]`))
	n.applyRole("")
	bot := n.startSidecar("bot").withHeader("Authorization", "Bearer placeholder")
	for _, size := range []int{1, 2 << 20} {
		body := `{"text":"` + strings.Repeat("x", size) + `"}`
		testutil.AssertEqual(t, "response", fmt.Sprint("200 ", len(body), " true"),
			bot.send(http.MethodPost, "/servers/"+n.name+"/notes", body))
	}
	requireContains(t, bot.send(http.MethodDelete, "/servers/"+n.name+"/notes", ""), "403 ")
}

func TestSidecarAPICoversClusterServers(t *testing.T) {
	n := newMCPTenant(t, `rules:
  - {tools: [count], actions: [read]}
  - {tools: [publish], actions: [write], confirm: User}`)
	n.applyAsPlatform(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: own}
spec: {protocol: Local, tools: [{name: send, action: write}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: own}
spec:
  server: own
  rules:
  - {tools: [send], actions: [write], confirm: None, when: "!('untrusted' in session.labels)"}
  - {tools: [send], actions: [write], confirm: User}`)
	n.applyRole("permissions: [own], user: {trustHeader: true}")
	bot := n.startSidecar("bot")
	ada := bot.withHeader(podconfig.HeaderUser, `{"sub":"ada"}`).openSession()
	grace := bot.withHeader(podconfig.HeaderUser, `{"sub":"grace"}`)

	requireContains(t, bot.withHeader(podconfig.HeaderUser, "{").callTool("count", "{}"), "cannot be identified")
	requireContains(t, ada.send(http.MethodGet, "/v1/tools?server="+n.name, ""), `"name":"publish"`)
	requireContains(t, ada.send(http.MethodPost, "/v1/check", `{"server":"`+n.name+`","tool":"publish","dryRun":true}`),
		`"confirm":"User"`)

	// The tenant's own rules can read the labels that a cluster server's tools add.
	const ownCall = `{"server":"own","tool":"send"}`
	requireContains(t, ada.send(http.MethodPost, "/v1/check", ownCall), `"allowed":true`)
	testutil.AssertEqual(t, "result", "count 1", ada.callTool("count", "{}"))
	requireContains(t, ada.send(http.MethodPost, "/v1/check", ownCall), `"reason":"ConfirmationRequired"`)

	id := holdPattern.FindString(ada.callTool("publish", "{}"))
	holds := ada.send(http.MethodGet, "/v1/confirmations", "")
	requireContains(t, holds, `"tool":"send"`)
	requireContains(t, holds, `"id":"`+id+`"`)
	testutil.AssertEqual(t, "another user's holds", `200 {"confirmations":[]}`,
		grace.send(http.MethodGet, "/v1/confirmations", ""))
	path := "/v1/confirmations/" + id
	requireContains(t, grace.send(http.MethodPost, path, `{"approve":true}`), "404 ")
	requireContains(t, ada.send(http.MethodPost, path, `{"approve":true}`), "200 ")
	requireContains(t, ada.send(http.MethodGet, path, ""), `"state":"Approved"`)
	requireContains(t, ada.send(http.MethodPost, path+"/run", ""), "publish {}")
	testutil.AssertEqual(t, "received calls", []string{"count {}", "publish {}"}, n.listReceivedCalls())
}

func TestDeletingAPodOrASecretStopsCallsAtTheGateway(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot").viaReplica(0).openSession()
	other := bot
	other.agent = site.CreateDefaultAgent(t, n.name, "bot")
	other = other.viaReplica(0)
	testutil.AssertEqual(t, "result", "echo {}", other.callTool("echo", "{}"))
	testutil.RequireNoError(t, site.Client.Delete(t.Context(), other.agent.Pod, client.GracePeriodSeconds(0)))
	testenv.WaitUntil(t, func() error { return checkContains(other.callTool("echo", "{}"), "401 ") })

	testutil.AssertEqual(t, "result", "echo {}", bot.callTool("echo", "{}"))
	testutil.Must(site.RunKubectl("", "delete", "secret", "-n", testenv.SystemNamespace, n.name))(t)
	testenv.WaitUntil(t, func() error { return checkContains(bot.callTool("echo", "{}"), "may not use") })
}

func TestNamespaceAtItsReplicaLimitBlocksNoOther(t *testing.T) {
	busy := newMCPTenant(t, allowReads).startSidecar("bot").viaReplica(0).openSession()
	idle := newMCPTenant(t, allowReads).startSidecar("bot").viaReplica(0).openSession()
	// Each request sends its headers and then no body, so it stays open.
	busy = busy.withHeader("X-Padding", strings.Repeat("x", 7<<10))
	rejections := make(chan string, 1000)
	body, _ := io.Pipe()
	defer body.Close()
	for range cap(rejections) {
		request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPost,
			busy.url+"/servers/"+busy.name, io.NopCloser(body)))(t)
		request.Header, request.Host = busy.header, "localhost"
		go func() {
			if response, err := directClient.Do(request); err == nil {
				defer response.Body.Close()
				cause, _ := io.ReadAll(response.Body)
				rejections <- string(cause)
			}
		}()
	}
	requireContains(t, <-rejections, "the namespace "+busy.name+" has too many open requests")
	requireContains(t, idle.withHeader("Content-Encoding", "gzip").callTool("echo", "{}"), "415 ")
	testutil.AssertEqual(t, "the other namespace's result", "echo {}", idle.callTool("echo", "{}"))
}

func TestReplicasNeverShareARequestID(t *testing.T) {
	// A server routes a response by its id, so equal ids would let one request take another's unredacted result.
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot").openSession()
	for index := range replicas {
		requireContains(t, bot.viaReplica(index).send(http.MethodPost, "/servers/"+n.name,
			`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"echo"}}`), `"id":7,`)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	testutil.AssertEqual(t, "distinct ids", 2, len(slices.Compact(n.receivedCallIDs)))
}
