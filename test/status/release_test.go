//go:build integration

package status

import (
	"syscall"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestStatusIsCorrectForReleasedSidecar(t *testing.T) {
	site := testenv.StartControlPlane(t)
	ledgerDirectory := t.TempDir()
	ledger := site.StartLedger(t, ledgerDirectory)
	f := newFixture(t, site)
	// The wrapper replaces the current program with the release's, and keeps the arguments.
	f.startSidecar("sh", "-c", `shift; exec "$0" "$@"`, testenv.BuildRelease(t, "./cmd/remit-proxy"))
	f.waitForRole(availableRole)
	f.waitForResponse("scheme=Bearer")

	// This sidecar does not know tokenAudiences, and does not report the ledger's health.
	f.runKubectl("delete", "toolguardrail", "loopback-audiences")
	f.waitForResponse("scheme=")
	ledger.Terminate(syscall.SIGKILL)
	f.waitForRole(roleState{EnforcingPods: 1, Available: "False", Reason: v1alpha1.ReasonLedgerUnavailable})
	site.StartLedger(t, ledgerDirectory)
	f.waitForRole(availableRole)

	// This sidecar would drop the redaction of a suspended role, so the manager sends it a stricter policy than it
	// sends to a current sidecar.
	site.Apply(t, f.namespace, `
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: redacted}
spec: {server: notes, credential: {none: {}}, rules: [{tools: [read], actions: [read], redact: {fields: [ssn]}}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: suspended}
spec: {serviceAccounts: [bot], permissions: [redacted], suspend: true}`)
	f.runKubectl("wait", "agentrole/writer", "--timeout=2m",
		`--for=jsonpath={.status.conditions[?(@.type=="Available")].message}=`+
			"The sidecar is too old for the policy, and denies more, in 1 pod; recreate the pods")
	f.waitForRole(roleState{EnforcingPods: 0, Available: "False", Reason: v1alpha1.ReasonStaleSidecar})
}
