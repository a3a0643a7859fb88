//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	systemNamespace = "toolremit-system"
	// markerNamespace exists if this suite installed the cluster's Toolremit, and so may remove it.
	markerNamespace = "toolremit-e2e"
)

// tempDirectory contains the packaged chart and the image archives. It is outside the checkout.
var tempDirectory string

func TestMain(m *testing.M) {
	err := reserveCluster()
	if err == nil {
		tempDirectory, err = os.MkdirTemp("", "toolremit-e2e-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(tempDirectory)
	m.Run()
}

func reserveCluster() error {
	if _, err := tryCommand("", "kubectl", "get", "namespace", markerNamespace); err == nil {
		return nil
	}
	existing, err := tryCommand("", "kubectl", "get", "crd/agentroles.toolremit.dev", "namespace/"+systemNamespace,
		"--ignore-not-found", "-o", "name")
	if err != nil {
		return fmt.Errorf("these tests need a cluster, such as kind's: %w", err)
	}
	if existing != "" {
		return errors.New("this cluster already has Toolremit, whose policies and audit trail " +
			"the tests would delete; use a disposable cluster")
	}
	_, err = tryCommand("", "kubectl", "create", "namespace", markerNamespace)
	return err
}

// installState records whether the chart is installed with its default values. A test that changes the installation
// does not call t.Parallel, and calls resetInstallAfterTest so that the next test gets the default one.
var installState struct {
	sync.Mutex
	isInstalledByThisRun, hasDefaultValues bool
}

func resetInstallAfterTest(t *testing.T) {
	t.Cleanup(func() {
		installState.Lock()
		defer installState.Unlock()
		installState.hasDefaultValues = false
	})
}

func requireChart(t *testing.T) {
	t.Helper()
	installState.Lock()
	defer installState.Unlock()
	if installState.hasDefaultValues {
		return
	}
	// An earlier run's pods have that run's images, and an installation that is not a Helm release cannot be
	// upgraded.
	_, err := tryCommand("", "helm", "status", "toolremit", "--namespace", systemNamespace)
	if err != nil || !installState.isInstalledByThisRun {
		purgeInstallation(t)
	}
	upgradeChart(t)
	installState.isInstalledByThisRun = true
	installState.hasDefaultValues = true
}

var packageChart = sync.OnceValues(func() (string, error) {
	_, err := tryCommand("", "helm", "package", filepath.Join(testenv.FindModuleRoot(), "charts/toolremit"),
		"--version", "0.0.0-e2e", "--destination", tempDirectory)
	return filepath.Join(tempDirectory, "toolremit-0.0.0-e2e.tgz"), err
})

// upgradeChart installs or upgrades the packaged chart with these extra Helm flags, and waits for it.
func upgradeChart(t *testing.T, flags ...string) {
	t.Helper()
	loadProductImages(t)
	chart, err := packageChart()
	testutil.RequireNoError(t, err)
	args := []string{
		"upgrade", "--install", "toolremit", chart, "--namespace", systemNamespace, "--create-namespace",
		"--reset-values", "--wait", "--timeout", waitTimeout.String(),
	}
	if registry != "" {
		args = append(args, "--set", "image.registry="+registry, "--set", "image.tag="+pushedTag)
	}
	if _, err := tryCommand("", "helm", append(args, flags...)...); err != nil {
		logNamespaceState(t, systemNamespace)
		t.Fatal(err)
	}
}

// purgeInstallation removes all of Toolremit's objects, including those that an uninstall keeps.
func purgeInstallation(t *testing.T) {
	t.Helper()
	const resources = "mutatingwebhookconfigurations,validatingwebhookconfigurations," +
		"validatingadmissionpolicybindings,validatingadmissionpolicies,clusterrolebindings,clusterroles,crds"
	runKubectl(t, "delete", resources, "--selector", "app.kubernetes.io/name=toolremit")
	runKubectl(t, "delete", "namespace", systemNamespace, "--ignore-not-found", timeoutFlag)
}
