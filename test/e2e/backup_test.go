//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// The steps are those of docs/operations.md.
func TestBackupRestoresIntoANewInstall(t *testing.T) {
	n := newNamespace(t)
	resetInstallAfterTest(t)
	n.startCampus()
	n.runAssistant(student, "--session", "before-backup", "call", "get_enrollments", `{}`)
	n.waitForAuditOutput([]string{"--session", "before-backup"}, "get_enrollments")

	backup := filepath.Join(t.TempDir(), "ledger.backup")
	const ledger = "kubectl -n " + systemNamespace + " exec -i deployment/toolremit-ledger -- /remit-ledger "
	runCommand(t, "", "sh", "-c", ledger+`backup --dir /data > "$0"`, backup)
	key := getSystemNamespace(t).runKubectl("get", "secret/toolremit-ledger-key", "-o", "yaml")

	n.runKubectl("delete", "deployments", "--all", "--cascade=foreground", timeoutFlag)
	purgeInstallation(t)
	runKubectl(t, "create", "namespace", systemNamespace)
	runCommand(t, key, "kubectl", "create", "--filename", "-")
	upgradeChart(t, "--set", "ledger.paused=true", "--wait=hookOnly")
	waitUntil(t, func() error {
		pods := getSystemNamespace(t).runKubectl("get", "pods", "--selector", "app.kubernetes.io/component=ledger")
		return checkContains(pods, "Running")
	})
	runCommand(t, "", "sh", "-c", ledger+`restore --dir /data --hand-over "$1" < "$0"`, backup, n.name)
	upgradeChart(t)

	remit := testenv.BuildProgram(t, "./cmd/remit")
	waitUntil(t, func() error {
		records, err := tryCommand("", remit, "audit", "-A", "--session", "before-backup")
		if err != nil {
			return err
		}
		return checkContains(records, "get_enrollments")
	})
	runCommand(t, "", remit, "audit", "verify", "-A")
}
