package llm_test

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func newRandomResponse(random *rand.Rand) modelResponse {
	pickOptional := func(text string) string { return []string{"", text}[random.IntN(2)] }
	scripted := modelResponse{
		Thinking: pickOptional("Hm."), Text: pickOptional("Let me see."), After: pickOptional("Wait."),
	}
	choices := []call{
		ownNotes, ownNotes, boundNotes, whoami, {Name: "whoami"}, othersNotes, purge,
		{Name: "unlisted", Arguments: "{}"},
	}
	for range random.IntN(4) {
		scripted.Calls = append(scripted.Calls, choices[random.IntN(len(choices))])
	}
	if scripted.Calls == nil {
		return modelResponse{Thinking: scripted.Thinking, Text: "Done."}
	}
	scripted.Truncated = scripted.After == "" && random.IntN(8) == 0
	return scripted
}

// For any model output, the agent gets well-formed responses with only allowed calls, the model gets only valid
// requests, and the audit trail has exactly the calls that ran.
func TestRandomConversations(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		random := rand.New(rand.NewPCG(4, 1))
		responses := make([]modelResponse, 150)
		for i := range responses {
			responses[i] = newRandomResponse(random)
		}
		f := m.startFixture(t, policyOptions{}, append(responses, finalResponse)...)
		var executed, recorded []call
		for len(f.model.Requests()) < len(responses) {
			if len(f.history) > 20 {
				f.history = nil
			}
			for actual := f.sendPrompt("Go."); actual.calls != nil; actual = f.sendResults(slices.Repeat([]any{"ok"},
				len(actual.calls))...) {
				executed = append(executed, actual.calls...)
			}
		}
		results := 0
		for _, record := range f.Records() {
			if record.Decision == audit.Allow {
				recorded = append(recorded, call{Name: record.Tool, Arguments: string(record.Arguments)})
			} else if record.Type == audit.TypeResult {
				results++
			}
		}
		testutil.AssertEqual(t, "calls in the audit trail", executed, recorded)
		testutil.AssertEqual(t, "results in the audit trail", len(executed), results)
		if len(executed) == 0 ||
			slices.ContainsFunc(executed, func(c call) bool { return c != boundNotes && c != whoami }) {
			t.Errorf("the agent ran %v, expected at least one call, and only allowed ones", executed)
		}
	})
}

// findCalledTools finds the calls in a body or an event, wherever the API's clients look for one.
func findCalledTools(api llmtest.API, value any) (names []string) {
	if api == llmtest.Chat {
		for _, choice := range getList(value, "choices") {
			for _, message := range []any{getValue(choice, "message"), getValue(choice, "delta")} {
				names = append(names, getString(message, "function_call", "name"))
				for _, entry := range getList(message, "tool_calls") {
					names = append(names, getString(entry, "function", "name"), getString(entry, "custom", "name"))
				}
			}
		}
		return names
	}
	parts := map[string][]any{
		"message":                    getList(value, "content"),
		"message_start":              getList(value, "message", "content"),
		"content_block_start":        {getValue(value, "content_block")},
		"response.output_item.added": {getValue(value, "item")},
		"response.output_item.done":  {getValue(value, "item")},
		"response.completed":         getList(value, "response", "output"),
	}[getString(value, "type")]
	if getString(value, "object") == "response" {
		parts = getList(value, "output")
	}
	for _, part := range parts {
		if slices.Contains([]string{"tool_use", "function_call", "custom_tool_call"}, getString(part, "type")) {
			names = append(names, getString(part, "name"))
		}
	}
	return names
}

// FuzzReply checks that no response, however malformed, crashes a turn or delivers a forbidden call.
func FuzzReply(f *testing.F) {
	var responseBody atomic.Pointer[[]byte]
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(*responseBody.Load())
	}))
	f.Cleanup(provider.Close)
	var urls []string
	for i, api := range apis {
		urls = append(urls,
			sidecartest.Start(f, policyOptions{}.buildManifests(api, provider.URL)).URL+"/servers/model"+string(api))
		for _, stream := range []bool{false, true} {
			m := mode{api: api, stream: stream}
			f.Add(uint8(i), stream, recordResponse(f, m, newToolCallResponse(whoami, purge), buildConversation(m, 0)))
			f.Add(uint8(i), stream, recordResponse(f, m, newToolCallResponse(whoami), buildConversation(m, 0)))
		}
	}
	f.Fuzz(func(t *testing.T, apiIndex uint8, stream bool, data []byte) {
		apiIndex %= uint8(len(apis))
		m := mode{api: apis[apiIndex], stream: stream}
		responseBody.Store(&data)
		response, err := http.DefaultTransport.RoundTrip(newRequest(t, http.MethodPost, urls[apiIndex],
			buildConversation(m, 0)))
		testutil.RequireNoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testutil.RequireNoError(t, err)
		texts := []string{string(body)}
		if stream {
			texts = strings.Split(string(body), "data: ")
		}
		for _, text := range texts {
			var value any
			_ = json.NewDecoder(strings.NewReader(text)).Decode(&value)
			for _, name := range findCalledTools(m.api, value) {
				if name != "" && name != "whoami" && name != "read_notes" {
					t.Fatalf("the agent got a call to %s, expected only whoami or read_notes: %s", name, body)
				}
			}
		}
	})
}
