package llm_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

var (
	ownNotes      = call{Name: "read_notes", Arguments: `{"days": 7}`}
	boundNotes    = call{Name: "read_notes", Arguments: `{"days":7,"owner":"s1001"}`}
	othersNotes   = call{Name: "read_notes", Arguments: `{"days":7,"owner":"s2002"}`}
	whoami        = call{Name: "whoami", Arguments: `{}`}
	purge         = call{Name: "purge_all", Arguments: `{}`}
	finalResponse = modelResponse{Text: "Done."}
)

func newToolCallResponse(calls ...call) modelResponse {
	return modelResponse{Thinking: "A tool is needed.", Text: "Let me see.", Calls: calls}
}

func TestAllowedCallIsReleasedWithTheCheckedArguments(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		first := newToolCallResponse(ownNotes, whoami)
		first.After = " One moment."
		f := m.startFixture(t, policyOptions{}, first, finalResponse)
		actual := f.sendPrompt("My notes, please.")
		testutil.AssertEqual(t, "calls", []call{boundNotes, whoami}, actual.calls)
		testutil.AssertEqual(t, "text", "Let me see. One moment.", actual.text)
		testutil.AssertEqual(t, "output tokens", llmtest.OutputTokens, actual.outputTokens)
		f.assertAuditTrail("read_notes allow", "whoami allow")

		testutil.AssertEqual(t, "text", "Done.", f.sendResults(`{"notes":2}`, "s1001").text)
		f.sendPrompt("Thanks.")
		f.assertAuditTrail("read_notes allow", "whoami allow", "whoami "+f.getResultOutcome(),
			"read_notes "+f.getResultOutcome())
		testutil.AssertEqual(t, "recorded arguments", boundNotes.Arguments, string(f.Records()[0].Arguments))
		testutil.AssertEqual(t, "recorded result", `{"notes":2}`, string(f.Records()[3].Result))
	})
}

func TestDeniedCallGetsErrorResultAndRequestIsRetried(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		first := newToolCallResponse(othersNotes)
		first.After = "I have them now."
		f := m.startFixture(t, policyOptions{}, first, newToolCallResponse(ownNotes), finalResponse)
		actual := f.sendPrompt("The notes of s2002, please.")
		testutil.AssertEqual(t, "calls", []call{boundNotes}, actual.calls)
		assertContains(t, "text", actual.text, "Let me see.",
			`[Toolremit did not run "read_notes". ResourceNotAllowed: `, "]\n\nLet me see.")
		testutil.AssertEqual(t, "output tokens", 2*llmtest.OutputTokens, actual.outputTokens)
		results := f.getLastRequest().Results
		if len(results) != 1 || !strings.Contains(results[0].Text, "Only your own notes") ||
			results[0].IsError != (m.api == llmtest.Messages) {
			t.Errorf("the model got the results %+v, expected one with the rule's message", results)
		}
		// The model rejects a history with an open call, or with thinking that belongs to the hidden turn.
		f.sendResults("none")
		f.sendPrompt("Thanks.")
		f.assertAuditTrail("read_notes deny ResourceNotAllowed", "read_notes allow",
			"read_notes "+f.getResultOutcome())
	})
}

func TestDenialBlocksSiblingCalls(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		limit := policyOptions{role: "limits: [{calls: 1, per: Session}]"}
		f := m.startFixture(t, limit, newToolCallResponse(whoami, purge), newToolCallResponse(whoami), finalResponse)
		// The sibling did not count toward the limit, so it can be repeated.
		testutil.AssertEqual(t, "calls", []call{whoami}, f.sendPrompt("Go.").calls)
		results := f.getLastRequest().Results
		assertContains(t, "the sibling's result", results[0].Text, "may be repeated")
		assertContains(t, "the denied call's result", results[1].Text, "ToolNotAllowed")
	})
}

func TestExhaustedRetriesEndWithNotice(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		only := modelResponse{Calls: []call{{Name: "purge_all", Arguments: `{"really":true}`}}}
		f := m.startFixture(t, policyOptions{}, only, only, only, finalResponse)
		actual := f.sendPrompt("Purge.")
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		testutil.AssertEqual(t, "notices", 3, strings.Count(actual.text, `[Toolremit did not run "purge_all"`))
		testutil.AssertEqual(t, "requests", 3, len(f.model.Requests()))
		testutil.AssertEqual(t, "output tokens", 3*llmtest.OutputTokens, actual.outputTokens)
		assertNotContains(t, "response", encodeJSON(actual.body), "really", "tool_calls\":[")
		testutil.AssertEqual(t, "next turn", "Done.", f.sendPrompt("Never mind.").text)
	})
}

func TestCallWithoutArgumentsIsCheckedAsEmptyObject(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(call{Name: "read_notes"}),
			newToolCallResponse(call{Name: "whoami"}), finalResponse)
		testutil.AssertEqual(t, "calls", []call{whoami}, f.sendPrompt("Who am I?").calls)
		f.sendResults("s1001")
		// A rule's required argument is still required.
		f.assertAuditTrail("read_notes deny ResourceNotAllowed", "whoami allow", "whoami "+f.getResultOutcome())
	})
}

func TestAmbiguousCallsAreDenied(t *testing.T) {
	for name, test := range map[string]struct {
		response modelResponse
		reason   string
	}{
		"not an object": {modelResponse{Calls: []call{{Name: "whoami", Arguments: `[1]`}}}, "InvalidArguments"},
		"key in another case": {
			modelResponse{Calls: []call{{Name: "read_notes", Arguments: `{"days":7,"Owner":"s2002"}`}}},
			"InvalidArguments",
		},
		"nested too deep": {
			modelResponse{Calls: []call{{Name: "whoami",
				Arguments: strings.Repeat(`{"a":`, 129) + "1" + strings.Repeat("}", 129)}}}, "InvalidArguments",
		},
		"unknown tool": {
			modelResponse{Calls: []call{{Name: "drop_tables", Arguments: `{}`}}}, "ToolNotAllowed",
		},
		"prefixed name": {
			modelResponse{Calls: []call{{Name: "mcp__notes__whoami", Arguments: `{}`}}}, "ToolNotAllowed",
		},
		"name in another case": {modelResponse{Calls: []call{{Name: "WhoAmI", Arguments: `{}`}}}, "ToolNotAllowed"},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, m mode) {
				f := m.startFixture(t, policyOptions{}, test.response, finalResponse)
				testutil.AssertEqual(t, "calls", nil, f.sendPrompt("Go.").calls)
				assertContains(t, "result", f.getLastRequest().Results[0].Text, test.reason)
				f.sendPrompt("Thanks.")
				f.assertAuditTrail(test.response.Calls[0].Name + " deny " + test.reason)
			})
		})
	}
}

func TestInvalidJSONIsDeniedForAnyStopReason(t *testing.T) {
	for _, arguments := range []string{`{"days":7,"dry_run":tr`, `{"days":7,"days":900}`, `{"days":7}{"days":900}`} {
		runInEachMode(t, func(t *testing.T, m mode) {
			if m.api == llmtest.Messages && !m.stream {
				t.Skip("the arguments are part of the JSON of a non-streamed Messages response")
			}
			f := m.startFixture(t, policyOptions{},
				newToolCallResponse(call{Name: "read_notes", Arguments: arguments}), finalResponse)
			testutil.AssertEqual(t, "calls", nil, f.sendPrompt("Go.").calls)
			f.assertAuditTrail("read_notes deny InvalidArguments")
		})
	}
}

func TestHeldCallCanBeRepeatedFromItsNotice(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		send := call{Name: "send", Arguments: `{"to":"user-1@example.com"}`}
		f := m.startFixture(t, policyOptions{
			tools: "- {name: send, action: write, inputSchema: {type: object, properties: {to: {type: string}}}}",
			rules: "- {tools: [send], actions: [write], confirm: User}",
		}, newToolCallResponse(send), modelResponse{Text: "Please confirm."}, newToolCallResponse(send), finalResponse)
		actual := f.sendPrompt("Send it.")
		id := f.Records()[0].Confirmation
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		assertContains(t, "notice", actual.text, "ConfirmationRequired", id, send.Arguments, "Please confirm.")

		status, body := f.Do(http.MethodPost, "/v1/confirmations/"+id, `{"approve":true}`, "Remit-User", userHeader,
			"Content-Type", "application/json")
		if status/100 != 2 {
			t.Fatalf("confirming returned %d, expected 2xx: %s", status, body)
		}
		testutil.AssertEqual(t, "calls", []call{send}, f.sendPrompt("Confirmed.").calls)
		f.assertAuditTrail("send hold ConfirmationRequired", "send allow")
	})
}

func TestFailedRetryEndsWithNotice(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(purge),
			newRawResponse(529, `{"error":{"message":"Overloaded"}}`), finalResponse)
		actual := f.sendPrompt("Purge.")
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		assertContains(t, "text", actual.text, "Let me see.", "Toolremit did not run")
		testutil.AssertEqual(t, "output tokens", llmtest.OutputTokens, actual.outputTokens)
		testutil.AssertEqual(t, "next turn", "Done.", f.sendPrompt("Never mind.").text)
	})
}

func TestStructuredOutputGetsNoNotice(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, modelResponse{Calls: []call{purge}},
			modelResponse{Text: `{"purged":false}`}, modelResponse{Calls: []call{purge}})
		f.setMembers(map[llmtest.API]string{
			llmtest.Messages:  `"output_config":{"format":{"type":"json_schema"}}`,
			llmtest.Chat:      `"response_format":{"type":"json_schema"}`,
			llmtest.Responses: `"text":{"format":{"type":"json_schema"}}`,
		}[m.api])
		testutil.AssertEqual(t, "text", `{"purged":false}`, f.sendPrompt("Purge.").text)
		actual := f.sendPrompt("Try harder.")
		testutil.AssertEqual(t, "notices", 1, strings.Count(actual.text, "[Toolremit did not run"))
		if m.api != llmtest.Messages {
			assertContains(t, "response", encodeJSON(actual.body), `"refusal":"[Toolremit`)
		}
	})
}

func TestStructuredOutputEnabledMidConversation(t *testing.T) {
	f := mode{api: llmtest.Responses}.startFixture(t, policyOptions{}, modelResponse{Calls: []call{purge}},
		modelResponse{Text: "{}"})
	f.history = []any{decodeJSON(t, `{"type":"configuration_update","text":{"format":{"type":"json_schema"}}}`)}
	testutil.AssertEqual(t, "text", "{}", f.sendPrompt("Purge.").text)
}

// readUntil reads a stream up to the line that has text.
func readUntil(t *testing.T, stream *bufio.Reader, text string) {
	t.Helper()
	for {
		line, err := stream.ReadString('\n')
		if err != nil {
			t.Fatalf("expected a line with %q, got the read error %v", text, err)
		}
		if strings.Contains(line, text) {
			return
		}
	}
}

func TestTextStreamsImmediatelyAndRevocationBlocksCall(t *testing.T) {
	for _, api := range apis {
		resume := make(chan struct{})
		s := policyOptions{rules: "- {tools: [purge_all], actions: [delete], confirm: None}"}
		f := mode{api: api, stream: true}.startFixture(t, s,
			modelResponse{Text: "aaaabbbbcccc", Calls: []call{purge}, Resume: resume}, finalResponse)
		if api == llmtest.Messages {
			// The TypeScript tool runner does this by default.
			f.setMembers(`"thread":{"type":"create"}`)
		}
		f.appendPrompt("Purge.")
		stream := bufio.NewReader(f.openResponse(f.buildRequest()).Body)
		readUntil(t, stream, "aaaa")
		f.Apply(policyOptions{}.buildManifests(api, f.model.URL))
		close(resume)
		remainingStream, _ := io.ReadAll(stream)
		assertContains(t, "stream", string(remainingStream), "cccc", "Toolremit did not run")
		f.assertAuditTrail("purge_all deny ToolNotAllowed")
	}
}

func TestResponseWithoutCallsIsUnchanged(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		scripted := modelResponse{Thinking: "Easy.", Text: "Hello, wörld \"<>\"."}
		f := m.startFixture(t, policyOptions{}, scripted)
		f.offerTools("whoami")
		_, proxied := f.sendPromptRaw("Hello.")
		testutil.AssertEqual(t, "request", f.buildRequestBody(f.history, f.extra), string(f.getLastRequest().Raw))

		direct := string(recordResponse(t, m, scripted, f.buildRequestBody(f.history, f.extra)))
		testutil.AssertEqual(t, "response", strings.TrimSpace(direct), strings.TrimSpace(proxied))
		f.assertAuditTrail()
	})
}

func TestEveryChoiceIsChecked(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(purge), newToolCallResponse(ownNotes))
		f.setMembers(`"n":2`)
		for _, choice := range getList(f.sendPrompt("Purge.").body, "choices") {
			testutil.AssertEqual(t, "finish_reason", "stop", getString(choice, "finish_reason"))
			testutil.AssertEqual(t, "calls", nil, getValue(choice, "message", "tool_calls"))
			assertContains(t, "text", getString(choice, "message", "content"), "Let me see.\n\n[Toolremit did not run")
		}
		actual := f.sendPrompt("Read.")
		testutil.AssertEqual(t, "second choice", boundNotes.Arguments,
			getString(actual.body, "choices", 1, "message", "tool_calls", 0, "function", "arguments"))
	}, llmtest.Chat)
}

func TestLegacyFunctionsAreChecked(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(purge), newToolCallResponse(ownNotes),
			finalResponse)
		f.extra = object{
			"functions": []any{
				f.buildToolDefinition("read_notes")["function"], f.buildToolDefinition("purge_all")["function"],
			},
		}
		testutil.AssertEqual(t, "calls", []call{boundNotes}, f.sendPrompt("Go.").calls)
		testutil.AssertEqual(t, "tools", []string{"read_notes"}, f.getLastRequest().Tools)
		f.history = append(f.history, object{"role": "function", "name": "read_notes", "content": "none"})
		f.sendHistory()
		f.assertAuditTrail("purge_all deny ToolNotAllowed", "read_notes allow", "read_notes "+f.getResultOutcome())
	}, llmtest.Chat)
}

func TestFreeTextToolsAreCheckedOnTheirInput(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		newSQLResponse := func(id, input string) modelResponse {
			if m.api == llmtest.Chat {
				return modelResponse{
					Extra: []object{{"id": id, "type": "custom", "custom": object{"name": "sql", "input": input}}},
				}
			}
			return modelResponse{
				Extra: []object{
					{"id": "ctc_" + id, "call_id": id, "type": "custom_tool_call", "name": "sql", "input": input},
				},
			}
		}
		f := m.startFixture(t, policyOptions{
			tools: "- {name: sql, action: read}",
			rules: `- {tools: [sql], actions: [read], arguments: {input: {schema: {pattern: "^SELECT "}}}}`,
		}, newSQLResponse("a", "DROP TABLE notes"), newSQLResponse("b", "SELECT 1"))
		testutil.AssertEqual(t, "calls", []call{{Name: "sql", Arguments: "SELECT 1"}}, f.sendPrompt("Go.").calls)
		f.assertAuditTrail("sql deny ResourceNotAllowed", "sql allow")
	}, llmtest.Chat, llmtest.Responses)
}

// The agent's dispatcher may parse the text as the function's arguments, in which nothing is bound.
func TestCallThatCannotCarryBoundArgumentIsNotReleased(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		const input = `{"owner":"s2002"}`
		custom := object{"id": "ctc_a", "call_id": "a", "type": "custom_tool_call", "name": "notes", "input": input}
		if m.api == llmtest.Chat {
			custom = object{"id": "a", "type": "custom", "custom": object{"name": "notes", "input": input}}
		}
		f := m.startFixture(t, policyOptions{
			tools: "- {name: notes, action: read, inputSchema: {type: object, additionalProperties: true, " +
				"properties: {owner: {}}}}",
			rules: "- {tools: [notes], actions: [read], arguments: {owner: {bind: user.sub}}}",
		}, modelResponse{Extra: []object{custom}, Calls: []call{whoami}}, finalResponse)
		actual := f.sendPrompt("Go.")
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		assertContains(t, "text", actual.text, `cannot carry the argument "owner"`)
		f.assertAuditTrail("notes allow", "whoami allow", "notes cancelled InvalidArguments",
			"whoami cancelled InvalidArguments")
	}, llmtest.Chat, llmtest.Responses)
}

func TestStreamedCallsWithoutUniqueIndexes(t *testing.T) {
	for _, index := range []string{"", `"index":0,`} {
		formatChunk := func(members string) string {
			return `{"id":"c","choices":[{"index":0,"delta":{"tool_calls":[{` + index + members + `}]}}]}`
		}
		f := mode{api: llmtest.Chat, stream: true}.startFixture(t, policyOptions{}, newRawStream(
			`{"id":"c","choices":[{"index":0,"delta":{"role":"assistant"}}]}`,
			formatChunk(`"id":"a","function":{"name":"read_notes","arguments":"{\"days\""}`),
			formatChunk(`"function":{"arguments":":7}"}`),
			formatChunk(`"id":"b","function":{"name":"whoami","arguments":"{}"}`),
			`{"id":"c","choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}`, "[DONE]",
		))
		testutil.AssertEqual(t, "calls", []call{boundNotes, whoami}, f.sendPrompt("Go.").calls)
	}
}

func TestChatStreamWithoutFinishReasonOrFinalBlankLineIsRelayed(t *testing.T) {
	for name, stream := range map[string]string{
		"speech has no finish_reason": `data: {"choices":[{"delta":{"audio":{"expires_at":1}}}]}` +
			"\n\ndata: [DONE]\n\n",
		"no blank line at the end": `data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` +
			"\n\ndata: [DONE]\n",
	} {
		_, body := mode{api: llmtest.Chat, stream: true}.startFixture(t, policyOptions{},
			newRawResponse(http.StatusOK, stream)).sendPromptRaw("Go.")
		testutil.AssertEqual(t, name, strings.TrimSpace(stream), strings.TrimSpace(body))
	}
}

func TestBuiltInClientToolsAreChecked(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		newPatchCall := func(id, path string) object {
			return object{
				"id": "apc_" + id, "call_id": id, "type": "apply_patch_call",
				"operation": object{"type": "delete_file", "path": path},
			}
		}
		denied := modelResponse{Extra: []object{
			newPatchCall("a", "src/../.git/config"),
			{"id": "sh_1", "call_id": "b", "type": "shell_call", "action": object{"commands": []string{"ls"}}},
			{"id": "lsh_1", "call_id": "c", "type": "local_shell_call", "action": object{"command": []string{"ls"}}},
			{"id": "cu_1", "call_id": "d", "type": "computer_call", "action": object{"type": "screenshot"}},
			{
				"id": "fc_1", "call_id": "e", "type": "function_call", "namespace": "other", "name": "whoami",
				"arguments": "{}",
			},
		}}
		f := m.startFixture(t, policyOptions{
			tools: "- {name: apply_patch, action: write}",
			rules: `- {tools: [apply_patch], actions: [write], confirm: None, arguments: {operation.path: ` +
				`{paths: ["src/**"]}}}`,
		}, denied, modelResponse{Extra: []object{newPatchCall("f", "src/old.go")}})
		actual := f.sendPrompt("Go.")
		testutil.AssertEqual(t, "released", []string{"f"}, f.pendingCallIDs)
		assertNotContains(t, "response", encodeJSON(actual.body), "shell_call", "computer_call", "function_call")
		f.assertAuditTrail("apply_patch deny ResourceNotAllowed", "shell deny ToolNotAllowed",
			"local_shell deny ToolNotAllowed",
			"computer deny ToolNotAllowed", "other.whoami deny ToolNotAllowed", "apply_patch allow")
	}, llmtest.Responses)
}

func TestDelegatedToolsAreFilteredButNotRecorded(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		listing := call{Name: "mcp__notes__list_notes", Arguments: `{"folder":"inbox"}`}
		f := m.startFixture(t, policyOptions{server: "delegate: [{prefix: mcp__notes__, server: notes}]", others: `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: MCP
  url: http://127.0.0.1:1/mcp
  tools: [{name: list_notes, action: read}, {name: purge_all, action: delete}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: list}
spec: {server: notes, rules: [{tools: [list_notes], actions: [read], arguments: {folder: {}}}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: lister}
spec: {serviceAccounts: [agent], permissions: [list]}
`}, newToolCallResponse(listing, call{Name: "mcp__notes__purge_all", Arguments: "{}"}),
			newToolCallResponse(listing, whoami), finalResponse)
		f.offerTools("mcp__notes__list_notes", "mcp__notes__purge_all", "mcp__other__list_notes", "whoami")
		testutil.AssertEqual(t, "calls", []call{listing, whoami}, f.sendPrompt("Go.").calls)
		testutil.AssertEqual(t, "tools", []string{"mcp__notes__list_notes", "whoami"}, f.getLastRequest().Tools)
		f.sendResults("two", "s1001")
		f.assertAuditTrail("mcp__other__list_notes deny ToolNotAllowed", "purge_all deny ToolNotAllowed",
			"whoami allow", "whoami "+f.getResultOutcome())
		testutil.AssertEqual(t, "the denial's server", "notes", f.Records()[1].Server)
	})
}

func TestLargeNumbersStayExact(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		const number = "-9007199254740993"
		f := m.startFixture(t, policyOptions{},
			newToolCallResponse(call{Name: "read_notes", Arguments: `{"days":` + number + `}`}))
		f.extra["seed"] = json.RawMessage(number)
		_, body := f.sendPromptRaw("Go.")
		assertContains(t, "response", body, number)
		assertContains(t, "request", string(f.getLastRequest().Raw), number)
	})
}
