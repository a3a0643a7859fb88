//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	student    = `{"sub": "s1001", "role": "student"}`
	instructor = `{"sub": "i2001", "role": "instructor"}`
	admin      = `{"sub": "a3001", "role": "admin"}`
	seller     = `{"sub": "user-1", "site_id": "site-1"}`
)

var exampleServicePattern = regexp.MustCompile(`\.(campus|sales)\.svc`)

// applyExample applies files of an example, with its Service names rewritten to this namespace.
func (n *namespace) applyExample(example string, files ...string) {
	n.t.Helper()
	for _, file := range files {
		manifest, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "examples", example, file))
		testutil.RequireNoError(n.t, err)
		n.apply(exampleServicePattern.ReplaceAllLiteralString(string(manifest), ".$NAMESPACE.svc"))
	}
}

// startCampus runs the campus example, and waits until a call is allowed.
func (n *namespace) startCampus() {
	n.t.Helper()
	n.applyExample("campus", "credentials.yaml", "policy.yaml", "workloads.yaml")
	n.waitForCondition("Available", "deployments", "--all")
	n.waitForCondition("Ready", "toolservers,toolpermissions,agentroles", "--all")
	n.waitForResponse(instructor, "get_roster", `{"course_id": "CS240"}`, "allowed: ", "s1003")
}

// runAssistant runs the example agent for a user, in the example's agent pod.
func (n *namespace) runAssistant(user string, args ...string) string {
	n.t.Helper()
	return n.execInPod("deployment/assistant", append([]string{"/example-agent", "--user", user}, args...)...)
}

// waitForResponse repeats a call until the response contains all substrings. Routing to a new Service starts after
// a delay.
func (n *namespace) waitForResponse(user, tool, arguments string, substrings ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error {
		response, err := n.tryKubectl("", "exec", "deployment/assistant", "--", "/example-agent", "--user", user,
			"call", tool, arguments)
		if err != nil {
			return err
		}
		return checkContains(response, substrings...)
	})
}

// startTraffic runs an agent pod that calls the campus example continuously, over one MCP session. It returns a
// function that lists one log line for each call so far, and fails the test if the agent has exited.
func (n *namespace) startTraffic() func() []string {
	n.t.Helper()
	n.apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata:
  name: traffic
  labels: {toolremit.dev/agent: "true"}
spec:
  serviceAccountName: assistant
  restartPolicy: Never
  containers:
  - name: agent
    image: localhost/toolremit/example-agent:dev
    args: [--server, registrar, --user, %q, --every, 50ms, call, get_enrollments, "{}"]
`, student))
	n.waitForCondition("Ready", "pod/traffic")
	return func() []string {
		n.t.Helper()
		log := n.runKubectl("logs", "pod/traffic", "--container", "agent")
		terminatedState := n.runKubectl("get", "pod/traffic",
			"-o", "jsonpath={.status.containerStatuses[0].state.terminated}")
		if terminatedState != "" {
			n.t.Fatalf("the agent exited: %s\n%s", terminatedState, log[max(0, len(log)-1000):])
		}
		return strings.FieldsFunc(log, func(r rune) bool { return r == '\n' })
	}
}

// waitForCalls waits until listCalls returns at least count calls, and returns them all.
func waitForCalls(t *testing.T, listCalls func() []string, count int) (calls []string) {
	t.Helper()
	waitUntil(t, func() error {
		if calls = listCalls(); len(calls) < count {
			return fmt.Errorf("got %d calls, expected at least %d", len(calls), count)
		}
		return nil
	})
	return calls
}

func requireAllHavePrefix(t *testing.T, calls []string, prefix string) {
	t.Helper()
	for i, call := range calls {
		if !strings.HasPrefix(call, prefix) {
			t.Fatalf("call %d of %d does not start with %q: %s", i+1, len(calls), prefix, call)
		}
	}
}

// waitForAuditOutput waits until remit audit, run with flags, prints all substrings.
func (n *namespace) waitForAuditOutput(flags []string, substrings ...string) {
	n.t.Helper()
	remit := testenv.BuildProgram(n.t, "./cmd/remit")
	waitUntil(n.t, func() error {
		records, err := tryCommand("", remit, append([]string{"audit", "--namespace", n.name}, flags...)...)
		if err != nil {
			return err
		}
		return checkContains(records, substrings...)
	})
}

func TestCampus(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.startCampus()

	if tools := n.runAssistant(student, "list"); tools != "get_enrollments search_courses" {
		t.Errorf("a student is offered %q, expected get_enrollments and search_courses", tools)
	}
	requireContains(t, n.runAssistant(student, "call", "get_enrollments", `{}`), "allowed: ", "s1001")
	requireContains(t, n.runAssistant(student, "call", "get_enrollments", `{"student_id": "s1002"}`),
		"refused (ResourceNotAllowed)", "students may only read their own enrollments")

	const cancelArguments = `{"student_id": "s1002", "course_id": "MA110"}`
	requireContains(t, n.runAssistant(instructor, "call", "cancel_enrollment", cancelArguments),
		"refused (ToolNotAllowed)")
	requireContains(t, n.runAssistant(admin, "call", "cancel_enrollment", cancelArguments),
		"refused (ConfirmationRequired)")
	var approval string
	waitUntil(t, func() error {
		approval = n.runKubectl("get", "toolapprovals", "-o", "name")
		return checkContains(approval, "toolapproval")
	})
	requireContains(t, n.runAssistant(admin, "call", "get_roster", `{"course_id": "MA110"}`), "s1002")

	n.runKubectl("patch", approval, "--type", "merge", "--patch", `{"spec": {"decision": "Approved"}}`)
	username := runKubectl(t, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
	if decidedBy := n.runKubectl("get", approval, "-o", "jsonpath={.spec.decidedBy}"); decidedBy != username {
		t.Errorf("decidedBy = %q, expected %q", decidedBy, username)
	}
	n.waitForCondition("Ready", approval)
	requireContains(t, n.runAssistant(admin, "call", "cancel_enrollment", cancelArguments), "allowed: ", "cancelled")
	requireContains(t, n.runAssistant(admin, "call", "cancel_enrollment", cancelArguments),
		"refused (ConfirmationRequired)")

	n.waitForAuditOutput([]string{"-o", "json"}, `"ResourceNotAllowed"`, `"decision":"hold"`, `"cancel_enrollment"`,
		`"outcome":"ok"`)
	n.runKubectl("wait", "agentrole/student", "--for=jsonpath={.status.enforcingPods}=1", timeoutFlag)
}

func TestCRM(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.applyExample("crm", "policy.yaml", "workloads.yaml")
	n.waitForCondition("Available", "deployments", "--all")
	// Another user waits for the Service, so that the seller's limits are unused.
	n.waitForResponse(`{"sub": "user-2", "site_id": "site-2"}`, "list_leads", `{}`, "allowed: ", "lead-3")

	runAsSeller := func(args ...string) string {
		return n.runAssistant(seller, append([]string{"--session", "chat-1"}, args...)...)
	}
	requireContains(t, runAsSeller("call", "get_lead_count", `{"days": 30}`), `allowed: {"count":1}`)
	requireContains(t, runAsSeller("call", "get_lead_count", `{"days": 30, "site_id": "site-2"}`),
		"refused (ResourceNotAllowed)")
	const score = `{"lead_id": "lead-1", "score": 80}`
	requireContains(t, runAsSeller("call", "score_lead", score), "refused (ToolNotAllowed)")

	n.applyExample("crm", "allow-writes.yaml")
	n.runKubectl("wait", "agentrole/sales-writer", "--for=jsonpath={.status.enforcingPods}=1", timeoutFlag)
	held := runAsSeller("call", "score_lead", score)
	requireContains(t, held, "refused (ConfirmationRequired)")
	_, confirmation, _ := strings.Cut(held, "\nconfirmation: ")
	runAsSeller("confirm", confirmation)
	requireContains(t, runAsSeller("call", "score_lead", score), "allowed: ", `"score":80`)
}
