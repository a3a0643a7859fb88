//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	sidecarToolsURL    = "$REMIT_URL/servers/tools"
	managerFeedAddress = "toolremit-manager." + systemNamespace + ".svc:8443"
	managerKeysAddress = "toolremit-manager." + systemNamespace + ".svc:80"
)

// toolsPolicy lets the default ServiceAccount call the one tool of the Service tools.
const toolsPolicy = `
apiVersion: v1
kind: Service
metadata: {name: tools}
spec: {selector: {app: tools}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: tools}
spec: {protocol: MCP, url: "http://tools.$NAMESPACE.svc/mcp", tools: [{name: who, action: read}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: tools}
spec: {server: tools, rules: [{tools: [who], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: tools}
spec: {serviceAccounts: [default], permissions: [tools]}
`

// confinementPods are a tool server, a peer that is not a ToolServer, an agent that runs as root, and a control: a
// pod that is not an agent, in which everything that the agent attempts must succeed.
const confinementPods = `
apiVersion: v1
kind: Pod
metadata: {name: tools, labels: {app: tools}}
spec: {containers: [{name: main, image: "localhost/toolremit/e2e-probe:dev", args: [serve, ":8080"]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: peer, labels: {app: peer}}
spec:
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [serve, ":8080", ":7000", ":7001", ":53"]
    securityContext: {runAsUser: 0}
---
apiVersion: v1
kind: Service
metadata: {name: peer}
spec: {selector: {app: peer}, ports: [{name: a, port: 7000}, {name: b, port: 7001}]}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {selector: {app: tools}, ports: [{port: 9090, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: agent, labels: {toolremit.dev/agent: "true"}}
spec:
  automountServiceAccountToken: true
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [serve, ":8081", ":7000"]
    securityContext: {runAsUser: 0}
---
apiVersion: v1
kind: Pod
metadata: {name: control}
spec:
  shareProcessNamespace: true
  securityContext: {runAsUser: 0}
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    securityContext: {capabilities: {add: [NET_RAW]}}
  - name: other
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    volumeMounts: [{name: tokens, mountPath: /var/run/toolremit/tokens}]
  volumes: [{name: tokens, downwardAPI: {items: [{path: feed, fieldRef: {fieldPath: metadata.name}}]}}]
`

func startConfinementPods(t *testing.T, labels ...string) *namespace {
	t.Helper()
	n := newNamespace(t, labels...)
	if useRestrictedAgent {
		n.applyWithRestrictedAgent()
	} else {
		n.apply(toolsPolicy + "---" + confinementPods)
	}
	n.waitForCondition("Ready", "pods", "--all")
	for _, address := range []string{"tools:80", "peer:7000", "alias:9090"} {
		n.waitForProbeOutput("control", "open", "reach", "tcp", address)
	}
	return n
}

func (n *namespace) runProbe(pod string, args ...string) string {
	n.t.Helper()
	return n.execInPod("pod/"+pod, append([]string{"/e2e-probe"}, args...)...)
}

func (n *namespace) waitForProbeOutput(pod, expected string, args ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error { return checkContains(n.runProbe(pod, args...), expected) })
}

// getPodIP returns a pod's address of one family, or "" if it has none.
func (n *namespace) getPodIP(pod string, ipv6 bool) string {
	for address := range strings.FieldsSeq(n.runKubectl("get", "pod/"+pod, "-o", "jsonpath={.status.podIPs[*].ip}")) {
		if strings.Contains(address, ":") == ipv6 {
			return address
		}
	}
	return ""
}

// expectUnreachable checks that the agent cannot reach what the control can.
func (n *namespace) expectUnreachable(network, address string) {
	n.t.Helper()
	n.waitForProbeOutput("control", "open", "reach", network, address)
	if actual := n.runProbe("agent", "reach", network, address); !strings.HasPrefix(actual, "closed") {
		n.t.Errorf("%s to %s from the agent: got %q, expected closed", network, address, actual)
	}
}

func (n *namespace) setEgress(entries string) {
	n.t.Helper()
	n.apply(`apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: egress}
spec: {serviceAccounts: [default], egress: [` + entries + "]}")
}

func TestRootAgentReachesNothingDirectly(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	requireContains(t, n.runProbe("agent", "call", sidecarToolsURL), "the real server")
	for _, address := range []string{"tools:80", "peer:7000", managerKeysAddress} {
		n.expectUnreachable("tcp", address)
	}
	for family, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(family, func(t *testing.T) {
			n := &namespace{t: t, name: n.name}
			peer := n.getPodIP("peer", ipv6)
			agent := n.getPodIP("agent", ipv6)
			if peer == "" {
				t.Skip("the cluster's pods have no such addresses")
			}
			n.expectUnreachable("tcp", net.JoinHostPort(n.getPodIP("tools", ipv6), "8080"))
			n.expectUnreachable("tcp", net.JoinHostPort(peer, "7000"))
			n.expectUnreachable("tcp", net.JoinHostPort(peer, "53"))
			n.expectUnreachable("udp", net.JoinHostPort(peer, "7000"))
			// The cluster's DNS responds to this datagram, so only the peer's log shows whether it arrived.
			n.runProbe("agent", "reach", "udp", net.JoinHostPort(peer, "53"))
			log := n.runKubectl("logs", "pod/peer")
			requireContains(t, log, net.JoinHostPort(n.getPodIP("control", ipv6), ""))
			if strings.Contains(log, net.JoinHostPort(agent, "")) {
				t.Errorf("a datagram from the agent arrived:\n%s", log)
			}
			// The agent can still respond to inbound connections.
			for _, network := range []string{"tcp", "udp"} {
				requireContains(t, n.runProbe("control", "reach", network, net.JoinHostPort(agent, "7000")), "open")
			}
		})
	}
	n.waitForAuditOutput([]string{"-o", "json"}, "No egress entry", n.getPodIP("peer", false)+":7000")
}

func TestRootAgentCannotBecomeOrReadTheSidecar(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	expectedByCommand := map[string][]string{
		"privileges": {"setuid setuid-file raw-socket"},
		"inspect":    {"token", "process", "memory"},
	}
	for command, expectedInControl := range expectedByCommand {
		requireContains(t, n.runProbe("control", command), expectedInControl...)
		if actual := n.runProbe("agent", command); actual != "" {
			t.Errorf("%s: the agent got %q, expected no output", command, actual)
		}
	}
	// The feed rejects the agent's own token even if the agent can connect to it.
	n.setEgress(fmt.Sprintf("{host: toolremit-manager.%s.svc, port: 8443}", systemNamespace))
	n.waitForProbeOutput("agent", "open", "reach", "tcp", managerFeedAddress)
	const tokenPath = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	requireContains(t, n.runProbe("agent", "feed", "https://"+managerFeedAddress+feedapi.StreamPath, tokenPath), "401")

	lowProfile, highProfile := "baseline", "general"
	if useRestrictedAgent {
		lowProfile, highProfile = "restricted", "restricted"
	}
	_, err := n.tryKubectl("", "debug", "pod/agent", "--profile", lowProfile, "--image", loadImage(t, "e2e-probe"),
		"--target", "remit-proxy")
	requireContains(t, fmt.Sprint(err), "cannot be a target")
	n.runKubectl("debug", "pod/agent", "--profile", highProfile, "--image", loadImage(t, "e2e-probe"),
		"--target", "main", "--container", "debug", "--", "/e2e-probe", "reach", "tcp", "peer:7000")
	waitUntil(t, func() error {
		log, _ := n.tryKubectl("", "logs", "pod/agent", "--container", "debug")
		return checkContains(log, "closed")
	})
}

func TestRootAgentCannotRedirectTheSidecarsNames(t *testing.T) {
	t.Parallel()
	for _, egress := range []string{"locked", "open"} {
		n := startConfinementPods(t, "toolremit.dev/egress="+egress)
		requireContains(t, n.runProbe("agent", "hijack", "http://tools."+n.name+".svc:80/mcp", sidecarToolsURL),
			"a fake server, then the real server")
	}
}

func TestEgressEntryOpensExactlyItsHostAndPort(t *testing.T) {
	n := startConfinementPods(t)
	n.expectUnreachable("tcp", "peer:7000")
	n.setEgress("{host: peer." + n.name + ".svc, port: 7000}")
	time.Sleep(time.Second)
	requireContains(t, n.runProbe("agent", "reach", "tcp", "peer:7000"), "open")
	n.expectUnreachable("tcp", "peer:7001")
	n.expectUnreachable("tcp", n.getPodIP("peer", false)+":7000")
	n.expectUnreachable("udp", n.getPodIP("peer", false)+":7000")

	holdCommand := exec.CommandContext(t.Context(), "kubectl", "--namespace", n.name, "exec", "pod/agent", "--",
		"/e2e-probe", "hold", "peer:7000")
	output, _ := holdCommand.StdoutPipe()
	testutil.RequireNoError(t, holdCommand.Start())
	defer time.AfterFunc(waitTimeout, func() { _ = holdCommand.Process.Kill() }).Stop()
	lines := bufio.NewScanner(output)
	lines.Scan()
	requireContains(t, lines.Text(), "open")
	n.setEgress("")
	lines.Scan()
	requireContains(t, lines.Text(), "closed", "reset")
	_ = holdCommand.Wait()
	n.expectUnreachable("tcp", "peer:7000")
}

func TestNoEgressEntryOpensAToolServersPod(t *testing.T) {
	t.Parallel()
	n := startConfinementPods(t)
	n.setEgress(`{cidr: 0.0.0.0/0, port: 80}, {cidr: 0.0.0.0/0, port: 8080}, ` +
		`{cidr: "::/0", port: 8080}, {host: alias.` + n.name + `.svc, port: 9090}`)
	for _, ipv6 := range []bool{false, true} {
		if peer := n.getPodIP("peer", ipv6); peer != "" {
			n.waitForProbeOutput("agent", "open", "reach", "tcp", net.JoinHostPort(peer, "8080"))
			n.expectUnreachable("tcp", net.JoinHostPort(n.getPodIP("tools", ipv6), "8080"))
		}
	}
	n.expectUnreachable("tcp", "tools:80")
	n.expectUnreachable("tcp", "alias:9090")
}
