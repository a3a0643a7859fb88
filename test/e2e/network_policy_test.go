//go:build e2e

package e2e

import (
	"testing"
)

// TestNetworkPoliciesConfineAgentsAndProtectTheOperator needs a cluster that enforces NetworkPolicies.
func TestNetworkPoliciesConfineAgentsAndProtectTheOperator(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "toolremit.dev/egress=network-policy")
	n.runKubectl("wait", "networkpolicy/toolremit-agents", "--for=create", timeoutFlag)
	waitUntil(t, func() error { return n.tryApply(toolsPolicy + "---" + confinementPods) })
	n.waitForCondition("Ready", "pods", "--all")

	n.waitForProbeOutput("agent", "the real server", "call", sidecarToolsURL)
	n.expectUnreachable("tcp", "peer:7000")
	n.expectUnreachable("tcp", "kubernetes.default.svc:443")

	// The chart's policy admits only agents to the feed.
	n.waitForProbeOutput("agent", "open", "reach", "tcp", managerFeedAddress)
	n.waitForProbeOutput("control", "open", "reach", "tcp", managerKeysAddress)
	requireContains(t, n.runProbe("control", "reach", "tcp", managerFeedAddress), "closed")

	n.runKubectl("delete", "networkpolicy/toolremit-agents")
	n.runKubectl("wait", "networkpolicy/toolremit-agents", "--for=create", timeoutFlag)
	n.waitForProbeOutput("agent", "closed", "reach", "tcp", "peer:7000")
}
