package cli

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/csv"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// trailFixture is a --state directory that a proxy has open.
type trailFixture struct {
	*testing.T
	dir       string
	agent     *store.Agent
	callCount int
}

func newTrailFixture(t *testing.T) *trailFixture {
	fixture := &trailFixture{T: t, dir: t.TempDir()}
	store := testutil.Must(store.Open(t.Context(), store.Config{Dir: fixture.dir}))(fixture)
	t.Cleanup(func() { _ = store.Close() })
	fixture.agent = store.ForAgent(policy.Agent{Namespace: "sales", ServiceAccount: "bot"})
	return fixture
}

func (fixture *trailFixture) runRemit(args ...string) commandResult {
	return runRemit(fixture, "", append(args, "--state", fixture.dir)...)
}

func (fixture *trailFixture) newDecision(user, arguments string) *audit.Record {
	fixture.callCount++
	return &audit.Record{
		Type:      audit.TypeDecision,
		Time:      time.Date(2027, 1, 1, 0, fixture.callCount, 0, 0, time.UTC),
		Call:      fmt.Sprint("call-", fixture.callCount),
		User:      user,
		Session:   "chat-1",
		Server:    "crm",
		Tool:      "refund",
		Action:    "write",
		Arguments: []byte(arguments),
		Decision:  audit.Allow,
	}
}

func (fixture *trailFixture) recordCall(user, arguments string) {
	d := fixture.newDecision(user, arguments)
	d.HeaderClaims = []byte("{\"a\":\t1}")
	testutil.RequireNoError(fixture, fixture.agent.Record(d))
	testutil.RequireNoError(fixture, fixture.agent.Record(&audit.Record{
		Type:       audit.TypeResult,
		Time:       d.Time,
		Call:       d.Call,
		Outcome:    audit.OutcomeOK,
		Result:     []byte("{\"a\":\t1}"),
		DurationMs: 12,
	}))
}

func TestAuditFilters(t *testing.T) {
	fixture := newTrailFixture(t)
	for n := range 1100 {
		fixture.recordCall(fmt.Sprint("user-", n%2), `{}`)
	}
	denied := fixture.newDecision("", `{}`)
	denied.Decision = audit.Deny
	denied.Reason = "ToolNotAllowed"
	denied.Tool = "purge"
	denied.Session = "chat-2"
	testutil.RequireNoError(fixture, fixture.agent.Record(denied))
	for flags, expected := range map[string]int{
		"":                                  2201,
		"--tail 1050":                       2099,
		"--tail 0":                          0,
		"--user user-1":                     1100,
		"--verdict deny":                    1,
		"--tool purge":                      1,
		"--session chat-2":                  1,
		"--call call-7":                     2,
		"--agent bot --server crm --tail 2": 3,
		"--agent hr/bot":                    0,
		"-n hr":                             0,
		"--since 2027-01-01T01:00:00+01:00 --until 2027-01-01T00:03:00Z": 4,
		"--until 2027-01-01": 0,
	} {
		output := fixture.runRemit(strings.Fields("audit -o json "+flags)...).expect(t, ExitOK).stdout
		testutil.AssertEqual(t, "records printed with "+flags, expected, strings.Count(output, "\n"))
	}
	fixture.runRemit("audit").expect(t, ExitOK, "These are the last 100 calls")
	const table = `TIME                   AGENT       USER     SESSION   TOOL         VERDICT   DETAIL
2027-01-01T18:20:00Z   sales/bot   user-1   chat-1    crm/refund   allow     ok 12ms
2027-01-01T18:21:00Z   sales/bot   -        chat-2    crm/purge    deny      ToolNotAllowed
`
	testutil.AssertEqual(t, "table", table, fixture.runRemit("audit", "--tail=2").stdout)
	fixture.runRemit("audit", "--verdict", "denied").expect(t, ExitError, "must be allow, deny or hold")
	fixture.runRemit("audit", "--since", "yesterday").expect(t, ExitError, "7d ago")
	runRemit(t, "", "audit", "--state", filepath.Join(fixture.dir, "typo")).expect(t, ExitError, "typo has no ledger")
}

func TestAuditEscapesUntrustedText(t *testing.T) {
	fixture := newTrailFixture(t)
	cells := map[string]string{
		"=1+1":               "'=1+1",
		" @SUM(A1)":          "' @SUM(A1)",
		"-2":                 "'-2",
		"\t+1":               `\t+1`,
		"a;=1":               "a;'=1",
		"＝1":                 "'＝1",
		"a,\"b\"\r\nc":       `a,"b"\r\nc`,
		"\x1b[2J\u202e":      `\u001b[2J\u202e`,
		"user-1@example.com": "user-1@example.com",
	}
	var users []string
	for user := range cells {
		users = append(users, user)
		fixture.recordCall(user, "{\"text\":\"\u009b\u202e\"}")
	}
	rows := testutil.Must(csv.NewReader(strings.NewReader(fixture.runRemit("audit", "-o", "csv").stdout)).
		ReadAll())(fixture)
	lines := strings.Split(fixture.runRemit("audit", "-o", "json").stdout, "\n")
	for i, user := range users {
		decision := testutil.Must(audit.Parse([]byte(lines[2*i])))(fixture)
		_, err := audit.Parse([]byte(lines[2*i+1]))
		testutil.RequireNoError(fixture, err)
		if rows[i+1][3] != cells[user] || decision.User != user {
			t.Errorf("%q is %q in CSV and %q in JSON, expected %q in CSV and no change in JSON",
				user, rows[i+1][3], decision.User, cells[user])
		}
	}
	for _, format := range []string{"table", "wide", "json", "csv"} {
		out := fixture.runRemit("audit", "-o", format).expect(t, ExitOK).stdout
		if strings.ContainsAny(out, "\x1b\u009b\u202e\r\t") {
			t.Errorf("-o %s prints %q, expected no control characters", format, out)
		}
	}
}

func TestAuditFollows(t *testing.T) {
	fixture := newTrailFixture(t)
	fixture.recordCall("user-1", `{}`)
	ctx, interrupt := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	exit := make(chan int)
	go func() {
		code := Run(ctx, []string{
			"remit", "audit", "--state", fixture.dir, "--follow", "--user", "user-1", "-o", "json",
		}, genericiooptions.IOStreams{Out: out, ErrOut: out})
		out.Close()
		exit <- code
	}()
	lines := bufio.NewScanner(printed)
	for _, call := range []string{"call-1", "call-3", "call-5"} {
		for _, kind := range []string{audit.TypeDecision, audit.TypeResult} {
			lines.Scan()
			if record, err := audit.Parse(lines.Bytes()); err != nil || record.Type != kind || record.Call != call {
				t.Fatalf("actual %s, expected the %s of %s", lines.Text(), kind, call)
			}
		}
		fixture.recordCall("user-2", `{}`)
		fixture.recordCall("user-1", `{}`)
	}
	interrupt()
	_, _ = io.Copy(io.Discard, printed)
	if <-exit != ExitOK {
		t.Error("audit --follow exited with a nonzero code after an interrupt, expected ExitOK")
	}
}

func TestAuditVerify(t *testing.T) {
	fixture := newTrailFixture(t)
	fixture.recordCall("user-1", `{}`)
	fixture.runRemit("audit", "verify").expect(t, ExitOK, "sales: intact (records checked: 2,")
	db := testutil.Must(sql.Open("sqlite", filepath.Join(fixture.dir, "ledger.db")))(fixture)
	defer db.Close()
	_, err := db.Exec(`UPDATE records SET body = replace(body, 'user-1', 'user-2') WHERE kind = 0`)
	testutil.RequireNoError(fixture, err)
	fixture.runRemit("audit", "verify").expect(t, ExitNo, "NOT intact", "edited: record 1 (call call-1) was changed")
	fixture.runRemit("audit", "verify", "-o", "json", "--sidecars-since", "1h").expect(t, ExitNo, `"fault": "edited"`)
}

func TestTrailsWithSameNamespaceShowUID(t *testing.T) {
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	(&app{IOStreams: streams}).printReports([]store.Report{
		{Namespace: "hr", NamespaceUID: "0", Records: 1},
		{Namespace: "sales", NamespaceUID: "1", Records: 1},
		{Namespace: "sales", NamespaceUID: "2"},
	})
	commandResult{stdout: out.String()}.expect(t, ExitOK, "hr: intact", "sales (UID 1): intact", "sales (UID 2): empty")
}

func TestResolvingHeldCalls(t *testing.T) {
	fixture := newTrailFixture(t)
	padding := strings.Repeat("harmless ", 1000)
	admitCall := func(expected policy.Reason) string {
		t.Helper()
		verdicts, err := fixture.agent.Admit(t.Context(), []ledgerapi.Admission{{Confirm: v1alpha1.ConfirmApprover,
			Record: fixture.newDecision("user-1\n  Tool: read",
				`{"sql":"`+padding+"\u202e"+`\u001b[8mDROP","n":12345678901234567890}`)}})
		testutil.RequireNoError(fixture, err)
		if verdicts[0].Reason != expected {
			t.Fatalf("actual %+v, expected %q", verdicts[0], expected)
		}
		return verdicts[0].Confirmation
	}
	fixture.runRemit("approvals").expect(t, ExitOK, "No call waits")
	fixture.runRemit("approvals", "-o", "json").expect(t, ExitOK, "[]")
	id := admitCall(policy.ConfirmationRequired)
	expectedTexts := []string{
		id, `"sql": "` + padding + `\u202e\u001b[8mDROP"`, `"n": 12345678901234567890`, `user-1\n  Tool: read`,
	}
	fixture.runRemit("approvals").expect(t, ExitOK, expectedTexts...)
	runRemit(t, "", "__complete", "approve", "--state", fixture.dir, "").expect(t, ExitOK, id)
	fixture.runRemit("approve", id, "-n", "hr").expect(t, ExitError, "no call with the id")
	fixture.runRemit("approve", id).expect(t, ExitOK, append(expectedTexts, "Approved "+id)...)
	fixture.runRemit("deny", id).expect(t, ExitError, "already answered by local:")
	admitCall("")
	fixture.runRemit("deny", admitCall(policy.ConfirmationRequired)).expect(t, ExitOK, "Denied hold-")
	admitCall(policy.ConfirmationDenied)
	fixture.runRemit("approvals").expect(t, ExitOK, "No call waits")
	fixture.runRemit("approvals", "--answered").expect(t, ExitOK, "Spent (answered by", "Denied (answered by")
}
