package llm_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// requestGenerator draws the tool-related members of a valid request.
type requestGenerator struct {
	*rand.Rand
	api llmtest.API
}

var (
	generatedFunctions   = []string{"f0", "f1", "f2", "f3"}
	generatedHostedTools = []string{
		"web_search", "web_fetch", "code_execution", "tool_search", "tool_search_tool_bm25",
	}
)

func (g requestGenerator) drawSubset(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(string) bool { return g.IntN(2) == 0 })
}

// drawPolicy catalogs most tools, and grants about half.
func (g requestGenerator) drawPolicy() (s policyOptions) {
	for _, name := range slices.Concat(generatedFunctions, generatedHostedTools, []string{"group.f0", "group.f1"}) {
		if draw := g.IntN(8); draw > 0 {
			s.tools += fmt.Sprintf("- {name: %s, action: read}\n  ", name)
			if draw > 3 {
				s.rules += fmt.Sprintf("- {tools: [%s], actions: [read]}\n  ", name)
			}
		}
	}
	return s
}

func (g requestGenerator) drawMembers() object {
	names := g.drawSubset(generatedFunctions)
	if len(names) == 0 {
		names = generatedFunctions[:1]
	}
	var tools []any
	deferred := g.drawSubset(names)
	for _, name := range names {
		tool := mode{api: g.api}.buildToolDefinition(name)
		if g.api != llmtest.Chat && slices.Contains(deferred, name) {
			tool["defer_loading"] = true
		}
		tools = append(tools, tool)
	}
	members := object{}
	switch g.api {
	case llmtest.Messages:
		tools = append(tools, g.drawMessagesTools(members, names, len(deferred) > 0)...)
	case llmtest.Responses:
		tools = append(tools, g.drawResponsesTools(len(deferred) > 0)...)
	case llmtest.Chat:
		members["parallel_tool_calls"] = true
	}
	g.Shuffle(len(tools), func(i, j int) { tools[i], tools[j] = tools[j], tools[i] })
	members["tools"] = tools
	members["tool_choice"] = g.drawChoice(names)
	return members
}

func (g requestGenerator) drawMessagesTools(members object, names []string, hasDeferred bool) (tools []any) {
	if hasDeferred {
		tools = append(tools, object{"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"})
	}
	if g.IntN(2) == 0 {
		members["container"] = "container_1"
		tools = append(tools, object{"type": "code_execution_20260120", "name": "code_execution"})
	}
	drawSource := func(names []string) object {
		return object{"type": []string{"only", "except"}[g.IntN(2)], "tools": g.drawReferences(names, "tool_reference")}
	}
	sources := object{"client_tool_results": drawSource(names)}
	if g.IntN(2) == 0 {
		tools = append(tools, object{"type": "web_search_20250305", "name": "web_search"})
		sources["server_tool_results"] = drawSource([]string{"web_search", "web_fetch"})
	}
	return append(tools, object{"type": "web_fetch_20260318", "name": "web_fetch", "url_sources": sources})
}

func (g requestGenerator) drawResponsesTools(hasDeferred bool) (tools []any) {
	var group []any
	for _, name := range g.drawSubset(generatedFunctions[:2]) {
		isDeferred := g.IntN(2) == 0
		hasDeferred = hasDeferred || isDeferred
		group = append(group, object{"type": "function", "name": name, "defer_loading": isDeferred})
	}
	if group != nil {
		tools = append(tools, object{"type": "namespace", "name": "group", "tools": group})
	}
	if hasDeferred {
		tools = append(tools, object{"type": "tool_search"})
	}
	if g.IntN(2) == 0 {
		tools = append(tools, object{"type": "web_search"})
	}
	return tools
}

// drawReferences returns references to a non-empty subset of names.
func (g requestGenerator) drawReferences(names []string, kind string) (references []any) {
	for _, name := range append(g.drawSubset(names[1:]), names[0]) {
		if g.api == llmtest.Chat {
			references = append(references, object{"type": kind, kind: object{"name": name}})
		} else {
			references = append(references, object{"type": kind, "name": name})
		}
	}
	return references
}

func (g requestGenerator) drawChoice(names []string) any {
	allowed := object{"mode": []string{"auto", "required"}[g.IntN(2)], "tools": g.drawReferences(names, "function")}
	choices := []any{nil, "auto", "required", g.drawReferences(names, "function")[0]}
	switch g.api {
	case llmtest.Messages:
		choices = []any{nil, object{"type": "auto"}, object{"type": "any"}, g.drawReferences(names, "tool")[0]}
	case llmtest.Chat:
		choices = append(choices, object{"type": "allowed_tools", "allowed_tools": allowed})
	case llmtest.Responses:
		allowed["type"] = "allowed_tools"
		choices = append(choices, allowed)
	}
	return choices[g.IntN(len(choices))]
}

// The scripted model fails the test if it rejects a request, the unfiltered one or the filtered one.
func TestFilteredRequestIsValid(t *testing.T) {
	for _, api := range apis {
		forwardedCount := 0
		const policyCount, requestCount = 10, 12
		for seed := range uint64(policyCount) {
			generator := requestGenerator{Rand: rand.New(rand.NewPCG(seed, 1)), api: api}
			f := mode{api: api}.startFixture(t, generator.drawPolicy(), finalResponse)
			f.appendPrompt("Go.")
			for range requestCount {
				f.extra = generator.drawMembers()
				unfiltered := f.buildRequestBody(f.history, f.extra)
				direct := newRequest(t, http.MethodPost, f.model.URL+string(api), unfiltered)
				direct.Header.Set("X-Api-Key", llmtest.APIKey)
				direct.Header.Set("Authorization", "Bearer "+llmtest.APIKey)
				f.doRequest(direct)
				response, body := f.doRequest(f.buildRequest())
				if response.StatusCode == http.StatusOK {
					forwardedCount++
				} else if !strings.Contains(body, "The request makes the model use") {
					t.Fatalf("seed %d: %s gave %d: %s, expected success or the denial of a forced tool",
						seed, encodeJSON(f.extra), response.StatusCode, body)
				}
			}
		}
		if forwardedCount < policyCount*requestCount/2 {
			t.Errorf("%s: %d requests were forwarded, expected at least half", api, forwardedCount)
		}
	}
}

func TestToolSearchIsRemovedWithTheLastDeferredTool(t *testing.T) {
	s := policyOptions{tools: "- {name: tool_search, action: read}", rules: "- {tools: [tool_search], actions: [read]}"}
	f := mode{api: llmtest.Responses}.startFixture(t, s, finalResponse)
	for deferred, expected := range map[string][]string{
		"purge_all": {"whoami"}, "read_notes": {"tool_search", "whoami", "read_notes"},
	} {
		f.setMembers(`"tools":[{"type":"tool_search"},{"type":"function","name":"whoami"},
			{"type":"function","name":"` + deferred + `","defer_loading":true}]`)
		f.sendPrompt("Go.")
		testutil.AssertEqual(t, "tools", expected, f.getLastRequest().Tools)
	}
}
