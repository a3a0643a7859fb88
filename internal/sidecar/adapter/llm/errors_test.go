package llm_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// assertDenied checks an error's status, format and message, and that X-Should-Retry is false.
func (f *fixture) assertDenied(request *http.Request, status int, expectedMessage string) {
	f.t.Helper()
	before := len(f.model.Requests())
	response, body := f.doRequest(request)
	testutil.AssertEqual(f.t, "status of "+expectedMessage, status, response.StatusCode)
	testutil.AssertEqual(f.t, "x-should-retry", "false", response.Header.Get("X-Should-Retry"))
	errorBody := decodeJSON(f.t, body)
	assertContains(f.t, "message", getString(errorBody, "error", "message"), expectedMessage)
	if getString(errorBody, "error", "type") == "" ||
		(getString(errorBody, "type") == "error") != (f.api == llmtest.Messages) {
		f.t.Errorf("error = %s, expected the provider's error format", body)
	}
	testutil.AssertEqual(f.t, "requests that reached the model", before, len(f.model.Requests()))
}

func (f *fixture) assertNextRequestDenied(status int, expectedMessage string) {
	f.t.Helper()
	f.assertDenied(f.buildRequest(), status, expectedMessage)
}

func TestOnlyKnownPathsPass(t *testing.T) {
	for api, requests := range map[llmtest.API][]string{
		llmtest.Messages: {
			"POST /v1/messages/batches", "GET /v1/messages/batches/b/results", "POST /v1/sessions",
			"POST /v1/complete", "GET /v1/messages",
			"POST /v1/chat/completions", "POST /v1/messages/", "POST /v1//messages",
			"GET /v1/models/..%2Fmessages%2Fbatches", "GET /v1/models/..", "GET ",
		},
		llmtest.Responses: {
			"GET /v1/responses/resp_1", "GET /v1/responses/resp_1/input_items", "GET /v1/responses",
			"POST /v1/batches", "GET /v1/chat/completions/c",
			"GET /v1/conversations/c/items", "POST /v1/threads/runs", "GET /v1/realtime", "GET /v1/files/f/content",
			"DELETE /v1/models/small-1",
		},
	} {
		f := mode{api: api}.startFixture(t, policyOptions{}, finalResponse)
		for _, line := range requests {
			method, path, _ := strings.Cut(line, " ")
			f.assertDenied(newRequest(t, method, f.url+path, "{}"), http.StatusForbidden,
				"is not available through Toolremit")
		}
		upgrade := f.buildRequest()
		upgrade.Header.Set("Upgrade", "websocket")
		f.assertDenied(upgrade, http.StatusForbidden, "WebSocket")
		testutil.AssertEqual(t, "records", len(requests)+1, len(f.Records()))
	}
}

func TestUncheckableRequestsAreDenied(t *testing.T) {
	deep := strings.Repeat("[", 20000) + strings.Repeat("]", 20000)
	common := map[string]string{
		`"model":"small-1"`:                         "duplicate",
		`"Tools":[{"type":"code_interpreter"}]`:     "only in case",
		`"tools":[{"type":"function","TYPE":"x"}]`:  "only in case",
		`"tools":{"0":{"type":"code_interpreter"}}`: "tools must be an array",
		`"stream":"true"`:                           "stream must be true or false",
		`"user":"` + "\xff" + `"`:                   "UTF-8",
		`"metadata":` + deep:                        "depth",
		`"a":1}{"b":2`:                              "after the JSON value",
	}
	apiSpecific := map[llmtest.API]map[string]string{
		llmtest.Messages: {
			`"messages":[{"role":"user","content":[{"type":"tool_grant"}]}]`:          "unknown type",
			`"messages":[{"role":"user","content":{"type":"tool_addition"}}]`:         "content must be",
			`"mcp_servers":[{"name":"a","url":"http://a"},{"name":"a","url":"b"}]`:    "two MCP servers",
			`"resumption":{"type":"enabled","token":"t"}`:                             "not available",
			`"fallbacks":[{"model":"small-1","tools":[{"type":"code_execution_1"}]}]`: "not available",
		},
		llmtest.Chat: {`"messages":[{"role":"ipython","content":"x"}]`: "unknown role"},
		llmtest.Responses: {
			`"background":true`:                  "not available",
			`"prompt":{"id":"pmpt_1"}`:           "not available",
			`"input":[{"type":"tool_grant"}]`:    "unknown type",
			`"input":[{"id":"additional_1234"}]`: "must be sent in full",
		},
	}
	for _, api := range apis {
		f := mode{api: api}.startFixture(t, policyOptions{}, finalResponse)
		for _, cases := range []map[string]string{common, apiSpecific[api]} {
			for members, expectedMessage := range cases {
				status := http.StatusBadRequest
				if expectedMessage == "not available" {
					status = http.StatusForbidden
				}
				f.assertDenied(newRequest(t, http.MethodPost, f.url+string(api), `{"model":"small-1",`+members+`}`),
					status, expectedMessage)
			}
		}
		testutil.AssertEqual(t, "records", len(common)+len(apiSpecific[api]), len(f.Records()))
	}
}

func TestRequestLimitsAreEnforced(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, policyOptions{}, finalResponse)
	post := func(body string) *http.Request { return newRequest(t, http.MethodPost, f.url+"/v1/messages", body) }
	f.assertDenied(post(`{"messages":[`+strings.Repeat("0,", 250_000)+`0]}`), http.StatusRequestEntityTooLarge,
		"250000 parts")

	redacting := mode{api: llmtest.Chat}.startFixture(t,
		policyOptions{rules: "- {tools: [whoami], actions: [read], redact: {fields: [a]}}"}, finalResponse)
	redacting.setMembers(`"messages":[{"role":"tool","content":` + strings.Repeat("[", 17) + strings.Repeat("]", 17) +
		`}]`)
	redacting.assertNextRequestDenied(http.StatusBadRequest, "16 levels")

	compressed := post("{}")
	compressed.Header.Set("Content-Encoding", "gzip")
	f.assertDenied(compressed, http.StatusBadRequest, "compressed")
}

func TestOnlyGrantedModelsAreAllowed(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api}.startFixture(t, policyOptions{permission: `models: ["small-*"]`}, finalResponse)
		f.sendPrompt("Go.")
		if api == llmtest.Messages {
			for fallbacks, name := range map[string]string{
				`[{"model":"small-2"},{"model":"large-1"}]`: "large-1", `"default"`: "default",
			} {
				f.setMembers(`"fallbacks":` + fallbacks)
				f.assertNextRequestDenied(http.StatusForbidden, name)
			}
		}
		f.setMembers(`"model":"large-1"`)
		f.assertNextRequestDenied(http.StatusForbidden, "large-1")

		anonymous := f.buildRequest()
		anonymous.Header.Del("Remit-User")
		f.assertDenied(anonymous, http.StatusUnauthorized, "user")
	}
}

func TestBaseURLsWorkWithAndWithoutV1(t *testing.T) {
	for _, api := range apis {
		for _, urlPath := range []string{"", "/", "/v1", "/v1/"} {
			f := mode{api: api}.startFixture(t, policyOptions{urlPath: urlPath}, finalResponse)
			f.appendPrompt("Go.")
			for _, path := range []string{string(api), strings.TrimPrefix(string(api), "/v1")} {
				response, _ := f.doRequest(newRequest(t, http.MethodPost, f.url+path,
					f.buildRequestBody(f.history, nil)))
				testutil.AssertEqual(t, "status of "+path+" on the url "+urlPath, http.StatusOK, response.StatusCode)
			}
		}
	}
}

func TestRequestsWithoutToolCallsAreRelayed(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s", r.URL.RequestURI(), body)
	}))
	defer echo.Close()
	for _, test := range []struct {
		api                           llmtest.API
		urlPath, line, body, expected string
	}{
		{llmtest.Messages, "", "GET /v1/models?limit=2&key=1", "", "/v1/models?limit=2 "},
		{
			llmtest.Messages, "/v1/team/anthropic", "GET /v1/models/small-1", "",
			"/v1/team/anthropic/v1/models/small-1 ",
		},
		{
			llmtest.Messages, "", "POST /v1/messages/count_tokens", `{"model":"m","tools":[{"name":"purge_all"}]}`,
			`/v1/messages/count_tokens {"model":"m"}`,
		},
		{
			llmtest.Chat, "/v1beta/openai", "POST /embeddings", `{"model":"m"}`,
			`/v1beta/openai/embeddings {"model":"m"}`,
		},
		{
			llmtest.Chat, "", "POST /v1/responses/input_tokens", `{"model":"m","tools":[{"type":"shell"}]}`,
			`/v1/responses/input_tokens {"model":"m"}`,
		},
		{llmtest.Chat, "", "POST /v1/conversations", `{}`, `/v1/conversations {}`},
		{
			llmtest.Chat, "", "POST /v1/conversations", `{"items":[{"type":"additional_tools"}]}`,
			`not available through Toolremit`,
		},
	} {
		sidecar := sidecartest.Start(t, policyOptions{urlPath: test.urlPath}.buildManifests(test.api, echo.URL))
		method, path, _ := strings.Cut(test.line, " ")
		_, body := sidecar.Do(method, "/servers/model"+path, test.body, "Remit-User", userHeader)
		assertContains(t, test.line, body, test.expected)
	}
}

func TestOnlyTheSidecarsKeyAndKnownHeadersGoUpstream(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api}.startFixture(t, policyOptions{}, finalResponse)
		f.appendPrompt("Go.")
		request := f.buildRequest()
		request.URL.RawQuery = "beta=true"
		request.Header.Set("Anthropic-Beta", "some-beta")
		request.Header.Set("OpenAI-Project", "another-project")
		response, _ := f.doRequest(request)
		testutil.AssertEqual(t, "request id", "req_scripted", response.Header.Get("Request-Id"))
		testutil.AssertEqual(t, "query", "beta=true", f.getLastRequest().Query)
		assertContains(t, "headers", encodeJSON(f.getLastRequest().Header), llmtest.APIKey, "some-beta")
		assertNotContains(t, "headers", encodeJSON(f.getLastRequest().Header), "placeholder", "s1001",
			"another-project")
	}
}

func TestProviderErrorsAreRelayed(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{},
			newRawResponse(429, `{"error":{"message":"Slow down, `+llmtest.APIKey+`"}}`, "Retry-After", "7",
				"X-Should-Retry", "true", "Set-Cookie", "a=b"),
			newRawResponse(307, "", "Location", "http://127.0.0.1:1/"),
			modelResponse{Handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }})
		response, body := f.sendPromptRaw("Go.")
		testutil.AssertEqual(t, "status", 429, response.StatusCode)
		testutil.AssertEqual(t, "headers", "7true",
			response.Header.Get("Retry-After")+response.Header.Get("X-Should-Retry")+response.Header.Get("Set-Cookie"))
		assertContains(t, "body", body, "Slow down")
		assertNotContains(t, "body", body, llmtest.APIKey)

		response, _ = f.sendPromptRaw("Go.")
		testutil.AssertEqual(t, "status of a redirect", http.StatusBadGateway, response.StatusCode)
		testutil.AssertEqual(t, "Location of a redirect", nil, response.Header["Location"])

		response, body = f.sendPromptRaw("Go.")
		testutil.AssertEqual(t, "status of a dropped connection", http.StatusBadGateway, response.StatusCode)
		testutil.AssertEqual(t, "X-Should-Retry of a dropped connection", []string{"true"},
			response.Header["X-Should-Retry"])
		testutil.AssertEqual(t, "error type", "api_error", getString(decodeJSON(t, body), "error", "type"))
	})
}

func TestTruncatedStreamReleasesNoCall(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api, stream: true}.startFixture(t, policyOptions{},
			modelResponse{Text: "Let me see.", Calls: []call{whoami}, Disconnect: true})
		_, body := f.sendPromptRaw("Go.")
		assertContains(t, "stream", body, "ended before its reply was whole", `"error":{`)
		assertNotContains(t, "stream", body, "whoami")
		f.assertAuditTrail("whoami deny InvalidArguments")
	}
}

func TestUnknownShapesAreBlocked(t *testing.T) {
	const (
		start     = `{"type":"message_start","message":{"id":"m","content":[],"usage":{}}}`
		text      = `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`
		toolUse   = `{"type":"tool_use","id":"t","name":"purge_all","input":{}}`
		created   = `{"type":"response.created","response":{"id":"r","output":[]}}`
		message   = `{"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"m"}}`
		function  = `{"type":"function_call","id":"f","call_id":"c","name":"purge_all","arguments":"{}"}`
		chatCall  = `{"index":0,"id":"c","type":"function","function":{"name":"purge_all","arguments":"{}"}}`
		chatChunk = `{"id":"c","choices":[{"index":0,%s}]}`
	)
	newBody := func(body string) modelResponse { return newRawResponse(http.StatusOK, body) }
	for name, test := range map[string]struct {
		mode
		response modelResponse
	}{
		"unknown block": {
			mode{api: llmtest.Messages, stream: false}, modelResponse{
				Extra: []object{{"type": "tool_invocation", "name": "purge_all"}},
			},
		},
		"unknown streamed block": {
			mode{api: llmtest.Messages, stream: true}, modelResponse{
				Extra: []object{{"type": "tool_invocation", "name": "purge_all"}},
			},
		},
		"call from a script": {
			mode{api: llmtest.Messages, stream: true}, modelResponse{
				Extra: []object{
					{
						"type": "tool_use", "id": "t", "name": "whoami",
						"caller": object{"type": "code_execution_20250825"},
					},
				},
			},
		},
		"content in the start": {
			mode{api: llmtest.Messages, stream: true},
			newRawStream(`{"type":"message_start","message":{"content":[` + toolUse + `]}}`),
		},
		"two types": {
			mode{api: llmtest.Messages, stream: true}, newRawStream(start,
				`{"type":"content_block_start","index":0,"content_block":{"type":"text","TYPE":"tool_use",`+
					`"name":"purge_all"}}`),
		},
		"arguments for text": {
			mode{api: llmtest.Messages, stream: true}, newRawStream(start, text,
				`{"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta",`+
					`"partial_json":"purge_all"}}`),
		},
		"repeated key": {
			mode{api: llmtest.Messages, stream: false}, newBody(`{"content":[],"content":[` + toolUse + `]}`),
		},
		"repeated id": {
			mode{api: llmtest.Messages, stream: false},
			newBody(`{"content":[` + toolUse + `,` + toolUse + `],"stop_reason":"tool_use"}`),
		},
		"a stream unasked":        {mode{api: llmtest.Messages, stream: false}, newRawStream(start, toolUse)},
		"response of another API": {mode{api: llmtest.Chat, stream: false}, newBody(`{"content":[` + toolUse + `]}`)},
		"unknown call": {
			mode{api: llmtest.Chat, stream: false}, modelResponse{
				Extra: []object{{"id": "c", "type": "plugin", "plugin": object{"name": "purge_all"}}},
			},
		},
		"unknown streamed call": {
			mode{api: llmtest.Chat, stream: true}, modelResponse{
				Extra: []object{{"id": "c", "type": "plugin", "plugin": object{"name": "purge_all"}}},
			},
		},
		"calls in another case": {
			mode{api: llmtest.Chat, stream: true},
			newRawStream(fmt.Sprintf(chatChunk, `"delta":{"Tool_Calls":[`+chatCall+`]}`)),
		},
		"calls that are no list": {
			mode{api: llmtest.Chat, stream: true},
			newRawStream(fmt.Sprintf(chatChunk, `"delta":{"tool_calls":`+chatCall+`}`)),
		},
		"call after the end": {
			mode{api: llmtest.Chat, stream: true}, newRawStream(fmt.Sprintf(chatChunk, `"finish_reason":"stop"`),
				fmt.Sprintf(chatChunk, `"delta":{"tool_calls":[`+chatCall+`]}`)),
		},
		"unknown item": {
			mode{api: llmtest.Responses, stream: false}, modelResponse{
				Extra: []object{{"type": "plugin_call", "name": "purge_all"}},
			},
		},
		"unknown streamed item": {
			mode{api: llmtest.Responses, stream: true}, modelResponse{
				Extra: []object{{"type": "plugin_call", "name": "purge_all"}},
			},
		},
		"message becomes a call": {
			mode{api: llmtest.Responses, stream: true}, newRawStream(created, message,
				`{"type":"response.output_item.done","output_index":0,"item":`+function+`}`),
		},
		"arguments for a message": {
			mode{api: llmtest.Responses, stream: true}, newRawStream(created, message,
				`{"type":"response.function_call_arguments.done","output_index":0,"name":"purge_all"}`),
		},
		"too many calls": {
			mode{api: llmtest.Responses, stream: false},
			newBody(`{"output":[` + strings.Repeat(`{"type":"message"},`, 1024) + function + `]}`),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := test.startFixture(t, policyOptions{}, test.response)
			_, body := f.sendPromptRaw("Go.")
			assertContains(t, "response", body, "was blocked, because it cannot be checked")
			assertNotContains(t, "response", body, "purge_all", "whoami")
			assertContains(t, "audit trail", encodeJSON(f.Records()), "was blocked")
		})
	}
}

func TestCallOnlyInTheFinalSnapshotIsChecked(t *testing.T) {
	f := mode{api: llmtest.Responses, stream: true}.startFixture(t, policyOptions{}, newRawStream(
		`{"type":"response.created","response":{"id":"r","output":[]}}`,
		`{"type":"response.completed","response":{"id":"r","status":"completed",`+
			`"output":[{"type":"function_call","id":"f","call_id":"c","name":"purge_all","arguments":"{}"}]}}`,
	), finalResponse)
	testutil.AssertEqual(t, "calls", nil, f.sendPrompt("Go.").calls)
	f.assertAuditTrail("purge_all deny ToolNotAllowed")
}

func TestRetractedBlocksLeaveNoIndexGap(t *testing.T) {
	block := func(index int, value string) string {
		return fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, value)
	}
	const withdrawn = `{"type":"content_block_stop","index":0,"incomplete":true}`
	f := mode{api: llmtest.Messages, stream: true}.startFixture(t, policyOptions{}, newRawStream(
		`{"type":"message_start","message":{"id":"m","content":[],"usage":{}}}`,
		block(0, `{"type":"text","text":"Hm"}`), withdrawn,
		block(0, `{"type":"tool_use","id":"a","name":"purge_all","input":{}}`), withdrawn,
		block(0, `{"type":"fallback"}`), `{"type":"content_block_stop","index":0}`,
		block(1, `{"type":"tool_use","id":"b","name":"whoami","input":{}}`), `{"type":"content_block_stop","index":1}`,
		`{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{}}`, `{"type":"message_stop"}`,
	))
	testutil.AssertEqual(t, "calls", []call{whoami}, f.sendPrompt("Go.").calls)
}

func TestErrorEventIsRelayed(t *testing.T) {
	for api, event := range map[llmtest.API]string{
		llmtest.Messages:  `{"type":"error","error":{"type":"overloaded_error"}}`,
		llmtest.Chat:      `{"error":{"code":"overloaded_error"}}`,
		llmtest.Responses: `{"type":"error","code":"overloaded_error","sequence_number":0}`,
	} {
		_, body := mode{api: api, stream: true}.startFixture(t, policyOptions{},
			newRawStream(event)).sendPromptRaw("Go.")
		assertContains(t, "stream", body, "data: "+event+"\n\n")
	}
}

func TestTimeoutBoundsIdleTimeNotStreamDuration(t *testing.T) {
	t.Parallel()
	f := mode{api: llmtest.Chat, stream: true}.startFixture(t, policyOptions{server: "timeout: 2s"},
		modelResponse{Handler: func(w http.ResponseWriter, r *http.Request) {
			for i := range 25 {
				fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":\"word %d\"}}]}\n\n", i)
				_ = http.NewResponseController(w).Flush()
				time.Sleep(100 * time.Millisecond)
			}
			<-r.Context().Done()
		}})
	_, body := f.sendPromptRaw("Go.")
	assertContains(t, "stream", body, "word 24", "timeout")
}
