//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestLockedAgentResolvesOnlyClusterNames(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	address := n.runKubectl("get", "service/peer", "-o", "jsonpath={.spec.clusterIP}")
	for _, network := range []string{"udp", "tcp"} {
		for _, name := range []string{"peer", "peer." + n.name, "peer." + n.name + ".svc"} {
			requireContains(t, n.runProbe("agent", "resolve", network, name), address)
		}
		requireContains(t, n.runProbe("agent", "resolve", network, "secret-"+network+".outside.test"), "no such host")
	}
	n.waitForAuditOutput([]string{"-o", "json"},
		"add {host: secret-udp.outside.test, port: PORT}", "add {host: secret-tcp.outside.test, port: PORT}")
	records := runCommand(t, "", testenv.BuildProgram(t, "./cmd/remit"), "audit", "--namespace", n.name, "-o", "json")
	if count := strings.Count(records, "is not a cluster name") - strings.Count(records, "Repeats"); count != 2 {
		t.Errorf("got %d denied lookups, expected 2:\n%s", count, records)
	}
}

func TestLockedAgentIsConfinedByDefault(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	requireContains(t, n.runProbe("agent", "read", "/proc/self/status"), "Seccomp:\t2")

	requireContains(t, n.runProbe("agent", "call", sidecarToolsURL), "the real server")
	requireContains(t, n.runProbe("agent", "fetch", "GET", "$REMIT_URL/metrics"), `server="tools"`)
	metrics := n.runProbe("control", "fetch", "GET",
		"http://"+net.JoinHostPort(n.getPodIP("agent", false), "7365")+"/metrics")
	if !strings.Contains(metrics, "toolremit_calls_total{") || strings.Contains(metrics, "server=") {
		t.Errorf("expected toolremit_calls_total without a server label:\n%s", metrics)
	}

	const apiServer = "kubernetes.default.svc:443"
	n.setEgress("{cidr: 0.0.0.0/0, port: 443}, {cidr: 0.0.0.0/0, port: 7000}")
	n.waitForProbeOutput("agent", "open", "reach", "tcp", "peer:7000")
	n.expectUnreachable("tcp", apiServer)
	n.setEgress("{host: kubernetes.default.svc, port: 443}")
	n.waitForProbeOutput("agent", "open", "reach", "tcp", apiServer)
}

func TestAgentWithPodLevelResourcesServesBehindAService(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	n.apply(`
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web, toolremit.dev/agent: "true"}}
spec:
  resources: {limits: {cpu: 500m, memory: 128Mi}, requests: {cpu: 20m, memory: 64Mi}}
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [serve, ":8080"]
    resources: {requests: {cpu: 20m, memory: 64Mi}}
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
`)
	n.waitForCondition("Ready", "pod/web")
	requireContains(t, n.runProbe("web", "call", sidecarToolsURL), "the real server")
	n.waitForProbeOutput("control", "the real server", "call", "http://web/mcp")
}

func TestSidecarReachesAServerThroughTheHTTPProxy(t *testing.T) {
	n := newNamespace(t)
	resetInstallAfterTest(t)
	// The pod tools serves MCP for any Host, so it acts as both the proxy and the server behind it.
	upgradeChart(t, "--set", fmt.Sprintf("httpProxy.url=http://alias.%s.svc:9090", n.name))
	waitForPodCount(t, "manager", 2)
	n.apply(strings.Replace(toolsPolicy, "tools.$NAMESPACE.svc", "tools.outside.test", 1) + "---" + confinementPods)
	n.waitForCondition("Ready", "pods", "--all")
	n.waitForProbeOutput("agent", "the real server", "call", sidecarToolsURL)

	// A Service's short name bypasses the proxy, whose Service is deleted here.
	n.runKubectl("delete", "service/alias")
	n.apply(strings.Replace(toolsPolicy, "tools.$NAMESPACE.svc", "tools.$NAMESPACE", 1))
	n.apply(strings.Replace(restrictedAgent, "name: agent", "name: later", 1))
	n.waitForCondition("Ready", "pod/later")
	n.waitForProbeOutput("later", "the real server", "call", sidecarToolsURL)
}
