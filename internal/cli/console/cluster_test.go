//go:build integration

package console

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestConsoleInACluster(t *testing.T) {
	site := testenv.StartControlPlane(t)
	ledger := site.StartLedger(t, t.TempDir())
	namespace := site.CreateNamespace(t)
	site.Apply(t, namespace, startMailServer(t))
	runKubectl := func(args ...string) string {
		t.Helper()
		return testutil.Must(site.RunKubectl("", append([]string{"-n", namespace}, args...)...))(t)
	}
	runKubectl("create", "rolebinding", "approvers", "--clusterrole=toolremit-approver", "--group=approvers")
	runKubectl("create", "rolebinding", "auditors", "--clusterrole=toolremit-auditor", "--group=auditors")
	runKubectl("create", "role", "reader", "--verb=get,list,patch", "--resource=toolapprovals")
	runKubectl("create", "rolebinding", "readers", "--role=reader", "--group=auditors")
	agent := mailAgent{T: t, url: site.StartSidecar(t, site.CreateDefaultAgent(t, namespace, "assistant")).URL}
	testenv.WaitUntil(t, func() error {
		status, err := site.RunKubectl("", "get", "agentrole/secretary", "toolguardrail/mail-safety", "-n", namespace,
			"-o", "jsonpath={.items[*].status.conditions[?(@.type=='Ready')].status}")
		if status != "True True" {
			return fmt.Errorf("the policy's Ready conditions are %q: %w", status, err)
		}
		return nil
	})
	b := newBrowser(t)
	openConsole := func(user, group string) {
		t.Helper()
		_, link := startUI(t, "--kubeconfig", site.Kubeconfig, "--cache-dir", t.TempDir(), "-n", namespace,
			"--as", user, "--as-group", group,
			"--ledger-url", "https://"+site.Ledgers.Address, "--ledger-ca", site.LedgerCA)
		b.runActions(chromedp.Navigate(link))
	}
	agent.callTool("chat-1", "/inbox", nil, "done")
	agent.callTool("chat-1", "/drafts", newEmail(1), heldReason)
	agent.callTool("chat-1", "/send", newEmail(2), heldReason)

	openConsole("guest@example.com", "guests")
	b.waitForText("main", "The held calls cannot be read", `"guest@example.com" cannot list`)

	openConsole("sam@example.com", "auditors")
	b.clickElement(".queue button", "customer01@")
	b.waitForText(".form", "customer01@")
	b.pressKeys("A", kb.Enter)
	b.waitForText(".open-call", "The decision failed", "needs the RBAC verb approve", "Waiting")

	openConsole("dana@example.com", "approvers")
	b.clickElement(".queue button", "customer02@")
	b.waitForText(".open-call", "customer02@", "A sent email cannot be recalled.", "Hello,\n\nThe invoice")
	b.waitForText(".explanation", "mail-safety", "mail from outside the company", "untrusted", "rules[1]")
	b.pressKeys("r", "Not this customer.", kb.Tab, kb.Enter)
	b.waitForText(".open-call footer", "Denied by dana@example.com.", "Reason: Not this customer.")
	b.activateControl("Timeline")
	b.waitForText("main", "needs the auditor role")

	openConsole("lee@example.com", "approvers")
	b.waitForText(".form", "customer01@")
	b.pressKeys("A", kb.Enter)
	b.waitForText(".open-call footer", "Approved by lee@example.com.")
	runKubectl("wait", "--for=condition=Ready", "toolapprovals", "--all", "--timeout=2m")
	agent.callTool("chat-1", "/drafts", newEmail(1), "done")
	agent.callTool("chat-1", "/send", newEmail(2), "Not this customer.")
	decisions := runKubectl("get", "toolapprovals", "--sort-by=.spec.decidedBy", "-o",
		`jsonpath={range .items[*]}{.spec.decidedBy} {.spec.decision} {.spec.reason}|{end}`)
	testutil.AssertEqual(t, "decisions", "dana@example.com Denied Not this customer.|lee@example.com Approved |",
		strings.TrimSpace(decisions))

	openConsole("sam@example.com", "auditors")
	b.clickElement("nav a", "Timeline")
	b.clickElement("tbody a", "chat-1")
	b.waitForText(".session-calls", "Confirmed by lee@example.com", "Denied by dana@example.com: Not this customer.")
	b.waitForElements(".live", "Live")
	ledger.Terminate(syscall.SIGKILL)
	b.waitForElements(".live", "Disconnected")
}
