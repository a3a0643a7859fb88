package llmtest

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestRejectsWhatTheRealAPIsReject(t *testing.T) {
	const (
		user    = `{"role":"user","content":"hi"}`
		toolUse = `{"role":"assistant","content":[{"type":"tool_use","id":"t1","name":"a","input":{}}]}`
		call    = `{"role":"assistant","tool_calls":[{"id":"t1","type":"function","function":{"name":"a",` +
			`"arguments":"{}"}}]}`
	)
	for _, test := range []struct {
		api            API
		body, expected string
	}{
		{Messages, `"messages":[` + user + `]`, ""},
		{Messages, `"messages":[` + user + `,` + toolUse + `,` + user + `]`, "no result follows"},
		{
			Messages, `"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"t1"}]}]`,
			"no tool call found",
		},
		{Messages, `"messages":[` + user + `,{"role":"assistant","content":[]}]`, "must not be empty"},
		{
			Messages, `"messages":[` + user + `,{"role":"assistant","content":[{"type":"thinking","signature":"x"}]}]`,
			"different conversation",
		},
		{Messages, `"messages":[` + user + `],"tool_choice":{"type":"any"}`, "tool_choice"},
		{Messages, `"messages":[` + user + `],"tools":[{"name":"a","defer_loading":true}]`, "deferred"},
		{Chat, `"messages":[` + user + `]`, ""},
		{Chat, `"messages":[` + user + `,` + call + `,` + user + `]`, "no result follows"},
		{Chat, `"messages":[` + user + `,{"role":"assistant","content":"x","tool_calls":[]}]`, "not empty"},
		{Chat, `"messages":[` + user + `],"tools":[]`, "must not be empty"},
		{
			Chat,
			`"messages":[` + user + `],"tools":[{"type":"function","function":{"name":"a","strict":true,` +
				`"parameters":{"properties":{"x":{}}}}}]`,
			"must require",
		},
		{Responses, `"input":"hi"`, ""},
		{Responses, `"input":[{"type":"function_call","call_id":"t1","name":"a"}]`, "no result follows"},
		{Responses, `"input":"hi","previous_response_id":"resp_9"`, "not found"},
		{Responses, `"input":[{"type":"reasoning","id":"rs_9"}]`, "not found"},
	} {
		model := Start(t, NewSequenceScript(Reply{Text: "hello"}))
		request, _ := http.NewRequest(http.MethodPost, model.URL+string(test.api),
			strings.NewReader(`{"model":"m","max_tokens":9,`+test.body+`}`))
		request.Header = http.Header{
			"X-Api-Key":         {APIKey},
			"Authorization":     {"Bearer " + APIKey},
			"Anthropic-Version": {"2023-06-01"},
		}
		response, err := http.DefaultClient.Do(request)
		testutil.RequireNoError(t, err)
		response.Body.Close()
		actual := strings.Join(model.TakeRejections(), "")
		if (response.StatusCode == http.StatusOK) != (test.expected == "") ||
			!strings.Contains(actual, test.expected) {
			t.Errorf("%s %s: status %d, %q; expected %q",
				test.api, test.body, response.StatusCode, actual, test.expected)
		}
	}
}
