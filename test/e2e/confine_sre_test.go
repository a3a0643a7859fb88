//go:build e2e

package e2e

import "testing"

func TestSREAgentOnlyReadsItsOwnNamespace(t *testing.T) {
	n := newNamespace(t)
	resetInstallAfterTest(t)
	upgradeChart(t, "--set", "kubernetesCredentials.enabled=true")
	n.applyExample("sre-agent", "policy.yaml")
	n.apply(`
apiVersion: v1
kind: ServiceAccount
metadata: {name: sre-agent}
---
apiVersion: v1
kind: Pod
metadata: {name: agent, labels: {toolremit.dev/agent: "true"}}
spec:
  serviceAccountName: sre-agent
  containers: [{name: main, image: "localhost/toolremit/e2e-probe:dev", args: [wait]}]
`)
	n.waitForCondition("Ready", "pod/agent", "toolpermission/read-workloads")
	const namespaces = "$REMIT_URL/servers/kubernetes/api/v1/namespaces/"
	n.waitForProbeOutput("agent", `"kind":"PodList"`, "fetch", "GET", namespaces+n.name+"/pods")
	logURL := namespaces + n.name + "/pods/agent/log?container=remit-proxy&tailLines=100"
	requireContains(t, n.runProbe("agent", "fetch", "GET", logURL), "200 OK", "policy in force")
	requireContains(t, n.runProbe("agent", "fetch", "GET", namespaces+systemNamespace+"/pods"), "ResourceNotAllowed")
	requireContains(t, n.runProbe("agent", "fetch", "GET", namespaces+n.name+"/secrets"), "ToolNotAllowed")
	requireContains(t, n.runProbe("agent", "fetch", "DELETE", namespaces+n.name+"/pods/agent"), "403", "NotAllowed")
}
