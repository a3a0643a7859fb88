package cli

import (
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestAuditFiltersAcceptPrintedValues(t *testing.T) {
	fixture := newTrailFixture(t)
	for _, call := range []struct{ server, tool, user, session string }{
		{server: "github", tool: "list_issues", user: "CORP\\tom", session: "chat-1"},
		{server: "gitlab", tool: "list_issues", user: "a\u202eb", session: "chat-2"},
		{server: "docs", tool: "resources/read", user: `literal\u202e`, session: "chat\t3"},
		{server: "", tool: "db.example:5432", user: "user-*", session: "chat-4"},
		{server: "model", tool: "", user: "user-5", session: "chat-5"},
	} {
		record := fixture.newDecision(call.user, `{}`)
		record.Server = call.server
		record.Tool = call.tool
		record.Session = call.session
		testutil.RequireNoError(fixture, fixture.agent.Record(record))
	}
	rows := strings.Split(strings.TrimSpace(fixture.runRemit("audit", "-o", "wide").stdout), "\n")[1:]
	if len(rows) != 5 {
		t.Fatalf("actual rows %q, expected 5", rows)
	}
	separator := regexp.MustCompile(` {3,}`)
	for _, row := range rows {
		cells := separator.Split(row, -1)
		for flag, index := range map[string]int{"--user": 2, "--session": 3, "--tool": 4, "--call": 7} {
			output := fixture.runRemit("audit", "-o", "json", "--agent", cells[1], flag, cells[index]).
				expect(t, ExitOK).stdout
			if strings.Count(output, "\n") != 1 || !strings.Contains(output, cells[7]) {
				t.Errorf("%s %s printed %q, expected only %s", flag, cells[index], output, cells[7])
			}
		}
	}
	for tool, expected := range map[string]int{
		"list_issues":          2,
		"resources/read":       1,
		"github / list_issues": 1,
		"github/other":         0,
	} {
		output := fixture.runRemit("audit", "-o", "json", "--tool", tool).expect(t, ExitOK).stdout
		testutil.AssertEqual(t, "calls printed by --tool "+tool, expected, strings.Count(output, "\n"))
	}
}

func TestAuditRejectsFiltersThatCannotMatch(t *testing.T) {
	fixture := newTrailFixture(t)
	fixture.recordCall(strings.Repeat("u", 60), `{}`)
	for flags, expected := range map[string]string{
		"--user " + strings.Repeat("u", maxCellWidth-1) + "…": "-o wide",
		"--session -":                           "empty value",
		"--tool ref*":                           "no wildcard",
		"--server crm/refund":                   "give SERVER/TOOL as the tool",
		"--user '-2":                            "CSV",
		"--user=":                               "--user must not be empty",
		"--since 2027-01-02 --until 2027-01-01": "since must be earlier than until",
	} {
		fixture.runRemit(strings.Fields("audit "+flags)...).expect(t, ExitError, expected)
	}
}
