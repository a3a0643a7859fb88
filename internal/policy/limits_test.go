package policy_test

import (
	"fmt"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func compileWithLimits(t *testing.T, limits string) *policy.Policy {
	t.Helper()
	return compilePolicy(t, formatRuleManifests("")+`role caps: {serviceAccounts: [bot], limits: [`+limits+`]}`)
}

func TestCounterKeyDependsOnLimitScope(t *testing.T) {
	otherSession := newCaller(t, staffClaims)
	otherSession.Session = "s2"
	// sharing is whether a call that differs in one respect has the same counter.
	type sharing struct{ OtherUser, OtherSession, OtherArguments bool }
	for limit, expected := range map[string]sharing{
		`{calls: 1, window: 1m}`:                     {OtherUser: true, OtherSession: true, OtherArguments: true},
		`{calls: 1, window: 1m, per: User}`:          {OtherSession: true, OtherArguments: true},
		`{calls: 1, per: Session}`:                   {OtherArguments: true},
		`{calls: 1, window: 1m, per: IdenticalCall}`: {},
		`{calls: 1, window: 1m, key: args.id}`:       {OtherUser: true, OtherSession: true},
	} {
		p := compileWithLimits(t, limit)
		getCounterKey := func(caller *policy.Caller, arguments string) string {
			return p.Decide(caller, newCall(t, "t", arguments)).Counters[0].Key
		}
		first := getCounterKey(newCaller(t, staffClaims), `{"id":1}`)
		testutil.AssertEqual(t, limit, expected, sharing{
			OtherUser:      getCounterKey(newCaller(t, `{"sub":"user-2"}`), `{"id":1}`) == first,
			OtherSession:   getCounterKey(otherSession, `{"id":1}`) == first,
			OtherArguments: getCounterKey(newCaller(t, staffClaims), `{"id":2}`) == first,
		})
	}
}

func TestUsersWithNoSubjectShareALimitPerUser(t *testing.T) {
	p := compileWithLimits(t, `{calls: 1, window: 1m, per: User}`)
	first := p.Decide(newCaller(t, `{"at":1}`), newCall(t, "t", `{}`))
	second := p.Decide(newCaller(t, `{"at":2}`), newCall(t, "t", `{}`))
	testutil.AssertEqual(t, "counters", first.Counters, second.Counters)
}

func TestCounterKeyIsStableAcrossEdits(t *testing.T) {
	before := compileWithLimits(t, `{calls: 3, window: 1h}`).Decide(newCaller(t, staffClaims),
		newCall(t, "t", `{}`)).Counters
	edited := compileWithLimits(t, `{calls: 1, window: 1m}, {calls: 9, window: 60m}, {calls: 5, window: 1h}, `+
		`{calls: 1, window: 1s, tools: [other]}`)
	after := edited.Decide(newCaller(t, staffClaims), newCall(t, "t", `{}`)).Counters
	if len(after) != 2 || after[1].Key != before[0].Key || after[1].Calls != 5 || after[0].Key == before[0].Key {
		t.Errorf("expected a new counter, then %v with 5 calls; got %v", before, after)
	}
}

func TestLimitKeyCannotBeBypassed(t *testing.T) {
	p := compileWithLimits(t, `{calls: 1, window: 1m, key: args.id}`)
	assertDecisions(t, p, newCaller(t, staffClaims), decisionCase{"t", `{}`, resourceNotAllowed},
		decisionCase{"t", `{"id":null}`, resourceNotAllowed}, decisionCase{"t", `{"id":1,"ID":2}`, resourceNotAllowed})
	integer := p.Decide(newCaller(t, staffClaims), newCall(t, "t", `{"id":1}`))
	decimal := p.Decide(newCaller(t, staffClaims), newCall(t, "t", `{"id":1.0}`))
	testutil.AssertEqual(t, "counters of 1 and 1.0", integer.Counters, decimal.Counters)
}

func TestSuspendedRoleGrantsNothingAndKeepsLimits(t *testing.T) {
	const roles = `
server s: {protocol: MCP, url: "http://s.sales.svc/mcp", tools: [{name: t, action: read}, {name: u, action: read}]}
permission t: {server: s, rules: [{tools: [t], actions: [read]}]}
permission u: {server: s, rules: [{tools: [u], actions: [read]}]}
role open: {serviceAccounts: [bot], permissions: [t], limits: [{calls: 9, per: Session}]}
role all: {serviceAccounts: [bot], permissions: [u], egress: [{host: db, port: 5432}],
  limits: [{calls: 1, window: 1m}], suspend: %[1]t}
role claimed: {serviceAccounts: [bot], user: {trustHeader: true}, suspend: %[1]t}
role verified: {serviceAccounts: [bot], user: {jwt: {issuer: "https://id.example.com", audiences: [a]}},
  limits: [{calls: 2, window: 1m, per: User}], suspend: %[1]t}`
	before := compilePolicy(t, fmt.Sprintf(roles, false))
	after := compilePolicy(t, fmt.Sprintf(roles, true))
	verified := newCaller(t, "")
	verified.Verified = map[string]policy.Claims{"verified": {"sub": "user-1"}}
	for caller, counters := range map[*policy.Caller]int{newCaller(t, staffClaims): 2, verified: 3} {
		oldCounters := before.Decide(caller, newCall(t, "t", `{}`)).Counters
		testutil.AssertEqual(t, "counter count before", counters, len(oldCounters))
		testutil.AssertEqual(t, "counters after", oldCounters, after.Decide(caller, newCall(t, "t", `{}`)).Counters)
		assertDecisions(t, after, caller, decisionCase{"u", `{}`, toolNotAllowed})
	}
	testutil.AssertEqual(t, "egress count", 0, len(after.Egress()))
	testutil.AssertEqual(t, "role count", 1, len(after.Roles()))
	testutil.AssertEqual(t, "count of limits", 3, len(after.ListLimits()))
	testutil.AssertEqual(t, "verifier count", 1, len(after.Verifiers()))
}

func TestReadsLabels(t *testing.T) {
	p := compilePolicy(t, crmManifests)
	testutil.AssertEqual(t, "rule that reads labels", true, p.ReadsLabels(newCall(t, "get_lead_count", `{}`)))
	testutil.AssertEqual(t, "rule that does not", false, p.ReadsLabels(newCall(t, "web_search", `{}`)))
	for _, manifest := range []string{
		`guardrail g: {rules: [{when: "size(session.labels) > 0", effect: Confirm}]}`,
		`role caps: {serviceAccounts: [bot], limits: [{calls: 1, window: 1m, key: session.labels}]}`,
	} {
		testutil.AssertEqual(t, manifest, true,
			compilePolicy(t, crmManifests+manifest).ReadsLabels(newCall(t, "web_search", `{}`)))
	}
	p = compilePolicy(t, formatRuleManifests(`arguments: {p: {paths: ["/${.session.labels[0]}"]}}`))
	testutil.AssertEqual(t, "pattern that reads labels", true, p.ReadsLabels(newCall(t, "t", `{}`)))
}
