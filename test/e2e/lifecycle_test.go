//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func getSystemNamespace(t *testing.T) *namespace { return &namespace{t: t, name: systemNamespace} }

// dryRunPod creates a pod with labels in a server-side dry run, and returns the names of its init containers.
func (n *namespace) dryRunPod(labels string) (string, error) {
	return n.tryKubectl("", "run", "trial", "--image", "localhost/toolremit/example-agent:dev", "--labels", labels,
		"--dry-run=server", "-o", "jsonpath={.spec.initContainers[*].name}")
}

func (n *namespace) requireInjection() {
	n.t.Helper()
	containers, err := n.dryRunPod("toolremit.dev/agent=true")
	testutil.RequireNoError(n.t, err)
	requireContains(n.t, containers, "remit-proxy")
}

// waitForAdmissionWarnings waits until kubectl shows admission warnings, whose webhook can fail silently.
func (n *namespace) waitForAdmissionWarnings() {
	n.t.Helper()
	waitUntil(n.t, func() error {
		const manifest = `{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: trial}, ` +
			`spec: {server: missing}}`
		_, err := n.tryKubectl(manifest, "create", "--dry-run=server", "--warnings-as-errors", "--filename", "-")
		return checkContains(fmt.Sprint(err), `"missing" does not exist`)
	})
}

// waitForPodCount waits until component has exactly count pods, including terminating ones.
func waitForPodCount(t *testing.T, component string, count int) {
	t.Helper()
	waitUntil(t, func() error {
		selector := "app.kubernetes.io/component=" + component
		pods := strings.Fields(getSystemNamespace(t).runKubectl("get", "pods", "--selector", selector, "-o", "name"))
		if len(pods) != count {
			return fmt.Errorf("expected %d %s pods, got %q", count, component, pods)
		}
		return nil
	})
}

func TestUpgradeFailsNoCall(t *testing.T) {
	n := newNamespace(t)
	resetInstallAfterTest(t)
	// By default a read fails if the ledger's restart takes longer than the sidecar waits.
	const spoolFlag = "--set=ledger.spoolDuringOutage=true"
	upgradeChart(t, spoolFlag)
	waitForPodCount(t, "manager", 2)
	n.startCampus()
	listCalls := n.startTraffic()
	getWebhookClientConfigs := func() string {
		return runKubectl(t, "get", "validatingwebhookconfiguration/toolremit",
			"-o", "jsonpath={.webhooks[*].clientConfig}")
	}
	n.waitForAdmissionWarnings()
	before := getWebhookClientConfigs()

	upgradeChart(t, spoolFlag)
	n.requireInjection()

	waitForCalls(t, listCalls, 5)
	upgradeChart(t, spoolFlag, "--set", "manager.podAnnotations.rollout=second",
		"--set", "ledger.podAnnotations.rollout=second")
	n.requireInjection()
	waitForPodCount(t, "manager", 2)
	n.requireInjection()
	if after := getWebhookClientConfigs(); after != before {
		t.Error("the upgrade changed the webhooks' CA or secret path")
	}

	calls := waitForCalls(t, listCalls, len(listCalls())+5)
	requireAllHavePrefix(t, calls, "allowed: ")
	t.Logf("%d calls, none failed", len(calls))

	// The sidecar gets updates from the new managers, and the new ledger receives the spooled records.
	n.runKubectl("delete", "toolpermission/read-own-enrollments")
	waitUntil(t, func() error {
		calls = listCalls()
		return checkContains(calls[len(calls)-1], "refused (ToolNotAllowed)")
	})
	allowedCount := strings.Count(strings.Join(calls, "\n"), "allowed: {")
	remit := testenv.BuildProgram(t, "./cmd/remit")
	waitUntil(t, func() error {
		records := runCommand(t, "", remit, "audit", "--namespace", n.name, "--session", "traffic", "-o", "json")
		if recordedCount := strings.Count(records, `"decision":"allow"`); recordedCount != allowedCount {
			return fmt.Errorf("%d calls ran, and %d were recorded", allowedCount, recordedCount)
		}
		return nil
	})
}

func TestUpgradeReplacesOldCRDs(t *testing.T) {
	requireChart(t)
	resetInstallAfterTest(t)
	oldChart := filepath.Join(t.TempDir(), "toolremit")
	chart := os.DirFS(filepath.Join(testenv.FindModuleRoot(), "charts/toolremit"))
	testutil.RequireNoError(t, os.CopyFS(oldChart, chart))
	const roleFields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"
	crd := filepath.Join(oldChart, "files/crds/toolremit.dev_agentroles.yaml")
	withoutLimits := runKubectl(t, "patch", "--local", "--filename", crd, "-o", "yaml", "--type", "json",
		"--patch", `[{"op": "remove", "path": "`+roleFields+`/limits"}]`)
	testutil.RequireNoError(t, os.WriteFile(crd, []byte(withoutLimits), 0o600))
	runCommand(t, "", "helm", "upgrade", "toolremit", oldChart, "--namespace", systemNamespace, "--reuse-values",
		"--set", "manager.podAnnotations.rollout=old-crds")

	waitUntil(t, func() error {
		logs, _ := getSystemNamespace(t).tryKubectl("", "logs", "--selector", "app.kubernetes.io/component=manager",
			"--ignore-errors", "--tail", "50")
		return checkContains(logs, "spec.limits")
	})
	upgradeChart(t)
	jsonPath := strings.ReplaceAll(strings.Replace(roleFields, "/0", "[0]", 1), "/", ".") + ".limits.type"
	requireContains(t, runKubectl(t, "get", "crd/agentroles.toolremit.dev", "-o", "jsonpath={"+jsonPath+"}"), "array")
}

func TestManagerOutageAndUninstall(t *testing.T) {
	n := newNamespace(t)
	resetInstallAfterTest(t)
	n.startCampus()
	deletedAfterUninstall := newNamespace(t)
	deletedAfterUninstall.applyExample("campus", "policy.yaml")
	deletedDuringOutage := newNamespace(t)
	deletedDuringOutage.applyExample("campus", "policy.yaml")
	deletedDuringOutage.runKubectl("patch", "agentrole/student", "--type", "merge",
		"--patch", `{"metadata": {"finalizers": ["example.com/other"]}}`)

	upgradeChart(t, "--set", "manager.replicas=0")
	waitForPodCount(t, "manager", 0)
	if _, err := n.dryRunPod("app=ordinary"); err != nil {
		t.Errorf("with no manager, an ordinary pod is denied: %v", err)
	}
	_, err := n.dryRunPod("toolremit.dev/agent=true")
	if err == nil || !strings.Contains(err.Error(), "mutate-pod.toolremit.dev") {
		t.Errorf("with no manager, an agent pod got %v, expected a webhook error", err)
	}
	requireContains(t, n.runAssistant(student, "--session", "before-uninstall", "call", "get_enrollments", `{}`),
		"allowed: ")
	n.waitForAuditOutput([]string{"--session", "before-uninstall"}, "get_enrollments")

	// The webhooks are registered but unreachable, which is the worst case for a namespace's deletion.
	runKubectl(t, "delete", "namespace", deletedDuringOutage.name, "--wait=false")
	deletedDuringOutage.runKubectl("patch", "agentrole/student", "--type", "merge",
		"--patch", `{"metadata": {"finalizers": null}}`)
	runKubectl(t, "wait", "namespace/"+deletedDuringOutage.name, "--for=delete", timeoutFlag)

	runCommand(t, "", "helm", "uninstall", "toolremit", "--namespace", systemNamespace, "--wait")
	remaining := runKubectl(t, "get",
		"mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterrolebindings",
		"--selector", "app.kubernetes.io/name=toolremit,!toolremit.dev/keep", "-o", "name")
	if remaining != "" {
		t.Errorf("the uninstall left:\n%s\nexpected no objects", remaining)
	}
	n.runKubectl("get", "agentrole/student", "toolserver/registrar")
	waitUntil(t, func() error {
		_, err := n.dryRunPod("toolremit.dev/agent=true")
		return checkContains(fmt.Sprint(err), "Toolremit is not installed")
	})
	_, err = n.tryKubectl("", "patch", "agentrole/student", "--type", "merge",
		"--patch", `{"spec": {"permissions": ["other"]}}`)
	requireContains(t, fmt.Sprint(err), `service "toolremit-manager" not found`)
	runKubectl(t, "delete", "namespace", deletedAfterUninstall.name, timeoutFlag)

	upgradeChart(t)
	n.waitForAuditOutput([]string{"--session", "before-uninstall"}, "get_enrollments")
	n.runKubectl("delete", "toolpermission/read-own-enrollments")
	n.waitForResponse(student, "get_enrollments", `{}`, "refused (ToolNotAllowed)")
}
