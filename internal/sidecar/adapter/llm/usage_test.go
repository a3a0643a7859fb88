package llm_test

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// listModelResults returns the result records that have a usage.
func (f *fixture) listModelResults() (results []*audit.Record) {
	for _, record := range f.Sidecar.Records() {
		if record.Usage != nil {
			results = append(results, record)
		}
	}
	return results
}

func (f *fixture) assertBudgetExhausted(budget string) {
	f.t.Helper()
	requestCount := len(f.model.Requests())
	response, body := f.sendPromptRaw("Again")
	testutil.AssertEqual(f.t, "status", http.StatusTooManyRequests, response.StatusCode)
	assertContains(f.t, "the denial", body, "The budget of "+budget+" in 1 hour per agent is used up. Retry in ")
	testutil.AssertEqual(f.t, "requests to the model", requestCount, len(f.model.Requests()))
}

func TestTokenLimitCountsEachRequestAndItsRetry(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{role: "limits: [{tokens: 220, window: 1h}]"},
			modelResponse{Calls: []call{{Name: "read_notes", Arguments: `{"days":99}`}}},
			modelResponse{Text: "Confidential answer"})
		f.offerTools("read_notes")
		response, body := f.sendPromptRaw("Confidential question")
		testutil.AssertEqual(t, "status", http.StatusOK, response.StatusCode)
		if m.api == llmtest.Chat && m.stream {
			_, asked := f.getLastRequest().Body["stream_options"]
			testutil.AssertEqual(t, "the request asks for usage", true, asked)
			assertContains(t, "the response", body, "[DONE]")
		}
		results := f.listModelResults()
		testutil.AssertEqual(t, "model results", 2, len(results))
		for _, result := range results {
			testutil.AssertEqual(t, "usage", audit.Usage{InputTokens: 100, OutputTokens: 10}, *result.Usage)
		}
		stopReasons := map[llmtest.API]string{
			llmtest.Messages: "end_turn", llmtest.Chat: "stop", llmtest.Responses: "completed",
		}
		testutil.AssertEqual(t, "stop reason", stopReasons[m.api], results[1].StopReason)
		assertNotContains(t, "the audit trail", encodeJSON(f.Sidecar.Records()), "Confidential")
		f.assertBudgetExhausted("220 tokens")
	})
}

func TestAbandonedStreamIsCounted(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api, stream: true}.startFixture(t, policyOptions{role: "limits: [{tokens: 10, window: 1h}]"},
			modelResponse{Text: "A long answer", Resume: t.Context().Done()})
		f.appendPrompt("Hello")
		response := f.openResponse(f.buildRequest())
		testutil.Must(bufio.NewReader(response.Body).ReadString('\n'))(t)
		testutil.RequireNoError(t, response.Body.Close())
		for len(f.listModelResults()) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
		result := f.listModelResults()[0]
		testutil.AssertEqual(t, "outcome", audit.OutcomeCancelled, result.Outcome)
		testutil.AssertEqual(t, "estimated", true, result.Usage.Estimated)
		f.assertBudgetExhausted("10 tokens")
	}
}

const (
	textChunk     = `{"id":"c","choices":[{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}]`
	streamRequest = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Hi"}]}`
)

func (f *fixture) post(path, body string) (int, string) {
	f.t.Helper()
	return f.Do(http.MethodPost, "/servers/model"+path, body, "Remit-User", userHeader,
		"Anthropic-Version", "2023-06-01")
}

func TestUsageThatTheAgentDidNotAskForIsHidden(t *testing.T) {
	options := policyOptions{urlPath: "/v1", role: "limits: [{tokens: 1000, window: 1h}]"}
	f := mode{api: llmtest.Chat}.startFixture(t, options, newRawStream(textChunk+`,"usage":null}`,
		`{"id":"c","choices":[],"usage":{"prompt_tokens":7,"completion_tokens":2,"total_tokens":12,`+
			`"prompt_tokens_details":{"cached_tokens":4}}}`, "[DONE]"))
	_, body := f.post("/chat/completions", streamRequest)
	testutil.AssertEqual(t, "stream", "data: "+textChunk+"}\n\ndata: [DONE]\n\n", body)
	assertEqualJSON(t, "stream_options", f.getLastRequest().Body["stream_options"], `{"include_usage":true}`)
	testutil.AssertEqual(t, "usage", audit.Usage{InputTokens: 7, CachedTokens: 4, OutputTokens: 5},
		*f.listModelResults()[0].Usage)
}

func TestUsageOptionIsRemovedIfTheServerRejectsIt(t *testing.T) {
	options := policyOptions{urlPath: "/v1", role: "limits: [{tokens: 1000, window: 1h}]"}
	f := mode{api: llmtest.Chat}.startFixture(t, options,
		newRawResponse(http.StatusUnprocessableEntity, `{"detail":[{"loc":["body","stream_options"]}]}`),
		newRawStream(textChunk+"}", "[DONE]"))
	status, _ := f.post("/chat/completions", streamRequest)
	testutil.AssertEqual(t, "status", http.StatusOK, status)
	assertEqualJSON(t, "request", f.getLastRequest().Body, streamRequest)
	testutil.AssertEqual(t, "estimated", true, f.listModelResults()[0].Usage.Estimated)
}

func TestAnthropicCacheTokensAreCountedAndRejectionsAreNot(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, policyOptions{},
		newRawResponse(http.StatusTooManyRequests, `{}`),
		newRawResponse(http.StatusOK, `{"content":[],"stop_reason":"end_turn","usage":{"input_tokens":1,`+
			`"cache_creation_input_tokens":20,"cache_read_input_tokens":300,"output_tokens":4}}`))
	for range 2 {
		f.post("/v1/messages", `{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]}`)
	}
	results := f.listModelResults()
	testutil.AssertEqual(t, "results with usage", 1, len(results))
	testutil.AssertEqual(t, "usage", audit.Usage{InputTokens: 321, CachedTokens: 300, OutputTokens: 4},
		*results[0].Usage)
}

func TestEmbeddingsAreCountedAndBackgroundModeIsDenied(t *testing.T) {
	server := httptest.NewServer(newRawResponse(http.StatusOK,
		`{"data":[`+strings.Repeat("0.5,", 10_000)+`1],"usage": {"prompt_tokens":30,"total_tokens":30}}`).Handler)
	t.Cleanup(server.Close)
	options := policyOptions{
		urlPath: "/v1", permission: "endpoints: [Background]", role: "limits: [{tokens: 30, window: 1h}]",
	}
	sidecar := sidecartest.Start(t, options.buildManifests(llmtest.Responses, server.URL))
	f := &fixture{Sidecar: sidecar, agent: newAgent(t, mode{api: llmtest.Responses}, sidecar.URL)}
	_, body := f.post("/responses", `{"model":"m","input":"Hi","background":true}`)
	assertContains(t, "the denial", body, "Background mode is not available under a limit on tokens")
	for _, expected := range []int{http.StatusOK, http.StatusTooManyRequests} {
		status, _ := f.post("/embeddings", `{"model":"m","input":"Hi"}`)
		testutil.AssertEqual(t, "status", expected, status)
	}
	testutil.AssertEqual(t, "usage", audit.Usage{InputTokens: 30}, *f.listModelResults()[0].Usage)
}
