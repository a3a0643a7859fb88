//go:build integration

package frameworks

import (
	"os"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// buildRewordingReply makes the call that the prompt specifies, and reports its result. It repeats a call that waits
// for confirmation, each time with one more period at the end of its last argument, as models do.
func buildRewordingReply(request *llmtest.Request) llmtest.Reply {
	name, arguments, _ := strings.Cut(request.Prompt, " ")
	if len(request.Results) > 0 {
		result := request.Results[0].Text
		if !strings.Contains(result, "ConfirmationRequired") {
			return llmtest.Reply{Text: "Result: " + result}
		}
		arguments = strings.TrimSuffix(arguments, `"}`) + strings.Repeat(".", len(request.History)) + `"}`
	}
	return llmtest.Reply{Calls: []llmtest.Call{{Name: name, Arguments: arguments}}}
}

const (
	emailArguments  = `{"to":"first@example.com","body":"Hello"}`
	deleteArguments = `{"lead_id":"lead-1","note":"A duplicate"}`
)

func TestExampleConfirmsAndRunsEachCallOnce(t *testing.T) {
	manifests := testutil.Must(os.ReadFile(exampleDirectory + "/policy.yaml"))(t)
	for _, framework := range frameworks {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			p := startProxy(t, llmtest.Start(t, buildRewordingReply), string(manifests))
			stopApprover := p.startApprover()
			output := p.runAgent(strings.Join([]string{
				`list_leads {}`,
				`send_email {"to":"someone@example.org","body":"Hello"}`,
				"send_email " + emailArguments, "n",
				"send_email " + emailArguments, "y",
				"delete_lead " + deleteArguments,
				`list_leads {}`,
			}, "\n"), nil, framework+".ts", "José 李", "site-1")

			const question = "Run send_email " + emailArguments + "? [y/N]"
			expectedPrefixes := []string{
				`Result: [{"id":"lead-1","site":"site-1","email":"first@example.com"}]`,
				"Result: ResourceNotAllowed: ",
				question, "Result: ",
				question, "Sent to first@example.com: Hello", `Result: "sent"`,
				"Deleted lead-1", `Result: "deleted"`,
				"Result: []",
			}
			for i, prefix := range expectedPrefixes {
				if i < len(output) && strings.HasPrefix(output[i], prefix) {
					output[i] = prefix
				}
			}
			testutil.AssertEqual(t, "output", expectedPrefixes, output)
			testutil.AssertEqual(t, "approval count", 1, stopApprover())
			testutil.AssertEqual(t, "allowed calls", []string{"list_leads", "send_email", "delete_lead", "list_leads"},
				p.listAllowedTools())
		})
	}
}

func TestHeldCallInAStreamWaitsForItsApprover(t *testing.T) {
	for _, framework := range frameworks {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			model := llmtest.Start(t, buildRewordingReply)
			p := startProxy(t, model, readScenarioPolicy(t))
			stopApprover := p.startApprover()
			output := p.runAgent("", nil, "scenarios/wait.ts", framework, "delete_lead "+deleteArguments)
			testutil.AssertEqual(t, "output", []string{"Deleted lead-1", "Result: deleted"}, output)
			testutil.AssertEqual(t, "approval count", 1, stopApprover())
			testutil.AssertEqual(t, "model request count", 2, len(model.Requests()))
			testutil.AssertEqual[any](t, "stream", true, model.Requests()[0].Body["stream"])
		})
	}
}
