package status

import (
	"strings"
	"syscall"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var managerUnavailable = roleState{EnforcingPods: 0, Available: "Unknown", Reason: v1alpha1.ReasonManagerUnavailable}

// The subtests share one API server, and each leaves a manager and a ledger running.
func TestStatusReportsEachOutage(t *testing.T) {
	site := testenv.StartControlPlane(t)
	ledgerDirectory := t.TempDir()
	ledger := site.StartLedger(t, ledgerDirectory)
	manager := site.Managers()[0]
	startAgent := func(t *testing.T) *fixture {
		f := newFixture(t, site)
		f.startSidecar()
		f.waitForRole(availableRole)
		return f
	}
	restartManager := func(f *fixture) {
		var err error
		manager, err = site.StartManager()
		testutil.RequireNoError(f, err)
	}

	t.Run("a guardrail denies every call", func(t *testing.T) {
		f := startAgent(t)
		f.applyGuardrail(`rules: [{when: "true", effect: Deny}]`)
		f.waitForRole(roleState{EnforcingPods: 1, Available: "False", Reason: v1alpha1.ReasonGuardrailDenied},
			"ToolGuardrails deny every tool call of bot, other")
		f.expectFaults("bot", v1alpha1.ReasonGuardrailDenied)

		f.applyGuardrail(`rules: [{when: "action == 'delete' || agent.serviceAccount == 'other'", effect: Deny}]`)
		f.waitForRole(availableRole,
			"ToolGuardrails deny every tool call of other",
			"ToolGuardrails deny every call of these tools: notes/purge")
		f.expectFaults("bot")
		f.expectFaults("other", v1alpha1.ReasonGuardrailDenied)
	})

	t.Run("a tool is not in the catalog", func(t *testing.T) { assertUncatalogedToolIsNamed(startAgent(t)) })

	t.Run("one sidecar cannot reach the ledger", func(t *testing.T) {
		f := newFixture(t, site)
		ledgerProxy, err := testenv.NewService()
		testutil.RequireNoError(f, err)
		t.Cleanup(ledgerProxy.Close)
		f.agent.Env[podconfig.EnvLedgerURL] = "https://" + ledgerProxy.Address
		f.startSidecar()
		_, _ = f.callRead() // The call only gives the sidecar a record to deliver.
		f.waitForRole(roleState{EnforcingPods: 1, Available: "False", Reason: v1alpha1.ReasonLedgerUnavailable})
		ledgerProxy.AddEndpoint(site.Ledgers.Address)
		f.waitForRole(availableRole)
	})

	t.Run("the ledger is down", func(subtest *testing.T) {
		f := startAgent(subtest)
		ledger.Terminate(syscall.SIGKILL)
		f.waitForRole(roleState{EnforcingPods: 1, Available: "False", Reason: v1alpha1.ReasonLedgerUnavailable})
		f.expectFaults("bot", v1alpha1.ReasonLedgerUnavailable)
		ledger = site.StartLedger(t, ledgerDirectory)
		f.waitForRole(availableRole)
	})

	t.Run("reading the Lease is forbidden", func(t *testing.T) {
		f := startAgent(t)
		f.statusArgs = []string{"--ledger-namespace", "kube-system"}
		f.expectFaults("bot", "ManagerUnverified")
	})

	t.Run("the managers crash before a revocation", func(t *testing.T) {
		f := startAgent(t)
		manager.Kill()
		f.runKubectl("delete", "toolpermission", "notes")
		f.expectFaults("bot", v1alpha1.ReasonManagerUnavailable, "MissingPermission")
		// The ledger resets the status.
		f.waitForRole(managerUnavailable)
		if body, err := f.callRead(); body != "scheme=Bearer" {
			t.Errorf("got %q and %v, expected the sidecar to keep its last policy", body, err)
		}
		restartManager(f)
		f.waitForRole(roleState{EnforcingPods: 1, Available: "False", Reason: v1alpha1.ReasonUnresolved})
	})

	t.Run("the token audience is no longer allowed", func(t *testing.T) {
		f := startAgent(t)
		f.runKubectl("delete", "toolguardrail", "loopback-audiences")
		f.waitForResponse("scheme=")
	})

	t.Run("the operator is uninstalled", func(t *testing.T) {
		f := startAgent(t)
		ledger.Terminate(syscall.SIGKILL)
		// An uninstall deletes all but the kept objects before the manager's pod has ended.
		_, err := site.RunKubectl("", "delete", "clusterrolebindings,rolebindings", "-n", testenv.SystemNamespace,
			"-l", "app.kubernetes.io/name=toolremit,!toolremit.dev/keep")
		testutil.RequireNoError(f, err)
		testutil.RequireNoError(f, manager.Stop())
		f.waitForRole(managerUnavailable)
		f.expectFaults("bot", v1alpha1.ReasonManagerUnavailable)
		// The columns are NAME, AGENTS, PODS, ENFORCING, READY and AVAILABLE.
		columns := strings.Fields(f.runKubectl("get", "agentroles", "--no-headers"))
		testutil.AssertEqual(t, "columns", []string{"1", "0", "Unknown", "Unknown"}, columns[2:6])
	})
}
