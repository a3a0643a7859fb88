package policy_test

import (
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const allowAllManifests = notesManifests + `
permission all:
  server: s
  rules: [{tools: ["*"], actions: [read, write, delete], confirm: None}]
  mcp: {resources: ["**"], prompts: ["*"], features: [Sampling, Roots]}
role r: {serviceAccounts: [bot], permissions: [all], egress: [{host: db.sales.svc, port: 5432}]}
`

func TestGuardrailErrorCountsAsMatch(t *testing.T) {
	matchingArguments := []string{
		`{}`, `{"cents":null}`, `{"cents":"900"}`, `{"cents":[900]}`, `{"cents":900}`,
		`{"cents":500.00000000000000000001}`,
	}
	deny := compilePolicy(t, allowAllManifests+`guardrail g: {rules: [{when: "args.cents > 500", effect: Deny}]}`)
	confirm := compilePolicy(t,
		allowAllManifests+`guardrail g: {rules: [{when: "args.cents > 500", effect: Confirm, message: Large.}]}`)
	for _, arguments := range matchingArguments {
		assertDecisions(t, deny, nil, decisionCase{"put", arguments, guardrailDenied})
		d := confirm.Decide(nil, newCall(t, "put", arguments))
		testutil.AssertEqual(t, arguments+" allowed", true, d.Allowed)
		testutil.AssertEqual(t, arguments+" confirmation", v1alpha1.ConfirmApprover, d.Confirm)
		testutil.AssertEqual(t, arguments+" message", "Large.", d.ConfirmMessage)
		testutil.AssertEqual(t, arguments+" explanation",
			v1alpha1.HoldExplanation{Rule: d.Rule, Labels: []string{"pii"}, Guardrail: "g", Message: "Large."},
			d.ExplainHold([]string{"pii"}))
	}
	assertDecisions(t, deny, nil, decisionCase{"put", `{"cents":500}`, allow})
	small := confirm.Decide(nil, newCall(t, "put", `{"cents":5}`))
	testutil.AssertEqual(t, "confirmation of a small amount", v1alpha1.ConfirmNone, small.Confirm)
}

func TestGuardrailsCheckFinalArgumentsAndRejectCaseVariants(t *testing.T) {
	guardrails := `guardrail a: {rules: [{when: "true", effect: Confirm}]}
guardrail b: {rules: [{when: "has(args.force)", effect: Deny}]}`
	assertDecisions(t, compilePolicy(t, formatRuleManifests(`arguments: {force: {default: "true"}}`)+guardrails),
		newCaller(t, staffClaims), decisionCase{"t", `{}`, guardrailDenied})
	assertDecisions(t, compilePolicy(t, formatRuleManifests(``)+guardrails), newCaller(t, staffClaims),
		decisionCase{"t", `{"Force":true}`, invalid}, decisionCase{"t", `{}`, allow})
}

func TestInvalidGuardrailDeniesEverything(t *testing.T) {
	unreadable := parseObjects(t, allowAllManifests)
	unreadable.UnreadableGuardrails = []string{"g"}
	cases := []policy.Objects{unreadable}
	for _, spec := range []string{
		`{rules: [{when: "tool ==", effect: Confirm}]}`, `{rules: [{when: "false", effect: Warn}]}`,
		`{origins: [example.com]}`, `{origins: []}`,
		`{namespaceSelector: {matchExpressions: [{key: a, operator: Near}]}}`,
	} {
		o := parseObjects(t, allowAllManifests+"guardrail g: "+spec)
		o.Guardrails = policy.SelectGuardrails(o.Guardrails, nil)
		cases = append(cases, o)
	}
	for _, o := range cases {
		p := policy.Compile(agent, o)
		assertDecisions(t, p, nil, decisionCase{"put", `{}`, guardrailDenied})
		reason, _ := p.NewView(nil, "s").GetDenial()
		testutil.AssertEqual(t, "reason", policy.GuardrailDenied, reason)
		testutil.AssertEqual(t, "permission count", 0, len(p.Permissions()))
		testutil.AssertEqual(t, "egress count", 0, len(p.Egress()))
		testutil.AssertEqual(t, "tool count", 0, len(p.NewView(nil, "s").ListTools()))
	}
}

func TestGuardrailsCoverNonToolCallsAndHideDeniedTools(t *testing.T) {
	p := compilePolicy(t, allowAllManifests+`guardrail g:
  rules:
  - {when: "tool in ['put', 'sampling/createMessage'] || action == 'delete'", effect: Deny}
  - {when: "tool == 'resources/read' && args.uri.startsWith('file:')", effect: Deny}
  - {when: "tool == 'prompts/get' && args.name == 'admin'", effect: Deny}
  - {when: "tool == 'get' && args.size > 5", effect: Deny}`)
	for expected, calls := range map[policy.Reason][]policy.Call{
		policy.GuardrailDenied: {
			{Kind: policy.KindFeature, Name: "Sampling"}, {Kind: policy.KindResource, Name: "file:///a"},
			{Kind: policy.KindPrompt, Name: "admin"},
		},
		"": {
			{Kind: policy.KindFeature, Name: "Roots"}, {Kind: policy.KindResource, Name: "any thing"},
			{Kind: policy.KindPrompt, Name: "a/b"},
		},
	} {
		for _, c := range calls {
			c.Server = "s"
			testutil.AssertEqual(t, c.Name, expected, p.Decide(nil, c).Reason)
		}
	}
	view := p.NewView(nil, "s")
	testutil.AssertEqual(t, "get is listed", true, view.Allows(policy.KindTool, "get"))
	testutil.AssertEqual(t, "edit is listed", true, view.Allows(policy.KindTool, "edit"))
	testutil.AssertEqual(t, "put is listed", false, view.Allows(policy.KindTool, "put"))
	testutil.AssertEqual(t, "Sampling is listed", false, view.Allows(policy.KindFeature, "Sampling"))
}

func TestOriginsCoverEveryURLThatANamespaceCanName(t *testing.T) {
	p := compilePolicy(t, `
server in: {protocol: MCP, url: "http://a.sales.svc/mcp", tools: [{name: t}]}
server out: {protocol: MCP, url: "http://a.sales.svc.example.net/mcp", tools: [{name: t}]}
server inspected: {protocol: Local, inspect: {url: "https://example.net/"}, tools: [{name: t}]}
permission in: {server: in, rules: [{tools: [t], actions: [write]}]}
permission out: {server: out, rules: [{tools: [t], actions: [write]}]}
permission inspected: {server: inspected, rules: [{tools: [t], actions: [write]}]}
permission token: {server: in, credential: {oauth2: {tokenURL: "https://example.net/t", clientID: a,
  clientSecret: {name: a, key: a}}}}
permission theirs: {server: in}
role r:
  serviceAccounts: [bot]
  permissions: [in, out, inspected, token]
  egress: [{host: db.sales.svc, port: 5432}, {host: example.net, port: 443}, {cidr: 10.0.8.0/24, port: 5432},
    {cidr: 10.0.0.0/8, port: 5432}]
role discovery: {serviceAccounts: [bot], permissions: [theirs],
  user: {jwt: {issuer: "https://example.net", audiences: [a]}}}
role keys: {serviceAccounts: [bot], user: {jwt: {issuer: "http://id.sales.svc",
  jwksURL: "https://example.net/k", audiences: [a]}}}
role near: {serviceAccounts: [bot], user: {jwt: {issuer: "https://example.net",
  jwksURL: "http://id.sales.svc/k", audiences: [a]}}}
guardrail g: {origins: ["http://*.*.svc:*", "tcp://10.0.*.*:5432"]}
guardrail wide: {origins: ["*://*:*"]}`)
	for server, expected := range map[string]string{"in": "", "out": guardrailDenied, "inspected": guardrailDenied} {
		testutil.AssertEqual(t, server, expected, string(p.Decide(nil, policy.Call{Server: server, Name: "t"}).Reason))
	}
	_, hasVerifier := p.Verifiers()["near"]
	testutil.AssertEqual(t, "verifier of the role near", true, hasVerifier)
	testutil.AssertEqual(t, "verifier count", 1, len(p.Verifiers()))
	testutil.AssertEqual(t, "permission count", 1, len(p.Permissions()))
	testutil.AssertEqual(t, "permissions", []string{"in"}, p.NewView(nil, "in").Permissions())
	expectedEgress := []policy.Destination{{CIDR: "10.0.8.0/24", Port: 5432}, {Host: "db.sales.svc", Port: 5432}}
	testutil.AssertEqual(t, "egress", expectedEgress, p.Egress())
	testutil.AssertEqual(t, "URL in the cluster", true, p.AllowsURL("http://id.sales.svc/k"))
	testutil.AssertEqual(t, "external URL", false, p.AllowsURL("https://example.net/k"))
}

func TestEgressNeverNamesAToolServer(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
server ip: {protocol: MCP, url: "https://10.0.8.7/mcp"}
role r:
  serviceAccounts: [bot]
  egress:
  - {host: notes, port: 80}
  - {host: Notes.sales, port: 80}
  - {host: notes.sales.svc.cluster.local., port: 80}
  - {host: 10.0.8.7, port: 443}
  - {cidr: 10.0.8.0/24, port: 443}
  - {host: notes.sales.svc, port: 5432}`)
	testutil.AssertEqual(t, "egress", []policy.Destination{{Host: "notes.sales.svc", Port: 5432}}, p.Egress())
}

func TestSelectGuardrails(t *testing.T) {
	all := parseObjects(t,
		"guardrail any: {}\nguardrail prod: {namespaceSelector: {matchLabels: {env: prod}}}").Guardrails
	testutil.AssertEqual(t, "count without labels", 1, len(policy.SelectGuardrails(all, nil)))
	testutil.AssertEqual(t, "count with env=prod", 2,
		len(policy.SelectGuardrails(all, map[string]string{"env": "prod"})))
}

func TestPromptUsesRoleThatNeedsNoConfirmation(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
permission p: {server: s, mcp: {prompts: [draft]}}
role guest: {serviceAccounts: [bot], permissions: [p]}
role staff: {serviceAccounts: [bot], permissions: [p]}
guardrail g: {rules: [{when: "role.name == 'guest'", effect: Confirm}]}`)
	d := p.Decide(nil, policy.Call{Kind: policy.KindPrompt, Server: "s", Name: "draft"})
	testutil.AssertEqual(t, "allowed", true, d.Allowed)
	testutil.AssertEqual(t, "rule", "staff/p/mcp", d.Rule)
	testutil.AssertEqual(t, "confirmation", v1alpha1.ConfirmNone, d.Confirm)
}
