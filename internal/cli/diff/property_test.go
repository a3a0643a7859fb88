package diff_test

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

func TestMain(m *testing.M) {
	policytest.SetDefaultSeed()
	os.Exit(m.Run())
}

func newManifestSet(o policy.Objects) *manifest.Set {
	return &manifest.Set{Servers: o.Servers, Permissions: o.Permissions, Roles: o.Roles, Guardrails: o.Guardrails}
}

func drawElement[T any](t *rapid.T, items []T) *T {
	return &items[rapid.IntRange(0, len(items)-1).Draw(t, "index")]
}

// The drawn policies have tools only. These generate everything else that a permission or a role can grant.

const llm = "llm"

func drawMCP(t *rapid.T) *v1alpha1.MCPGrants {
	return &v1alpha1.MCPGrants{
		Resources: policytest.DrawChoice(t, nil, []string{"doc://a/**"}, []string{"doc://a/x/**", "doc://b/*"},
			[]string{"doc://a/${user.site}/**"}, []string{"**"}),
		Prompts:  policytest.DrawChoice(t, nil, []string{"*"}, []string{"draft*"}, []string{"draft_mail"}),
		Features: policytest.DrawChoice(t, nil, []v1alpha1.Feature{v1alpha1.FeatureRoots}),
	}
}

func drawModels(t *rapid.T) v1alpha1.Patterns {
	return policytest.DrawChoice(t, nil, v1alpha1.Patterns{"small*"}, v1alpha1.Patterns{"small-1", "large"})
}

func drawFrameworkTools(t *rapid.T) []string {
	return policytest.DrawChoice(t, nil, []string{"extract-*"}, []string{"extract-1", "json"})
}

func drawEndpoints(t *rapid.T) []v1alpha1.Endpoint {
	return policytest.DrawChoice(t, nil, []v1alpha1.Endpoint{"Files"}, []v1alpha1.Endpoint{"Files", "Images"})
}

func drawLimit(t *rapid.T) v1alpha1.Limit {
	limit := v1alpha1.Limit{
		Calls: policytest.DrawChoice[int32](t, 1, 2), Window: &metav1.Duration{Duration: time.Minute},
		Per: policytest.DrawChoice(t, "", v1alpha1.PerUser, v1alpha1.PerSession, v1alpha1.PerIdenticalCall,
			v1alpha1.PerNamespace),
		Tools: policytest.DrawChoice(t, nil, v1alpha1.Patterns{"g*"}, v1alpha1.Patterns{"resources/read"}),
	}
	if limit.Per == "" {
		limit.Key = policytest.DrawChoice(t, "", "user.site", "role.attributes.site")
	} else if limit.Per == v1alpha1.PerSession && rapid.Bool().Draw(t, "endless") {
		limit.Window = nil
	}
	switch unit := policytest.DrawChoice(t, "calls", "tokens", "amount"); {
	case unit == "tokens" && limit.Per != v1alpha1.PerIdenticalCall:
		limit.Tokens, limit.Calls, limit.Tools = int64(limit.Calls), 0, nil
	case unit == "amount":
		limit.Maximum, limit.Calls = float64(limit.Calls), 0
		limit.Amount = policytest.DrawChoice(t, "1", "size(tool)")
	}
	return limit
}

// drawSharedLimits draws the limits of a permission or guardrail, which cannot read role.
func drawSharedLimits(t *rapid.T) []v1alpha1.Limit {
	limit := drawLimit(t)
	if limit.Key == "role.attributes.site" {
		return nil
	}
	return []v1alpha1.Limit{limit}
}

func drawEgress(t *rapid.T) []v1alpha1.Egress {
	return policytest.DrawChoice(t, nil, []v1alpha1.Egress{{CIDR: "10.0.0.0/16", Port: 80}},
		[]v1alpha1.Egress{{CIDR: "10.0.8.0/24", Port: 80}},
		[]v1alpha1.Egress{{Host: "s.sales.svc", Port: 80}, {Host: "db.sales.svc", Port: 5432}})
}

func drawGuardrail(t *rapid.T) v1alpha1.ToolGuardrail {
	return v1alpha1.ToolGuardrail{Name: "more", Spec: v1alpha1.ToolGuardrailSpec{
		Limits:  drawSharedLimits(t),
		Origins: policytest.DrawChoice(t, nil, nil, []string{"http://*.*.svc"}, []string{"http://s.sales.svc"}),
		Rules: []v1alpha1.GuardrailRule{{
			When: policytest.DrawChoice(t, "tool == 'prompts/get'", "role.name == 'r0'",
				"role.name == 'r0' && action == 'read'", "user.site == 'b'"),
			Effect: policytest.DrawChoice(t, v1alpha1.EffectDeny, v1alpha1.EffectConfirm),
		}},
	}}
}

func drawObjects(t *rapid.T) policy.Objects {
	o := policytest.DrawObjects(t)
	if rapid.Bool().Draw(t, "only tools") {
		return o
	}
	newMeta := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: policytest.Namespace, Name: name}
	}
	for i := range o.Permissions {
		o.Permissions[i].Spec.MCP = drawMCP(t)
	}
	o.Servers = append(o.Servers, v1alpha1.ToolServer{
		ObjectMeta: newMeta(llm),
		Spec: v1alpha1.ToolServerSpec{
			Protocol: v1alpha1.ProtocolOpenAI, URL: "http://llm.sales.svc", Tools: []v1alpha1.Tool{{Name: "extract-2"}},
		},
	})
	for _, name := range []string{"q0", "q1"} {
		permission := policytest.DrawPermission(t, name)
		role := &drawElement(t, o.Roles).Spec
		permission.Spec.Server = llm
		permission.Spec.Models = drawModels(t)
		permission.Spec.FrameworkTools = drawFrameworkTools(t)
		permission.Spec.Endpoints = drawEndpoints(t)
		o.Permissions = append(o.Permissions, permission)
		role.Permissions = append(slices.Clone(role.Permissions), name)
	}
	drawElement(t, o.Permissions).Spec.Limits = drawSharedLimits(t)
	drawElement(t, o.Roles).Spec.Limits = []v1alpha1.Limit{drawLimit(t)}
	o.Roles = append(o.Roles, v1alpha1.AgentRole{
		ObjectMeta: newMeta("x"),
		Spec:       v1alpha1.AgentRoleSpec{ServiceAccounts: []string{policytest.ServiceAccount}, Egress: drawEgress(t)},
	})
	return o
}

func listAllCalls() []policy.Call {
	calls := policytest.ListCalls()
	for kind, names := range [][]string{
		policy.KindTool:     {"extract-1", "extract-2", "extract-3", "json"},
		policy.KindResource: {"doc://a/a/1", "doc://a/x/1", "doc://b/1", "other:1"},
		policy.KindPrompt:   {"draft_mail", "draft_memo", "other"},
		policy.KindFeature:  {string(v1alpha1.FeatureRoots), string(v1alpha1.FeatureSampling)},
		policy.KindModel:    {"small-1", "small-2", "large"},
		policy.KindEndpoint: {"Files", "Images"},
	} {
		for _, name := range names {
			for _, server := range []string{policytest.Server, llm} {
				calls = append(calls, policy.Call{Kind: policy.Kind(kind), Server: server, Name: name})
			}
		}
	}
	for _, model := range []string{"small-2", "large"} {
		arguments := map[string]any{"model": model}
		calls = append(calls, policy.Call{Kind: policy.KindEndpoint, Server: llm, Name: "Images", Arguments: arguments})
	}
	return calls
}

// applyRandomEdit applies one randomly chosen edit to o.
func applyRandomEdit(t *rapid.T, o *policy.Objects) {
	permission := &drawElement(t, o.Permissions).Spec
	role := &drawElement(t, o.Roles).Spec
	tool := drawElement(t, o.Servers[0].Spec.Tools)
	rule := drawElement(t, permission.Rules)
	otherRule := policytest.DrawRule(t)
	otherRole := policytest.DrawRole(t, "").Spec
	argument := policytest.DrawChoice(t, "site", "n", "path", "op")
	edits := []func(){
		func() { permission.Rules = permission.Rules[min(1, len(permission.Rules)-1):] },
		func() {
			rule.Arguments = maps.Collect(maps.All(rule.Arguments))
			rule.Arguments[argument] = policytest.DrawConstraint(t, argument)
		},
		func() { role.Suspend = !role.Suspend },
		func() { rule.Confirm = otherRule.Confirm },
		func() { rule.When = otherRule.When },
		func() { o.Guardrails = policytest.DrawGuardrails(t) },
		func() { role.User = otherRole.User },
		func() { permission.Rules = append(permission.Rules, otherRule) },
		func() { slices.Reverse(permission.Rules) },
		func() { delete(rule.Arguments, argument) },
		func() {
			rule.Tools = otherRule.Tools
			rule.Actions = otherRule.Actions
		},
		func() { rule.Redact = otherRule.Redact },
		func() { permission.Mode = policytest.DrawChoice(t, v1alpha1.ModeAudit, v1alpha1.ModeEnforce) },
		func() { permission.Credential = policytest.DrawPermission(t, "").Spec.Credential },
		func() { role.Attributes = otherRole.Attributes },
		func() { role.Limits = otherRole.Limits },
		func() { permission.Limits = drawSharedLimits(t) },
		func() { permission.Limits, role.Limits = nil, permission.Limits },
		func() { role.Permissions = otherRole.Permissions },
		func() { tool.SessionLabels = nil },
		func() { permission.MCP = drawMCP(t) },
		func() { permission.Models = drawModels(t) },
		func() { permission.Endpoints = drawEndpoints(t) },
		func() { permission.FrameworkTools = drawFrameworkTools(t) },
		func() {
			for i := 1; i < len(o.Servers); i++ {
				o.Servers[i].Spec.Tools = nil
			}
		},
		func() { role.Limits = append(slices.Clone(role.Limits), drawLimit(t)) },
		func() { role.Limits = []v1alpha1.Limit{drawLimit(t)} },
		func() { role.Permissions = role.Permissions[min(1, len(role.Permissions)):] },
		func() {
			role.User = nil
			role.Egress = drawEgress(t)
		},
		func() { o.Guardrails = []v1alpha1.ToolGuardrail{drawGuardrail(t)} },
		func() { o.Servers = o.Servers[:1] },
		func() {
			tool.Action = policytest.DrawChoice(t, v1alpha1.ActionRead, v1alpha1.ActionDelete)
			tool.ActionFrom = nil
		},
		func() {
			tool.InputSchema = policytest.DrawChoice(t, nil, policytest.NewToolServer().Spec.Tools[0].InputSchema)
		},
	}
	(*drawElement(t, edits))()
}

// describeWidening describes how newDecision allows more than oldDecision, or returns "".
func describeWidening(before, after *policy.Policy, oldDecision, newDecision policy.Decision) string {
	const result = `{"x":1,"y":2}`
	switch {
	case !oldDecision.Allowed:
		return "was denied"
	case !maps.Equal(oldDecision.Arguments, newDecision.Arguments):
		return "was forwarded with other arguments"
	case policy.RankConfirmation(newDecision.Confirm) < policy.RankConfirmation(oldDecision.Confirm):
		return "needs less confirmation"
	case before.Permission(oldDecision.Permission).Spec.Credential.Type() !=
		after.Permission(newDecision.Permission).Spec.Credential.Type():
		return "runs on another credential"
	case oldDecision.Redactor.RedactText(newDecision.Redactor.RedactText(result)) !=
		newDecision.Redactor.RedactText(result):
		return "is redacted less"
	case len(newDecision.Labels) < len(oldDecision.Labels):
		return "labels the session less"
	}
	return ""
}

// equivalentCounters has, for each old counter, the new ones that are as strict and have counted all of its calls.
// If none is left, those calls are not limited as they were, or are shared between several counts.
type equivalentCounters map[string][]policy.Counter

func (c equivalentCounters) isStillLimited(before, after policy.Decision) bool {
	for _, old := range before.Counters {
		earlier, seen := c[old.Key]
		c[old.Key] = slices.DeleteFunc(slices.Clone(after.Counters), func(counter policy.Counter) bool {
			shorter := counter.Window != 0 && (old.Window == 0 || counter.Window < old.Window)
			isLarger := counter.Calls > old.Calls || counter.Tokens > old.Tokens || counter.Maximum > old.Maximum
			return isLarger || counter.Amount != old.Amount || old.IsShared && !counter.IsShared || shorter || seen &&
				!slices.ContainsFunc(earlier, func(other policy.Counter) bool { return other.Key == counter.Key })
		})
		if len(c[old.Key]) == 0 {
			return false
		}
	}
	return true
}

func canConnect(p *policy.Policy, address string, port int32) bool {
	ip, _ := netip.ParseAddr(address)
	return slices.ContainsFunc(p.Egress(), func(d policy.Destination) bool {
		prefix, _ := netip.ParsePrefix(d.CIDR)
		return d.Port == port && (d.Host == address || prefix.Contains(ip))
	})
}

func TestWideningIsNeverReportedAsSafe(t *testing.T) {
	callers := policytest.ListCallers()
	calls := listAllCalls()
	narrowingCount := 0
	rapid.Check(t, func(t *rapid.T) {
		old := drawObjects(t)
		for range policytest.DrawChoice(t, 0, 0, 1, 2) {
			applyRandomEdit(t, &old)
		}
		unchanged := diff.Compare(newManifestSet(old), newManifestSet(policytest.CloneObjects(old)))
		if len(unchanged.Changes) > 0 {
			t.Fatalf("got changes %+v for identical policies, expected none", unchanged.Changes)
		}
		changed := policytest.CloneObjects(old)
		for range policytest.DrawChoice(t, 1, 2, 3) {
			applyRandomEdit(t, &changed)
		}
		report := diff.Compare(newManifestSet(old), newManifestSet(changed))
		if report.Widens || len(report.Changes) == 0 && formatObjects(old) == formatObjects(changed) {
			return
		}
		narrowingCount += min(1, report.Count(diff.Narrower))
		before := policy.Compile(policytest.Agent, old)
		after := policy.Compile(policytest.Agent, changed)
		for address, port := range map[string]int32{
			"10.0.8.1":     80,
			"10.0.9.1":     80,
			"s.sales.svc":  80,
			"db.sales.svc": 5432,
		} {
			if canConnect(after, address, port) && !canConnect(before, address, port) {
				t.Fatalf("%s is now reached, but the report is %+v\nold %s\nnew %s",
					address, report.Changes, formatObjects(old), formatObjects(changed))
			}
		}
		limits := equivalentCounters{}
		for _, caller := range callers {
			for _, call := range calls {
				newDecision := after.Decide(caller, call)
				if !newDecision.Allowed {
					continue
				}
				// The old policy must have forwarded the same arguments: for this call, or for one that gives them all.
				explicitCall := call
				explicitCall.Arguments = newDecision.Arguments
				oldDecision := before.Decide(caller, call)
				if describeWidening(before, after, oldDecision, newDecision) != "" {
					oldDecision = before.Decide(caller, explicitCall)
				}
				widening := describeWidening(before, after, oldDecision, newDecision)
				if widening == "" && !limits.isStillLimited(oldDecision, newDecision) {
					widening = "is limited less"
				}
				if widening != "" {
					t.Fatalf("%+v by %+v %s, but the report is %+v\nold %s\nnew %s",
						call, caller, widening, report.Changes, formatObjects(old), formatObjects(changed))
				}
			}
		}
	})
	if narrowingCount < 50 {
		t.Errorf("%d changes were proved to narrow, expected at least 50", narrowingCount)
	}
}

func formatObjects(o policy.Objects) string {
	var text strings.Builder
	for _, p := range o.Permissions {
		fmt.Fprintf(&text, "\n  %s %s", p.Name, encodeJSON(p.Spec))
	}
	for _, r := range o.Roles {
		fmt.Fprintf(&text, "\n  %s %s", r.Name, encodeJSON(r.Spec))
	}
	return text.String() + "\n  " + encodeJSON(o.Guardrails) + "\n  " + encodeJSON(o.Servers[0].Spec.Tools)
}
