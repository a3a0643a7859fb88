package policy_test

import (
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const validityManifests = `
server s: {protocol: Local, tools: [{name: get, action: read}, {name: list, action: read}]}
permission temporary: {server: s, rules: [{tools: ["*"], actions: [read], redact: {fields: [ssn]}}], PERMISSION}
permission lasting: {server: s, rules: [{tools: [list], actions: [read]}]}
role temporary: {serviceAccounts: [bot], permissions: [temporary], limits: [{calls: 1, per: Session}],
  egress: [{host: db.example.com, port: 5432}], ROLE}
role lasting: {serviceAccounts: [bot], permissions: [lasting]}
guardrail freeze: {rules: [{when: "tool == 'list'", effect: Confirm}], GUARDRAIL}
`

const january = `notBefore: "2030-01-01T00:00:00Z", expiresAt: "2030-02-01T00:00:00Z"`

// compilePolicyAt compiles validityManifests for the time at, with the period january on one kind of object.
func compilePolicyAt(t *testing.T, kind, at string) *policy.Policy {
	replacer := strings.NewReplacer(kind, january, "PERMISSION", "", "ROLE", "", "GUARDRAIL", "")
	objects := parseObjects(t, replacer.Replace(validityManifests))
	objects.Time = testutil.Must(time.Parse(time.RFC3339, at))(t)
	return policy.Compile(agent, objects)
}

func TestGrantHoldsOnlyInItsPeriodAndAlwaysRestricts(t *testing.T) {
	for kind, source := range map[string]string{"ROLE": "AgentRole", "PERMISSION": "ToolPermission"} {
		prefix := `You may not use the tool "get", because the ` + source + ` "temporary" `
		for at, expected := range map[string]string{
			"2029-12-31T23:59:59Z": prefix + "is not in force until 2030-01-01T00:00:00Z.",
			"2030-01-01T00:00:00Z": "",
			"2030-01-31T23:59:59Z": "",
			"2030-02-01T00:00:00Z": prefix + "expired at 2030-02-01T00:00:00Z.",
		} {
			p := compilePolicyAt(t, kind, at)
			label := kind + " at " + at
			decision := p.Decide(newCaller(t, ""), newCall(t, "get", `{}`))
			testutil.AssertEqual(t, label, expected, decision.Message)
			testutil.AssertEqual(t, label+": allowed", expected == "", decision.Allowed)
			_, isOffered := p.NewView(nil, "s").GetOffer("get")
			testutil.AssertEqual(t, label+": offered", expected == "", isOffered)
			testutil.AssertEqual(t, label+": egress", expected == "" || kind != "ROLE", len(p.Egress()) == 1)

			other := p.Decide(newCaller(t, ""), newCall(t, "list", `{}`))
			testutil.AssertEqual(t, label+": redaction", `{"ssn":"[REDACTED]"}`, other.Redactor.RedactText(`{"ssn":1}`))
			testutil.AssertEqual(t, label+": counter count", 1, len(other.Counters))
		}
	}
}

func TestGuardrailAppliesOnlyInItsPeriod(t *testing.T) {
	type state struct {
		NeedsConfirmation bool
		EndTime           string
	}
	for at, expected := range map[string]state{
		"2029-12-31T23:59:59Z": {false, "2030-01-01"},
		"2030-01-01T00:00:00Z": {true, "2030-02-01"},
		"2030-02-01T00:00:00Z": {false, "0001-01-01"},
	} {
		p := compilePolicyAt(t, "GUARDRAIL", at)
		decision := p.Decide(newCaller(t, ""), newCall(t, "list", `{}`))
		testutil.AssertEqual(t, at, expected,
			state{decision.NeedsConfirmation(), p.GetEndTime().UTC().Format(time.DateOnly)})
	}
}

func TestEmptyPeriodIsInvalidAndDisablesNoGuardrail(t *testing.T) {
	const empty = `notBefore: "2020-02-01T00:00:00Z", expiresAt: "2020-01-01T00:00:00Z"`
	manifests := strings.NewReplacer("PERMISSION", empty, "ROLE", empty, "GUARDRAIL", empty).Replace(validityManifests)
	invalidCount := 0
	for _, problem := range listProblems(parseObjects(t, manifests)) {
		if problem.Severity == policy.Invalid && problem.Field == "spec.expiresAt" {
			invalidCount++
		}
	}
	testutil.AssertEqual(t, "invalid object count", 3, invalidCount)
	assertDecisions(t, compileWithoutValidation(t, manifests), newCaller(t, ""),
		decisionCase{"list", `{}`, guardrailDenied})
}

func TestBlockDeniesEveryKindOfCall(t *testing.T) {
	const manifests = `
server s: {protocol: OpenAI, url: "http://llm.sales.svc", tools: [{name: get, action: read}]}
permission p: {server: s, rules: [{tools: [get], actions: [read]}]}
role anonymous: {serviceAccounts: [bot], permissions: [p], egress: [{host: db.example.com, port: 5432}]}
role users: {serviceAccounts: [bot], user: {trustHeader: true}}
guardrail stop: {block: {`
	for _, c := range []struct {
		block, claims string
		isBlocked     bool
	}{
		{"user: a", `{"sub":"a"}`, true},
		{`user: "42"`, `{"sub":42}`, true},
		{"user: a", `{"sub":"b"}`, false},
		{"user: a", "", false},
		{"session: s1", "", true},
		{"session: s2", "", false},
		{"agent: sales/bot", `{"sub":"a"}`, true},
		{"agent: support/bot", "", false},
	} {
		p := compilePolicy(t, manifests+c.block+"}}")
		caller := newCaller(t, c.claims)
		label := c.block + " for " + c.claims
		for _, call := range []policy.Call{newCall(t, "get", `{}`), {Kind: policy.KindModel, Server: "s", Name: "m"}} {
			testutil.AssertEqual(t, label, c.isBlocked, p.Decide(caller, call).Reason == policy.GuardrailDenied)
		}
		testutil.AssertEqual(t, label+": no view", c.isBlocked, p.NewView(caller, "s").Permission() == "")
		testutil.AssertEqual(t, label+": no egress", c.block == "agent: sales/bot", len(p.Egress()) == 0)
	}
	for _, invalid := range []string{"", "user: a, session: s", "agent: bot", `agent: "sales/*"`} {
		assertDecisions(t, compileWithoutValidation(t, manifests+invalid+"}}"), newCaller(t, ""),
			decisionCase{"get", `{}`, guardrailDenied})
	}
}
