package llm_test

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

var (
	chatBody   = mode{api: llmtest.Chat}
	chatStream = mode{api: llmtest.Chat, stream: true}
)

// newChatResponse returns a completion of one message, or in a stream one chunk for each of deltas.
func (m mode) newChatResponse(finishReason string, deltas ...string) modelResponse {
	if !m.stream {
		return newRawResponse(http.StatusOK,
			`{"id":"c","choices":[{"index":0,"finish_reason":`+finishReason+`,"message":`+deltas[0]+`}]}`)
	}
	var chunks []string
	for _, delta := range deltas {
		chunks = append(chunks, `{"id":"c","choices":[{"index":0,"finish_reason":null,"delta":`+delta+`}]}`)
	}
	return newRawStream(append(chunks,
		`{"id":"c","choices":[{"index":0,"delta":{},"finish_reason":`+finishReason+`}]}`, "[DONE]")...)
}

func TestVariantsOfAChatCallAreCheckedAndDelivered(t *testing.T) {
	const function = `"function":{"name":"read_notes","arguments":"{\"days\":7}"}`
	for name, test := range map[string]struct{ call, finishReason, others string }{
		"empty id":         {`"id":"","type":"function",` + function, `"tool_calls"`, ""},
		"no id or type":    {function, `"tool_calls"`, ""},
		"object arguments": {`"id":"a","function":{"name":"read_notes","arguments":{"days":7}}`, `"tool_calls"`, ""},
		"no finish reason": {`"id":"a",` + function, `null`, ""},
		"another reason":   {`"id":"a",` + function, `"tool_use"`, ""},
		"zero values": {
			`"id":"a","custom":{"name":"","input":""},` + function, `""`, `,"function_call":{"name":"","arguments":""}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, m mode) {
				message := `{"role":"assistant","tool_calls":[{` + test.call + `}]` + test.others + `}`
				f := m.startFixture(t, policyOptions{}, m.newChatResponse(test.finishReason, message))
				response, body := f.sendPromptRaw("Go.")
				testutil.AssertEqual(t, "status", http.StatusOK, response.StatusCode)
				calls := getList(m.decodeResponse(t, body), "choices", 0, "message", "tool_calls")
				testutil.AssertEqual(t, "call count", 1, len(calls))
				testutil.AssertEqual(t, "arguments", boundNotes.Arguments, getString(calls, 0, "function", "arguments"))
				testutil.AssertEqual(t, "has an id", true, getString(calls, 0, "id") != "")
				testutil.AssertEqual(t, "model request count", 1, len(f.model.Requests()))
				f.assertAuditTrail("read_notes allow")
			}, llmtest.Chat)
		})
	}
}

func (m mode) decodeResponse(t *testing.T, body string) any {
	t.Helper()
	if m.stream {
		return accumulateStream(t, m.api, body)
	}
	return decodeJSON(t, body)
}

func TestIncompleteCallWithoutFinishReasonIsNotReleasedOrRetried(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, m.newChatResponse("null",
			`{"role":"assistant","tool_calls":[{"id":"a",`+
				`"function":{"name":"read_notes","arguments":"{\"days\":7"}}]}`))
		testutil.AssertEqual(t, "calls", nil, f.sendPrompt("Go.").calls)
		f.assertAuditTrail("read_notes deny InvalidArguments")
	}, llmtest.Chat)
}

func TestRetryMayEndWithoutAFinishReasonOrUsage(t *testing.T) {
	f := chatStream.startFixture(t, policyOptions{},
		newToolCallResponse(call{Name: "unknown", Arguments: "{}"}),
		chatStream.newChatResponse("null", `{"role":"assistant","content":"I cannot."}`))
	_, body := f.sendPromptRaw("Go.")
	assertContains(t, "stream", body, "Toolremit did not run")
	assertContains(t, "stream", body, "I cannot.")
	assertContains(t, "stream", body, "[DONE]")
}

func TestStreamedCallsWithoutIDsOrIndexesStaySeparate(t *testing.T) {
	const delta = `{"role":"assistant","tool_calls":[{"id":"","function":{"name":"whoami","arguments":"{}"}}]}`
	f := chatStream.startFixture(t, policyOptions{},
		chatStream.newChatResponse(`"tool_calls"`, delta, strings.Replace(delta, `"role":"assistant",`, "", 1)),
		finalResponse)
	testutil.AssertEqual(t, "calls", []call{whoami, whoami}, f.sendPrompt("Go.").calls)
	f.sendResults("a", "b")
	f.assertAuditTrail("whoami allow", "whoami allow", "whoami reported", "whoami reported")
}

func TestErrorWithStatus200IsRelayed(t *testing.T) {
	const providerError = `{"error":{"message":"Provider returned error","code":429},"user_id":"u"}`
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{},
			newRawResponse(http.StatusOK, "\n \n"+providerError, "Content-Type", "application/json"))
		response, body := f.sendPromptRaw("Go.")
		testutil.AssertEqual(t, "status", http.StatusOK, response.StatusCode)
		testutil.AssertEqual(t, "body", providerError, body)
		testutil.AssertEqual(t, "model request count", 1, len(f.model.Requests()))
	})
}

func TestToolsWithoutATypeAreFiltered(t *testing.T) {
	f := chatBody.startFixture(t, policyOptions{}, finalResponse)
	f.setMembers(`"tools":[{"function":{"name":"whoami"}},{"function":{"name":"purge_all"}},
		{"function":{"name":"read_notes"},"google_search":{}}]`)
	f.sendPrompt("Go.")
	assertEqualJSON(t, "tools", f.getLastRequest().Body["tools"], `[{"function":{"name":"whoami"}}]`)
}

const deniedChatCall = `"tool_calls":[{"id":"a","type":"function","function":{"name":"purge_all","arguments":"{}"}}]`

func TestContentAsAListOfPartsIsPreservedInARetry(t *testing.T) {
	const thinking = `{"type":"thinking","thinking":[{"type":"text","text":"Hm."}]}`
	f := chatBody.startFixture(t, policyOptions{},
		chatBody.newChatResponse(`"tool_calls"`, `{"content":[`+thinking+`],`+deniedChatCall+`}`), finalResponse)
	_, body := f.sendPromptRaw("Go.")
	parts := getList(decodeJSON(t, body), "choices", 0, "message", "content")
	testutil.AssertEqual(t, "part count", 3, len(parts))
	assertEqualJSON(t, "first part", parts[0], thinking)
	assertContains(t, "second part", getString(parts, 1, "text"), "Toolremit did not run")
	assertEqualJSON(t, "last part", parts[2], `{"type":"text","text":"Done."}`)
	assertEqualJSON(t, "retried content", getValue(f.getLastRequest().Body, "messages", 1, "content"), "["+thinking+"]")
}

func TestContentPartThatCouldBeACallIsBlocked(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{},
			m.newChatResponse(`"stop"`, `{"content":[{"type":"tool_use","name":"purge_all"}]}`))
		response, body := f.sendPromptRaw("Go.")
		testutil.AssertEqual(t, "status", http.StatusBadGateway, response.StatusCode)
		assertNotContains(t, "response", body, "purge_all")
	}, llmtest.Chat)
}

func TestRetryHasTheMergedDeltasOfAStream(t *testing.T) {
	f := chatStream.startFixture(t, policyOptions{}, chatStream.newChatResponse(`"tool_calls"`,
		`{"role":"assistant","reasoning":"A","reasoning_details":[{"type":"reasoning.text","text":"A","index":0}]}`,
		`{"role":"assistant","reasoning":"B","reasoning_details":[{"type":"reasoning.text","text":"B","index":0}]}`,
		`{"reasoning_details":[{"type":"reasoning.text","signature":"s","index":0}],"channel":"analysis"}`,
		`{"reasoning_details":[{"type":"reasoning.encrypted","data":"d","index":0}],"extra_content":{"a":1}}`,
		`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"C"}]}]}`,
		`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"D"}]}]}`,
		`{"content":"E",`+deniedChatCall+`}`), finalResponse)
	f.sendPromptRaw("Go.")
	assertEqualJSON(t, "retried message", getValue(f.getLastRequest().Body, "messages", 1), `{
		"role":"assistant","reasoning":"AB","extra_content":{"a":1},`+deniedChatCall+`,
		"reasoning_details":[{"type":"reasoning.text","text":"AB","signature":"s","index":0},
			{"type":"reasoning.encrypted","data":"d","index":0}],
		"content":[{"type":"thinking","thinking":[{"type":"text","text":"C"},{"type":"text","text":"D"}]},
			{"type":"text","text":"E"}]}`)
}

func TestVendorToolIsOfferedByItsTypeAndRecorded(t *testing.T) {
	s := policyOptions{
		tools:      `- {name: "vendor:search", action: read}`,
		rules:      `- {tools: ["vendor:search"], actions: [read]}`,
		permission: `models: ["small-*"]`,
	}
	item := object{"type": "vendor:search", "id": "v1", "status": "completed"}
	f := mode{api: llmtest.Responses}.startFixture(t, s, modelResponse{Text: "Found.", Extra: []object{item}},
		finalResponse)
	f.setMembers(`"tools":[{"type":"vendor:search","parameters":{"model":"small-2"}}]`)
	f.sendPrompt("Go.")
	testutil.AssertEqual(t, "tools", []string{"vendor:search"}, f.getLastRequest().Tools)
	f.assertAuditTrail("vendor:search allow", "vendor:search allow", "vendor:search ok", "vendor:search ok")
	for _, options := range []string{`"parameters":{"models":["big"]}`, `"server_url":"u"`, `"a":{"tools":[]}`} {
		f.history = nil
		f.setMembers(`"tools":[{"type":"vendor:search",` + options + `},{"type":"vendor:other"}]`)
		f.sendPrompt("Go.")
		testutil.AssertEqual(t, "tools with "+options, nil, f.getLastRequest().Tools)
	}
}

func TestDeferredFunctionIsCalledInANamespaceOfItsOwnName(t *testing.T) {
	item := object{
		"type": "function_call", "id": "fc_1", "call_id": "c", "name": "whoami", "namespace": "whoami",
		"arguments": "{}",
	}
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, modelResponse{Extra: []object{item}})
		testutil.AssertEqual(t, "calls", []call{whoami}, f.sendPrompt("Go.").calls)
		f.assertAuditTrail("whoami allow")
	}, llmtest.Responses)
}

func TestFeaturesThatWouldFailAfterThePaidCallAreDeniedFirst(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, policyOptions{}, finalResponse)
	f.setMembers(`"resumption":{"type":"enabled"}`)
	f.assertNextRequestDenied(http.StatusForbidden, "Resumption")
	f.setMembers(`"resumption":{"type":"disabled"}`)
	testutil.AssertEqual(t, "text", "Done.", f.sendPrompt("Go.").text)

	f = mode{api: llmtest.Responses}.startFixture(t, policyOptions{server: "allowedFields: [multi_agent]"},
		finalResponse)
	f.setMembers(`"multi_agent":{"enabled":true}`)
	f.assertNextRequestDenied(http.StatusForbidden, "multi_agent")
	f.setMembers(`"multi_agent":{"enabled":false}`)
	testutil.AssertEqual(t, "text", "Done.", f.sendPrompt("Go.").text)
}
