//go:build integration

package faults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const memoryPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: mcp}
spec:
  protocol: MCP
  url: %[1]s
  tools:
  - {name: read, action: read, inputSchema: &any {properties: {data: {}, response: {}}}}
  - {name: redacted, action: read, inputSchema: *any}
  - {name: condition, action: read, inputSchema: *any}
  - {name: labelled, action: read, sessionLabels: [untrusted], inputSchema: *any}
  - name: shapes
    action: read
    inputSchema:
      properties:
        data:
          items:
            anyOf: [{required: [k1]}, {required: [k2]}, {required: [k3]}, {required: [k4]}, {required: [k5]},
                    {required: [k6]}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: http}
spec:
  protocol: HTTP
  url: %[1]s
  tools:
  - {name: read, action: read, http: {method: POST, path: /read},
     inputSchema: &a {properties: {data: {}, response: {}}}}
  - {name: redacted, action: read, http: {method: POST, path: /redacted}, inputSchema: *a}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: llm}
spec: {protocol: Anthropic, url: "%[1]s", tools: [{name: read, action: read, inputSchema: {properties: {data: {}}}}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: local}
spec: {protocol: Local, tools: [{name: read, action: read, inputSchema: {properties: {data: {}}}}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: mcp}
spec:
  server: mcp
  rules:
  - {tools: [read, shapes, labelled], actions: [read]}
  - {tools: [redacted], actions: [read], redact: {fields: [age]}}
  - {tools: [condition], actions: [read], when: "args.data.split('').size() < 10"}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: http}
spec:
  server: http
  rules: [{tools: [read], actions: [read]}, {tools: [redacted], actions: [read], redact: {fields: [age]}}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: llm}
spec: {server: llm, rules: [{tools: [read], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: local}
spec: {server: local, rules: [{tools: [read], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bot}
spec: {serviceAccounts: [bot], permissions: [mcp, http, llm, local]}
`

var responseNamePattern = regexp.MustCompile(`"(?:response|model|cursor)":"([a-z-]+)"`)

// startUpstream serves, after delay, the response that the start of a request names.
func startUpstream(t *testing.T, delay time.Duration) string {
	buildResult := func(members string) string {
		return `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done"}` + members + `}}`
	}
	buildText := func(text string) string { return buildResult(`,{"type":"text","text":` + text + `}]`) }
	buildMessage := func(block string) string {
		return `{"id":"done","type":"message","role":"assistant","stop_reason":"end_turn","content":[` + block + `]}`
	}
	rows := buildArray(`{"id":%[1]d,"age":%[1]d}`, 600_000)
	responses := map[string]string{
		"":      buildResult("]"),
		"large": buildText(buildString(30 << 20)),
		"event": "data: " + buildText(buildString(30<<20)) + "\n\n",
		"prose": "data: " + buildText(buildString(12<<20)) + "\n\n",
		"rows": buildResult(`,{"type":"text","text":` + strconv.Quote(rows) +
			`}],"structuredContent":{"rows":` + rows + "}"),
		"wide": buildResult(`],"structuredContent":{"rows":` + buildArray(`{"age":%d}`, 8<<20) + "}"),
		"text": buildText(strconv.Quote(buildArray(`{"age":%d}`, 8<<20))),
		"deep": buildResult(`],"structuredContent":` +
			strings.Repeat(`{"a":`, 100) + `{"age":1,"b":` + buildString(8<<20) + strings.Repeat("}", 101)),
		"tools": `{"jsonrpc":"2.0","id":1,"result":{"tools":` +
			buildArray(`{"name":"tool%d","inputSchema":{"type":"object"},"description":`+buildString(300)+"}",
				20<<20) + "}}",
		"words": buildMessage(`{"type":"text","text":"words"}`),
		"call": buildMessage(`{"type":"tool_use","id":"1","name":"read","input":{"data":` +
			buildArray(`{"a":%d}`, 229_000) + "}}"),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prefix, _ := io.ReadAll(io.LimitReader(r.Body, 200))
		_, _ = io.Copy(io.Discard, r.Body)
		response := responses[""]
		if match := responseNamePattern.FindSubmatch(prefix); match != nil {
			response = responses[string(match[1])]
		}
		time.Sleep(delay)
		w.Header().Set("Content-Type", "application/json")
		if strings.HasPrefix(response, "data: ") {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		_, _ = io.WriteString(w, response)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func listSidecarLoads() []load {
	const mcp = "/servers/mcp"
	const messages = "/servers/llm/v1/messages"
	buildData := func(value string) string { return `{"data":` + value + "}" }
	dense := buildData(buildArray(`{"a":%d}`, 229_000))
	densest := buildData(buildArray(`{"a":%d}`, 1_200_000))
	buildRedacted := func(response string) string { return buildCall("redacted", `{"response":"`+response+`"}`) }
	buildConversation := func(model string, size int) string {
		return `{"model":"` + model + `","max_tokens":1,"tools":[{"name":"read","input_schema":{"type":"object"}}],` +
			`"messages":` + buildArray(`{"role":"user","content":"%d `+strings.Repeat("x", 300)+`"}`, size) + "}"
	}
	return []load{
		{name: "dense MCP arguments", path: mcp, body: buildCall("read", dense), count: 200, expected: "done"},
		{
			name:     "anyOf of six shapes",
			path:     mcp,
			body:     buildCall("shapes", buildData("["+strings.Repeat("{},", 160_000)+"{}]")),
			count:    4,
			expected: "missing property 'k1'",
		},
		{
			name:     "redacted rows with a text copy",
			path:     mcp,
			body:     buildRedacted("rows"),
			count:    20,
			expected: "done",
		},
		{name: "dense HTTP arguments", path: "/servers/http/read", body: dense, count: 100, expected: "done"},
		{
			name:     "dense checks",
			path:     "/v1/check",
			body:     `{"server":"local","tool":"read","arguments":` + dense + "}",
			count:    100,
			expected: `"allowed":true`,
		},
		{
			name:     "the maximum number of values",
			path:     mcp,
			body:     buildCall("read", densest),
			count:    10,
			expected: "done",
		},
		{
			name:     "large MCP arguments",
			path:     mcp,
			body:     buildCall("read", buildData(buildString(15<<20))),
			count:    8,
			expected: "done",
		},
		{
			name:     "large HTTP arguments",
			path:     "/servers/http/read",
			body:     buildData(buildString(30 << 20)),
			count:    4,
			expected: "done",
		},
		{
			name:     "large results",
			path:     mcp,
			body:     buildCall("read", `{"response":"large"}`),
			count:    8,
			expected: "done",
		},
		{
			name:     "large events",
			path:     mcp,
			body:     buildCall("read", `{"response":"event"}`),
			count:    8,
			expected: "done",
		},
		{name: "large redacted events", path: mcp, body: buildRedacted("prose"), count: 3, expected: "done"},
		{
			name:     "too large to redact",
			path:     mcp,
			body:     buildRedacted("event"),
			count:    3,
			expected: "memory limit is too low for this message",
		},
		{name: "wide redacted results", path: mcp, body: buildRedacted("wide"), count: 2, expected: "done"},
		{name: "JSON in redacted text", path: mcp, body: buildRedacted("text"), count: 2, expected: "done"},
		{name: "deep redacted results", path: mcp, body: buildRedacted("deep"), count: 4, expected: "done"},
		{
			name:     "wide redacted HTTP results",
			path:     "/servers/http/redacted",
			body:     `{"response":"wide"}`,
			count:    3,
			expected: "done",
		},
		{
			name:     "large tool lists",
			path:     mcp,
			body:     `{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"tools"}}`,
			count:    6,
			expected: `"tools":[]`,
		},
		{
			name:     "CEL over a large string",
			path:     mcp,
			body:     buildCall("condition", buildData(buildString(15<<20))),
			count:    4,
			expected: "is not met",
		},
		{
			name:     "many conversations",
			path:     messages,
			body:     buildConversation("words", 1<<20),
			count:    200,
			expected: "done",
		},
		{
			name:     "long conversations",
			path:     messages,
			body:     buildConversation("words", 20<<20),
			count:    8,
			expected: "done",
		},
		{
			name:     "dense tool calls of a model",
			path:     messages,
			body:     buildConversation("call", 1000),
			count:    60,
			expected: "tool_use",
		},
		{name: "thousands of small calls", path: mcp, body: buildCall("read", "{}"), count: 6000, expected: "done"},
	}
}

func TestSidecarStaysWithinItsMemoryLimit(t *testing.T) {
	site := testenv.StartControlPlane(t)
	site.StartLedger(t, t.TempDir())
	namespace := site.CreateNamespace(t)
	site.Apply(t, namespace, fmt.Sprintf(memoryPolicy, startUpstream(t, 200*time.Millisecond)))
	var sidecar *testenv.Sidecar
	for index, l := range listSidecarLoads() {
		if index == 0 || sidecar.HasExited() {
			agent := site.CreateDefaultAgent(t, namespace, "bot")
			sidecar = site.StartSidecar(t, agent, createMemoryCgroup(t).getWrapper()...)
		}
		assertPeakRSS(t, l.name, sidecar.Process, func(t *testing.T) {
			l.run(t, sidecar.URL, func(int) http.Header { return nil })
		})
	}
}

func TestStandaloneProxyStaysWithinItsMemoryLimitAfterManySessions(t *testing.T) {
	const sessionCount = 300_000
	const clientCount = 8
	path := filepath.Join(t.TempDir(), "policy.yaml")
	address := testenv.FindFreeAddress(t)
	testutil.RequireNoError(t, os.WriteFile(path, fmt.Appendf(nil, memoryPolicy, startUpstream(t, 0)), 0o600))
	program := testenv.BuildProgram(t, "./cmd/remit")
	proxy := testenv.StartProcess(t, nil, slices.Concat(createMemoryCgroup(t).getWrapper(), []string{
		program, "proxy", "-f", path, "--agent", "default/bot", "--listen", address,
	})...)
	waitUntilHealthy(t, proxy, "http://"+address+"/readyz")
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clientCount}}
	defer client.CloseIdleConnections()
	assertPeakRSS(t, "labelled sessions, and then a large result", proxy, func(t *testing.T) {
		var clients sync.WaitGroup
		for first := range clientCount {
			clients.Go(func() {
				for index := first; index < sessionCount; index += clientCount {
					header := http.Header{"Remit-Session": {fmt.Sprintf("session-%028d", index)}}
					response, _ := sendRequest(client, "http://"+address+"/servers/mcp",
						buildCall("labelled", "{}"), header)
					if !strings.Contains(response, "done") {
						t.Errorf("session %d got %s, expected the result", index, response)
						return
					}
				}
			})
		}
		clients.Wait()
		large := load{
			path:     "/servers/mcp",
			body:     buildCall("read", `{"response":"large"}`),
			count:    2,
			expected: "done",
		}
		large.run(t, "http://"+address, func(int) http.Header { return nil })
	})
}

func waitUntilHealthy(t *testing.T, process *testenv.Process, url string) {
	t.Helper()
	testutil.RequireNoError(t, process.WaitUntilReady(func() error {
		_, err := testenv.GetBody(url)
		return err
	}))
}
