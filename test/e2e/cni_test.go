//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

const restrictedLabel = "pod-security.kubernetes.io/enforce=restricted"

var (
	// cniBinaryDirectory is set if the node is this host.
	cniBinaryDirectory = os.Getenv("E2E_CNI_BINARY_DIRECTORY")
	// useRestrictedAgent makes startConfinementPods run its agent under Pod Security restricted. Only a test that is
	// not parallel may set it.
	useRestrictedAgent bool
)

// installCNI enables the CNI plugin for the rest of a test that is not parallel. flags are more Helm flags.
func installCNI(t *testing.T, flags ...string) {
	t.Helper()
	requireChart(t)
	resetInstallAfterTest(t)
	upgradeChart(t, append([]string{
		"--set", "cni.enabled=true",
		"--set", "cni.binaryDirectory=" + cmp.Or(cniBinaryDirectory, "/opt/cni/bin"),
		"--set", "cni.configDirectory=" + cmp.Or(os.Getenv("E2E_CNI_CONFIG_DIRECTORY"), "/etc/cni/net.d"),
	}, flags...)...)
	waitForPodCount(t, "manager", 2)
}

// setInstallerScheduled runs the plugin's installer on every node or on none, and waits for that.
func setInstallerScheduled(t *testing.T, isScheduled bool) {
	t.Helper()
	value := map[bool]string{true: "null", false: `"true"`}[isScheduled]
	system := getSystemNamespace(t)
	system.runKubectl("patch", "daemonset/toolremit-cni", "--field-manager", "helm", "--patch",
		`{"spec": {"template": {"spec": {"nodeSelector": {"absent": `+value+`}}}}}`)
	if isScheduled {
		system.runKubectl("rollout", "status", "daemonset/toolremit-cni", timeoutFlag)
	} else {
		waitForPodCount(t, "cni", 0)
	}
}

// formatRestrictedPod returns a pod that complies with Pod Security restricted.
func formatRestrictedPod(name string, isAgent bool) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {toolremit.dev/agent: "%t"}}
spec:
  automountServiceAccountToken: true
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [serve, ":8081", ":7000"]
    %s
`, name, isAgent, restrictedContext)
}

// applyWithRestrictedAgent applies toolsPolicy and confinementPods, with an agent that is admitted under Pod Security
// restricted. The other pods need root, so they are created first.
func (n *namespace) applyWithRestrictedAgent() {
	n.t.Helper()
	manifests := toolsPolicy
	for manifest := range strings.SplitSeq(confinementPods, "---") {
		if !strings.Contains(manifest, "name: agent") {
			manifests += "---" + manifest
		}
	}
	n.apply(manifests)
	runKubectl(n.t, "label", "namespace", n.name, restrictedLabel)
	n.apply(formatRestrictedPod("agent", true))
}

func (n *namespace) startRestrictedPod(name string, isAgent bool) {
	n.t.Helper()
	n.apply(formatRestrictedPod(name, isAgent))
	n.waitForCondition("Ready", "pod/"+name)
}

func (n *namespace) expectLocked(pod string) {
	n.t.Helper()
	n.waitForProbeOutput(pod, "the real server", "call", sidecarToolsURL)
	requireContains(n.t, n.runProbe(pod, "reach", "tcp", "peer:7000"), "closed")
	requireContains(n.t, n.runProbe(pod, "reach", "udp", n.getPodIP("peer", false)+":7000"), "closed")
}

func TestCNIPluginLocksRestrictedAgentsAndAffectsNoOtherPod(t *testing.T) {
	installCNI(t, "--set-string", "cni.nodeSelector.absent=true")
	n := createNamespace(t)
	n.applyWithRestrictedAgent()

	// The agent is on the node before the plugin.
	n.waitForCondition("Ready", "pod/tools", "pod/peer", "pod/control")
	n.waitForProbeOutput("control", "open", "reach", "tcp", "peer:7000")
	waitUntil(t, func() error {
		log, _ := n.tryKubectl("", "logs", "pod/agent", "--container", "remit-lock")
		return checkContains(log, "Waiting for the DaemonSet", "was not redirected")
	})
	testutil.AssertEqual(t, "the state of the agent's container", "PodInitializing",
		n.runKubectl("get", "pod/agent", "-o", "jsonpath={.status.containerStatuses[0].state.waiting.reason}"))
	_, err := n.tryKubectl("", "debug", "pod/agent", "--profile", "restricted", "--image", loadImage(t, "e2e-probe"))
	requireContains(t, fmt.Sprint(err), "until remit-lock has verified")

	setInstallerScheduled(t, true)
	n.waitForCondition("Ready", "pod/agent")
	n.expectLocked("agent")

	if cniBinaryDirectory != "" {
		path := filepath.Join(cniBinaryDirectory, "toolremit-cni")
		testutil.RequireNoError(t, os.Remove(path))
		testutil.RequireNoError(t, os.WriteFile(path, []byte("corrupt"), 0o600))
	}
	n.apply(formatRestrictedPod("after-repair", false))
	n.startRestrictedPod("later", true)
	n.expectLocked("later")
	n.waitForCondition("Ready", "pod/after-repair")
	requireContains(t, n.runProbe("after-repair", "reach", "tcp", "peer:7000"), "open")

	setInstallerScheduled(t, false)
	if cniBinaryDirectory != "" {
		testutil.RequireNoError(t, os.Remove(filepath.Join(cniBinaryDirectory, "toolremit-cni")))
	}
	n.startRestrictedPod("after-removal", false)
	requireContains(t, n.runProbe("after-removal", "reach", "tcp", "peer:7000"), "open")
	n.runKubectl("delete", "pod/after-repair", timeoutFlag)
	n.expectLocked("agent")
}
