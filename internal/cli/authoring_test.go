package cli

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/testutil"
)

const campusPolicyPath = examplesDirectory + "/campus/policy.yaml"

func readText(t testing.TB, path string) string {
	t.Helper()
	return string(testutil.Must(os.ReadFile(path))(t))
}

// writeTempFile writes text to a file in a new temporary directory, and returns its path.
func writeTempFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// replaceInFile returns a file's text with a part replaced, and the line where that starts.
func replaceInFile(t testing.TB, path, old, replacement string) (text string, line int) {
	t.Helper()
	before, after, found := strings.Cut(readText(t, path), old)
	if !found {
		t.Fatalf("%s lacks %q", path, old)
	}
	return before + replacement + after, 1 + strings.Count(before, "\n")
}

func decodeStdout[T any](t testing.TB, o commandResult) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		t.Fatalf("%v in %s", err, o.stdout)
	}
	return value
}

// normalizeColumns makes a table's text independent of its column widths.
func (o commandResult) normalizeColumns() commandResult {
	o.stdout = regexp.MustCompile(`  +`).ReplaceAllString(o.stdout, " | ")
	return o
}

func TestLintReportsPositionOfEachFinding(t *testing.T) {
	for _, c := range []struct{ old, replacement, severity, field string }{
		{
			old:         "bind: user.sub",
			replacement: "bind: 'user.sub +'",
			severity:    "error",
			field:       "spec.rules[0].arguments[student_id].bind",
		},
		{old: "confirm: Approver", replacement: "confrim: Approver", severity: "error", field: "spec.rules[0].confrim"},
		{
			old:         "tools: [get_roster]",
			replacement: "tools: [get_rooster]",
			severity:    "warning",
			field:       "spec.rules[1].tools[0]",
		},
		{
			old:         "[search-courses, read-own-enrollments]",
			replacement: "[search-courses, gone]",
			severity:    "warning",
			field:       "spec.permissions[1]",
		},
	} {
		text, line := replaceInFile(t, campusPolicyPath, c.old, c.replacement)
		findings := decodeStdout[[]lintFinding](t, runRemit(t, text, "lint", "--strict", "-o", "json", "-f", "-").
			expect(t, ExitNo))
		if actual := findings[0]; actual.Line != line || actual.Severity != c.severity || actual.Field != c.field {
			t.Errorf("%s: actual %+v, expected line %d", c.replacement, findings, line)
		}
		runRemit(t, text, "lint", "-").expect(t, map[string]int{"error": ExitNo, "warning": ExitOK}[c.severity],
			c.severity+": ", c.field)
	}
}

func TestLintChecksSecretsThatItIsGiven(t *testing.T) {
	secrets, _ := replaceInFile(t, examplesDirectory+"/campus/credentials.yaml", "send-to: http://registrar",
		"send-to: http://other")
	runRemit(t, secrets, "lint", "--strict", campusPolicyPath, "-").
		expect(t, ExitNo, "must add http://registrar.campus.svc:8080")
	runRemit(t, "", "lint", "--strict", campusPolicyPath).expect(t, ExitOK, "8 objects: 0 errors, 0 warnings")
}

func TestLintWithoutPolicyObjectsIsAnError(t *testing.T) {
	runRemit(t, "", "lint").expect(t, ExitError, "name the files")
	runRemit(t, "", "lint", t.TempDir()).expect(t, ExitError, "found no ToolServer")
	runRemit(t, "", "lint", "missing.yaml").expect(t, ExitError, "missing.yaml")
}

func TestTestReportsFailuresAndCoverage(t *testing.T) {
	path := writeTempFile(t, "tests.yaml", `user: {sub: s1001, role: student}
cases:
- {name: good, tool: get_enrollments, expect: allow}
- {name: "bad <\e[2J>", tool: get_roster, expect: allow}
`)
	report := filepath.Join(t.TempDir(), "report.xml")
	runRemit(t, "", "test", path, "-f", campusPolicyPath, "--junit", report).expect(t, ExitNo,
		`tests.yaml:4: bad <\u001b[2J>`, "got deny (ToolNotAllowed", "rule 0 of cancel-enrollments",
		"1 passed, 1 failed; 1 of 5 rules reached")
	var junit struct {
		Tests    int      `xml:"tests,attr"`
		Failures []string `xml:"testsuite>testcase>failure"`
	}
	err := xml.Unmarshal([]byte(readText(t, report)), &junit)
	if err != nil || junit.Tests != 2 || len(junit.Failures) != 1 {
		t.Errorf("actual %+v and error %v, expected 2 tests and 1 failure", junit, err)
	}
	runRemit(t, "", "test", path, "-f", campusPolicyPath, "--run", "good", "--verbose").
		expect(t, ExitOK, "tests.yaml:3: good")
	runRemit(t, "", "test", path, "-f", campusPolicyPath, "--run", "good", "--fail-on-unreached").expect(t, ExitNo)
}

func TestTestCommandFailsWithoutCasesOrValidPolicy(t *testing.T) {
	denials := writeTempFile(t, "tests.yaml", "cases: [{tool: get_roster, expect: deny}]")
	broken, _ := replaceInFile(t, campusPolicyPath, "bind: user.sub", "bind: '('")
	runRemit(t, broken, "test", denials, "-f", "-").expect(t, ExitError, "arguments[student_id].bind")
	runRemit(t, "", "test", denials).expect(t, ExitError, "found no ToolServer")
	runRemit(t, "", "test", denials, "-f", campusPolicyPath, "--run", "nothing").expect(t, ExitError, "no case's name")
	runRemit(t, "", "test", campusPolicyPath).expect(t, ExitError, "a manifest, not a suite")
	runRemit(t, "", "test", t.TempDir()).expect(t, ExitError, "found no suite")
	runRemit(t, "", "test", filepath.Dir(writeTempFile(t, "t.yaml", "csaes: [{tool: a, expect: deny}]"))).
		expect(t, ExitError, `did you mean "cases"?`)
}

func TestCanIExplainsLevelByLevel(t *testing.T) {
	runCanI := func(role string, args ...string) commandResult {
		return runRemit(t, "", append([]string{
			"can-i", "-f", campusPolicyPath, "--user", "s1001", "--claim", "role=" + role,
		}, args...)...).normalizeColumns()
	}
	runCanI("student", "get_enrollments").expect(t, ExitOK, "yes\n", `{"student_id":"s1001"}`, "credential | secret")
	runCanI("student", "get_enrollments", "student_id=s1002").expect(t, ExitNo, "students may only read their own",
		"student/read-own-enrollments/0 | ok | ok | ok | ok | NO | - | argument student_id",
		"admin/read-student-records/0 | NO | - |")
	runCanI("admin", "cancel_enrollment", "student_id=1", "course_id=true").
		expect(t, ExitOK, "once confirmed by the approver", `{"course_id":"true","student_id":"1"}`)
	runCanI("student", "search_courses", "--args", `{"query":1}`).expect(t, ExitNo, "InvalidArguments")
	runCanI("student", "get_enrolments").expect(t, ExitNo, `did you mean "get_enrollments"?`)
	runCanI("student", "get_roster", "--agent", "campus/other").
		expect(t, ExitNo, "no AgentRole is in force for campus/other")
	runCanI("student", "get_roster", "--agent", "asistant").expect(t, ExitNo, `did you mean "assistant"?`)
	runCanI("student", "get_roster", "--args", `{"a":1,"a":2}`).expect(t, ExitError, "--args")
	runCanI("student", "get_roster", "--server", "registar").expect(t, ExitError, `did you mean "registrar"?`)

	actual := decodeStdout[canIResult](t,
		runRemit(t, "", "can-i", "send_email", `to=["a@example.org"]`, "subject=s", "body=b", "--label", "untrusted",
			"--user", `{"email":"u@example.com"}`, "-f", examplesDirectory+"/untrusted-content", "-o", "json").
			expect(t, ExitOK))
	if actual.Verdict != "hold" || actual.Server != "mail" || actual.Rule != "employee/send-mail/2" ||
		len(actual.Rules) != 3 || len(actual.Limits) != 1 {
		t.Errorf("actual %+v, expected a hold by employee/send-mail/2 on mail, with 3 rules and 1 limit", actual)
	}
}

func TestCanIReadsValuesByTheSchema(t *testing.T) {
	text := strings.Replace(wideCRM, "{site_id: {type: string}, lead_id: {type: string}}",
		`{a: {type: [string, "null"]}, b: {anyOf: [{type: string}, {type: "null"}]}, c: {type: [string, `+
			`integer]}, d: {}}`, 1)
	runRemit(t, text, "can-i", "get_lead", "a=12", "b=null", "c=12", "d=[1]", "--user", "user-1", "-f", "-").
		expect(t, ExitOK, `{"a":"12","b":null,"c":12,"d":[1]}`)
}

const guardrailManifest = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: careful}
spec:
  rules:
  - {when: "action == 'delete'", effect: Deny}
  - {when: "tool == 'get_roster'", effect: Confirm}
  - {when: "!has(user.role)", effect: Deny}
  - {when: "tool == 'search_courses' && args.query == 'x'", effect: Deny}
`

func TestMatrix(t *testing.T) {
	runRemit(t, "", "matrix", "-f", campusPolicyPath, "-n", "campus").normalizeColumns().
		expect(t, ExitOK, "campus/assistant", "admin | instructor | student",
			"get_enrollments | read | read | read*\n", "get_roster | read | read | -\n",
			"cancel_enrollment | delete (approver) | - | -\n")
	runRemit(t, guardrailManifest, "matrix", "-f", campusPolicyPath, "-f", "-").normalizeColumns().expect(t, ExitOK,
		"search_courses | read* [limit] | read* [limit] | read* [limit]\n",
		"get_roster | read* (approver) | read* (approver) | -\n", "cancel_enrollment | - | - | -\n")
	runRemit(t, guardrailManifest, "who-can", "search_courses", "-f", campusPolicyPath, "-f", "-").expect(t, ExitOK,
		"guardrail careful denies when tool == 'search_courses' && args.query == 'x'; "+
			"at most 3 calls in 1m per User (role student)")
	suspended, _ := replaceInFile(t, campusPolicyPath, "  permissions: [search-courses, read-own-enrollments]",
		"  suspend: true")
	m := decodeStdout[matrix.Matrix](t, runRemit(t, suspended, "matrix", "-f", "-", "-o", "json"))
	if len(m.Subjects) != 2 || len(m.Tools) != 4 || len(m.Grants) != 7 {
		t.Errorf("actual %+v, expected 2 subjects, 4 tools and 7 grants", m)
	}
	resources, _ := replaceInFile(t, campusPolicyPath, "  rules:\n  - tools: [search_courses]",
		"  mcp: {resources: ['docs://public/**'], prompts: [\"a\\e[2J\"]}\n  rules:\n  - tools: [search_courses]")
	runRemit(t, resources, "matrix", "-f", "-", "-o", "wide").
		expect(t, ExitOK, "uri in docs://public/**", `name in a\u001b[2J`)
}

func TestWideMatrixIsSplit(t *testing.T) {
	text := readText(t, campusPolicyPath) + `---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: search},
  spec: {serviceAccounts: [b, c, d, e, f, g, h], permissions: [search-courses]}}`
	runRemit(t, text, "matrix", "-f", "-").normalizeColumns().
		expect(t, ExitOK, "get_roster | read | read | - | - | - | - | - | -\n",
			"default/g | default/h\nSERVER | TOOL \\ ROLE | search | search\nregistrar | search_courses | "+
				"read | read\n\n")
}

func TestWhoCan(t *testing.T) {
	runRemit(t, "", "who-can", "get_enrollments", "-f", campusPolicyPath).
		expect(t, ExitOK, "student_id = user.sub", "user.role == 'instructor'")
	grants := decodeStdout[[]matrix.Grant](t,
		runRemit(t, "", "who-can", "*", "--action", "delete", "-f", campusPolicyPath, "-o", "json").expect(t, ExitOK))
	if len(grants) != 1 || grants[0].Subject.Role != "admin" || grants[0].Permission != "cancel-enrollments" {
		t.Errorf("actual %+v, expected only cancel-enrollments through admin", grants)
	}
	runRemit(t, guardrailManifest, "who-can", "cancel_enrollment", "-f", campusPolicyPath, "-f", "-").
		expect(t, ExitNo, "Nobody")
	runRemit(t, "", "who-can", "*", "--agent", "asistant", "-f", campusPolicyPath).
		expect(t, ExitError, `did you mean "assistant"?`)
	runRemit(t, "", "who-can", "get_rooster", "-f", campusPolicyPath).expect(t, ExitError, `did you mean "get_roster"?`)
}

func TestCompletionUsesPolicy(t *testing.T) {
	for args, expected := range map[string][]string{
		"can-i ":            {"cancel_enrollment", "get_enrollments", "get_roster", "search_courses", ":4"},
		"who-can --server ": {"registrar", ":4"},
		"matrix --agent ":   {"assistant", ":4"},
	} {
		command, rest, _ := strings.Cut(args, " ")
		result := runProgram(t, "kubectl_complete-remit", "",
			append([]string{command, "-f", campusPolicyPath}, strings.Split(rest, " ")...)...)
		testutil.AssertEqual(t, "completions of "+args, expected, strings.Fields(result.stdout))
	}
}
