package llm_test

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// agent is a tool loop that reads responses more strictly than any SDK.
type agent struct {
	mode
	t   *testing.T
	url string
	// session is the Remit-Session header, if not empty.
	session string
	// extra is added to each request, and may replace its tools.
	extra          object
	history        []any
	pendingCallIDs []string // the ids of the calls that wait for results
}

// parsedResponse is a response as the agent interprets it.
type parsedResponse struct {
	id    string
	text  string
	calls []call
	// requestsTools is derived from the stop reason. Responses has none, so there it is derived from the calls.
	requestsTools bool
	outputTokens  int
	body          any
}

func newAgent(t *testing.T, m mode, url string) *agent {
	a := &agent{mode: m, t: t, url: url, extra: object{}}
	a.offerTools("read_notes", "whoami", "purge_all")
	return a
}

func (m mode) buildToolDefinition(name string) object {
	schema := object{"type": "object", "properties": object{}}
	if name == "read_notes" {
		schema = object{
			"type": "object", "required": []string{"owner", "days"},
			"properties": object{"owner": object{"type": "string"}, "days": object{"type": "integer"}},
		}
	}
	switch m.api {
	case llmtest.Messages:
		return object{"name": name, "input_schema": schema}
	case llmtest.Chat:
		return object{"type": "function", "function": object{"name": name, "parameters": schema, "strict": true}}
	}
	return object{"type": "function", "name": name, "parameters": schema, "strict": true}
}

func (a *agent) offerTools(names ...string) {
	var tools []any
	for _, name := range names {
		tools = append(tools, a.buildToolDefinition(name))
	}
	a.extra["tools"] = tools
}

// setMembers adds the members of a JSON object to each request.
func (a *agent) setMembers(members string) {
	maps.Copy(a.extra, decodeJSON(a.t, "{"+members+"}").(object))
}

func (m mode) buildRequestBody(history []any, extra object) string {
	body := object{"model": "small-1", "stream": m.stream}
	switch m.api {
	case llmtest.Messages:
		body["messages"] = history
		body["max_tokens"] = 1000
	case llmtest.Chat:
		body["messages"] = history
		if m.stream {
			body["stream_options"] = object{"include_usage": true}
		}
	case llmtest.Responses:
		body["input"] = history
	}
	maps.Copy(body, extra)
	maps.DeleteFunc(body, func(_ string, value any) bool { return value == nil })
	return encodeJSON(body)
}

func newRequest(t testing.TB, method, url, body string) *http.Request {
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	testutil.RequireNoError(t, err)
	request.Header = http.Header{
		"Anthropic-Version": {"2023-06-01"}, "X-Api-Key": {"placeholder"}, "Authorization": {"Bearer placeholder"},
		"Remit-User": {userHeader},
	}
	return request
}

func (a *agent) openResponse(request *http.Request) *http.Response {
	a.t.Helper()
	response, err := http.DefaultTransport.RoundTrip(request)
	testutil.RequireNoError(a.t, err)
	a.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (a *agent) doRequest(request *http.Request) (*http.Response, string) {
	a.t.Helper()
	response := a.openResponse(request)
	body, err := io.ReadAll(response.Body)
	testutil.RequireNoError(a.t, err)
	return response, string(body)
}

func (a *agent) buildRequest() *http.Request {
	request := newRequest(a.t, http.MethodPost, a.url+string(a.api), a.buildRequestBody(a.history, a.extra))
	if a.session != "" {
		request.Header.Set("Remit-Session", a.session)
	}
	return request
}

func (a *agent) appendPrompt(text string) {
	a.history = append(a.history, object{"role": "user", "content": text})
}

// sendPromptRaw sends a prompt and returns the response unparsed.
func (a *agent) sendPromptRaw(text string) (*http.Response, string) {
	a.t.Helper()
	a.appendPrompt(text)
	return a.doRequest(a.buildRequest())
}

func (a *agent) sendPrompt(text string) parsedResponse {
	a.t.Helper()
	a.appendPrompt(text)
	return a.sendHistory()
}

// sendResults sends a result for each pending call.
func (a *agent) sendResults(results ...any) parsedResponse {
	a.t.Helper()
	if len(results) != len(a.pendingCallIDs) {
		a.t.Fatalf("the agent has %d calls to run, expected %d", len(a.pendingCallIDs), len(results))
	}
	var blocks []any
	for i, id := range a.pendingCallIDs {
		switch a.api {
		case llmtest.Messages:
			blocks = append(blocks, object{"type": "tool_result", "tool_use_id": id, "content": results[i]})
		case llmtest.Chat:
			a.history = append(a.history, object{"role": "tool", "tool_call_id": id, "content": results[i]})
		case llmtest.Responses:
			a.history = append(a.history, object{"type": "function_call_output", "call_id": id, "output": results[i]})
		}
	}
	if blocks != nil {
		a.history = append(a.history, object{"role": "user", "content": blocks})
	}
	return a.sendHistory()
}

func (a *agent) sendHistory() parsedResponse {
	a.t.Helper()
	response, body := a.doRequest(a.buildRequest())
	if response.StatusCode != http.StatusOK {
		a.t.Fatalf("status = %d, expected 200: %s", response.StatusCode, body)
	}
	var actual parsedResponse
	if a.stream {
		actual.body = accumulateStream(a.t, a.api, body)
	} else {
		actual.body = decodeJSON(a.t, body)
	}
	a.pendingCallIDs = nil
	a.parseResponse(&actual)
	if actual.requestsTools != (len(actual.calls) > 0) || actual.text == "" && len(actual.calls) == 0 {
		a.t.Errorf("response = %s, expected text or calls, and a stop reason that matches", body)
	}
	return actual
}

func (a *agent) parseResponse(actual *parsedResponse) {
	actual.id = getString(actual.body, "id")
	actual.outputTokens = getInt(actual.body, "usage", "output_tokens")
	addCall := func(id, name, arguments string) {
		a.pendingCallIDs = append(a.pendingCallIDs, id)
		actual.calls = append(actual.calls, call{Name: name, Arguments: arguments})
	}
	switch a.api {
	case llmtest.Messages:
		for _, block := range getList(actual.body, "content") {
			actual.text += getString(block, "text")
			if getString(block, "type") == "tool_use" {
				addCall(getString(block, "id"), getString(block, "name"), encodeJSON(getValue(block, "input")))
			}
		}
		actual.requestsTools = getString(actual.body, "stop_reason") == "tool_use"
		a.history = append(a.history, object{"role": "assistant", "content": getValue(actual.body, "content")})
	case llmtest.Chat:
		message := getValue(actual.body, "choices", 0, "message")
		for _, entry := range getList(message, "tool_calls") {
			addCall(getString(entry, "id"), getString(entry, "function", "name")+getString(entry, "custom", "name"),
				getString(entry, "function", "arguments")+getString(entry, "custom", "input"))
		}
		if legacy := getValue(message, "function_call"); legacy != nil {
			addCall("", getString(legacy, "name"), getString(legacy, "arguments"))
		}
		actual.text = getString(message, "content") + getString(message, "refusal")
		actual.outputTokens = getInt(actual.body, "usage", "completion_tokens")
		actual.requestsTools = strings.Contains(getString(actual.body, "choices", 0, "finish_reason"), "_call")
		a.history = append(a.history, message)
	case llmtest.Responses:
		for _, item := range getList(actual.body, "output") {
			actual.text += getString(item, "content", 0, "text") + getString(item, "content", 0, "refusal")
			if getString(item, "call_id") != "" {
				addCall(getString(item, "call_id"), getString(item, "name"),
					getString(item, "arguments")+getString(item, "input"))
			}
		}
		actual.requestsTools = len(actual.calls) > 0
		a.history = append(a.history, getList(actual.body, "output")...)
	}
}
