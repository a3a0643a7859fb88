//go:build integration

package status

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	clusterServer = `{apiVersion: toolremit.dev/v1alpha1, kind: ClusterToolServer, metadata: {name: wiki},
		spec: {protocol: MCP, url: "https://wiki.example.com/mcp", tools: [{name: read, action: read}]}}`
	clusterPermission = `{apiVersion: toolremit.dev/v1alpha1, kind: ClusterToolPermission, metadata: {name: read},
		spec: {server: wiki, namespaceSelector: {matchLabels: {tier: team}},
		credential: {secret: {name: wiki, key: token}}, rules: [{tools: [read], actions: [read], when: "true"}]}}`
	clusterSecret = `{apiVersion: v1, kind: Secret, stringData: {token: platform-token}, metadata: {name: wiki,
		labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: "https://wiki.example.com"}}}`
	clusterRole = `{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: team},
		spec: {serviceAccounts: [bot], clusterPermissions: [read]}}`
	// roleEditor may write AgentRoles, and has the verb use on nothing.
	roleEditor = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: editor}
rules: [{apiGroups: [toolremit.dev], resources: [agentroles], verbs: [create, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: editor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: editor}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: editor}]`
)

func TestClusterKindsAreAdmittedAndReportStatus(t *testing.T) {
	site := testenv.StartInstallation(t, "--gateway")
	namespace := site.CreateNamespace(t)
	waitForReady := func(object client.Object, status *v1alpha1.Status, expectedReason, expectedText string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			if err := site.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); err != nil {
				return err
			}
			ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
			if ready == nil || ready.Reason != expectedReason || !strings.Contains(ready.Message, expectedText) {
				return fmt.Errorf("got %+v, expected the reason %s and %q", ready, expectedReason, expectedText)
			}
			return nil
		})
	}
	server := &v1alpha1.ClusterToolServer{Name: "wiki"}
	permission := &v1alpha1.ClusterToolPermission{Name: "read"}
	role := &v1alpha1.AgentRole{Namespace: namespace, Name: "team"}

	_, err := site.TryApply("", "", strings.Replace(clusterPermission, `"true"`, `"role.name == 'a'"`, 1))
	testutil.AssertEqual(t, fmt.Sprint(err), true, strings.Contains(fmt.Sprint(err), "cannot read role"))
	site.Apply(t, "", clusterServer)
	site.Apply(t, "", clusterPermission)
	waitForReady(server, &server.Status.Status, v1alpha1.ReasonAccepted, "1 tool")
	site.Apply(t, namespace, clusterSecret)
	waitForReady(permission, &permission.Status.Status, v1alpha1.ReasonCredentialUnavailable, `no Secret "wiki"`)

	site.Apply(t, namespace, roleEditor)
	var warnings []string
	testenv.WaitUntil(t, func() (err error) {
		warnings, err = site.TryApply("editor", namespace, clusterRole)
		return err
	})
	testutil.AssertEqual(t, fmt.Sprint(warnings), true, strings.Contains(fmt.Sprint(warnings), "does not select"))
	waitForReady(role, &role.Status.Status, v1alpha1.ReasonUnresolved, "does not select")
	testutil.Must(site.RunKubectl("", "label", "namespace", namespace, "tier=team"))(t)
	waitForReady(role, &role.Status.Status, v1alpha1.ReasonPermissionNotReady, `no Secret "wiki"`)
	site.Apply(t, testenv.SystemNamespace, clusterSecret)
	waitForReady(role, &role.Status.Status, v1alpha1.ReasonAccepted, "Grants 1 tool through 1 permission")
	testutil.AssertEqual(t, "grants", []v1alpha1.GrantStatus{
		{Permission: "cluster:read", Server: "wiki", Tools: []string{"read"}, Credential: v1alpha1.CredentialSecret},
	}, role.Status.Grants)
	waitForReady(permission, &permission.Status.Status, v1alpha1.ReasonAccepted, "Grants 1 tool of wiki")
	testutil.AssertEqual(t, "selected namespaces", 1, permission.Status.Namespaces)

	var output bytes.Buffer
	code := cli.Run(t.Context(), []string{"remit", "can-i", "read", "-n", namespace, "--kubeconfig", site.Kubeconfig},
		genericiooptions.IOStreams{Out: &output, ErrOut: &output})
	testutil.AssertEqual(t, output.String(), cli.ExitOK, code)

	site.Apply(t, namespace, strings.Replace(clusterServer, "ClusterToolServer", "ToolServer", 1))
	shadowed := &v1alpha1.ToolServer{Namespace: namespace, Name: "wiki"}
	waitForReady(shadowed, &shadowed.Status.Status, v1alpha1.ReasonUnresolved, "refers to the ClusterToolServer")
}
