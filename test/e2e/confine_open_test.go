//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

const restrictedContext = `securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false,
      capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
    resources: {limits: {cpu: 500m, memory: 128Mi}, requests: {cpu: 10m, memory: 16Mi}}`

const guardedServer = `
apiVersion: v1
kind: Pod
metadata: {name: tools, labels: {app: tools}}
spec:
  containers:
  - name: server
    image: localhost/toolremit/e2e-probe:dev
    args: [serve, "127.0.0.1:9000"]
    ` + restrictedContext + `
  - name: guard
    image: localhost/toolremit/remit:dev
    args: [guard, --audience, "http://tools.$NAMESPACE.svc/mcp", --agent, $NAMESPACE/default,
      --upstream, "http://127.0.0.1:9000/mcp"]
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1}
    ` + restrictedContext

const restrictedAgent = `
apiVersion: v1
kind: Pod
metadata: {name: agent, labels: {toolremit.dev/agent: "true"}}
spec:
  containers:
  - name: main
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    ` + restrictedContext

func TestOpenAgentMeetsRestrictedProfileAndGuardDeniesDirectCall(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "pod-security.kubernetes.io/enforce=restricted")
	n.runKubectl("create", "quota", "quota",
		"--hard", "limits.cpu=4,limits.memory=2Gi,requests.cpu=1,requests.memory=1Gi")
	n.runKubectl("wait", "quota/quota", "--for=jsonpath={.status.used}", timeoutFlag)
	requireContains(t, fmt.Sprint(n.tryApply(restrictedAgent)),
		"kubectl label namespace "+n.name+" toolremit.dev/egress=open")

	runKubectl(t, "label", "namespace", n.name, "toolremit.dev/egress=open")
	waitUntil(t, func() error { return n.tryApply(restrictedAgent) })
	n.apply(toolsPolicy + "---" + guardedServer)
	n.waitForCondition("Ready", "pods", "--all")
	if users := n.runKubectl("get", "pod/agent", "-o", "jsonpath={..runAsUser}"); strings.TrimSpace(users) != "" {
		t.Errorf("injection set runAsUser to %s, expected no value", users)
	}
	n.waitForProbeOutput("agent", "the real server", "call", sidecarToolsURL)
	requireContains(t, n.runProbe("agent", "call", "http://tools/mcp"), "Unauthorized")
	n.runKubectl("wait", "agentrole/tools", "--for=jsonpath={.status.unlockedPods}=1", timeoutFlag)
}
