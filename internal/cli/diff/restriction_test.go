package diff_test

import (
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

// newRestrictedObjects returns two roles that grant get. The second redacts it, and identifies users to a guardrail.
func newRestrictedObjects() policy.Objects {
	o := policy.Objects{Servers: []v1alpha1.ToolServer{policytest.NewToolServer()}}
	for _, name := range []string{"open", "redacted"} {
		rules := []v1alpha1.Rule{{Tools: []string{"get"}, Actions: []v1alpha1.Action{v1alpha1.ActionRead}}}
		o.Permissions = append(o.Permissions, v1alpha1.ToolPermission{
			Namespace: policytest.Namespace, Name: name,
			Spec: v1alpha1.ToolPermissionSpec{Server: policytest.Server, Rules: rules},
		})
		o.Roles = append(o.Roles, v1alpha1.AgentRole{
			Namespace: policytest.Namespace, Name: name,
			Spec: v1alpha1.AgentRoleSpec{
				ServiceAccounts: []string{policytest.ServiceAccount},
				Permissions:     []string{name},
			},
		})
	}
	o.Permissions[1].Spec.Rules[0].Redact = &v1alpha1.Redact{Fields: []string{"ssn"}}
	o.Roles[1].Spec.User = &v1alpha1.User{TrustHeader: true}
	return o
}

func TestRestrictionsOfASuspendedRole(t *testing.T) {
	suspend := func(o *policy.Objects) { o.Roles[1].Spec.Suspend = true }
	remove := func(o *policy.Objects) { o.Roles = o.Roles[:1] }
	removeRedaction := func(o *policy.Objects) { o.Permissions[1].Spec.Rules[0].Redact = nil }
	keepOnlyUser := func(o *policy.Objects) {
		o.Roles[1].Spec.Permissions = nil
		rule := v1alpha1.GuardrailRule{When: "user.?sub.orValue('') == 'alice'", Effect: v1alpha1.EffectDeny}
		o.Guardrails = []v1alpha1.ToolGuardrail{
			{Name: "g", Spec: v1alpha1.ToolGuardrailSpec{Rules: []v1alpha1.GuardrailRule{rule}}},
		}
	}
	for name, c := range map[string]struct {
		prepare, change func(*policy.Objects)
		expectedWidens  bool
	}{
		"suspending":                      {prepare: func(*policy.Objects) {}, change: suspend, expectedWidens: false},
		"deleting a suspended role":       {prepare: suspend, change: remove, expectedWidens: true},
		"removing a suspended redaction":  {prepare: suspend, change: removeRedaction, expectedWidens: true},
		"deleting the source of the user": {prepare: keepOnlyUser, change: remove, expectedWidens: true},
	} {
		before := newRestrictedObjects()
		c.prepare(&before)
		after := policytest.CloneObjects(before)
		c.change(&after)
		if report := diff.Compare(newManifestSet(before), newManifestSet(after)); report.Widens != c.expectedWidens {
			t.Errorf("%s: expected Widens %v, actual %+v", name, c.expectedWidens, report)
		}
	}
}
