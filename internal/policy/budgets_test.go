package policy_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func listCapacities(d policy.Decision) (capacities []string) {
	for _, counter := range d.Counters {
		capacities = append(capacities, counter.FormatCapacity()+" "+counter.Per)
	}
	return capacities
}

func TestAmountIsExactOrDenied(t *testing.T) {
	p := compileWithLimits(t, `{amount: args.price, maximum: 99.95, window: 1h}`)
	for price, expected := range map[string]int{
		"0": 0, "0.1": 100_000, "1e2": 100_000_000, "0.0000001": 1, "999999999999": 999_999_999_999_000_000,
		"1e30": policy.MaxCapacity + 1,
	} {
		counter := p.Decide(newCaller(t, staffClaims), newCall(t, "t", `{"price":`+price+`}`)).Counters[0]
		testutil.AssertEqual(t, "amount and maximum for "+price, []int{expected, 99_950_000},
			[]int{counter.Amount, counter.Maximum})
	}
	for _, arguments := range []string{
		`{}`, `{"price":-1}`, `{"price":-0.0000001}`, `{"price":"5"}`, `{"price":null}`, `{"price":true}`,
		`{"price":[1]}`, `{"price":1,"Price":500}`,
	} {
		assertDecisions(t, p, newCaller(t, staffClaims), decisionCase{"t", arguments, resourceNotAllowed})
	}
}

func TestCounterKeyOfTheReleasedVersionIsUnchanged(t *testing.T) {
	decision := compileWithLimits(t, `{calls: 3, window: 1h}`).Decide(newCaller(t, staffClaims), newCall(t, "t", `{}`))
	testutil.AssertEqual(t, "key", "bmyWBlqRwYXRd8s0pMTX", decision.Counters[0].Key)
}

func TestPermissionLimitAppliesWhicheverPermissionAllowsTheCall(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: MCP, url: "http://s.sales.svc/mcp", tools: [{name: t, action: read}, {name: u, action: read}]}
permission open: {server: s, rules: [{tools: ["*"], actions: [read]}]}
permission limited: {server: s, rules: [{tools: [t], actions: [read], when: "false"}],
  limits: [{calls: 5, window: 1h, per: Namespace}]}
role a: {serviceAccounts: [bot], permissions: [open]}
role b: {serviceAccounts: [bot], permissions: [limited], suspend: true}
role c: {serviceAccounts: [bot], permissions: [limited], user: {trustHeader: true}}
guardrail g: {limits: [{calls: 9, window: 1h}, {tokens: 9, window: 1h}]}
`)
	const guardrailLimit = "9 calls per agent (ToolGuardrail g)"
	for tool, expected := range map[string][]string{
		"t": {"5 calls per namespace (ToolPermission limited)", guardrailLimit}, "u": {guardrailLimit},
	} {
		for _, claims := range []string{"", staffClaims} {
			decision := p.Decide(newCaller(t, claims), newCall(t, tool, `{}`))
			testutil.AssertEqual(t, "limits of "+tool, expected, listCapacities(decision))
			testutil.AssertEqual(t, "shared", tool == "t", decision.Counters[0].IsShared)
		}
	}
}

const modelManifests = `
server s: {protocol: Anthropic, url: "http://s.sales.svc", tools: [{name: search, action: read}]}
permission all: {server: s, rules: [{tools: [search], actions: [read]}]}
role r: {serviceAccounts: [bot], permissions: [all, large]}
`

func TestTokenLimitCountsOnlyTheModelsOfItsPermission(t *testing.T) {
	p := compilePolicy(t, modelManifests+
		`permission large: {server: s, models: ["large-*"], limits: [{tokens: 1000, window: 1h}]}`)
	for model, expected := range map[string][]string{
		"large-1": {"1000 tokens per agent (ToolPermission large)"}, "small-1": nil,
	} {
		decision := p.Decide(newCaller(t, ""), policy.Call{Kind: policy.KindModel, Server: "s", Name: model})
		testutil.AssertEqual(t, "limits of "+model, expected, listCapacities(decision))
	}
	testutil.AssertEqual(t, "a hosted tool is allowed", true,
		p.NewView(newCaller(t, ""), "s").DecideUnconditional("search").Allowed)
}

func TestHostedToolCannotAvoidAGuardrailLimit(t *testing.T) {
	p := compilePolicy(t, modelManifests+
		"permission large: {server: s}\nguardrail g: {limits: [{calls: 1, window: 1h}]}")
	testutil.AssertEqual(t, "allowed", false, p.NewView(newCaller(t, ""), "s").DecideUnconditional("search").Allowed)
}

func TestInvalidBudgetDeniesWhatItCouldCount(t *testing.T) {
	model := policy.Call{Kind: policy.KindModel, Server: "s", Name: "large-1"}
	for _, manifest := range []string{
		`permission large: {server: s, limits: [{tokens: 1000}]}`,
		"permission large: {server: s}\nrole caps: {serviceAccounts: [bot], limits: [{tokens: 1000}]}",
	} {
		decision := compileWithoutValidation(t, modelManifests+manifest).Decide(newCaller(t, ""), model)
		testutil.AssertEqual(t, manifest, policy.Unavailable, decision.Reason)
	}
}

func TestInvalidBudgetsAreReported(t *testing.T) {
	for limit, expectedField := range map[string]string{
		`calls: 1, tokens: 1`:                       "",
		`tokens: -1`:                                ".tokens",
		`tokens: 1, tools: [t]`:                     ".tools",
		`tokens: 1, per: IdenticalCall`:             "",
		`tokens: 1, key: args.id`:                   "",
		`maximum: 1`:                                ".amount",
		`amount: args.n`:                            ".maximum",
		`amount: args.n, maximum: 0.0000001`:        ".maximum",
		`amount: args.n, maximum: 2000000000000`:    ".maximum",
		`amount: tool, maximum: 1`:                  ".amount",
		`amount: role.attributes.price, maximum: 1`: "",
	} {
		var fields []string
		for _, problem := range listProblems(parseObjects(t, `guardrail g: {limits: [{window: 1h, `+limit+`}]}`)) {
			if problem.Severity == policy.Invalid {
				fields = append(fields, problem.Field)
			}
		}
		testutil.AssertEqual(t, limit, []string{"spec.limits[0]" + expectedField}, fields)
	}
}
