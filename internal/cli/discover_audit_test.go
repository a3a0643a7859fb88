package cli

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// chatPolicy takes the URL of the model. Its catalog has one tool, which is not granted.
const chatPolicy = `apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: chat}
spec:
  protocol: OpenAI
  url: %s
  tools:
  - {name: purge, action: delete} # Never granted.
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: math}
spec:
  protocol: MCP
  url: http://math/mcp
  tools:
  - {name: get-sum, inputSchema: {properties: {a: {}, b: {}}}}
  - {name: search, inputSchema: {properties: {formula: {}}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: chat}
spec: {server: chat, models: ["*"]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [chat]}
`

func formatFunction(name, description, property string) string {
	return fmt.Sprintf(
		`{"type":"function","function":{"name":%q,"description":%q,"parameters":{"properties":{%q:{}}}}}`,
		name, description, property)
}

func TestRemovedToolsAreRecordedOnceAndDiscovered(t *testing.T) {
	modelURL := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"choices":[{"index":0,"message":{"role":"assistant","content":"Hi"},"finish_reason":"stop"}]}`)
	}))
	manifests := fmt.Sprintf(chatPolicy, modelURL)
	sidecar := sidecartest.Start(t, manifests)
	tools := []string{
		formatFunction("purge", "Deletes", "id"),
		formatFunction("search", "Searches notes", "query"),
		formatFunction("math__get_sum", "Adds", "a"),
		formatFunction("verbose", strings.Repeat("x", audit.MaxDeniedArgumentsBytes), "text"),
	}
	for range 3 {
		status, body := sidecar.Do(http.MethodPost, "/servers/chat/chat/completions",
			`{"model":"m","messages":[{"role":"user","content":"Hi"}],"tools":[`+strings.Join(tools, ",")+`]}`)
		testutil.AssertEqual(t, "status of "+body, http.StatusOK, status)
	}
	var trail []byte
	var recordedTools []string
	for _, record := range sidecartest.RemoveModelCalls(sidecar.Records()) {
		trail = append(record.Append(trail), '\n')
		recordedTools = append(recordedTools, record.Kind+" "+record.Tool)
	}
	testutil.AssertEqual(t, "records",
		[]string{"definition search", "definition math__get_sum", "definition verbose"}, recordedTools)
	if _, metrics := sidecar.Do(http.MethodGet, "/metrics", ""); !strings.Contains(metrics,
		`toolremit_uncataloged_tools_total{server="chat"} `) {
		t.Errorf("expected toolremit_uncataloged_tools_total in:\n%s", metrics)
	}

	runRemit(t, string(trail), "discover", "--from-audit", "-", "--name", "chat").expect(t, ExitOK,
		"protocol: OpenAI", modelURL, "name: math__get_sum", `left out the description of "verbose"`)
	runRemit(t, string(trail), "discover", "--from-audit", "-", "--name", "other").
		expect(t, ExitError, "run the agent once")

	file := writeTempFile(t, "policy.yaml", manifests)
	update := []string{"discover", "--from-audit", "-", "--update", file, "--name", "chat"}
	runRemit(t, string(trail), update...).expect(t, ExitOK, "added   search", "added   verbose", "added   math__*")
	runRemit(t, string(trail), update...).expect(t, ExitOK, "up to date")
	spec := testutil.Must(manifest.Load([]string{file}, nil, "default"))(t).Servers[0].Spec
	testutil.AssertEqual(t, "delegate", []v1alpha1.Delegate{{Server: "math", Prefix: "math__"}}, spec.Delegate)
	testutil.AssertEqual(t, "tool count", 3, len(spec.Tools))
	testutil.AssertEqual(t, "search", "Searches notes write "+`{"properties":{"query":{}}}`,
		fmt.Sprint(spec.Tools[1].Description, " ", spec.Tools[1].Action, " ", string(spec.Tools[1].InputSchema.Raw)))
	if text := testutil.Must(os.ReadFile(file))(t); !strings.Contains(string(text), "# Never granted.") {
		t.Errorf("expected the comment in:\n%s", text)
	}
}

func TestLintNamesToolInTwoCatalogs(t *testing.T) {
	for tool, expected := range map[string]string{
		"{name: get_sum}":            `delegate: [{server: math, prefix: ""}]`,
		"{name: mcp__math__get-sum}": `delegate: [{server: math, prefix: "mcp__math__"}]`,
		"{name: calculator__search}": `"calculator__search" is also the tool "search" of the ToolServer "math"`,

		"{name: m.search}\n  delegate: [{server: math, prefix: m.}]": "spec.delegate already covers it",
		"{name: web_search}": "",
		"{name: search, inputSchema: {properties: {query: {}}}}": "",
	} {
		manifests := strings.Replace(fmt.Sprintf(chatPolicy, "http://model"), "{name: purge, action: delete}", tool, 1)
		if expected == "" {
			runRemit(t, manifests, "lint", "--strict", "-f", "-").expect(t, ExitOK)
		} else {
			runRemit(t, manifests, "lint", "--strict", "-f", "-").expect(t, ExitNo, expected)
		}
	}
}

func TestDiscoverReadsDefinitionsFromTheLedger(t *testing.T) {
	fixture := newTrailFixture(t)
	for _, description := range []string{"Old", "New"} {
		record := fixture.newDecision("",
			`{"protocol":"Anthropic","url":"http://model","description":"`+description+`"}`)
		record.Kind = audit.KindDefinition
		record.Decision = audit.Deny
		testutil.RequireNoError(t, fixture.agent.Record(record))
	}
	fixture.recordCall("user-1", "{}")
	runRemit(t, "", "discover", "--from-audit", "--state", fixture.dir, "--name", "crm").expect(t, ExitOK,
		"protocol: Anthropic", "name: refund", "description: New", `"refund" have different definitions`)
}
