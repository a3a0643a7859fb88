package learn

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
)

// buildTypedPolicy is buildPolicy with a schema on the tool get.
func buildTypedPolicy(spec string) string {
	return strings.Replace(buildPolicy(spec), "inputSchema: {type: object, additionalProperties: true}",
		`inputSchema: {properties: {
    customer_id: {type: [string, array, "null"]}, limit: {type: integer}, query: {}, path: {}, filter: {}, page: {}}}`,
		1)
}

func buildPermission(name, role, spec string) string {
	return fmt.Sprintf(`---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: %[1]s}, spec: {permissions: [%[1]s], %s}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: %[1]s}, spec: {server: api, %[3]s}}
`, name, role, spec)
}

func TestCallAllowedByAuditModeRemovesNoConstraint(t *testing.T) {
	calls := append(slices.Repeat([]string{
		`a get {"customer_id":"user-a","limit":5}`, `b get {"customer_id":"user-b","limit":9}`,
		`c get {"customer_id":"user-c"}`,
	}, 5), `a get {"customer_id":"user-a","limit":null}`, `a get {"customer_id":"user-a","limit":900}`,
		`a get {"customer_id":"user-a","limit":"5"}`)
	output := learnFrom(t,
		buildTypedPolicy(`mode: Audit, rules: [{tools: [get], actions: [read], when: "user.sub != 'root'",
    arguments: {limit: {schema: {maximum: 50}, optional: true}}}]`), calls)
	rule := output.agent.Permission("all").Spec.Rules[0]
	testutil.AssertEqual(t, "customer_id", v1alpha1.Constraint{Bind: "user.sub"}, rule.Arguments["customer_id"])
	testutil.AssertEqual(t, "when", "user.sub != 'root'", rule.When)
	// The null counts as absent, so that call does not depend on mode Audit.
	testutil.AssertEqual(t, "learned calls", 16, output.Learned)
	testutil.AssertEqual(t, "limit 50 is allowed", true, explainCall(output.agent, `a get {"limit":50}`).Allowed)
	testutil.AssertEqual(t, "limit 51 is allowed", false, explainCall(output.agent, `a get {"limit":51}`).Allowed)
	notes := strings.Join(output.Notes, "\n")
	if !strings.Contains(notes, "ran only because of mode Audit are not learned from") {
		t.Errorf("actual notes %q, expected one about the skipped calls", notes)
	}
}

func TestIDStaysBoundToItsUserWhenNullOrAList(t *testing.T) {
	for _, outlier := range []string{`null`, `["user-a"]`, `[]`} {
		output := learnFrom(t, buildTypedPolicy(`rules: [{tools: [get], actions: [read]}]`), []string{
			`a get {"customer_id":"user-a"}`, `b get {"customer_id":"user-b"}`, `a get {"customer_id":` + outlier + `}`,
		})
		for call, expected := range map[string]bool{
			`c get {"customer_id":"user-c"}`: true, `a get {"customer_id":` + outlier + `}`: true,
			`a get {"customer_id":"user-b"}`: false, `a get {"customer_id":["user-a","user-b"]}`: false,
		} {
			testutil.AssertEqual(t, "after "+outlier+", "+call, expected, explainCall(output.agent, call).Allowed)
		}
	}
}

func TestNotesNameEveryOpenArgument(t *testing.T) {
	output := learnFrom(t, buildTypedPolicy(`rules: [{tools: [get], actions: [read]}]`),
		[]string{`a get {"customer_id":"user-a","query":"x","filter":{"site_id":"site-a","text":"y"}}`})
	testutil.AssertEqual(t, "notes",
		[]string{
			"team/all: the rule for get leaves open: filter.text, any other member of filter, limit, page, query",
		}, output.Notes)
	output = learnFrom(t, widePolicy, []string{`a get {"a.b":1}`})
	testutil.AssertEqual(t, "notes",
		[]string{
			"team/all: the rule for get leaves open: a.b, any argument that the schema does not list",
		}, output.Notes)
}

func TestPathPatternsContainUserClaims(t *testing.T) {
	for name, c := range map[string]struct {
		argument, constraint string
		// values are each sent by three users, with SUB and SITE replaced by their claims.
		values, expected []string
	}{
		"own directory": {
			argument: "path", constraint: "{}", values: []string{"/data/users/SUB/a.txt",
				"/data/users/SUB/docs/SUB.pdf"}, expected: []string{"/data/users/${user.sub}/**"},
		},
		"shared directory too": {
			argument:   "path",
			constraint: "{}",
			values:     []string{"/data/users/SUB", "/data/shared/a.txt"},
			expected: []string{"/data/shared/**",
				"/data/users/${user.sub}/**"},
		},
		"parent listed": {
			argument:   "path",
			constraint: "{}",
			values:     []string{"/data/users", "/data/users/SUB/a.txt"},
			expected: []string{"/data/users",
				"/data/users/${user.sub}/**"},
		},
		"tenant and user": {
			argument:   "key",
			constraint: "{}",
			values:     []string{"SITE/home_SUB/a"},
			expected:   []string{"${user.site_id}/home_${user.sub}/**"},
		},
		"file name": {
			argument:   "path",
			constraint: "{}",
			values:     []string{"/profiles/SUB.json"},
			expected:   []string{"/profiles/${user.sub}.json"},
		},
		"URL": {argument: "url", constraint: "{}", values: []string{"https://files.example/u/SUB/a?v=1"},
			expected: []string{"https://files.example/u/${user.sub}/**"}},
		"within a written pattern": {
			argument:   "path",
			constraint: `{paths: ["/data/*/**"]}`,
			values:     []string{"/data/users/SUB/a.txt"},
			expected:   []string{"/data/users/${user.sub}/**"},
		},
		"beyond a written pattern": {
			argument:   "path",
			constraint: `{paths: ["/data/**/*.txt"]}`,
			values:     []string{"/data/users/SUB/a.txt"},
			expected:   []string{"/data/**/*.txt"},
		},
	} {
		var calls []string
		for _, user := range []string{"a", "b", "c"} {
			for _, value := range c.values {
				value = strings.NewReplacer("SUB", "user-"+user, "SITE", "site-"+user).Replace(value)
				calls = append(calls, fmt.Sprintf("%s get {%q:%q}", user, c.argument, value))
			}
		}
		output := learnFrom(t, buildPolicy(fmt.Sprintf(`rules: [{tools: [get], actions: [read], arguments: {%s: %s}}]`,
			c.argument,
			c.constraint)), calls)
		learned := output.agent.Permission("all").Spec.Rules[0].Arguments[c.argument]
		testutil.AssertEqual(t, name, c.expected, []string(slices.Concat(learned.Paths, learned.URLs)))
	}
}

func TestWritesGetTheDefaultConfirmation(t *testing.T) {
	const rule = `rules: [{tools: [put], actions: [write], confirm: %s}]`
	for name, c := range map[string]struct {
		manifests string
		expected  v1alpha1.Confirm
		note      string
	}{
		"mode Audit": {
			manifests: buildPolicy("mode: Audit, " + fmt.Sprintf(rule, "None")),
			expected:  v1alpha1.ConfirmApprover,
			note:      "now needs an approver",
		},
		"a glob": {manifests: widePolicy, expected: v1alpha1.ConfirmApprover, note: "now needs an approver"},
		"only a catalog": {
			manifests: catalogManifest,
			expected:  v1alpha1.ConfirmApprover,
			note:      "now needs an approver",
		},
		"an explicit one": {
			manifests: buildPolicy(fmt.Sprintf(rule, "None")),
			expected:  v1alpha1.ConfirmNone,
			note:      "put writes with no confirmation",
		},
		"User": {
			manifests: buildPolicy("mode: Audit, " + fmt.Sprintf(rule, "User")),
			expected:  v1alpha1.ConfirmUser,
			note:      "leaves open: text",
		},
	} {
		output := learnFrom(t, c.manifests, []string{`a put {"text":"x"}`})
		testutil.AssertEqual(t, name, c.expected, explainCall(output.agent, `a put {"text":"x"}`).Confirm)
		if notes := strings.Join(output.Notes, "\n"); !strings.Contains(notes, c.note) {
			t.Errorf("%s: actual notes %q, expected %q", name, notes, c.note)
		}
	}
}

func TestRuleThatRestrictsAnotherIsRetained(t *testing.T) {
	const (
		readsGet = `rules: [{tools: [get], actions: [read]}]`
		redacts  = `rules: [{tools: [get], actions: [read], redact: {fields: [pin]}}]`
		onlyUser = `serviceAccounts: [bot], user: {trustHeader: true, when: "user.sub == '%s'"}`
	)
	masking := buildPermission("masking", fmt.Sprintf(onlyUser, "user-b"), redacts)
	output := learnFrom(t, buildPolicy(readsGet)+masking, []string{`a get {}`})
	testutil.AssertEqual(t, "user-b's result is redacted", true, explainCall(output.agent, `b get {}`).Redactor != nil)

	output = learnFrom(t, buildPolicy(readsGet)+buildPermission("masking", "serviceAccounts: [bot], suspend: true",
		redacts),
		[]string{`a get {}`})
	testutil.AssertEqual(t, "a suspended role's redactions are kept", 2,
		strings.Count(string(output.text), `"tools":["get"]`))

	output = learnFrom(t, catalogManifest+buildPermission("all", fmt.Sprintf(onlyUser, "user-a"), readsGet)+masking,
		[]string{`a get {}`})
	testutil.AssertEqual(t, "unused grants of exclusive roles", []Grant{
		{Namespace: "team", Permission: "masking", Tool: "get", Action: "read"},
	}, output.Unused)

	output = learnFrom(t, buildPolicy(`rules: [{tools: [get, bare], actions: [read], when: "tool == 'bare'"}]`)+
		buildPermission("trial", "serviceAccounts: [bot, other]",
			`mode: Audit, rules: [{tools: [get], actions: [read], when: "false"}]`),
		[]string{`a bare {}`})
	testutil.AssertEqual(t, "mode Audit lets get through", false, explainCall(output.agent, `a get {}`).Allowed)
}
