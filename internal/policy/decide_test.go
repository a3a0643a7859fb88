package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/testutil"
)

const crmManifests = `
server s:
  protocol: MCP
  url: http://crm.sales.svc:8080/mcp
  tools:
  - name: get_lead_count
    action: read
    inputSchema: {type: object, required: [site_id], properties: {site_id: {type: string}, days: {type: integer}}}
  - {name: get_lead_sources, action: read, inputSchema: {type: object, properties: {}}}
  - name: manage_lead
    actionFrom: {argument: op, values: {get: read, update: write, remove: delete}}
    inputSchema: {type: object, properties: {site_id: {type: string}, op: {type: string}, id: {type: string}}}
  - {name: web_search, action: read, sessionLabels: [untrusted]}
  - {name: purge}
permission read:
  server: s
  rules:
  - tools: ["get_lead*", manage_lead]
    actions: [read]
    arguments:
      site_id: {bind: user.site_id}
      days: {schema: {minimum: 1, maximum: 365}, optional: true}
    when: "!('untrusted' in session.labels)"
    message: You may only read your own site's leads.
  - {tools: [web_search], actions: [read], arguments: {q: {}}}
role support: {serviceAccounts: [bot], user: {trustHeader: true, when: "user.role == 'staff'"}, permissions: [read]}
`

const staffClaims = `{"sub":"user-1","role":"staff","site_id":"a"}`

func TestEachLevelDeniesWithItsOwnReason(t *testing.T) {
	p := compilePolicy(t, crmManifests)
	assertDecisions(t, p, newCaller(t, staffClaims), []decisionCase{
		{"get_lead_count", `{}`, `{"site_id":"a"}`},
		{"get_lead_count", `{"site_id":"a","days":365}`, `{"days":365,"site_id":"a"}`},
		{"manage_lead", `{"op":"get"}`, `{"op":"get","site_id":"a"}`},
		{"web_search", `{"q":"x"}`, allow},
		{"get_lead_new", `{}`, toolNotAllowed},
		{"GET_LEAD_COUNT", `{}`, toolNotAllowed},
		{"purge", `{}`, toolNotAllowed},
		{"get_lead_sources", `{}`, toolNotAllowed},
		{"manage_lead", `{"op":"remove"}`, actionNotAllowed},
		{"manage_lead", `{"op":"GET"}`, actionNotAllowed},
		{"manage_lead", `{"op":["get"]}`, actionNotAllowed},
		{"manage_lead", `{}`, actionNotAllowed},
		{"manage_lead", `{"op":"get","OP":"remove"}`, invalid},
		{"get_lead_count", `{"days":"7"}`, invalid},
		{"get_lead_count", `{"all":true}`, invalid},
		{"web_search", `{"q":"x","page":2}`, invalid},
		{"web_search", `{}`, resourceNotAllowed},
		{"get_lead_count", `{"days":366}`, resourceNotAllowed},
		{"get_lead_count", `{"site_id":"b"}`, resourceNotAllowed},
	}...)
	assertDecisions(t, p, newCaller(t, ""), decisionCase{"get_lead_count", `{}`, unauthenticated},
		decisionCase{"no_such_tool", `{}`, unauthenticated})
	assertDecisions(t, p, newCaller(t, `{"role":"guest"}`), decisionCase{"get_lead_count", `{}`, toolNotAllowed})
	assertDecisions(t, p, newCaller(t, `{"role":"staff"}`), decisionCase{"get_lead_count", `{}`, resourceNotAllowed})
	assertDecisions(t, p, newCaller(t, `{"role":"staff","site_id":null}`),
		decisionCase{"get_lead_count", `{}`, resourceNotAllowed})
	labelled := newCaller(t, staffClaims)
	labelled.Labels = []string{"untrusted"}
	assertDecisions(t, p, labelled, decisionCase{"get_lead_count", `{}`, resourceNotAllowed})
}

const notesManifests = `
server s:
  protocol: MCP
  url: http://notes.sales.svc/mcp
  tools:
  - name: get
    action: read
    sessionLabels: [seen]
    inputSchema: {properties: {site: {type: string}, size: {type: integer}}, required: [site, size]}
  - {name: put, inputSchema: {properties: {site: {type: string}, cents: {}}}}
  - {name: edit, actionFrom: {argument: op, values: {show: read, drop: delete}}}
`

func TestRuleWithLeastConfirmationProvidesCredential(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
permission a: {server: s, rules: [{tools: [put, get], actions: [read, write], redact: {fields: [a]}}]}
permission b: {server: s, rules: [{tools: [put], actions: [write], confirm: User, when: "args.cents < 100",
  redact: {fields: [b]}}]}
permission c: {server: s, rules: [{tools: [put], actions: [write], confirm: User, when: "args.cents < 200"}]}
role z: {serviceAccounts: [bot], permissions: [b, a]}
role w: {serviceAccounts: [bot], permissions: [c, b]}`)
	for cents, expected := range map[string]string{"1": "w/b/0 User", "150": "w/c/0 User", "500": "z/a/0 Approver"} {
		d := p.Decide(nil, newCall(t, "put", `{"cents":`+cents+`}`))
		testutil.AssertEqual(t, cents, expected, d.Rule+" "+string(d.Confirm))
	}
	x := p.Explain(nil, newCall(t, "put", `{"cents":1}`))
	testutil.AssertEqual(t, "allowing rules", []string{"w/b/0", "w/c/0", "z/a/0", "z/b/0"}, x.Allowing)
	testutil.AssertEqual(t, "redactions", strings.ReplaceAll(`{"a":"█","b":"█","c":3}`, "█", redact.Mask),
		x.Redactor.RedactText(`{"a":1,"b":2,"c":3}`))
	d := p.Decide(nil, newCall(t, "get", `{"site":"a","size":1}`))
	testutil.AssertEqual(t, "confirmation of a read", v1alpha1.ConfirmNone, d.Confirm)
	testutil.AssertEqual(t, "labels", []string{"seen"}, d.Labels)
	testutil.AssertEqual(t, "permission", "a", d.Permission)
}

func TestDifferentBindsAreAmbiguousUntilTheModelChooses(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
permission p: {server: s, rules: [{tools: [put], actions: [write], arguments: {site: {bind: role.attributes.site}}}]}
role a: {serviceAccounts: [bot], permissions: [p], attributes: {site: a}}
role b: {serviceAccounts: [bot], permissions: [p], attributes: {site: b}}`)
	assertDecisions(t, p, nil, decisionCase{"put", `{}`, resourceNotAllowed},
		decisionCase{"put", `{"site":"b"}`, allow}, decisionCase{"put", `{"site":"c"}`, resourceNotAllowed})
	offer, _ := p.NewView(nil, "s").GetOffer("put")
	testutil.AssertEqual(t, "hidden arguments", nil, offer.Hidden)
}

func TestDefaultValueDeterminesAction(t *testing.T) {
	for value, expected := range map[string]string{"show": `{"op":"show"}`, "drop": actionNotAllowed} {
		p := compilePolicy(t, notesManifests+`
permission p: {server: s, rules: [{tools: [edit], actions: [read], arguments: {op: {default: "'`+value+`'"}}}]}
role r: {serviceAccounts: [bot], permissions: [p]}`)
		assertDecisions(t, p, nil, decisionCase{"edit", `{}`, expected})
	}
}

func TestInvalidObjectsGrantNothingAndKeepOtherGrants(t *testing.T) {
	p := compileWithoutValidation(t, notesManifests+`
server bad: {protocol: MCP, url: "http://u:p@bad/", tools: [{name: put}]}
permission good: {server: s, rules: [{tools: [edit], actions: [read]}]}
permission typo: {server: s, rules: [{tools: [put], actions: [write]}, {tools: [get], actions: [read], when: "1 +"}]}
permission orphan: {server: bad, rules: [{tools: [put], actions: [write]}]}
permission all: {server: s, rules: [{tools: ["*"], actions: [write]}]}
role r: {serviceAccounts: [bot], permissions: [good, typo, orphan, missing]}
role suspended: {serviceAccounts: [bot], permissions: [all], suspend: true}
role unlimited: {serviceAccounts: [bot], permissions: [all],
  limits: [{calls: 1, window: 1m, key: "1 +", tools: [put]}]}
role others: {serviceAccounts: [other], permissions: [all]}`)
	assertDecisions(t, p, nil, decisionCase{"edit", `{"op":"show"}`, allow}, decisionCase{"put", `{}`, toolNotAllowed})
	if len(p.Permissions()) != 1 || p.Server("bad") != nil {
		t.Errorf("expected one permission and no server \"bad\", got %v and %v", p.Permissions(), p.Server("bad"))
	}
}

func TestEachRoleReadsOnlyTheClaimsThatItAccepts(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
permission p: {server: s, rules: [{tools: [put], actions: [write], arguments: {site: {bind: user.sub}}}]}
role verified: {serviceAccounts: [bot], permissions: [p],
  user: {jwt: {issuer: "https://id.example.com", audiences: [a]}}}
role userless: {serviceAccounts: [bot], permissions: [p]}`)
	caller := newCaller(t, `{"sub":"claimed"}`)
	caller.Verified = map[string]policy.Claims{"another": {"sub": "other"}}
	assertDecisions(t, p, caller, decisionCase{"put", `{}`, resourceNotAllowed})
	caller.Verified["verified"] = policy.Claims{"sub": "user-1"}
	assertDecisions(t, p, caller, decisionCase{"put", `{}`, `{"site":"user-1"}`})
	testutil.AssertEqual(t, "TrustsHeader", false, p.TrustsHeader())
	testutil.AssertEqual(t, "verifier count", 1, len(p.Verifiers()))
}

func TestModeAudit(t *testing.T) {
	manifests := notesManifests + `
permission trial: {server: s, mode: Audit,
  rules: [{tools: [put], actions: [write], arguments: {site: {bind: "'a'"}, cents: {schema: {maximum: 5}}}}]}
permission strict: {server: s, rules: [{tools: [put], actions: [write], when: "args.cents == 7"}]}
role r: {serviceAccounts: [bot], permissions: [trial], limits: [{calls: 1, per: Session}]}
role staff: {serviceAccounts: [bot], permissions: [strict], user: {trustHeader: true}}
guardrail g: {rules: [{when: "args.?cents.orValue(0) > 100", effect: Deny}]}`
	p := compilePolicy(t, manifests)
	d := p.Decide(nil, newCall(t, "put", `{"cents":9}`))
	testutil.AssertEqual(t, "allowed", true, d.Allowed)
	testutil.AssertEqual(t, "ignored reason", policy.ResourceNotAllowed, d.Reason)
	testutil.AssertEqual(t, "confirmation", v1alpha1.ConfirmApprover, d.Confirm)
	testutil.AssertEqual(t, "counter count", 1, len(d.Counters))
	testutil.AssertEqual(t, "bound site", "a", d.Arguments["site"])
	testutil.AssertEqual(t, "reason of a valid call", "", p.Decide(nil, newCall(t, "put", `{"cents":1}`)).Reason)
	assertDecisions(t, p, nil, []decisionCase{
		{"put", `{"site":"b","cents":9}`, resourceNotAllowed}, {"put", `{"SITE":"b"}`, invalid},
		{"put", `{"cents":101}`, guardrailDenied}, {"get", `{}`, toolNotAllowed},
	}...)
	assertDecisions(t, p, newCaller(t, staffClaims), decisionCase{"put", `{"cents":9}`, resourceNotAllowed},
		decisionCase{"put", `{"cents":1}`, allow})
}

func TestDenialMessagesAreActionableAndOmitSecrets(t *testing.T) {
	for fields, expected := range map[string]string{
		`arguments: {v: {bind: user.secret}}`:                                "leave it out",
		`arguments: {v: {bind: "user[user.secret]"}}`:                        "cannot be worked out",
		`when: "user[user.secret] == args.v"`:                                "a condition of the policy is not met",
		`arguments: {v: {paths: [/pub/**, "/${user.secret}/**"]}}`:           "/pub/**",
		`arguments: {v: {emails: ["*@example.org", "hunter2@example.org"]}}`: "*@example.org",
		`arguments: {v: {schema: {enum: [one, two]}}}`:                       "'one', 'two'",
		`arguments: {v: {schema: {const: 1}}}, message: Only your own.`:      "Only your own.",
	} {
		p := compilePolicy(t, formatRuleManifests(fields))
		message := p.Decide(newCaller(t, `{"secret":"hunter2"}`), newCall(t, "t", `{"v":"a@example.com"}`)).Message
		if !strings.Contains(message, expected) || strings.Contains(message, "hunter2") {
			t.Errorf("%s: expected a message with %q and without the secret, got %s", fields, expected, message)
		}
	}
	p := compilePolicy(t, crmManifests)
	const messageFormat = `The arguments for the tool "get_lead_count" are not valid: %s ` +
		`Correct them and call it again.`
	for arguments, cause := range map[string]string{
		`{"day":1}`:    `there is no argument "day"; did you mean "days"?`,
		`{"days":"1"}`: `at '/days': got string, want integer.`,
	} {
		d := p.Decide(newCaller(t, staffClaims), newCall(t, "get_lead_count", arguments))
		testutil.AssertEqual(t, arguments, fmt.Sprintf(messageFormat, cause), d.Message)
	}
	long := p.Decide(newCaller(t, staffClaims), newCall(t, strings.Repeat("é", 1<<16), `{}`)).Message
	if len(long) > 400 {
		t.Errorf("expected a message of at most 400 bytes, got %d", len(long))
	}
}
