package policy_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const frameworkManifests = `
server s: {protocol: OpenAI, url: "http://llm.sales.svc", tools: [{name: extract-secrets}]}
permission p: {server: s, frameworkTools: [extract-*, json, transfer_to_*]}
permission other: {server: s}
role r: {serviceAccounts: [bot], permissions: [p], user: {trustHeader: true}, limits: [{calls: 1, per: Session}]}
role anonymous: {serviceAccounts: [bot], permissions: [other]}
guardrail g: {rules: [{effect: Deny, when: "tool == 'transfer_to_admin'"}]}
`

func TestFrameworkToolsGrantOnlyUncataloguedNames(t *testing.T) {
	p := compilePolicy(t, frameworkManifests)
	user := newCaller(t, `{"sub":"a"}`)
	assertDecisions(t, p, user,
		decisionCase{"extract-12", `{"total":1}`, `{"total":1}`},
		decisionCase{"json", `{}`, allow},
		decisionCase{"transfer_to_billing", `{}`, allow},
		decisionCase{"transfer_to_admin", `{}`, guardrailDenied},
		decisionCase{"extract-secrets", `{}`, toolNotAllowed},
		decisionCase{"json2", `{}`, toolNotAllowed})
	assertDecisions(t, p, newCaller(t, ""), decisionCase{"json", `{}`, unauthenticated})

	decision := p.Decide(user, newCall(t, "json", `{}`))
	testutil.AssertEqual(t, "rule", "r/p/frameworkTools", decision.Rule)
	testutil.AssertEqual(t, "counter count", 0, len(decision.Counters))
	for tool, expected := range map[string]bool{
		"extract-1": true, "transfer_to_admin": false, "extract-secrets": false,
	} {
		_, isOffered := p.NewView(user, "s").GetOffer(tool)
		testutil.AssertEqual(t, "offer of "+tool, expected, isOffered)
	}
}

func TestFrameworkToolsProblems(t *testing.T) {
	type finding struct {
		Severity policy.Severity
		Field    string
	}
	for manifests, expected := range map[string]finding{
		`server s: {protocol: OpenAI, url: "http://llm.sales.svc"}
permission p: {server: s, frameworkTools: [json, "*"]}`: {policy.Invalid, "spec.frameworkTools[1]"},
		`server s: {protocol: OpenAI, url: "http://llm.sales.svc", tools: [{name: json}]}
permission p: {server: s, frameworkTools: [json]}`: {policy.Ineffective, "spec.frameworkTools[0]"},
		`server s: {protocol: Local, tools: [{name: t}]}
permission p: {server: s, frameworkTools: [json], rules: [{tools: [t], actions: [write]}]}`: {
			policy.Ineffective, "spec.frameworkTools",
		},
	} {
		var actual []finding
		for _, problem := range listProblems(parseObjects(t, manifests)) {
			actual = append(actual, finding{problem.Severity, problem.Field})
		}
		testutil.AssertEqual(t, manifests, []finding{expected}, actual)
	}
}
