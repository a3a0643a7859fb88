package snapshot

import (
	"reflect"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

func TestPruneValueFindsEveryNewerField(t *testing.T) {
	type constraint struct {
		Bind     string   `json:"bind"`
		Commands []string `json:"commands"`
	}
	type rule struct {
		Actions   []string              `json:"actions"`
		Arguments map[string]constraint `json:"arguments"`
	}
	type spec struct {
		Server    string `json:"server"`
		Mode      string `json:"mode"`
		ExpiresAt string `json:"expiresAt"`
		NotBefore string `json:"notBefore"`
		Rules     []rule `json:"rules"`
	}
	actual := spec{Server: "s", Mode: "Observe", ExpiresAt: "2030", Rules: []rule{
		{Actions: []string{"read"}},
		{Actions: []string{"execute"}, Arguments: map[string]constraint{"line": {"'a'", []string{"ls"}}}},
	}}
	paths := pruneValue(reflect.ValueOf(&actual), "ToolPermission", "")
	expectedPaths := policy.FieldPaths{"mode", "expiresAt", "rules[1].actions[0]", "rules[1].arguments.line.commands"}
	testutil.AssertEqual(t, "paths", expectedPaths, paths)
	expected := spec{Server: "s", Mode: "Observe", Rules: []rule{
		{Actions: []string{"read"}},
		{Actions: []string{"execute"}, Arguments: map[string]constraint{"line": {Bind: "'a'"}}},
	}}
	testutil.AssertEqual(t, "spec", expected, actual)
}

func TestDowngradeStripsIgnorableFields(t *testing.T) {
	credential := &v1alpha1.Credential{Kubernetes: &v1alpha1.KubernetesCredential{AllowSidecarBypass: true}}
	credential.Kubernetes.Rules = []v1alpha1.RBACRule{{
		APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"},
	}}
	snapshot := &feedapi.Snapshot{Version: "1", Agent: policytest.Agent, Objects: policy.Objects{
		Servers: []v1alpha1.ToolServer{policytest.NewToolServer()},
		Permissions: []v1alpha1.ToolPermission{
			{
				Name: "p", UID: "1",
				Spec: v1alpha1.ToolPermissionSpec{Server: policytest.Server, Credential: credential},
			},
		},
		Roles: []v1alpha1.AgentRole{
			{
				Name: "r",
				Spec: v1alpha1.AgentRoleSpec{
					ServiceAccounts: []string{policytest.ServiceAccount}, Permissions: []string{"p"},
				},
			},
		},
	}}
	expected := []v1alpha1.ToolPermission{{Name: "p", Spec: *snapshot.Objects.Permissions[0].Spec.DeepCopy()}}
	expected[0].Spec.Credential.Kubernetes.AllowSidecarBypass = false
	downgraded := new(Builder).Downgrade(snapshot)
	testutil.AssertEqual(t, "permissions", expected, downgraded.Objects.Permissions)
	if downgraded.Version != "1" || !credential.Kubernetes.AllowSidecarBypass {
		t.Errorf(
			"expected version 1 and an unchanged original, got %s and %+v", downgraded.Version, credential.Kubernetes,
		)
	}
}
