//go:build integration

package frameworks

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

func readScenarioPolicy(t *testing.T) string {
	return string(testutil.Must(os.ReadFile("testdata/policy.yaml"))(t))
}

// newEchoScript returns a script that responds with first, and then with the results of its calls.
func newEchoScript(first llmtest.Reply) llmtest.Script {
	return func(request *llmtest.Request) llmtest.Reply {
		if len(request.Results) == 0 {
			return first
		}
		var results []string
		for _, result := range request.Results {
			results = append(results, result.Text)
		}
		return llmtest.Reply{Text: strings.Join(results, " ")}
	}
}

func newCallScript(name, arguments string) llmtest.Script {
	return newEchoScript(llmtest.Reply{Calls: []llmtest.Call{{Name: name, Arguments: arguments}}})
}

func (p *proxy) runScenario(framework, scenario string, environment ...string) string {
	p.t.Helper()
	return strings.Join(p.runAgent("", environment, "scenarios/"+framework+".ts", scenario), "\n")
}

func assertContains(t *testing.T, text string, expected ...string) {
	t.Helper()
	for _, substring := range expected {
		if !strings.Contains(text, substring) {
			t.Errorf("expected %q in %q", substring, text)
		}
	}
}

func TestBuiltInCallsMayBeSentBackAsItemReferences(t *testing.T) {
	t.Parallel()
	model := llmtest.Start(t, newEchoScript(llmtest.Reply{Extra: []llmtest.Object{
		{
			"type": "apply_patch_call", "id": "apc_1", "call_id": "call_1", "status": "completed",
			"operation": llmtest.Object{"type": "delete_file", "path": "old.txt"},
		},
		{
			"type": "shell_call", "id": "sh_1", "call_id": "call_2", "status": "completed",
			"action": llmtest.Object{"commands": []string{"ls"}},
		},
	}}))
	p := startProxy(t, model, readScenarioPolicy(t))
	assertContains(t, p.runScenario("vercel-ai", "built-in tools"), "patched")
	assertContains(t, string(model.Requests()[1].Raw), `"stdout":"listed"`,
		`{"type":"item_reference","id":"apc_1"}`, `{"type":"item_reference","id":"sh_1"}`)
}

func TestNoticeSentBackAsAnItemReferenceStaysInTheHistory(t *testing.T) {
	t.Parallel()
	model := llmtest.Start(t, func(request *llmtest.Request) llmtest.Reply {
		if request.Prompt == "Go ahead." {
			return llmtest.Reply{Text: "Done."}
		}
		return llmtest.Reply{
			Thinking: "Hm.", Calls: []llmtest.Call{{Name: "send_email", Arguments: emailArguments}},
		}
	})
	first := startProxy(t, model, readScenarioPolicy(t))
	second := startProxy(t, model, readScenarioPolicy(t))
	testutil.AssertEqual(t, "output", "Done.",
		first.runScenario("vercel-ai", "notice in history", "SECOND_REMIT_URL="+second.url))
	requests := model.Requests()
	assertContains(t, fmt.Sprint(requests[len(requests)-1].Body["input"]), "ConfirmationRequired", emailArguments)
}

func TestStructuredOutputNeedsOneLineOfPolicy(t *testing.T) {
	for framework, tool := range map[string]string{"vercel-ai": "json", "langchain": "extract-1"} {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			model := llmtest.Start(t, newCallScript(tool, `{"total":3}`))
			p := startProxy(t, model, readScenarioPolicy(t))
			testutil.AssertEqual(t, "output", `{"total":3}`, p.runScenario(framework, "structured output"))
			assertContains(t, fmt.Sprint(model.Requests()[0].Body["tool_choice"]), "type:any")
			testutil.AssertEqual(t, "allowed calls", []string{tool}, p.listAllowedTools())

			p = startProxy(t, model, strings.ReplaceAll(readScenarioPolicy(t), "frameworkTools:", "#"))
			assertContains(t, p.runScenario(framework, "structured output"), "Failed: ", tool, "frameworkTools")
			testutil.AssertEqual(t, "model request count", 1, len(model.Requests()))
		})
	}
}

func TestHandoff(t *testing.T) {
	t.Parallel()
	model := llmtest.Start(t, llmtest.NewSequenceScript(
		llmtest.Reply{Calls: []llmtest.Call{{Name: "transfer_to_billing", Arguments: `{}`}}},
		llmtest.Reply{Text: "Billing here."}))
	p := startProxy(t, model, readScenarioPolicy(t))
	testutil.AssertEqual(t, "output", "billing: Billing here.", p.runScenario("openai-agents", "handoff"))
	testutil.AssertEqual(t, "the handoff's result", `{"assistant":"billing"}`, model.Requests()[1].Results[0].Text)
}

// startMathServer returns the URL of an MCP server whose tool get-sum rejects a null argument.
func startMathServer(t *testing.T) string {
	type operands struct {
		A int `json:"a"`
		B int `json:"b,omitempty"`
		C int `json:"c,omitempty"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "math", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "get-sum"},
		func(_ context.Context, _ *mcp.CallToolRequest, in operands) (*mcp.CallToolResult, any, error) {
			text := fmt.Sprint("The sum is ", in.A+in.B+in.C)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
		})
	upstream := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(upstream.Close)
	return upstream.URL
}

func TestRenamedMCPToolInStrictMode(t *testing.T) {
	t.Parallel()
	model := llmtest.Start(t, newCallScript("get_sum", `{"a":1,"b":null,"c":null}`))
	p := startProxy(t, model, strings.Replace(readScenarioPolicy(t), "http://127.0.0.1:1", startMathServer(t), 1))
	assertContains(t, p.runScenario("openai-agents", "renamed MCP tool"), "The sum is 11")
	testutil.AssertEqual(t, "offered tools", []string{"get_sum"}, model.Requests()[0].Tools)
	testutil.AssertEqual(t, "allowed calls", []string{"get-sum"}, p.listAllowedTools())
}

func TestStrictInProcessToolGetsItsDefaultAndKeepsOtherNulls(t *testing.T) {
	t.Parallel()
	model := llmtest.Start(t, newCallScript("search", `{"query":"q","limit":null,"offset":null}`))
	p := startProxy(t, model, readScenarioPolicy(t))
	testutil.AssertEqual(t, "arguments", `{"query":"q","limit":20,"offset":null}`,
		p.runScenario("openai-agents", "strict in-process tool"))
}

func TestOneMCPClientServesManyUsers(t *testing.T) {
	for _, framework := range frameworks {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			manifests := strings.NewReplacer(
				"http://127.0.0.1:1", startMathServer(t), `{default: "10"}`, "{bind: user.bonus}",
			).Replace(readScenarioPolicy(t))
			p := startProxy(t, llmtest.Start(t, llmtest.NewSequenceScript(llmtest.Reply{})), manifests)
			testutil.AssertEqual(t, "results", []string{"The sum is 101", "The sum is 201"},
				p.runAgent("", nil, "scenarios/shared-mcp.ts", framework))
		})
	}
}
