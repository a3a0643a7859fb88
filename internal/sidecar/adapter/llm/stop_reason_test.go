package llm_test

import (
	"bytes"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// interruptingStopReasons lists, for each API, stop reasons that release no call. The last is not in any SDK.
var interruptingStopReasons = map[llmtest.API][]string{
	llmtest.Messages: {
		"refusal", "schema_enforcement_failed", "max_tokens", "model_context_window_exceeded", "server_timeout",
		"pause_turn", "stop_sequence", "future_reason",
	},
	llmtest.Chat:      {"content_filter", "length", "error", "future_reason"},
	llmtest.Responses: {"content_filter", "max_output_tokens", "future_reason"},
}

func getStopReason(api llmtest.API, response any) string {
	switch api {
	case llmtest.Messages:
		return getString(response, "stop_reason")
	case llmtest.Chat:
		return getString(response, "choices", 0, "finish_reason")
	}
	return getString(response, "incomplete_details", "reason")
}

// recordWithStopReason returns a response that ends with stopReason and has stop details.
func recordWithStopReason(t *testing.T, m mode, scripted modelResponse, stopReason string) modelResponse {
	scripted.Truncated = true
	replacements := map[llmtest.API][2]string{
		llmtest.Messages:  {`"max_tokens"`, `,"stop_details":{"explanation":"provider detail"}`},
		llmtest.Chat:      {`"length"`, `,"content_filter_results":{"explanation":"provider detail"}`},
		llmtest.Responses: {`"max_output_tokens"`, `,"explanation":"provider detail"`},
	}[m.api]
	body := recordResponse(t, m, scripted, buildConversation(m, 0))
	body = bytes.ReplaceAll(body, []byte(replacements[0]), []byte(`"`+stopReason+`"`+replacements[1]))
	return newRawResponse(http.StatusOK, string(body))
}

func TestInterruptedResponseReleasesNoCallAndKeepsItsStopReason(t *testing.T) {
	for name, scripted := range map[string]modelResponse{
		"text after the calls": {Calls: []call{whoami, ownNotes}, After: "I cannot continue."},
		"stop in a call":       {Text: "Let me see.", Calls: []call{whoami, {Name: "read_notes", Arguments: `{"da`}}},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, m mode) {
				stopReasons := interruptingStopReasons[m.api]
				var responses []modelResponse
				var expectedTrail []string
				for _, stopReason := range stopReasons {
					responses = append(responses, recordWithStopReason(t, m, scripted, stopReason))
					expectedTrail = append(expectedTrail,
						"whoami deny InvalidArguments", "read_notes deny InvalidArguments")
				}
				f := m.startFixture(t, policyOptions{}, responses...)
				for i, stopReason := range stopReasons {
					f.history = nil
					actual := f.sendPrompt("Go.")
					testutil.AssertEqual(t, stopReason+": calls", nil, actual.calls)
					testutil.AssertEqual(t, stopReason+": request count", i+1, len(f.model.Requests()))
					testutil.AssertEqual(t, "stop reason", stopReason, getStopReason(m.api, actual.body))
					assertContains(t, "response", encodeJSON(actual.body), "provider detail")
					assertContains(t, "text", actual.text, scripted.Text, scripted.After, `did not run "whoami"`,
						stopReason)
				}
				f.assertAuditTrail(expectedTrail...)
			})
		})
	}
}

func TestInterruptedRetryEndsTheTurnWithAValidHistory(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		interrupted := modelResponse{Thinking: "Hm.", Calls: []call{whoami}, After: "And", Truncated: true}
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(purge), interrupted, finalResponse)
		actual := f.sendPrompt("Go.")
		expected := map[llmtest.API]string{
			llmtest.Messages: "max_tokens", llmtest.Chat: "length", llmtest.Responses: "max_output_tokens",
		}
		testutil.AssertEqual(t, "stop reason", expected[m.api], getStopReason(m.api, actual.body))
		testutil.AssertEqual(t, "request count", 2, len(f.model.Requests()))
		testutil.AssertEqual(t, "output tokens", 2*llmtest.OutputTokens, actual.outputTokens)
		testutil.AssertEqual(t, "next turn", "Done.", f.sendPrompt("Continue.").text)
	})
}

func TestInterruptedCallIsAnsweredInProviderHeldHistory(t *testing.T) {
	for _, thread := range threadModes {
		t.Run(thread.name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, m mode) {
				f := m.startFixture(t, policyOptions{},
					modelResponse{Calls: []call{whoami}, Truncated: true}, finalResponse)
				f.setMembers(thread.first)
				f.setMembers(strings.ReplaceAll(thread.later, "ID", f.sendPrompt("Go.").id))
				testutil.AssertEqual(t, "request count", 1, len(f.model.Requests()))
				f.history = nil
				testutil.AssertEqual(t, "next turn", "Done.", f.sendPrompt("Continue.").text)
			}, thread.api)
		})
	}
}

func TestLaterStopReasonDoesNotOverrideAnInterruption(t *testing.T) {
	formatChatEnd := func(reason string) string { return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}` }
	formatMessageEnd := func(reason string) string {
		return `{"type":"message_delta","delta":{"stop_reason":"` + reason + `"}}`
	}
	for api, stream := range map[llmtest.API]modelResponse{
		llmtest.Chat: newRawStream(
			`{"choices":[{"delta":{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"whoami"}}]}}]}`,
			formatChatEnd("refusal"), formatChatEnd("tool_calls"), "[DONE]"),
		llmtest.Messages: newRawStream(
			`{"type":"message_start","message":{"id":"m","content":[],"usage":{}}}`,
			`{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"a","name":"whoami"}}`,
			`{"type":"content_block_stop","index":0}`,
			formatMessageEnd("refusal"), formatMessageEnd("tool_use"), `{"type":"message_stop"}`),
	} {
		f := mode{api: api, stream: true}.startFixture(t, policyOptions{}, stream)
		_, body := f.sendPromptRaw("Go.")
		assertContains(t, "stream", body, `_reason":"refusal"`)
		f.assertAuditTrail("whoami deny InvalidArguments")
	}
}
