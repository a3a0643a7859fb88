package policy_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestOffersHideWhatEveryRuleBinds(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
permission own: {server: s, rules: [{tools: [get], actions: [read],
  arguments: {site: {bind: user.site}, size: {default: "5"}}, when: "false"}]}
permission any: {server: s, rules: [{tools: [get, put], actions: [read, write], redact: {fields: [a]}}]}
role users: {serviceAccounts: [bot], permissions: [own], user: {trustHeader: true}}
role admins: {serviceAccounts: [bot], permissions: [any], user: {trustHeader: true, when: "user.admin"}}`)
	user := p.NewView(newCaller(t, `{"site":"a"}`), "s")
	admin := p.NewView(newCaller(t, `{"site":"a","admin":true}`), "s")
	offers := user.ListTools()
	testutil.AssertEqual(t, "user's tool count", 1, len(offers))
	testutil.AssertEqual(t, "user's hidden arguments", []string{"site"}, offers[0].Hidden)
	testutil.AssertEqual(t, "user's optional arguments", []string{"size"}, offers[0].Optional)
	testutil.AssertEqual(t, "user's schema", `{"properties":{"size":{"type":"integer"}}}`, string(offers[0].Schema))
	offers = admin.ListTools()
	testutil.AssertEqual(t, "admin's tool count", 2, len(offers))
	testutil.AssertEqual(t, "admin's hidden arguments", nil, offers[0].Hidden)
	testutil.AssertEqual(t, "admin's optional arguments", []string{"site", "size"}, offers[0].Optional)
	testutil.AssertEqual(t, "admin's permissions", []string{"own", "any"}, admin.Permissions())
	if user.ComputeDigest(policy.KindTool) == admin.ComputeDigest(policy.KindTool) {
		t.Error("expected different tool digests for the user and the admin")
	}
	testutil.AssertEqual(t, "prompt digest",
		user.ComputeDigest(policy.KindPrompt), admin.ComputeDigest(policy.KindPrompt))
	if user.GetRedactor("get") != nil || admin.GetRedactor("put") == nil || admin.GetRedactor("edit") != nil {
		t.Error("expected a redactor for the admin's put, and none for the user's get or the admin's edit")
	}
	for server, expected := range map[string]string{"s": unauthenticated, "unknown": toolNotAllowed} {
		reason, _ := p.NewView(nil, server).GetDenial()
		testutil.AssertEqual(t, server+" permission", "", p.NewView(nil, server).Permission())
		testutil.AssertEqual(t, server+" reason", expected, string(reason))
	}
}

func TestHideArgumentsRemovesBoundArgumentsFromSchema(t *testing.T) {
	p := compilePolicy(t, formatRuleManifests(`arguments: {site: {bind: "'a'"}, "rows[*].site": {bind: "'a'"}}`))
	offer, _ := p.NewView(newCaller(t, staffClaims), "s").GetOffer("t")
	const original = `{"required":["z","site"],"allOf":[{"properties":{"site":{}}}],` +
		`"properties":{"z":{"const":1.0},"site":{},"rows":{"items":{"properties":{"site":{},"a":{}}}}}}`
	const expected = `{"required":["z"],"allOf":[{"properties":{}}],` +
		`"properties":{"z":{"const":1.0},"rows":{"items":{"properties":{"a":{}}}}}}`
	testutil.AssertEqual(t, "schema", expected, string(testutil.Must(offer.HideArguments([]byte(original)))(t)))
	if _, err := offer.HideArguments([]byte(`[]`)); err == nil {
		t.Error("expected an error for an array as the schema")
	}
}

func TestOnlyGrantedResourcesPromptsAndModelsAreAllowed(t *testing.T) {
	p := compilePolicy(t, notesManifests+`
server llm: {protocol: Anthropic, url: "https://llm.example.com"}
permission parts: {server: s, models: ["*"], mcp: {resources: ["notes://${user.sub}/**"], prompts: ["draft_*"]}}
permission small: {server: llm, models: ["small-*"]}
role r: {serviceAccounts: [bot], permissions: [parts, small], user: {trustHeader: true},
  limits: [{calls: 1, per: Session}]}
guardrail g: {rules: [{when: "server.name == 'llm' && args.cents > 1", effect: Deny}]}`)
	for _, c := range []struct {
		policy.Call
		isAllowed    bool
		counterCount int
	}{
		{policy.Call{Kind: policy.KindResource, Server: "s", Name: "notes://user-1/a"}, true, 1},
		{policy.Call{Kind: policy.KindResource, Server: "s", Name: "notes://user-2/a"}, false, 0},
		{policy.Call{Kind: policy.KindResource, Server: "s", Name: "notes://user-1/../user-2/a"}, false, 0},
		{policy.Call{Kind: policy.KindPrompt, Server: "s", Name: "draft_mail"}, true, 1},
		{policy.Call{Kind: policy.KindPrompt, Server: "s", Name: "admin"}, false, 0},
		{policy.Call{Kind: policy.KindFeature, Server: "s", Name: "Sampling"}, false, 0},
		{policy.Call{Kind: policy.KindModel, Server: "s", Name: "small-1"}, false, 0},
		{policy.Call{Kind: policy.KindModel, Server: "llm", Name: "small-1"}, true, 0},
		{policy.Call{Kind: policy.KindModel, Server: "llm", Name: "large-1"}, false, 0},
	} {
		d := p.Decide(newCaller(t, staffClaims), c.Call)
		testutil.AssertEqual(t, c.Name+" allowed", c.isAllowed, d.Allowed)
		testutil.AssertEqual(t, c.Name+" counter count", c.counterCount, len(d.Counters))
		testutil.AssertEqual(t, c.Name+" listed", d.Allowed,
			p.NewView(newCaller(t, staffClaims), c.Server).Allows(c.Kind, c.Name))
	}
}

func TestScopesUseDeclaredActionOrHTTPMethod(t *testing.T) {
	o := parseObjects(t, allowAllManifests+`
server api:
  protocol: HTTP
  url: https://api.example.com
  tools:
  - {name: "list all", http: {method: GET, path: /a}}
  - {name: make, http: {method: POST, path: /a}}
  - {name: drop, http: {method: DELETE, path: "/a/{id}"}}
  - {name: find, action: read, http: {method: POST, path: /find}}
permission api: {server: api, rules: [{tools: ["*"], actions: [read, delete]}]}`)
	expectedScopes := []string{
		"edit:delete", "edit:read", "get:read", "prompts/get:read", "put:write", "resources/read:read",
	}
	testutil.AssertEqual(t, "MCP scopes", expectedScopes, policy.ResolvePermission(&o.Permissions[0], o).ListScopes())
	api := policy.ResolvePermission(&o.Permissions[1], o)
	testutil.AssertEqual(t, "HTTP scopes", []string{"drop:delete", "find:read", "list%20all:read"}, api.ListScopes())
	testutil.AssertEqual(t, "HTTP tools", []string{"drop", "find", "list all"}, api.ListTools())
}

func TestResultOfUnknownToolGetsAllRedactions(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: Local, tools: [{name: profile, action: read}, {name: news, action: read}]}
permission own: {server: s, rules: [{tools: [profile], actions: [read], redact: {fields: [phone]}}]}
permission open: {server: s, rules: [{tools: [news], actions: [read]}]}
role users: {serviceAccounts: [bot], user: {trustHeader: true}, permissions: [own]}
role all: {serviceAccounts: [bot], permissions: [open]}`)
	actual := p.NewView(nil, "s").GetRedactor("").RedactText(`{"phone":"555-0100"}`)
	testutil.AssertEqual(t, "result for no user", `{"phone":"[REDACTED]"}`, actual)
}
