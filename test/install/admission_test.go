//go:build integration

package install

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const supportPolicy = `
{apiVersion: toolremit.dev/v1alpha1, kind: ToolServer, metadata: {name: crm},
  spec: {protocol: MCP, url: "http://crm/mcp"}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: read},
  spec: {server: crm, rules: [{tools: [list], actions: [read]}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: support, finalizers: [example.com/other]},
  spec: {serviceAccounts: [bot, default], permissions: [read]}}`

// expectOutput waits until a kubectl command prints expected, since the API server loads admission rules
// asynchronously.
func expectOutput(t *testing.T, cluster *testenv.Cluster, expected string, args ...string) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if output, _ := cluster.RunKubectl("", args...); !strings.Contains(output, expected) {
			return fmt.Errorf("kubectl %q printed %q, expected %q", args, output, expected)
		}
		return nil
	})
}

func TestPolicyCannotBeWidenedAfterAnUninstall(t *testing.T) {
	// With this flag the API server dials a Service's endpoints, of which there are none, and not its address.
	cluster := testenv.StartCluster(t, func(server *envtest.APIServer) {
		server.Configure().Set("enable-aggregator-routing", "true")
	})
	cluster.Apply(t, "default", supportPolicy)
	runKubectl(t, cluster, "", "create", "role", "team", "--verb", "get,create,patch,delete",
		"--resource", "agentroles,toolpermissions,toolservers")
	runKubectl(t, cluster, "", "create", "rolebinding", "team", "--role", "team", "--user", "team")
	release := []string{"--kubeconfig", cluster.Kubeconfig, "--namespace", "toolremit-system"}
	install := append([]string{"install", "toolremit", getRepositoryPath("charts/toolremit"), "--create-namespace",
		"--set", "crds.install=false"}, release...)
	runCommand(t, "helm", install...)
	runCommand(t, "helm", append([]string{"uninstall", "toolremit"}, release...)...)

	const denial = `service "toolremit-manager" not found`
	for _, testCase := range []struct{ object, patch, expected string }{
		{object: "agentrole/support", patch: `{"spec": {"permissions": ["read", "write"]}}`, expected: denial},
		{
			object:   "agentrole/support",
			patch:    `{"spec": {"egress": [{"cidr": "0.0.0.0/0", "port": 443}]}}`,
			expected: denial,
		},
		{
			object:   "agentrole/support",
			patch:    `{"spec": {"suspend": true, "serviceAccounts": ["other"]}}`,
			expected: denial,
		},
		{object: "agentrole/support", patch: `{"spec": {"suspend": true, "permissions": null}}`, expected: denial},
		{object: "toolpermission/read", patch: `{"spec": {"mode": "Audit"}}`, expected: denial},
		{object: "toolserver/crm", patch: `{"spec": {"url": "http://other/mcp"}}`, expected: denial},
		{object: "agentrole/support", patch: `{"spec": {"suspend": true}}`, expected: "patched"},
		{object: "agentrole/support", patch: `{"metadata": {"finalizers": null}}`, expected: "patched"},
	} {
		expectOutput(t, cluster, testCase.expected, "patch", testCase.object, "--type", "merge",
			"--patch", testCase.patch, "--as", "team", "--dry-run=server")
	}
	expectOutput(t, cluster, denial, "delete", "agentrole/support", "--as", "team", "--dry-run=server")
	expectOutput(t, cluster, "deleted", "delete", "agentrole/support", "toolpermission/read", "toolserver/crm",
		"--as", "system:serviceaccount:kube-system:namespace-controller", "--dry-run=server")

	runCommand(t, "helm", install...)
}

func TestPodWithAgentServiceAccountRequiresLabel(t *testing.T) {
	cluster := testenv.StartCluster(t)
	otherNamespace := cluster.CreateNamespace(t)
	cluster.Apply(t, "default", supportPolicy)
	runKubectl(t, cluster, "", "apply", "--filename", getRepositoryPath("config/webhook/policy.yaml"))
	const denial = "The AgentRole support names this pod's ServiceAccount"
	const admitted = "created"
	for _, testCase := range []struct{ namespace, account, labels, expected string }{
		{namespace: "default", account: "bot", labels: "app=bot", expected: denial},
		{namespace: "default", account: "bot", labels: "toolremit.dev/agent=True", expected: denial},
		{namespace: "default", account: "bot", labels: "toolremit.dev/agent=false", expected: admitted},
		{namespace: "default", account: "default", labels: "app=bot", expected: admitted},
		{namespace: "default", account: "database", labels: "app=database", expected: admitted},
		{namespace: otherNamespace, account: "bot", labels: "app=bot", expected: admitted},
	} {
		expectOutput(t, cluster, testCase.expected, "run", "trial", "--image", "localhost/agent",
			"--dry-run=server", "--namespace", testCase.namespace,
			"--labels", testCase.labels, "--overrides", `{"spec": {"serviceAccountName": "`+testCase.account+`"}}`)
	}

	runKubectl(t, cluster, "", "patch", "agentrole/support", "--type", "merge",
		"--patch", `{"metadata": {"finalizers": null}}`)
	runKubectl(t, cluster, "", "delete", "crd/agentroles.toolremit.dev")
	expectOutput(t, cluster, admitted, "run", "trial", "--image", "localhost/agent", "--dry-run=server")
}

func TestSidecarValuesBecomeFlagsAndVariables(t *testing.T) {
	defaults := splitManifests(t, runCommand(t, "helm", buildTemplateArgs()...))
	configured := splitManifests(t, runCommand(t, "helm", buildTemplateArgs(allOptionsFlags...)...))
	for name, lines := range map[string][]string{
		"Deployment/toolremit-manager": {
			"--spool-during-outage", "--metrics-server-labels", "--sidecar-http-proxy=http://proxy.example.com:3128",
			"--sidecar-no-proxy=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7",
		},
		"Deployment/toolremit-ledger": {"REMIT_HTTP_PROXY", "value: http://proxy.example.com:3128", "REMIT_NO_PROXY"},
	} {
		for _, line := range lines {
			if !strings.Contains(configured[name], line+"\n") || strings.Contains(defaults[name], line) {
				t.Errorf("%s: expected %q with every option, and not by default", name, line)
			}
		}
	}
}
