//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestInstallYAML(t *testing.T) {
	runCommand(t, "", "make", "-C", testenv.FindModuleRoot(), "build-installer")
	manifest, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "dist/install.yaml"))
	testutil.RequireNoError(t, err)
	n := installAndRunCampus(t, string(manifest))

	runCommand(t, string(manifest), "kubectl", "delete", "--filename", "-", "--selector", "!toolremit.dev/keep")
	waitForPodCount(t, "manager", 0)
	n.runKubectl("get", "agentrole/student")
	deleted := getSystemNamespace(t).runKubectl("get", "pvc/toolremit-ledger",
		"-o", "jsonpath={.metadata.deletionTimestamp}")
	if deleted != "" {
		t.Error("the uninstall deleted the ledger's volume")
	}
	runKubectl(t, "delete", "namespace", n.name, timeoutFlag)
}

func TestKustomizeFromAGitURL(t *testing.T) {
	// Use a temporary repository, so that the test includes uncommitted changes.
	repository := filepath.Join(t.TempDir(), "toolremit.git")
	config := os.DirFS(filepath.Join(testenv.FindModuleRoot(), "config"))
	testutil.RequireNoError(t, os.CopyFS(filepath.Join(repository, "config"), config))
	for _, args := range [][]string{{"init"}, {"add", "."}, {"commit", "--message", "config"}} {
		runCommand(t, "", "git", append([]string{
			"-C", repository, "-c", "user.name=e2e", "-c", "user.email=e2e@example.com",
		}, args...)...)
	}
	installAndRunCampus(t, runCommand(t, "", "kustomize", "build", "file://"+repository+"//config/default"))
}

func installAndRunCampus(t *testing.T, manifest string) *namespace {
	t.Helper()
	resetInstallAfterTest(t)
	purgeInstallation(t)
	manifest = loadManifestImages(t, manifest)
	runCommand(t, manifest, "kubectl", "apply", "--server-side", "--filename", "-")
	getSystemNamespace(t).waitForCondition("Available", "deployments", "--all")
	n := createNamespace(t)
	waitUntil(t, func() error {
		_, err := n.dryRunPod("toolremit.dev/agent=true")
		return err
	})
	n.startCampus()
	n.waitForAdmissionWarnings()

	// Fields that the running manager has written, such as the webhooks' CA, must not appear as drift.
	runCommand(t, manifest, "kubectl", "diff", "--server-side", "--filename", "-")
	return n
}
