package llm_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

type (
	object        = llmtest.Object
	modelResponse = llmtest.Reply
	call          = llmtest.Call
)

const userHeader = `{"sub":"s1001"}`

var apis = []llmtest.API{llmtest.Messages, llmtest.Chat, llmtest.Responses}

// policyOptions varies the policy. Each field is YAML that is inserted into the manifests.
type policyOptions struct {
	server, tools, permission, rules, role, others string
	// urlPath is added to the model's URL.
	urlPath string
}

// buildManifests declares one server, "model". The user may read their own notes, and call whoami.
func (s policyOptions) buildManifests(api llmtest.API, url string) string {
	protocol := "OpenAI"
	if api == llmtest.Messages {
		protocol = "Anthropic"
	}
	return fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata:
  name: key
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: %[2]q}
stringData: {key: %[3]q}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: model}
spec:
  protocol: %[1]s
  url: %[2]s%[4]s
  %[5]s
  tools:
  - name: read_notes
    action: read
    inputSchema: {type: object, properties: {owner: {type: string}, days: {type: integer}}}
  - {name: whoami, action: read}
  - {name: purge_all, action: delete}
  %[6]s
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: notes}
spec:
  server: model
  credential: {secret: {name: key, key: key}}
  %[7]s
  rules:
  - tools: [read_notes]
    actions: [read]
    arguments:
      owner: {bind: user.sub}
      days: {schema: {maximum: 30}}
    message: Only your own notes, of up to 30 days.
  - {tools: [whoami], actions: [read]}
  %[8]s
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec:
  serviceAccounts: [agent]
  user: {trustHeader: true}
  permissions: [notes]
  %[9]s
---
%[10]s
`, protocol, url, llmtest.APIKey, s.urlPath, s.server, s.tools, s.permission, s.rules, s.role, s.others)
}

// fixture is a sidecar in front of a scripted model, and an agent that sends requests to it.
type fixture struct {
	*sidecartest.Sidecar
	*agent
	model *llmtest.Model
}

type mode struct {
	api    llmtest.API
	stream bool
}

func (m mode) startFixture(t *testing.T, s policyOptions, responses ...modelResponse) *fixture {
	t.Helper()
	model := llmtest.Start(t, llmtest.NewSequenceScript(responses...))
	sidecar := sidecartest.Start(t, s.buildManifests(m.api, model.URL))
	return &fixture{Sidecar: sidecar, agent: newAgent(t, m, sidecar.URL+"/servers/model"), model: model}
}

// runInEachMode runs a test streaming and not, on the given APIs or on all three.
func runInEachMode(t *testing.T, test func(*testing.T, mode), only ...llmtest.API) {
	t.Helper()
	if only == nil {
		only = apis
	}
	for _, api := range only {
		for _, stream := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,stream=%v", api[strings.LastIndex(string(api), "/")+1:], stream),
				func(t *testing.T) {
					t.Parallel()
					test(t, mode{api: api, stream: stream})
				})
		}
	}
}

// getLastRequest returns the latest request that reached the model.
func (f *fixture) getLastRequest() *llmtest.Request {
	f.t.Helper()
	requests := f.model.Requests()
	if len(requests) == 0 {
		f.t.Fatal("the model received no request, expected at least one")
	}
	return requests[len(requests)-1]
}

// Records returns the audit trail without the records of plain model calls.
func (f *fixture) Records() []*audit.Record {
	return sidecartest.RemoveModelCalls(f.Sidecar.Records())
}

// assertAuditTrail compares the audit trail, with each record formatted as "TOOL DECISION [REASON]" or "TOOL
// OUTCOME".
func (f *fixture) assertAuditTrail(expected ...string) {
	f.t.Helper()
	var actual []string
	tools := map[string]string{}
	for _, record := range f.Records() {
		if record.Type == audit.TypeDecision {
			tools[record.Call] = record.Tool
		}
		actual = append(actual,
			strings.TrimSpace(fmt.Sprintf("%s %s%s %s", tools[record.Call], record.Decision, record.Outcome,
				record.Reason)))
	}
	testutil.AssertEqual(f.t, "audit trail", expected, actual)
}

// getResultOutcome returns the outcome of an in-process call whose result is not marked as an error.
func (m mode) getResultOutcome() string {
	if m.api == llmtest.Messages {
		return audit.OutcomeOK
	}
	return audit.OutcomeReported
}

func assertEqualJSON(t testing.TB, subject string, actual any, expected string) {
	t.Helper()
	testutil.AssertEqual(t, subject, encodeJSON(decodeJSON(t, expected)), encodeJSON(actual))
}

func assertContains(t testing.TB, subject, actual string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if !strings.Contains(actual, expected) {
			t.Errorf("expected %s to contain %q: %.2000s", subject, expected, actual)
		}
	}
}

func assertNotContains(t testing.TB, subject, actual string, substrings ...string) {
	t.Helper()
	for _, text := range substrings {
		if strings.Contains(actual, text) {
			t.Errorf("expected %s not to contain %q: %.2000s", subject, text, actual)
		}
	}
}

func decodeJSON(t testing.TB, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %.2000s", err, text)
	}
	return value
}

func encodeJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// getValue returns the value at a path of member names and indexes.
func getValue(value any, path ...any) any {
	for _, step := range path {
		if index, ok := step.(int); ok {
			items := getList(value)
			if index >= len(items) {
				return nil
			}
			value = items[index]
		} else {
			members, _ := value.(object)
			value = members[step.(string)]
		}
	}
	return value
}

func getString(value any, path ...any) string {
	text, _ := getValue(value, path...).(string)
	return text
}

func getInt(value any, path ...any) int {
	count, _ := getValue(value, path...).(float64)
	return int(count)
}

func getList(value any, path ...any) []any {
	items, _ := getValue(value, path...).([]any)
	return items
}

// newRawResponse returns a response that is sent verbatim.
func newRawResponse(status int, body string, header ...string) modelResponse {
	return modelResponse{Handler: func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}}
}

// newRawStream returns an SSE stream of data that is sent verbatim.
func newRawStream(data ...string) modelResponse {
	return newRawResponse(http.StatusOK, "data: "+strings.Join(data, "\n\ndata: ")+"\n\n", "Content-Type",
		"text/event-stream")
}

// TestMain raises the log level: each sidecar would log its policy, also in the middle of a benchmark's output.
func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	m.Run()
}
