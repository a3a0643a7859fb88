package policy_test

import (
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

var agent = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}

// parseObjects reads documents of the form "KIND NAME: SPEC", each of which starts a line.
func parseObjects(t testing.TB, text string) (o policy.Objects) {
	t.Helper()
	for _, kind := range []string{"server", "permission", "role", "guardrail"} {
		text = strings.ReplaceAll("\n"+text, "\n"+kind+" ", "\x00"+kind+" ")
	}
	for _, document := range strings.Split(text, "\x00")[1:] {
		head, spec, _ := strings.Cut(document, ":")
		kind, name, _ := strings.Cut(head, " ")
		manifest := "metadata: {namespace: sales, name: " + name + "}\nspec:" + spec
		switch kind {
		case "server":
			o.Servers = append(o.Servers, decodeManifest[v1alpha1.ToolServer](t, manifest))
		case "permission":
			o.Permissions = append(o.Permissions, decodeManifest[v1alpha1.ToolPermission](t, manifest))
		case "role":
			o.Roles = append(o.Roles, decodeManifest[v1alpha1.AgentRole](t, manifest))
		case "guardrail":
			o.Guardrails = append(o.Guardrails, decodeManifest[v1alpha1.ToolGuardrail](t, manifest))
		}
	}
	return o
}

func decodeManifest[T any](t testing.TB, manifest string) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(manifest), &object); err != nil {
		t.Fatalf("%v in\n%s", err, manifest)
	}
	return object
}

func listProblems(o policy.Objects) (all []policy.Problem) {
	checker := policy.NewChecker(o)
	for i := range o.Servers {
		all = append(all, checker.CheckServer(&o.Servers[i])...)
	}
	for i := range o.Permissions {
		all = append(all, checker.CheckPermission(&o.Permissions[i])...)
	}
	for i := range o.Roles {
		all = append(all, checker.CheckRole(&o.Roles[i])...)
	}
	for i := range o.Guardrails {
		all = append(all, policy.CheckGuardrail(&o.Guardrails[i])...)
	}
	return all
}

// compilePolicy fails on an invalid object, so that a mistake in a manifest cannot cause an expected denial.
func compilePolicy(t testing.TB, text string) *policy.Policy {
	t.Helper()
	o := parseObjects(t, text)
	for _, problem := range listProblems(o) {
		if problem.Severity == policy.Invalid {
			t.Fatalf("%s: %s, expected valid objects", problem.Field, problem.Message)
		}
	}
	return policy.Compile(agent, o)
}

func decodeObject(t testing.TB, text string) map[string]any {
	t.Helper()
	value, err := strictjson.DecodeObject([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// newCaller returns a caller with these claims in the Remit-User header; with "", one with no user.
func newCaller(t testing.TB, claims string) *policy.Caller {
	t.Helper()
	caller := &policy.Caller{Session: "s1", Now: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)}
	if claims != "" {
		caller.Claimed = decodeObject(t, claims)
	}
	return caller
}

func newCall(t testing.TB, tool, arguments string) policy.Call {
	t.Helper()
	return policy.Call{Server: "s", Name: tool, Arguments: decodeObject(t, arguments)}
}

// decisionCase is a call to the server "s". expected is the reason for a denial, "allow", or the final arguments.
type decisionCase struct{ tool, arguments, expected string }

func assertDecisions(t *testing.T, p *policy.Policy, caller *policy.Caller, cases ...decisionCase) {
	t.Helper()
	for _, v := range cases {
		d := p.Decide(caller, newCall(t, v.tool, v.arguments))
		actual := string(d.Reason)
		if d.Allowed {
			actual = "allow"
			if strings.HasPrefix(v.expected, "{") {
				actual = string(strictjson.Encode(d.Arguments))
			}
		}
		if actual != v.expected {
			t.Errorf("%s %s: got %s, expected %s (%s)", v.tool, v.arguments, actual, v.expected, d.Message)
		}
	}
}

const (
	allow              = "allow"
	unauthenticated    = string(policy.Unauthenticated)
	toolNotAllowed     = string(policy.ToolNotAllowed)
	actionNotAllowed   = string(policy.ActionNotAllowed)
	invalid            = string(policy.InvalidArguments)
	resourceNotAllowed = string(policy.ResourceNotAllowed)
	guardrailDenied    = string(policy.GuardrailDenied)
)

// formatRuleManifests is a policy with one read tool "t" that takes any argument, and one rule with these fields.
func formatRuleManifests(fields string) string {
	return `
server s: {protocol: MCP, url: "http://s.sales.svc/mcp",
  tools: [{name: t, action: read, inputSchema: {type: object, additionalProperties: true}}]}
permission p: {server: s, rules: [{tools: [t], actions: [read], ` + fields + `}]}
role r: {serviceAccounts: [bot], permissions: [p], user: {trustHeader: true}, attributes: {region: eu, ids: [1, 2]}}
`
}

func compileWithoutValidation(t testing.TB, text string) *policy.Policy {
	t.Helper()
	return policy.Compile(agent, parseObjects(t, text))
}
