package llm_test

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"slices"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

func TestToolsAreFilteredAndBoundArgumentsHidden(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{role: "limits: [{calls: 1, per: Session}]"}, newToolCallResponse(whoami),
			finalResponse)
		f.offerTools("whoami", "purge_all", "unlisted", "read_notes")
		f.sendPrompt("Go.")
		first := f.getLastRequest()
		testutil.AssertEqual(t, "tools", []string{"whoami", "read_notes"}, first.Tools)
		assertEqualJSON(t, "schema", first.Schemas["read_notes"],
			`{"type":"object","required":["days"],"properties":{"days":{"type":"integer"}}}`)
		// An exhausted limit must not change the list.
		f.sendResults("s1001")
		testutil.AssertEqual(t, "later tools", encodeJSON(first.Body["tools"]),
			encodeJSON(f.getLastRequest().Body["tools"]))
	})
}

func TestDefaultedArgumentIsOptionalUnlessTheSchemaIsStrict(t *testing.T) {
	for api, expected := range map[llmtest.API]int{llmtest.Messages: 0, llmtest.Chat: 1, llmtest.Responses: 1} {
		f := mode{api: api}.startFixture(t,
			policyOptions{rules: `- {tools: [read_notes], actions: [read], arguments: {owner: {bind: user.sub}, ` +
				`days: {default: "7"}}}`}, finalResponse)
		f.sendPrompt("Go.")
		testutil.AssertEqual(t, string(api)+" required arguments", expected,
			len(getList(f.getLastRequest().Schemas["read_notes"], "required")))
	}
}

func TestToolChoiceIsRemovedOrDeniedWhenItsToolIsRemoved(t *testing.T) {
	choices := map[llmtest.API][2]string{
		llmtest.Messages: {`{"type":"any"}`, `{"type":"tool","name":"purge_all"}`},
		llmtest.Chat: {
			`"required","parallel_tool_calls":false`, `{"type":"function","function":{"name":"purge_all"}}`,
		},
		llmtest.Responses: {`"required"`, `{"type":"function","name":"purge_all"}`},
	}
	for api, choice := range choices {
		f := mode{api: api}.startFixture(t, policyOptions{}, finalResponse)
		f.offerTools("purge_all")
		f.setMembers(`"tool_choice":` + choice[0])
		f.sendPrompt("Go.")
		assertNotContains(t, "request", string(f.getLastRequest().Raw), "tool")

		f.setMembers(`"tool_choice":` + choice[1])
		f.assertNextRequestDenied(http.StatusForbidden, "purge_all")
		f.assertAuditTrail("purge_all deny ToolNotAllowed")
	}
}

// getFilteredMembers returns the members of a request as they reach the model.
func getFilteredMembers(t *testing.T, api llmtest.API, s policyOptions, members string) object {
	t.Helper()
	f := mode{api: api}.startFixture(t, s, finalResponse)
	f.setMembers(members)
	f.sendPrompt("Go.")
	sent := f.getLastRequest().Body
	maps.DeleteFunc(sent, func(name string, _ any) bool {
		return !slices.Contains(slices.Collect(maps.Keys(f.extra)), name)
	})
	return sent
}

const connectorURL = "https://mcp.example.com/mcp"

var hostedToolOptions = policyOptions{
	tools: `- {name: web_search, action: read, sessionLabels: [untrusted]}
  - {name: "` + connectorURL + `#search", action: read}
  - {name: "` + connectorURL + `#erase", action: delete}
  - {name: computer.screenshot, action: read}
  - {name: crm.lookup, action: read}`,
	rules: `- {tools: [web_search, "` + connectorURL + `#search", computer.screenshot, crm.lookup], actions: [read]}`,
}

func TestEveryFieldThatOffersToolsIsFiltered(t *testing.T) {
	const user = `{"role":"user","content":"Go."}`
	for name, test := range map[string]struct {
		api            llmtest.API
		sent, expected string
	}{
		"server, built-in and unknown tools": {llmtest.Messages,
			`"tools":[{"type":"web_search_20260209","name":"web_search"},
					{"type":"code_execution_20250825","name":"whoami"},
				{"type":"bash_20250124","name":"bash"},{"type":"teleport_20270101","name":"whoami"}]`,
			`"tools":[{"type":"web_search_20260209","name":"web_search","allowed_callers":["direct"]}]`},
		"cache marker, scripts and examples": {llmtest.Messages,
			`"tools":[{"name":"read_notes","allowed_callers":["code_execution_20250825"],"input_examples":[
					{"owner":"x","days":1}]},
				{"name":"purge_all","cache_control":{"type":"ephemeral"}}]`,
			`"tools":[{"name":"read_notes","allowed_callers":["direct"],"input_examples":[{"days":1}],` +
				`"cache_control":{"type":"ephemeral"}}]`},
		"deferred tools without their search": {llmtest.Messages,
			`"tools":[{"type":"tool_search_tool_regex_20251119","name":"tool_search_tool_regex"},` +
				`{"name":"whoami","defer_loading":true}]`,
			`"tools":[{"name":"whoami"}]`},
		"MCP toolsets": {llmtest.Messages,
			`"mcp_servers":[{"name":"a","url":"` + connectorURL + `"},{"name":"b","url":"https://other.example.com/"}],
				"tools":[{"type":"mcp_toolset","mcp_server_name":"a","configs":{"erase":{"enabled":true}}},
					{"type":"mcp_toolset","mcp_server_name":"b"}]`,
			`"mcp_servers":[{"name":"a","url":"` + connectorURL + `"}],
				"tools":[{"type":"mcp_toolset","mcp_server_name":"a","default_config":{"enabled":false},
					"configs":{"search":{"enabled":true}}}]`},
		"an MCP tool that the agent turned off": {llmtest.Messages,
			`"mcp_servers":[{"name":"a","url":"` + connectorURL +
				`"}],"tools":[{"type":"mcp_toolset","mcp_server_name":"a","default_config":{"enabled":false}}]`, ``},
		"MCP servers without toolsets": {llmtest.Messages,
			`"tools":null,"mcp_servers":[{"name":"a","url":"` + connectorURL +
				`"},{"name":"b","url":"https://other.example.com/"}]`,
			`"mcp_servers":[{"name":"a","url":"` + connectorURL +
				`","tool_configuration":{"allowed_tools":["search"]}}]`},
		"additions in mid-conversation": {llmtest.Messages,
			`"tools":[{"name":"purge_all"}],"messages":[` + user + `,
				{"role":"system","content":[{"type":"tool_addition",
					"tool":{"type":"tool_reference","name":"purge_all"}}]},
				{"role":"system","content":[{"type":"tool_addition","tool":{"type":"tool_definition",
					"definition":{"name":"whoami"}}},
					{"type":"tool_addition","tool":{"type":"tool_definition",
					"definition":{"type":"web_fetch_20250910","name":"web_fetch"}}}]},
				{"role":"assistant","content":[{"type":"compaction","tool_changes":[{"type":"tool_addition",
					"tool":{"type":"tool_definition","definition":{"name":"unlisted"}}}]}]}]`,
			`"tools":[],"messages":[` + user + `,
				{"role":"system","content":[{"type":"tool_addition","tool":{"type":"tool_definition",
					"definition":{"name":"whoami"}}}]},
				{"role":"assistant","content":[{"type":"compaction","tool_changes":[]}]}]`},
		"references from a tool search": {llmtest.Messages,
			`"tools":[{"name":"whoami"},{"name":"purge_all"}],"messages":[{"role":"assistant","content":[
					{"type":"tool_use","id":"a","name":"find","input":{}}]},
				{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[
					{"type":"tool_reference","tool_name":"purge_all"}]}]}]`,
			`"tools":[{"name":"whoami"}],"messages":[{"role":"assistant","content":[
					{"type":"tool_use","id":"a","name":"find","input":{}}]},
				{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[]}]}]`},
		"custom tools and allowed_tools": {llmtest.Chat,
			`"tools":[{"type":"custom","custom":{"name":"whoami"}},{"type":"custom","custom":{"name":"purge_all"}},
					{"type":"browser"}],"web_search_options":{},
				"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[
					{"type":"custom","custom":{"name":"purge_all"}}]}}`,
			`"tools":[{"type":"custom","custom":{"name":"whoami"}}],"web_search_options":{},"tool_choice":"none"`},
		"hosted, namespaced and unknown tools": {llmtest.Responses,
			`"tools":[{"type":"web_search_preview"},{"type":"code_interpreter"},{"type":"shell"},
					{"type":"programmatic_tool_calling"},{"type":"tool_search"},
				{"type":"namespace","name":"crm","tools":[{"type":"function","name":"lookup","defer_loading":true},
					{"type":"function","name":"whoami"}]}]`,
			`"tools":[{"type":"web_search_preview"},{"type":"namespace","name":"crm","tools":[{"type":"function",` +
				`"name":"lookup"}]}]`},
		"MCP connectors": {llmtest.Responses,
			`"tools":[{"type":"mcp","server_label":"a","server_url":"` + connectorURL +
				`"},{"type":"mcp","server_label":"b","connector_id":"connector_gmail"},
				{"type":"mcp","server_label":"c","server_url":"` + connectorURL + `","allowed_tools":["erase"]},
				{"type":"mcp","server_label":"d","server_url":"` + connectorURL +
				`","allowed_tools":{"read_only":true}}]`,
			`"tools":[{"type":"mcp","server_label":"a","server_url":"` + connectorURL + `","allowed_tools":["search"]},
				{"type":"mcp","server_label":"d","server_url":"` + connectorURL +
				`","allowed_tools":{"read_only":true,"tool_names":["search"]}}]`},
		"tools in the input": {llmtest.Responses,
			`"tools":null,"input":[` + user + `,{"type":"additional_tools","tools":[{"type":"file_search"}]},
				{"type":"tool_search_output","tools":[{"type":"function","name":"whoami"},
					{"type":"function","name":"purge_all"}]},
				{"type":"configuration_update","tools":{"add":[{"definition":{"type":"code_interpreter"}}]}}]`,
			`"input":[` + user +
				`,{"type":"tool_search_output","tools":[{"type":"function","name":"whoami"}]},` +
				`{"type":"configuration_update","tools":{"add":[]}}]`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assertEqualJSON(t, "request", getFilteredMembers(t, test.api, hostedToolOptions, test.sent),
				"{"+test.expected+"}")
		})
	}
}

func TestToolsetMembersAreDisabled(t *testing.T) {
	sent := getFilteredMembers(t, llmtest.Messages, hostedToolOptions,
		`"tools":[{"type":"computer_toolset_20260801"},{"type":"browser_toolset_20260801"}]`)
	testutil.AssertEqual(t, "toolsets", 1, len(getList(sent, "tools")))
	testutil.AssertEqual(t, "left_click", any(false), getValue(sent, "tools", 0, "configs", "left_click", "enabled"))
	testutil.AssertEqual(t, "screenshot", nil, getValue(sent, "tools", 0, "configs", "screenshot"))
}

func buildGuardrail(spec string) string {
	return "apiVersion: toolremit.dev/v1alpha1\nkind: ToolGuardrail\nmetadata: {name: rail}\nspec: " + spec
}

// searchToolMembers has the request members that offer the provider's own search tool.
var searchToolMembers = map[llmtest.API]string{
	llmtest.Messages:  `"tools":[{"type":"web_search_20250305","name":"web_search"}]`,
	llmtest.Chat:      `"tools":null,"web_search_options":{}`,
	llmtest.Responses: `"tools":[{"type":"web_search"}]`,
}

func TestHostedToolRequiresUnconditionalGrant(t *testing.T) {
	const tool, plain = "- {name: web_search, action: read}", "- {tools: [web_search], actions: [read]}"
	rule := func(more string) string { return "- {tools: [web_search], actions: [read, write], " + more + "}" }
	for name, test := range map[string]struct {
		policyOptions
		offered bool
	}{
		"plain grant": {policyOptions{tools: tool, rules: plain}, true},
		"limit on another tool": {
			policyOptions{tools: tool, rules: plain, role: "limits: [{calls: 5, per: Session, tools: [whoami]}]"},
			true,
		},
		"guardrail on other tools": {
			policyOptions{tools: tool, rules: plain,
				others: buildGuardrail(`{rules: [{when: "tool == 'refund' && args.cents > 5", effect: Deny}]}`)}, true,
		},
		"no grant": {policyOptions{tools: tool}, false},
		"argument rule": {
			policyOptions{tools: tool, rules: rule("arguments: {query: {optional: true}}")}, false,
		},
		"condition":               {policyOptions{tools: tool, rules: rule(`when: "!has(args.query)"`)}, false},
		"confirmation":            {policyOptions{tools: tool, rules: rule("confirm: User")}, false},
		"confirmation by default": {policyOptions{tools: "- {name: web_search}", rules: rule("message: x")}, false},
		"redaction":               {policyOptions{tools: tool, rules: rule("redact: {patterns: [secret]}")}, false},
		"input schema": {
			policyOptions{tools: "- {name: web_search, action: read, inputSchema: {type: object}}", rules: plain},
			false,
		},
		"limit": {
			policyOptions{tools: tool, rules: plain, role: "limits: [{calls: 5, per: Session}]"}, false,
		},
		"inspection": {
			policyOptions{tools: tool, rules: plain, server: "inspect: {url: 'http://127.0.0.1:1'}"}, false,
		},
		"guardrail on arguments": {
			policyOptions{tools: tool, rules: plain,
				others: buildGuardrail(`{rules: [{when: "has(args.query) && args.query == 'x'", effect: Deny}]}`)},
			false,
		},
		"guardrail on labels": {
			policyOptions{tools: tool, rules: plain,
				others: buildGuardrail(`{rules: [{when: "'secret' in session.labels", effect: Confirm}]}`)}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for api, members := range searchToolMembers {
				testutil.AssertEqual(t, string(api)+" offers it", test.offered,
					len(getFilteredMembers(t, api, test.policyOptions, members)) > 0)
			}
		})
	}
}

func TestGuardrailOriginsCoverConnectors(t *testing.T) {
	s := hostedToolOptions
	s.others = buildGuardrail(`{origins: ["http://127.0.0.1:*"]}`)
	assertEqualJSON(t, "request", getFilteredMembers(t, llmtest.Responses, s,
		`"tools":[{"type":"mcp","server_label":"a","server_url":"`+connectorURL+`"},{"type":"web_search"}]`),
		`{"tools":[{"type":"web_search"}]}`)
}

func buildSearchItems(api llmtest.API) []object {
	if api == llmtest.Responses {
		return []object{
			{"type": "web_search_call", "id": "ws_1", "status": "completed", "action": object{"query": "weather"}},
		}
	}
	return []object{
		{"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": object{"query": "weather"}},
		{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []any{}},
	}
}

func TestHostedCallIsRecordedAndLabelsSession(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		s := hostedToolOptions
		s.rules += "\n" +
			`  - {tools: [purge_all], actions: [delete], confirm: None, when: "!('untrusted' in session.labels)"}`
		f := m.startFixture(t, s, modelResponse{Extra: buildSearchItems(m.api), Calls: []call{purge}}, finalResponse)
		f.setMembers(searchToolMembers[m.api])
		actual := f.sendPrompt("Search, then purge.")
		assertContains(t, "response", encodeJSON(actual.body), "weather")
		f.assertAuditTrail("small-1 allow", "web_search allow", "web_search ok", "small-1 ok",
			"purge_all deny ResourceNotAllowed", "small-1 allow", "small-1 ok")
		assertContains(t, "recorded arguments", string(f.Records()[1].Arguments), `"query":"weather"`)
		f.sendPrompt("Thanks.")
	}, llmtest.Messages, llmtest.Responses)
}

func TestOfferIsRecordedBeforeRequestIsSent(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		var f *fixture
		recorded := make(chan []*audit.Record, 1)
		f = m.startFixture(t, policyOptions{
			tools: "- {name: web_search}", rules: "- {tools: [web_search], actions: [write], confirm: None}",
		},
			modelResponse{Handler: func(http.ResponseWriter, *http.Request) { recorded <- f.Records() }})
		f.setMembers(searchToolMembers[m.api])
		f.sendPromptRaw("Search.")
		type summary struct{ Tool, Action, Arguments string }
		expected := summary{Tool: "small-1", Action: "write", Arguments: `{"tools":["web_search"]}`}
		if m.api == llmtest.Chat {
			expected = summary{Tool: "web_search", Action: "write"}
		}
		var actual []summary
		for _, record := range <-recorded {
			actual = append(actual, summary{
				Tool: record.Tool, Action: record.Action, Arguments: string(record.Arguments),
			})
		}
		testutil.AssertEqual(t, "records before the request", []summary{expected}, actual)
	})
}

func TestChatSearchLabelsTheSession(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		s := hostedToolOptions
		s.rules += "\n" +
			`  - {tools: [purge_all], actions: [delete], confirm: None, when: "!('untrusted' in session.labels)"}`
		f := m.startFixture(t, s, modelResponse{Calls: []call{purge}}, finalResponse)
		f.setMembers(`"web_search_options":{}`)
		f.sendPrompt("Search, then purge.")
		f.assertAuditTrail("web_search allow", "web_search ok", "purge_all deny ResourceNotAllowed",
			"web_search allow", "web_search ok")
	}, llmtest.Chat)
}

func TestRevokedToolIsNotOfferedOnRetry(t *testing.T) {
	for _, api := range apis {
		revoked := make(chan struct{})
		f := mode{api: api, stream: true}.startFixture(t, hostedToolOptions,
			modelResponse{Text: "Let me see.", Resume: revoked, Calls: []call{purge}}, finalResponse)
		f.setMembers(searchToolMembers[api])
		f.appendPrompt("Go.")
		stream := bufio.NewReader(f.openResponse(f.buildRequest()).Body)
		readUntil(t, stream, "Let")
		f.Apply(policyOptions{}.buildManifests(api, f.model.URL))
		close(revoked)
		remainingStream, _ := io.ReadAll(stream)
		assertContains(t, "stream", string(remainingStream), "Toolremit did not run")
		testutil.AssertEqual(t, "requests that reached the model", 1, len(f.model.Requests()))
	}
}

func TestConnectorCallIsRecordedUnderItsAddress(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		members := `"tools":[{"type":"mcp","server_label":"a","server_url":"` + connectorURL + `"}]`
		hostedCalls := []object{
			{
				"type": "mcp_call", "id": "mcp_1", "server_label": "a", "name": "search", "arguments": `{"q":1}`,
				"error": "down",
			},
		}
		if m.api == llmtest.Messages {
			members = `"tools":null,"mcp_servers":[{"name":"a","url":"` + connectorURL + `"}]`
			hostedCalls = []object{
				{"type": "mcp_tool_use", "id": "m1", "server_name": "a", "name": "search", "input": object{"q": 1}},
				{"type": "mcp_tool_result", "tool_use_id": "m1", "is_error": true, "content": "down"},
			}
		}
		f := m.startFixture(t, hostedToolOptions, modelResponse{Extra: hostedCalls, After: "It is down."})
		f.setMembers(members)
		f.sendPrompt("Search.")
		f.assertAuditTrail("small-1 allow", connectorURL+"#search allow", connectorURL+"#search error", "small-1 ok")
		testutil.AssertEqual(t, "recorded arguments", `{"q":1}`, string(f.Records()[1].Arguments))
	}, llmtest.Messages, llmtest.Responses)
}

func TestUngrantedHostedCallBlocksResponse(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, modelResponse{Extra: buildSearchItems(m.api), After: "Sunny."})
		_, body := f.sendPromptRaw("Go.")
		assertContains(t, "response", body, "permission_error")
		assertNotContains(t, "response", body, "weather", "Sunny")
		f.assertAuditTrail("web_search deny ToolNotAllowed")
	}, llmtest.Messages, llmtest.Responses)
}
