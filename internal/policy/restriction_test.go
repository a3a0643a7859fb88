package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

// sharedObjects grant every tool through the role "open", with a rule for refund in mode Audit.
const sharedObjects = `
server s: {protocol: MCP, url: "http://s.sales.svc/mcp", tools: [
  {name: get, action: read, inputSchema: {properties: {site: {type: string}}}},
  {name: list, action: read},
  {name: refund, inputSchema: {properties: {cents: {type: integer}}}}]}
permission reader: {server: s, rules: [{tools: [get, list], actions: [read]}], mcp: {prompts: ["*"]}}
permission trial: {server: s, mode: Audit, rules: [
  {tools: [refund], actions: [write], confirm: None, arguments: {cents: {schema: {maximum: 5}}}}]}
role open: {serviceAccounts: [bot], permissions: [reader, trial]}
`

const strictPermission = `
permission strict: {server: s, rules: [
  {tools: [get], actions: [read], redact: {fields: [ssn]}},
  {tools: [refund], actions: [write], confirm: None, arguments: {cents: {schema: {maximum: 5}}}}]}
`

const strictRole = `
role a: {serviceAccounts: [bot], permissions: [strict], limits: [{calls: 1, window: 1m, tools: [get]}]}
`

// summarizeDecision returns the reason of a denial, or the permission, redaction and counters of an allowed call.
func summarizeDecision(d policy.Decision) string {
	if !d.Allowed {
		return string(d.Reason)
	}
	summary := d.Permission
	if !strings.Contains(d.Redactor.RedactText(`{"ssn":"123-45"}`), "123-45") {
		summary += " redacted"
	}
	return summary + strings.Repeat(" counted", len(d.Counters))
}

type decisionSummaries struct{ Get, List, SmallRefund, LargeRefund, Prompt string }

func summarizePolicy(t *testing.T, p *policy.Policy, caller *policy.Caller) decisionSummaries {
	decide := func(tool, arguments string) string {
		return summarizeDecision(p.Decide(caller, newCall(t, tool, arguments)))
	}
	return decisionSummaries{
		Get: decide("get", `{}`), List: decide("list", `{}`),
		SmallRefund: decide("refund", `{"cents":5}`), LargeRefund: decide("refund", `{"cents":9999}`),
		Prompt: summarizeDecision(p.Decide(caller, policy.Call{Kind: policy.KindPrompt, Server: "s", Name: "draft"})),
	}
}

func TestInactiveObjectsStillRestrict(t *testing.T) {
	const unavailable = string(policy.Unavailable)
	restricted := decisionSummaries{"reader redacted counted", "reader", "trial", resourceNotAllowed, "reader"}
	getDenied := decisionSummaries{unavailable, "reader", "trial", resourceNotAllowed, "reader"}
	namedDenied := decisionSummaries{unavailable, "reader", unavailable, resourceNotAllowed, "reader"}
	allDenied := decisionSummaries{unavailable, unavailable, unavailable, resourceNotAllowed, unavailable}
	for name, c := range map[string]struct {
		// old is replaced by new in the manifests.
		old, new                     string
		noCredential                 bool
		permissionFields, roleFields policy.FieldPaths
		expected                     decisionSummaries
	}{
		"active": {
			expected: decisionSummaries{"strict redacted counted", "reader", "strict", resourceNotAllowed, "reader"},
		},
		"no credential":  {noCredential: true, expected: restricted},
		"suspended role": {old: "[strict],", new: "[strict], suspend: true,", expected: restricted},
		"invalid role":   {old: "[strict],", new: "[strict], egress: [{port: 0}],", expected: restricted},
		"invalid account": {
			old: "[bot], permissions: [strict]", new: `[bot, "*"], permissions: [strict]`, expected: restricted,
		},
		"invalid attributes": {old: "[strict],", new: "[strict], attributes: [1],", expected: restricted},
		"invalid limit":      {old: "calls: 1,", new: `calls: 1, key: "1 +",`, expected: getDenied},
		"invalid condition":  {old: "redact:", new: `when: "1 +", redact:`, expected: restricted},
		"invalid mode":       {old: "strict: {", new: "strict: {mode: Later, ", expected: restricted},
		"invalid redaction":  {old: "[ssn]", new: `[ssn], patterns: ["("]`, expected: getDenied},
		"missing permission": {
			old: "permission strict:", new: "permission other:",
			expected: decisionSummaries{"reader counted", "reader", "trial", resourceNotAllowed, "reader"},
		},
		"unknown field in a credential": {
			permissionFields: policy.FieldPaths{"credential.later"},
			expected:         restricted,
		},
		"unknown field in a rule": {
			permissionFields: policy.FieldPaths{"rules[0].redact.later"},
			expected:         getDenied,
		},
		"unknown field in a permission": {permissionFields: policy.FieldPaths{"later"}, expected: namedDenied},
		"undecodable permission": {
			permissionFields: policy.FieldPaths{policy.Undecodable},
			expected:         allDenied,
		},
		"unknown field in egress":  {roleFields: policy.FieldPaths{"egress[0].later"}, expected: restricted},
		"unknown field in a limit": {roleFields: policy.FieldPaths{"limits[0].later"}, expected: getDenied},
		"unknown field in a role":  {roleFields: policy.FieldPaths{"later"}, expected: namedDenied},
		"undecodable role":         {roleFields: policy.FieldPaths{policy.Undecodable}, expected: allDenied},
		"role that cannot identify users": {old: "[strict],", new: "[strict], user: {},", expected: decisionSummaries{
			unavailable, unavailable, unavailable, unavailable, unavailable,
		}},
		"unknown field in a limit of all tools": {
			old:        ", tools: [get]}]}",
			new:        "}]}",
			roleFields: policy.FieldPaths{"limits[0].later"},
			expected:   allDenied,
		},
	} {
		o := parseObjects(t, sharedObjects+strings.Replace(strictPermission+strictRole, c.old, c.new, 1))
		if c.noCredential {
			o.UnavailablePermissions = []string{"strict"}
		}
		policy.AddUnknownFields(&o.UnknownFields.Permissions, "strict", c.permissionFields)
		policy.AddUnknownFields(&o.UnknownFields.Roles, "a", c.roleFields)
		p := policy.Compile(agent, o)
		testutil.AssertEqual(t, name, c.expected, summarizePolicy(t, p, nil))
		view := p.NewView(nil, "s")
		if listed := view.Allows(policy.KindTool, "get"); listed != (c.expected.Get != unavailable) {
			t.Errorf("%s: get is listed: %v, expected the opposite for the decision %s", name, listed, c.expected.Get)
		}
		if strings.Contains(c.expected.Get, "redacted") &&
			(view.GetRedactor("get") == nil || view.GetRedactor("") == nil) {
			t.Errorf("%s: GetRedactor returned nil, expected a redactor", name)
		}
	}
}

func TestInactiveRoleRestrictsOnlyItsUsers(t *testing.T) {
	p := compileWithoutValidation(t, sharedObjects+strictPermission+`
role a: {serviceAccounts: [bot], permissions: [strict], user: {trustHeader: true, when: "user.sub == 'alice'"},
  limits: [{calls: 0, window: 1m, tools: [list]}]}`)
	for claims, expected := range map[string]decisionSummaries{
		`{"sub":"alice"}`: {"reader redacted", string(policy.Unavailable), "trial", resourceNotAllowed, "reader"},
		`{"sub":"bob"}`:   {"reader", "reader", "trial", "trial", "reader"},
	} {
		testutil.AssertEqual(t, claims, expected, summarizePolicy(t, p, newCaller(t, claims)))
	}
}

func TestRoleThatCannotVerifyRestrictsEveryVerifiedUser(t *testing.T) {
	const role = `
role a: {serviceAccounts: [bot], permissions: [strict], limits: [{calls: 1, window: 1m, tools: [get]}],
  user: {jwt: {issuer: "https://id.example.com", audiences: [app]%s}}}
`
	for name, manifests := range map[string]string{
		"invalid keys":   fmt.Sprintf(role, ", jwks: text"),
		"forbidden keys": fmt.Sprintf(role, "") + `guardrail g: {origins: ["http://*.*.svc"]}`,
	} {
		p := compileWithoutValidation(t, sharedObjects+strictPermission+manifests)
		if !p.ExpectsUserToken() || len(p.Verifiers()) > 0 {
			t.Errorf("%s: ExpectsUserToken is %v with verifiers %v, expected true with none", name,
				p.ExpectsUserToken(), p.Verifiers())
		}
		caller := &policy.Caller{Verified: map[string]policy.Claims{"another": {"sub": "alice"}}}
		expected := decisionSummaries{"reader redacted counted", "reader", "trial", resourceNotAllowed, "reader"}
		testutil.AssertEqual(t, name, expected, summarizePolicy(t, p, caller))
	}
}

func TestUnknownServerFieldDeniesItsToolOrServer(t *testing.T) {
	for path, expected := range map[string]decisionSummaries{
		"tools[0].later": {string(policy.Unavailable), "reader", "trial", "trial", "reader"},
		"inspect.later":  {toolNotAllowed, toolNotAllowed, toolNotAllowed, toolNotAllowed, toolNotAllowed},
	} {
		o := parseObjects(t, sharedObjects+`role e: {serviceAccounts: [bot], egress: [{host: s.sales.svc, port: 80}]}`)
		policy.AddUnknownFields(&o.UnknownFields.Servers, "s", policy.FieldPaths{path})
		p := policy.Compile(agent, o)
		testutil.AssertEqual(t, path, expected, summarizePolicy(t, p, nil))
		if len(p.Egress()) > 0 {
			t.Errorf("%s: got the egress destinations %v, expected none", path, p.Egress())
		}
	}
}

func TestInactiveBindKeepsTheArgumentVisible(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: Local, tools: [{name: get, action: read, inputSchema: {properties: {site: {type: string}}}}]}
permission p: {server: s, rules: [{tools: [get], actions: [read], arguments: {site: {bind: role.name}}}]}
role a: {serviceAccounts: [bot], permissions: [p], suspend: true}
role b: {serviceAccounts: [bot], permissions: [p]}`)
	assertDecisions(t, p, nil,
		decisionCase{"get", `{}`, resourceNotAllowed},
		decisionCase{"get", `{"site":"a"}`, resourceNotAllowed},
		decisionCase{"get", `{"site":"b"}`, allow})
	if offer, _ := p.NewView(nil, "s").GetOffer("get"); len(offer.Hidden)+len(offer.Optional) > 0 {
		t.Errorf("expected site to be neither hidden nor optional, got %+v", offer)
	}
}

func TestGuardrailSeesTheRecordedUser(t *testing.T) {
	p := compilePolicy(t, sharedObjects+`
role header: {serviceAccounts: [bot], user: {trustHeader: true}}
guardrail g: {rules: [{when: "user.?sub.orValue('') == 'alice'", effect: Deny}]}`)
	alice := policy.Claims{"sub": "alice"}
	bob := policy.Claims{"sub": "bob"}
	for _, c := range []struct {
		caller   policy.Caller
		expected string
	}{
		{policy.Caller{}, allow},
		{policy.Caller{Claimed: bob}, allow},
		{policy.Caller{Claimed: alice}, guardrailDenied},
		{policy.Caller{Claimed: bob, Verified: map[string]policy.Claims{"jwt": alice}}, guardrailDenied},
		{policy.Caller{Claimed: alice, Verified: map[string]policy.Claims{"jwt": bob}}, allow},
	} {
		assertDecisions(t, p, &c.caller, decisionCase{"get", `{}`, c.expected})
		if listed := p.NewView(&c.caller, "s").Allows(policy.KindTool, "get"); listed != (c.expected == allow) {
			t.Errorf("%+v: get is listed: %v, expected the opposite for the decision %s", c.caller, listed, c.expected)
		}
	}
}

func listProblemFields(o policy.Objects, severity policy.Severity) (fields []string) {
	for _, problem := range listProblems(o) {
		if problem.Severity == severity {
			fields = append(fields, problem.Field)
		}
	}
	return fields
}

func TestUnguardedClaimInAGuardrailIsAWarning(t *testing.T) {
	for condition, expectedCount := range map[string]int{
		"user.sub == 'alice'":                     1,
		"user['sub'] == 'a' || user.org == 'b'":   2,
		"has(user.sub) && user.org == 'b'":        1,
		"has(user.sub) && user.sub == 'alice'":    0,
		"'sub' in user && user['sub'] == 'alice'": 0,
		"user.?sub.orValue('') == 'alice'":        0,
		"user[?'sub'].orValue('') == 'alice'":     0,
		"args.user.sub == 'user.sub'":             0,
	} {
		o := parseObjects(t, fmt.Sprintf("guardrail g: {rules: [{when: %q, effect: Deny}]}", condition))
		if fields := listProblemFields(o, policy.Ineffective); len(fields) != expectedCount {
			t.Errorf("%s: warnings on %v, expected %d", condition, fields, expectedCount)
		}
	}
}

func TestServiceAccountThatMatchesNoAgentIsInvalid(t *testing.T) {
	o := parseObjects(t,
		`role r: {serviceAccounts: [bot.v2, "*", "bot-*", sales/bot, "system:serviceaccount:sales:bot"]}`)
	expected := []string{
		"spec.serviceAccounts[1]", "spec.serviceAccounts[2]", "spec.serviceAccounts[3]", "spec.serviceAccounts[4]",
	}
	testutil.AssertEqual(t, "invalid fields", expected, listProblemFields(o, policy.Invalid))
}

func TestKubernetesRulesThatBypassTheSidecarAreInvalid(t *testing.T) {
	for access, bypasses := range map[string]bool{
		"get //pods": false, "get //pods/log": false, "delete //pods": false, "patch /apps/deployments/scale": false,
		"list /toolremit.dev/*": false, "* /example.com/*": false,
		"list //secrets": true, "patch //secrets": true, "get //*": true, "get /*/secrets": true, "* //pods": true,
		"get //pods/exec": true, "create //*/attach": true, "patch //pods/ephemeralcontainers": true,
		"create //serviceaccounts/token": true, "create /batch/jobs": true, "patch /apps/deployments": true,
		"impersonate //serviceaccounts": true, "bind /rbac.authorization.k8s.io/roles": true,
		"escalate /rbac.authorization.k8s.io/roles": true, "patch /toolremit.dev/toolapprovals": true,
	} {
		verb, path, _ := strings.Cut(access, " /")
		group, resource, _ := strings.Cut(path, "/")
		for _, admitted := range []bool{false, true} {
			o := parseObjects(t, fmt.Sprintf(`permission p: {server: s, credential: {kubernetes: {
  allowSidecarBypass: %v, rules: [{apiGroups: [%q], resources: [%q], verbs: [%q]}]}}}`, admitted, group,
				resource, verb))
			var expected []string
			if bypasses && !admitted {
				expected = []string{"spec.credential.kubernetes.rules[0]"}
			}
			subject := fmt.Sprintf("%s with allowSidecarBypass %v", access, admitted)
			testutil.AssertEqual(t, subject, expected, listProblemFields(o, policy.Invalid))
		}
	}
}
