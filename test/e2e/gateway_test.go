//go:build e2e && long

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

const sharingNamespaceCount = 30

// platformManifests is all that the platform writes, the catalog included. $NAMESPACE has the servers.
const platformManifests = `
apiVersion: v1
kind: Secret
metadata:
  name: $NAMESPACE
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: "http://tools.$NAMESPACE.svc:8080 http://tools.$NAMESPACE.svc:8081"}
stringData: {tools: example-tools-token, model: example-model-token}
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolServer
metadata: {name: $NAMESPACE-tools}
spec:
  protocol: MCP
  url: http://tools.$NAMESPACE.svc:8080
  tools: [{name: who, action: read}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: $NAMESPACE-tools}
spec:
  server: $NAMESPACE-tools
  namespaceSelector: {matchLabels: {example.com/platform: $NAMESPACE}}
  credential: {secret: {name: $NAMESPACE, key: tools}}
  rules: [{tools: [who], actions: [read]}]
  limits: [{calls: 1000, window: 1h, per: Namespace}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolServer
metadata: {name: $NAMESPACE-model}
spec: {protocol: Anthropic, url: "http://tools.$NAMESPACE.svc:8081"}
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: $NAMESPACE-model}
spec:
  server: $NAMESPACE-model
  namespaceSelector: {matchLabels: {example.com/platform: $NAMESPACE}}
  credential: {secret: {name: $NAMESPACE, key: model}}
  models: [small]
`

// teamManifest is all that a team writes besides its workload.
const teamManifest = `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bot}
spec:
  serviceAccounts: [default]
  clusterPermissions: [%[1]s-tools, %[1]s-model]
`

const platformServers = `
apiVersion: v1
kind: Pod
metadata: {name: tools, labels: {app: tools}}
spec:
  containers:
  - name: server
    image: localhost/toolremit/e2e-probe:dev
    args: [serve-model, ":8080", ":8081", example-model-token]
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: tools}
spec:
  selector: {app: tools}
  ports: [{name: mcp, port: 8080}, {name: model, port: 8081}]
`

const teamAgent = `
apiVersion: v1
kind: Pod
metadata: {name: bot, labels: {toolremit.dev/agent: "true"}}
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: agent
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

func TestNamespacesSharePlatformServers(t *testing.T) {
	testutil.AssertEqual(t, "under 100 lines", true, strings.Count(platformManifests, "\n") < 100)
	testutil.AssertEqual(t, "under 10 lines", true, strings.Count(teamManifest, "\n") < 10)
	installCNI(t, "--set", "gateway.enabled=true")
	servers, system := createNamespace(t), getSystemNamespace(t)
	servers.apply(platformServers)
	platform := strings.ReplaceAll(platformManifests, "$NAMESPACE", servers.name)
	system.apply(platform)
	t.Cleanup(func() { testutil.Must(system.tryKubectl(platform, "delete", "--filename", "-"))(t) })

	teams := make([]*namespace, sharingNamespaceCount)
	for i := range teams {
		teams[i] = createNamespace(t, "pod-security.kubernetes.io/enforce=restricted",
			"example.com/platform="+servers.name)
		teams[i].apply(fmt.Sprintf(teamManifest, servers.name))
		teams[i].apply(teamAgent)
	}
	servers.waitForCondition("Ready", "pod/tools")
	for _, team := range teams {
		team.waitForCondition("Ready", "pod/bot", "agentrole/bot")
		runProbe := func(args ...string) string {
			return team.execInPod("pod/bot", append([]string{"/e2e-probe"}, args...)...)
		}
		base := "$REMIT_URL/servers/" + servers.name
		waitUntil(t, func() error { return checkContains(runProbe("call", base+"-tools"), "the real server") })
		requireContains(t, runProbe("prompt", base+"-model"), "200 OK", "the real model")
		requireContains(t, runProbe("reach", "tcp", "tools."+servers.name+".svc:8080"), "closed")
		testutil.AssertEqual(t, "Secrets in "+team.name, "", team.runKubectl("get", "secrets", "-o", "name"))
	}
	teams[0].waitForAuditOutput([]string{"-o", "json"}, `"gateway-`, `"who"`, servers.name+"-model")
}
