package feedclient

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

// clusterState has every input from which a snapshot is built.
type clusterState struct {
	Objects policy.Objects
	// MissingSecrets has the names of deleted Secrets.
	MissingSecrets []string
	// LaterFields has, by KIND/NAME, the path of a JSON object in the spec that gets a field which no sidecar knows.
	LaterFields map[string][]any
}

func drawElement[T any](t *rapid.T, items []T) *T {
	return &items[rapid.IntRange(0, len(items)-1).Draw(t, "index")]
}

// drawClusterState draws valid objects. Each permission has a Secret of its own name.
func drawClusterState(t *rapid.T) clusterState {
	objects := policytest.DrawObjects(t)
	for i := range objects.Permissions {
		spec := &objects.Permissions[i].Spec
		spec.Mode = policytest.DrawChoice(t, v1alpha1.ModeEnforce, v1alpha1.ModeAudit)
		spec.Credential = &v1alpha1.Credential{Secret: &v1alpha1.SecretCredential{
			Name: objects.Permissions[i].Name, Key: "token",
		}}
	}
	if rapid.Bool().Draw(t, "guardrail on the user") {
		rule := v1alpha1.GuardrailRule{When: "user.?sub.orValue('') == 'user-2'", Effect: v1alpha1.EffectDeny}
		objects.Guardrails = append(objects.Guardrails, v1alpha1.ToolGuardrail{
			Name: "user", Spec: v1alpha1.ToolGuardrailSpec{Rules: []v1alpha1.GuardrailRule{rule}},
		})
	}
	return clusterState{Objects: objects}
}

// addDefect returns a copy of state in which one object is invalid, unreadable, suspended or without its credential.
func addDefect(t *rapid.T, state clusterState) clusterState {
	next := clusterState{policytest.CloneObjects(state.Objects), slices.Clone(state.MissingSecrets), map[string][]any{}}
	maps.Copy(next.LaterFields, state.LaterFields)
	objects := &next.Objects
	server, permission, role := &objects.Servers[0], drawElement(t, objects.Permissions), drawElement(t, objects.Roles)
	ruleIndex := rapid.IntRange(0, len(permission.Spec.Rules)-1).Draw(t, "rule")
	rule := &permission.Spec.Rules[ruleIndex]
	unknownToManager := func(byName *map[string]policy.FieldPaths, name string, paths ...string) func() {
		return func() { policy.AddUnknownFields(byName, name, policy.FieldPaths{policytest.DrawChoice(t, paths...)}) }
	}
	unknownToSidecar := func(kind, name string, path ...any) func() {
		return func() { next.LaterFields[kind+"/"+name] = path }
	}
	const invalidCEL = "1 +"
	defects := []func(){
		func() { role.Spec.Suspend = true },
		func() { next.MissingSecrets = append(next.MissingSecrets, permission.Name) },
		func() { rule.When = invalidCEL },
		func() { rule.Redact = &v1alpha1.Redact{Patterns: []string{"("}} },
		func() { rule.Actions = []v1alpha1.Action{"later"} },
		func() { rule.Tools = nil },
		func() { rule.Confirm = "Later" },
		func() { permission.Spec.Mode = "Later" },
		func() { permission.Spec.Server = "" },
		func() { permission.Spec.Credential = &v1alpha1.Credential{} },
		func() { role.Spec.Attributes = &runtime.RawExtension{Raw: []byte("[]")} },
		func() { role.Spec.Egress = []v1alpha1.Egress{{}} },
		func() { role.Spec.ServiceAccounts = append(role.Spec.ServiceAccounts, "*") },
		func() { server.Spec.Inspect = &v1alpha1.Inspect{URL: "invalid"} },
		unknownToManager(&objects.UnknownFields.Servers, server.Name, policy.Undecodable),
		unknownToManager(
			&objects.UnknownFields.Permissions, permission.Name, "later", "rules[0].later", policy.Undecodable,
		),
		unknownToManager(
			&objects.UnknownFields.Roles, role.Name, "later", "limits[0].later", "user.later", policy.Undecodable,
		),
		unknownToSidecar(feedapi.KindServer, server.Name),
		unknownToSidecar(feedapi.KindServer, server.Name, "tools", 1),
		unknownToSidecar(feedapi.KindPermission, permission.Name),
		unknownToSidecar(feedapi.KindPermission, permission.Name, "rules", ruleIndex),
		unknownToSidecar(feedapi.KindPermission, permission.Name, "credential"),
		unknownToSidecar(feedapi.KindRole, role.Name),
	}
	for _, key := range slices.Sorted(maps.Keys(rule.Arguments)) {
		defects = append(defects, func() { rule.Arguments[key] = v1alpha1.Constraint{Bind: invalidCEL} })
	}
	if limits := role.Spec.Limits; len(limits) > 0 {
		defects = append(defects, func() { limits[0].Per = "Later" }, func() { limits[0].Calls = 0 },
			unknownToSidecar(feedapi.KindRole, role.Name, "limits", 0))
	}
	if user := role.Spec.User; user != nil {
		defects = append(defects, func() { user.When = invalidCEL }, func() { user.TrustHeader = false },
			unknownToSidecar(feedapi.KindRole, role.Name, "user"))
	}
	for _, guardrail := range objects.Guardrails {
		defects = append(defects, func() { guardrail.Spec.Rules[0].When = invalidCEL },
			unknownToSidecar(feedapi.KindGuardrail, guardrail.Name))
	}
	(*drawElement(t, defects))()
	return next
}

// insertLaterField adds an unknown field to the JSON object at path in spec.
func insertLaterField(t *rapid.T, spec json.RawMessage, path []any) json.RawMessage {
	var root any
	testutil.RequireNoError(t, json.Unmarshal(spec, &root))
	value := root
	for _, step := range path {
		if index, isIndex := step.(int); isIndex {
			value = value.([]any)[index]
		} else {
			value = value.(map[string]any)[step.(string)]
		}
	}
	value.(map[string]any)["later"] = true
	encoded, err := json.Marshal(root)
	testutil.RequireNoError(t, err)
	return encoded
}
