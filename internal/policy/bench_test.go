package policy_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// generateObjects returns objects with one tool for each rule. Each rule has a bind, a schema and a condition.
func generateObjects(t testing.TB, rules int) policy.Objects {
	o := parseObjects(t, crmManifests)
	tool := o.Servers[0].Spec.Tools[0]
	rule := o.Permissions[0].Spec.Rules[0]
	for i := 2; i < rules; i++ {
		if i%1000 == 2 {
			permission := v1alpha1.ToolPermission{
				Name: fmt.Sprint("more-", i),
				Spec: v1alpha1.ToolPermissionSpec{Server: "s"},
			}
			o.Permissions = append(o.Permissions, permission)
			o.Roles[0].Spec.Permissions = append(o.Roles[0].Spec.Permissions, permission.Name)
		}
		tool.Name = fmt.Sprint("tool_", i)
		tool.InputSchema = &runtime.RawExtension{Raw: tool.InputSchema.Raw}
		rule.Tools = []string{tool.Name}
		last := &o.Permissions[len(o.Permissions)-1].Spec
		o.Servers[0].Spec.Tools = append(o.Servers[0].Spec.Tools, tool)
		last.Rules = append(last.Rules, rule)
	}
	return o
}

func benchmarkCall(b *testing.B, p *policy.Policy, c policy.Call, allowed bool) {
	caller := newCaller(b, staffClaims)
	b.ReportAllocs()
	for b.Loop() {
		if d := p.Decide(caller, c); d.Allowed != allowed {
			b.Fatalf("Allowed = %t (%s), expected %t", d.Allowed, d.Message, allowed)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, rules := range []int{10, 1000, 10000} {
		b.Run(fmt.Sprint("rules=", rules), func(b *testing.B) {
			benchmarkCall(b, policy.Compile(agent, generateObjects(b, rules)),
				newCall(b, "get_lead_count", `{"days":30}`), true)
		})
	}
	b.Run("refused", func(b *testing.B) {
		benchmarkCall(b, compilePolicy(b, crmManifests), newCall(b, "get_lead_count", `{"site_id":"b"}`), false)
	})
	for _, kind := range [][3]string{
		{"paths", `["/srv/${user.sub}/**"], except: ["**/.env"]`, "/srv/user-1/notes/today.md"},
		{"urls", `["https://*.example.com/docs/**"]`, "https://www.example.com/docs/a/b?page=2"},
		{"emails", `["*@example.com"]`, "One <user-1@example.com>, user-2@example.com"},
	} {
		b.Run(kind[0], func(b *testing.B) {
			benchmarkCall(b, compilePolicy(b, formatRuleManifests("arguments: {v: {"+kind[0]+": "+kind[1]+"}}")),
				newCall(b, "t", `{"v":"`+kind[2]+`"}`), true)
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, rules := range []int{10, 1000} {
		b.Run(fmt.Sprint("rules=", rules), func(b *testing.B) {
			o := generateObjects(b, rules)
			b.ReportAllocs()
			for b.Loop() {
				policy.Compile(agent, o)
			}
		})
	}
}

func BenchmarkCheckRoles(b *testing.B) {
	o := generateObjects(b, 1000)
	b.ReportAllocs()
	for b.Loop() {
		checker := policy.NewChecker(o)
		for range 100 {
			checker.CheckRole(&o.Roles[0])
		}
	}
}
