package llm_test

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// forceCall makes the model call the tool name, or any tool if name is empty.
func (a *agent) forceCall(name string) {
	switch {
	case a.api == llmtest.Messages && name == "":
		a.extra["tool_choice"] = object{"type": "any"}
	case a.api == llmtest.Messages:
		a.extra["tool_choice"] = object{"type": "tool", "name": name}
	case name == "":
		a.extra["tool_choice"] = "required"
	case a.api == llmtest.Chat:
		a.extra["tool_choice"] = object{"type": "function", "function": object{"name": name}}
	default:
		a.extra["tool_choice"] = object{"type": "function", "name": name}
	}
}

func TestRemovalNeverForcesACallOfAnotherTool(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api}.startFixture(t, policyOptions{permission: "frameworkTools: [extract-*]"}, finalResponse)
		for tools, isForced := range map[string]bool{
			"whoami": true, "whoami purge_all": false, "whoami purge_all unknown extract-1": true,
		} {
			f.offerTools(strings.Fields(tools)...)
			f.forceCall("")
			f.sendPrompt("Go.")
			choice := encodeJSON(f.getLastRequest().Body["tool_choice"])
			testutil.AssertEqual(t, "is forced with "+tools, isForced, !strings.Contains(choice, "auto"))
		}
		for _, name := range []string{"", "json"} {
			for _, tools := range [][]string{{"whoami", "json"}, {"json"}} {
				f.offerTools(tools...)
				f.forceCall(name)
				f.assertNextRequestDenied(http.StatusForbidden, "spec.frameworkTools")
			}
		}
	}
}

func TestFrameworkToolIsReleasedAndItsResultKept(t *testing.T) {
	s := policyOptions{
		permission: "frameworkTools: [extract-*]",
		rules:      "- {tools: [whoami], actions: [read], redact: {fields: [name]}}",
	}
	extract := call{Name: "extract-1", Arguments: `{"name":"Ada"}`}
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, s, newToolCallResponse(extract), finalResponse)
		f.offerTools("extract-1")
		testutil.AssertEqual(t, "calls", []call{extract}, f.sendPrompt("Go.").calls)
		f.sendResults(extract.Arguments)
		testutil.AssertEqual(t, "result", extract.Arguments, f.getLastRequest().Results[0].Text)
	})
}

func TestForcedCallCreatesOneHold(t *testing.T) {
	for _, test := range []struct {
		forced, tools string
		requestCount  int
	}{{"send", "send whoami", 1}, {"", "send whoami", 1}, {"", "send extract-1", 2}} {
		for _, api := range apis {
			s := sendPolicy
			s.permission = "frameworkTools: [extract-*]"
			f := mode{api: api}.startFixture(t, s, newToolCallResponse(newSend("a")), newToolCallResponse(newSend("b")),
				newToolCallResponse(newSend("c")))
			f.offerTools(strings.Fields(test.tools)...)
			f.forceCall(test.forced)
			actual := f.sendPrompt("Send it.")
			holds := f.listHolds()
			testutil.AssertEqual(t, "hold count", 1, len(holds))
			testutil.AssertEqual(t, "model request count", test.requestCount, len(f.model.Requests()))
			assertContains(t, "notice", actual.text, holds[0])
			assertNotContains(t, "notice", actual.text, `{"to":"b"}`)
		}
	}
}

func TestNullOfAnOptionalArgumentReachesAStrictTool(t *testing.T) {
	s := policyOptions{
		tools: `- name: list
    action: read
    inputSchema: {type: object, properties: {limit: {type: integer}, page: {type: integer}}}`,
		rules: `- {tools: [list], actions: [read], arguments: {limit: {default: "20"}, page: {optional: true}}}`,
	}
	for arguments, expected := range map[string]string{
		`{"limit":null,"page":null}`: `{"limit":20,"page":null}`,
		`{"page": null, "limit": 1}`: `{"page": null, "limit": 1}`,
	} {
		f := chatBody.startFixture(t, s, newToolCallResponse(call{Name: "list", Arguments: arguments}))
		testutil.AssertEqual(t, "calls", []call{{Name: "list", Arguments: expected}}, f.sendPrompt("Go.").calls)
	}
}

// replaceItemsWithReferences replaces each history item that has an id with a reference, as the Vercel AI SDK does.
func (a *agent) replaceItemsWithReferences() {
	for i, item := range a.history {
		if id := getString(item, "id"); id != "" {
			a.history[i] = object{"type": "item_reference", "id": id}
		}
	}
}

func TestReferenceToANoticeIsResolvedByAnotherPod(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, sendPolicy, newToolCallResponse(newSend("a")), finalResponse)
		f.sendPrompt("Send it.")
		f.replaceItemsWithReferences()
		f.url = sidecartest.Start(t, sendPolicy.buildManifests(m.api, f.model.URL)).URL + "/servers/model"
		f.sendPrompt("Confirmed.")
		assertContains(t, "request", string(f.getLastRequest().Raw), "Toolremit did not run", f.listHolds()[0])
	}, llmtest.Responses)
}

func TestResultOfAReferencedBuiltinCallIsRedacted(t *testing.T) {
	s := policyOptions{
		tools: "- {name: apply_patch, action: read, inputSchema: {type: object, additionalProperties: true}}",
		rules: "- {tools: [apply_patch], actions: [read], redact: {patterns: [secret]}}",
	}
	item := object{"type": "apply_patch_call", "id": "apc_1", "call_id": "c", "operation": object{"path": "a"}}
	f := mode{api: llmtest.Responses}.startFixture(t, s, modelResponse{Extra: []object{item}}, finalResponse)
	f.setMembers(`"tools":[{"type":"apply_patch"}]`)
	f.sendPrompt("Go.")
	f.replaceItemsWithReferences()
	f.history = append(f.history, object{"type": "apply_patch_call_output", "call_id": "c", "output": "a secret"})
	f.sendHistory()
	testutil.AssertEqual(t, "result", "a [REDACTED]", f.getLastRequest().Results[0].Text)
}
