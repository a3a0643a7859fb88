//go:build integration

// Package sdktest runs the providers' own SDKs, and the examples built on them, through the sidecar.
package sdktest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const providerManifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: NAME}
spec:
  protocol: PROTOCOL
  url: URL
  tools:
  - {name: read_notes, action: read}
  - {name: whoami, action: read}
  - {name: purge_all, action: delete}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: NAME}
spec:
  server: NAME
  credential: {secret: {name: key, key: key}}
  rules:
  - {tools: [read_notes], actions: [read], arguments: {owner: {bind: user.sub}, days: {}}}
  - {tools: [whoami], actions: [read]}
---
`

const roleManifest = `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], user: {trustHeader: true}, permissions: [claude, openai]}
`

func buildKeySecret(name string, model *llmtest.Model) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Secret
metadata:
  name: %s
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: %q}
stringData: {key: %q}
`, name, model.URL, llmtest.APIKey)
}

var (
	ownNotes = llmtest.Call{Name: "read_notes", Arguments: `{"days": 7}`}
	purge    = llmtest.Call{Name: "purge_all", Arguments: `{}`}
)

// scenarios are keyed by the prompt that starts them.
var scenarios = map[string]struct {
	response llmtest.Reply
	// expectedCalls is the expected calls of the agent's functions, and reason the denial that the model must get.
	expectedCalls []string
	reason        string
}{
	"allowed": {
		response: llmtest.Reply{Calls: []llmtest.Call{ownNotes}}, expectedCalls: []string{"read_notes s1001 7"},
	},
	"denied": {
		response: llmtest.Reply{Calls: []llmtest.Call{{Name: "read_notes", Arguments: `{"days":7,"owner":"s2002"}`}}},
		reason:   "ResourceNotAllowed",
	},
	"mixed parallel": {
		response: llmtest.Reply{Calls: []llmtest.Call{ownNotes, purge}}, expectedCalls: []string{"read_notes s1001 7"},
		reason: "ToolNotAllowed",
	},
	"no arguments": {
		response: llmtest.Reply{Calls: []llmtest.Call{{Name: "whoami"}}}, expectedCalls: []string{"whoami"},
	},
	"truncated": {
		response: llmtest.Reply{Calls: []llmtest.Call{{Name: "read_notes", Arguments: `{"days":7,"dry_run":tr`}},
			Truncated: true}, reason: "InvalidArguments",
	},
	"unknown tool": {
		response: llmtest.Reply{Calls: []llmtest.Call{{Name: "drop_tables", Arguments: `{}`}}},
		reason:   "ToolNotAllowed",
	},
	"always denied": {response: llmtest.Reply{Calls: []llmtest.Call{purge}}, reason: "ToolNotAllowed"},
}

// buildScenarioReply returns the scenario's response, repeats a call that may be repeated, and then echoes its result.
func buildScenarioReply(request *llmtest.Request) llmtest.Reply {
	response := llmtest.Reply{Text: "Any time."}
	switch scenario, isScenario := scenarios[request.Prompt]; {
	case !isScenario:
	case len(request.Results) == 0 || request.Prompt == "always denied":
		response = scenario.response
		if request.Prompt != "always denied" {
			response.Text = "Let me see."
		}
	case strings.Contains(request.Results[0].Text, "may be repeated"):
		response = llmtest.Reply{Calls: []llmtest.Call{ownNotes}}
	default:
		response.Text = "I got: " + request.Results[0].Text
	}
	response.Thinking = "Hm."
	return response
}

// conversation is what an agent program reports of one scenario and the turn after it.
type conversation struct {
	Loop, Prompt   string
	Stream         bool
	Ran            []string
	Text, NextText string
}

func runCommand(t *testing.T, dir string, environment []string, input string, command ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.Env = slices.Concat(os.Environ(),
		[]string{"NO_PROXY=127.0.0.1", "ANTHROPIC_API_KEY=unused", "OPENAI_API_KEY=unused"}, environment)
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %v\n%s", command, err, &stderr)
	}
	return stdout.String()
}

func TestOfficialSDKs(t *testing.T) {
	for language, program := range map[string]struct{ command, loops []string }{
		"Python": {
			[]string{"python", "agent.py"}, []string{
				"messages", "tool runner", "chat", "responses", "stored responses",
			},
		},
		"TypeScript": {
			[]string{"node", "agent.ts"}, []string{
				"messages", "tool runner", "eager tool runner", "chat", "runTools", "responses", "stored responses",
			},
		},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			model := llmtest.Start(t, buildScenarioReply)
			sidecar := sidecartest.Start(t, strings.NewReplacer("NAME", "claude", "PROTOCOL", "Anthropic", "URL",
				model.URL).Replace(providerManifests)+
				strings.NewReplacer("NAME", "openai", "PROTOCOL", "OpenAI", "URL",
					model.URL+"/v1").Replace(providerManifests)+roleManifest+buildKeySecret("key", model))
			environment := []string{
				"ANTHROPIC_BASE_URL=" + sidecar.URL + "/servers/claude",
				"OPENAI_BASE_URL=" + sidecar.URL + "/servers/openai",
			}
			output := runCommand(t, ".", environment, "",
				slices.Concat(program.command, slices.Sorted(maps.Keys(scenarios)))...)

			countByLoop := map[string]int{}
			calls := 0
			for line := range strings.Lines(output) {
				var actual conversation
				if err := json.Unmarshal([]byte(line), &actual); err != nil {
					t.Fatalf("%v: %s", err, line)
				}
				countByLoop[actual.Loop]++
				calls += len(actual.Ran)
				assertConversation(t, actual)
			}
			for _, loop := range program.loops {
				if countByLoop[loop] < len(scenarios) {
					t.Errorf("the loop %q ran %d conversations, expected at least %d", loop, countByLoop[loop],
						len(scenarios))
				}
			}
			results := countRecords(sidecar.Records(), audit.OutcomeOK) +
				countRecords(sidecar.Records(), audit.OutcomeReported)
			if countRecords(sidecar.Records(), audit.Allow) != calls || results != calls {
				t.Errorf("%d calls ran, but the audit trail has %d allows and %d results, expected equal counts",
					calls, countRecords(sidecar.Records(), audit.Allow), results)
			}
		})
	}
}

func assertConversation(t *testing.T, actual conversation) {
	t.Helper()
	scenario := scenarios[actual.Prompt]
	if len(actual.Ran)+len(scenario.expectedCalls) > 0 && !reflect.DeepEqual(actual.Ran, scenario.expectedCalls) {
		t.Errorf("%+v: expected the functions %q to run", actual, scenario.expectedCalls)
	}
	expected := "I got: " + scenario.reason
	switch {
	case scenario.expectedCalls != nil:
		expected = "I got: " + scenario.expectedCalls[0]
	case scenario.response.Truncated && actual.Loop == "runTools":
		expected = "LengthFinishReasonError"
	case scenario.response.Truncated:
		expected = `[Toolremit did not run "read_notes". ` + scenario.reason
	case actual.Prompt == "always denied":
		expected = `[Toolremit did not run "purge_all". ` + scenario.reason
	}
	if !strings.Contains(actual.Text, expected) || actual.NextText != "Any time." {
		t.Errorf("%+v: expected the text %q, and a next turn", actual, expected)
	}
}

// countRecords returns how many records have a decision or an outcome.
func countRecords(records []*audit.Record, decisionOrOutcome string) int {
	return len(slices.DeleteFunc(sidecartest.RemoveModelCalls(records), func(record *audit.Record) bool {
		return record.Decision+record.Outcome != decisionOrOutcome
	}))
}
