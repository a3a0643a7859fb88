// Package policytest generates small random policies and calls for property tests. It uses few names and values
// on purpose, so that rules overlap and calls are often nearly allowed.
package policytest

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// The names that every drawn policy uses.
const (
	Namespace      = "sales"
	ServiceAccount = "bot"
	Server         = "s"
)

// Agent is the agent that most drawn roles name.
var Agent = policy.Agent{Namespace: Namespace, ServiceAccount: ServiceAccount}

// SetDefaultSeed makes property tests repeatable. Call it from TestMain; -rapid.seed and -rapid.checks override it.
func SetDefaultSeed() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	_ = flag.Set("rapid.nofailfile", "true")
}

// DrawChoice draws one of the choices.
func DrawChoice[T any](t *rapid.T, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, "choice")
}

func newRawExtension(text string) *runtime.RawExtension {
	return &runtime.RawExtension{Raw: []byte(text)}
}

func newObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: name}
}

// NewToolServer returns the only ToolServer.
func NewToolServer() v1alpha1.ToolServer {
	const arguments = `"site":{"type":"string"},"n":{"type":"integer"}`
	return v1alpha1.ToolServer{ObjectMeta: newObjectMeta(Server), Spec: v1alpha1.ToolServerSpec{
		Protocol: v1alpha1.ProtocolMCP, URL: "http://s.sales.svc/mcp",
		Tools: []v1alpha1.Tool{
			{
				Name:        "get",
				Action:      v1alpha1.ActionRead,
				InputSchema: newRawExtension(`{"properties":{` + arguments + `,"path":{"type":"string"}}}`),
			},
			{
				Name:          "put",
				SessionLabels: []string{"seen"},
				InputSchema:   newRawExtension(`{"properties":{` + arguments + `}}`),
			},
			{
				Name:        "go",
				InputSchema: newRawExtension(`{"properties":{` + arguments + `,"op":{"type":"string"}}}`),
				ActionFrom: &v1alpha1.ActionFrom{
					Argument: "op",
					Values:   map[string]v1alpha1.Action{"show": v1alpha1.ActionRead, "drop": v1alpha1.ActionDelete},
				},
			},
		},
	}}
}

// DrawConstraint draws a constraint that suits the argument: site, n, path or op.
func DrawConstraint(t *rapid.T, name string) (c v1alpha1.Constraint) {
	c.Optional = rapid.Bool().Draw(t, "optional")
	switch name {
	case "site":
		c.Bind = DrawChoice(t, "user.site", "role.attributes.site", "'a'", "")
		if c.Bind == "" {
			c.Default = DrawChoice(t, "", "'a'", "user.site")
		}
	case "n":
		c.Default = DrawChoice(t, "", "3", "9")
		c.Schema = DrawChoice(t, nil, newRawExtension(`{"maximum":3}`), newRawExtension(`{"maximum":7}`))
	case "path":
		c.Paths = DrawChoice(t, v1alpha1.Patterns{"/a/**"}, v1alpha1.Patterns{"/a/**", "/b/**"},
			v1alpha1.Patterns{"/a/x/**"})
		c.Except = DrawChoice(t, nil, v1alpha1.Patterns{"/a/x/**"})
	case "op":
		c.Default = DrawChoice(t, "", "'show'")
	}
	return c
}

// DrawRule draws a rule for the tools of NewToolServer.
func DrawRule(t *rapid.T) v1alpha1.Rule {
	rule := v1alpha1.Rule{
		Tools: DrawChoice(t, []string{"*"}, []string{"g*"}, []string{"get", "put"}, []string{"go"}),
		Actions: DrawChoice(t, []v1alpha1.Action{"read", "write", "delete"}, []v1alpha1.Action{"read"},
			[]v1alpha1.Action{"write", "delete"}),
		When:    DrawChoice(t, "", "", "", "args.n < 5", "user.site == 'a'", "!('seen' in session.labels)"),
		Confirm: DrawChoice(t, "", v1alpha1.ConfirmNone, v1alpha1.ConfirmUser, v1alpha1.ConfirmApprover),
		Redact: DrawChoice(t, nil, &v1alpha1.Redact{Fields: []string{"x"}},
			&v1alpha1.Redact{Fields: []string{"x", "y"}}),
		Arguments: map[string]v1alpha1.Constraint{},
	}
	for _, name := range DrawChoice(t, []string{"site"}, nil, []string{"n"}, []string{"path"}, []string{"site", "n"},
		[]string{"op"}) {
		rule.Arguments[name] = DrawConstraint(t, name)
	}
	return rule
}

// DrawPermission draws an enforcing permission.
func DrawPermission(t *rapid.T, name string) v1alpha1.ToolPermission {
	return v1alpha1.ToolPermission{ObjectMeta: newObjectMeta(name), Spec: v1alpha1.ToolPermissionSpec{
		Server: Server, Rules: rapid.SliceOfN(rapid.Custom(DrawRule), 1, 3).Draw(t, "rules"),
		Credential: DrawChoice(t, nil, nil, &v1alpha1.Credential{None: &v1alpha1.Empty{}}),
	}}
}

// DrawLimits draws a role's limits.
func DrawLimits(t *rapid.T) []v1alpha1.Limit {
	window := &metav1.Duration{Duration: DrawChoice(t, time.Minute, time.Hour)}
	limit := v1alpha1.Limit{
		Calls:  DrawChoice[int32](t, 1, 2),
		Window: window,
		Per:    DrawChoice(t, v1alpha1.PerAgent, v1alpha1.PerUser),
		Tools:  DrawChoice(t, nil, v1alpha1.Patterns{"put"}),
	}
	return DrawChoice(t, nil, []v1alpha1.Limit{limit})
}

// DrawRole draws a role that names some of the permissions p0, p1 and p2.
func DrawRole(t *rapid.T, name string) v1alpha1.AgentRole {
	return v1alpha1.AgentRole{ObjectMeta: newObjectMeta(name), Spec: v1alpha1.AgentRoleSpec{
		ServiceAccounts: []string{DrawChoice(t, ServiceAccount, ServiceAccount, ServiceAccount, "other")},
		Permissions:     DrawChoice(t, []string{"p1", "p0"}, []string{"p0"}, []string{"p1"}, []string{"p2", "p0"}),
		User: DrawChoice(t, &v1alpha1.User{TrustHeader: true}, nil,
			&v1alpha1.User{TrustHeader: true, When: "user.site == 'a'"}),
		Attributes: newRawExtension(DrawChoice(t, `{"site":"a"}`, `{"site":"b"}`, `{}`)),
		Limits:     DrawLimits(t),
		Suspend:    rapid.IntRange(0, 9).Draw(t, "suspend") == 9,
	}}
}

// DrawGuardrails draws zero or one guardrail.
func DrawGuardrails(t *rapid.T) []v1alpha1.ToolGuardrail {
	rule := v1alpha1.GuardrailRule{
		When:   DrawChoice(t, "action == 'delete'", "tool == 'put'", "args.n < 5"),
		Effect: DrawChoice(t, v1alpha1.EffectDeny, v1alpha1.EffectConfirm),
	}
	return DrawChoice(t, nil, nil, []v1alpha1.ToolGuardrail{
		{Name: "g", Spec: v1alpha1.ToolGuardrailSpec{Rules: []v1alpha1.GuardrailRule{rule}}},
	})
}

// DrawObjects draws a namespace. Permissions and roles come in the order of their names.
func DrawObjects(t *rapid.T) policy.Objects {
	o := policy.Objects{Servers: []v1alpha1.ToolServer{NewToolServer()}, Guardrails: DrawGuardrails(t)}
	for i := range DrawChoice(t, 2, 1, 3) {
		o.Permissions = append(o.Permissions, DrawPermission(t, fmt.Sprint("p", i)))
	}
	for i := range DrawChoice(t, 2, 1, 3) {
		o.Roles = append(o.Roles, DrawRole(t, fmt.Sprint("r", i)))
	}
	return o
}

// CloneObjects returns objects that share nothing with o.
func CloneObjects(o policy.Objects) (clone policy.Objects) {
	data, _ := json.Marshal(o)
	_ = json.Unmarshal(data, &clone)
	return clone
}

// ListCallers returns every caller that the drawn policies can distinguish.
func ListCallers() (callers []*policy.Caller) {
	for _, claims := range []policy.Claims{
		{"sub": "user-1", "site": "a"}, {"sub": "user-2", "site": "b"}, {"sub": "user-3"}, nil,
	} {
		callers = append(callers, &policy.Caller{Claimed: claims},
			&policy.Caller{Claimed: claims, Labels: []string{"seen"}})
	}
	return callers
}

// ListCalls returns calls of each tool: allowed ones, and ones that fail at each level.
func ListCalls() (calls []policy.Call) {
	extras := map[string][]map[string]any{
		"get": {{}, {"path": "/a/y"}, {"path": "/a/x/y"}, {"path": "/a/../c"}, {"path": "/b"}},
		"put": {{}, {"more": "x"}},
		"go":  {{}, {"op": "show"}, {"op": "drop"}, {"op": "other"}},
	}
	for _, tool := range slices.Sorted(maps.Keys(extras)) {
		for _, extra := range extras[tool] {
			for _, site := range []any{nil, "a", "b"} {
				for _, n := range []any{nil, json.Number("1"), json.Number("6"), json.Number("9"), "1"} {
					arguments := map[string]any{"site": site, "n": n}
					maps.DeleteFunc(arguments, func(_ string, value any) bool { return value == nil })
					maps.Copy(arguments, extra)
					calls = append(calls, policy.Call{Server: Server, Name: tool, Arguments: arguments})
				}
			}
		}
	}
	return calls
}
