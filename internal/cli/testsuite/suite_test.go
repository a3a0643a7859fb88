package testsuite

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

const notesManifest = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: MCP
  url: http://notes.example.com/mcp
  tools:
  - {name: read, action: read, sessionLabels: [seen]}
  - {name: erase, action: delete}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: notes}
spec:
  server: notes
  mcp: {resources: ["notes://public/**"], prompts: [summary]}
  rules:
  - {tools: [read], actions: [read], arguments: {owner: {bind: user.sub}}, redact: {fields: [pin]}}
  - {tools: [erase], actions: [delete], when: "now.getHours() < 17"}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec:
  serviceAccounts: [bot]
  user: {jwt: {issuer: "https://id.example.com", audiences: [notes]}}
  permissions: [notes]
  limits: [{calls: 2, window: 1m}]
`

func parseText(text string) ([]*Suite, error) {
	return Parse(manifest.File{Name: "t.yaml", Data: []byte(text)})
}

func newRunner(t *testing.T) *Runner {
	t.Helper()
	set, err := manifest.Parse([]manifest.File{{Name: "p.yaml", Data: []byte(notesManifest)}}, "team")
	testutil.RequireNoError(t, err)
	return NewRunner(set, "team")
}

func runCase(t *testing.T, runner *Runner, testCase string) Result {
	t.Helper()
	suites, err := parseText("user: {sub: user-1}\ncases:\n- {" + testCase + "}")
	testutil.RequireNoError(t, err)
	return runner.Run(t.Context(), &suites[0].Cases[0])
}

func TestCasesThatPass(t *testing.T) {
	runner := newRunner(t)
	for _, testCase := range []string{
		`tool: read, repeat: 2, expect: {verdict: allow, rule: staff/notes/0, arguments: {owner: user-1}, ` +
			`labels: [seen]}`,
		`tool: read, result: {pin: 1234, n: 1.0}, expect: {verdict: allow, result: {pin: "[REDACTED]", n: 1.0}}`,
		`tool: read, unverified: true, expect: {verdict: deny, reason: Unauthenticated}`,
		`tool: read, user: {sub: user-1, iss: "https://other.example.com"}, expect: deny`,
		`tool: read, user: {sub: user-1, aud: [other]}, expect: deny`,
		`tool: read, user: {sub: user-1, iss: "https://id.example.com", aud: [other, notes]}, expect: allow`,
		`tool: read, user: {sub: 9007199254740993}, arguments: {owner: 9007199254740992}, expect: deny`,
		`resource: "notes://public/a", expect: allow`,
		`prompt: other, expect: deny`,
		`tool: erase, now: 2026-01-05T18:00:00Z, expect: deny`,
		`steps: [{tool: erase, expect: hold}, {wait: 6h}, {tool: erase, expect: deny}]`,
		`steps: [{tool: erase, expect: hold}, {confirm: approve}, {tool: erase, expect: allow}, {tool: erase, ` +
			`expect: hold}]`,
		`steps: [{tool: read, repeat: 2, expect: allow}, {tool: read, expect: {verdict: deny, ` +
			`reason: RateLimited}}, {wait: 2m}, {tool: read, expect: allow}]`,
	} {
		if result := runCase(t, runner, testCase); !result.Passed {
			t.Errorf("%s: %q, expected no failures", testCase, result.Failures)
		}
	}
}

func TestEachExpectationCanFail(t *testing.T) {
	runner := newRunner(t)
	for _, c := range []struct{ testCase, expected string }{
		{
			`tool: read, expect: deny`,
			"got allow (by rule staff/notes/0), want deny",
		},
		{
			`tool: erase, expect: allow`,
			"got hold (rule staff/notes/1, confirm: Approver), want allow",
		},
		{
			`tool: read, arguments: {owner: x}, expect: allow`,
			"rule staff/notes/0 stops at the resource level: argument owner",
		},
		{
			`tool: other, expect: {verdict: deny, reason: RateLimited}`,
			"reason: got ToolNotAllowed",
		},
		{
			`tool: other, expect: {verdict: deny, message: never said}`,
			"does not contain",
		},
		{
			`tool: read, expect: {verdict: allow, rule: staff/notes/1}`,
			"rule: got staff/notes/0",
		},
		{
			`tool: erase, expect: {verdict: hold, confirm: User}`,
			"confirm: got Approver",
		},
		{
			`tool: read, expect: {verdict: allow, arguments: {}}`,
			`arguments: got {"owner":"user-1"}, want {}`,
		},
		{
			`tool: read, expect: {verdict: allow, labels: []}`,
			"labels: got [seen]",
		},
		{
			`tool: read, result: {pin: 1}, expect: {verdict: allow, result: {pin: 1}}`,
			`result: got {"pin":"[REDACTED]"}`,
		},
		{
			`tool: read, repeat: 3, expect: allow`,
			"call 3 of 3: got deny (RateLimited",
		},
		{
			`steps: [{tool: read, expect: allow}, {confirm: approve}]`,
			"step 2 (line 3): no call is held",
		},
		{
			`server: nots, tool: read, expect: deny`,
			`did you mean "notes"?`,
		},
	} {
		result := runCase(t, runner, c.testCase)
		if result.Passed || !strings.Contains(strings.Join(result.Failures, "\n"), c.expected) {
			t.Errorf("%s: got %q, expected %s", c.testCase, result.Failures, c.expected)
		}
	}
}

func TestCoverageCountsOnlyRulesThatAllowed(t *testing.T) {
	runner := newRunner(t)
	runCase(t, runner, `tool: read, expect: allow`)
	runCase(t, runner, `tool: erase, user: null, expect: deny`)
	total, unreached := ComputeCoverage([]*Runner{runner, newRunner(t)})
	testutil.AssertEqual(t, "rule count", 2, total)
	expected := []Rule{{File: "p.yaml", Line: 20, Permission: "notes", Index: 1, Tools: []string{"erase"}}}
	testutil.AssertEqual(t, "unreached rules", expected, unreached)
}

func TestMalformedSuitesAreRejected(t *testing.T) {
	aliasBomb := []byte("anchors:\n- &a0 [x, x]\n")
	for i := range 40 {
		aliasBomb = fmt.Appendf(aliasBomb, "- &a%d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, expected := range map[string]string{
		"":                                  "t.yaml:1: the suite has no cases",
		"cases: []":                         "the suite has no cases",
		"Cases: [{}]":                       `did you mean "cases"?`,
		"cases:\n- tool: a\n  expct: x":     `t.yaml:3: a case has no field "expct"; did you mean "expect"?`,
		"cases:\n- {tool: a}":               "t.yaml:2: expect is required",
		"cases: [{tool: a, expect: Allow}]": `did you mean "allow"?`,
		"cases: [{tool: a, expect: }]":      "verdict must be text",
		"cases: [{tool: a, expect: {reason: RateLimited}}]":          "expect needs a verdict",
		"cases: [{tool: a, expect: deny, expect: allow}]":            `"expect" is given twice`,
		"cases: [{steps: [{wait: 1m}]}]":                             "the case makes no call",
		"cases: [{tool: a, expect: deny, steps: []}]":                "not both",
		"cases: [{steps: [{wait: 1m, tool: a, expect: deny}]}]":      "a step of their own",
		"cases: [{steps: [{wait: 1d}]}]":                             "wait must be a positive duration",
		"cases: [{tool: a, repeat: 0, expect: deny}]":                "repeat must be",
		"cases: [{tool: a, arguments: {country: no}, expect: deny}]": "quote it",
		"cases: [{tool: a, arguments: {zip: 01234}, expect: deny}]":  "01234 is no JSON number",
		"cases:\n- a: b: c":                   "t.yaml:2: not valid YAML",
		"user: &u {a: *u}\ncases: []":         "nested too deeply",
		"user: &u {<<: *u}\ncases: []":        "nested too deeply",
		string(aliasBomb) + "user: {a: *a40}": "aliases expand too far",
	} {
		if _, err := parseText(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %s", text, err, expected)
		}
	}
}

func FuzzWriteParseRoundTrip(f *testing.F) {
	f.Add(
		`{"no":"no","n":[1.0,1e3,-0,123456789012345678901234567890],"<<":{"":null},"t":"true","d":"2026-01-05",` +
			`"s":"a\n\u0000\u202e: #","null":"null"}`,
	)
	f.Add(`{"huge":1e999}`)
	f.Fuzz(func(t *testing.T, text string) {
		arguments, err := strictjson.DecodeObject([]byte(text))
		if err != nil || len(arguments) == 0 {
			return
		}
		step := Step{
			Agent:  "team/bot",
			Call:   policy.Call{Server: "s", Name: "t", Arguments: arguments},
			Expect: &Expect{Verdict: audit.Allow},
		}
		var written bytes.Buffer
		testutil.RequireNoError(t, Write(&written, []Case{{Name: "case", Steps: []Step{step}}}))
		suites, err := parseText(written.String())
		if err != nil || !reflect.DeepEqual(suites[0].Cases[0].Steps[0].Call, step.Call) {
			t.Fatalf("round trip of %s failed with error %v, expected the call %+v", &written, err, step.Call)
		}
	})
}
