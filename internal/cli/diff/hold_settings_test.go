package diff_test

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestChangesOfHoldSettings(t *testing.T) {
	formatRole := func(name, permission, confirmation string) string {
		return fmt.Sprintf("\n---\napiVersion: toolremit.dev/v1alpha1\nkind: AgentRole\nmetadata: {name: %s}\n"+
			"spec: {serviceAccounts: [mailer], user: {trustHeader: true}, permissions: [%s], confirmation: {%s}}",
			name, permission, confirmation)
	}
	short, long := formatRole("a", "own", "ttl: 5m"), formatRole("b", "own", "ttl: 2h")
	for _, c := range []struct{ before, after, expected string }{
		{short, formatRole("a", "own", ""), "wider [crm/mail] an approval through a lasts up to 1h0m0s, not 5m0s"},
		{formatRole("a", "own", ""), short, "narrower [crm/mail] an approval through a lasts only 5m0s, not 1h0m0s"},
		{short, long, "wider [crm/mail] an approval through b lasts up to 2h0m0s, not 5m0s"},
		{short + long, long, "wider [crm/mail] an approval through b lasts up to 2h0m0s, not 5m0s"},
		{
			short, formatRole("a", "own", "ttl: 5m, elicit: true"),
			"wider [crm/mail] may be confirmed in the MCP client's prompt through a",
		},
		{short + long, long + short, ""},
		{short, formatRole("a", "own", "ttl: 5m, wait: 1m"), ""},
		{formatRole("a", "any", "ttl: 5m"), formatRole("a", "any", "ttl: 2h"), ""},
	} {
		var lines []string
		before, after := loadManifests(t, baseManifests+c.before), loadManifests(t, baseManifests+c.after)
		for _, change := range diff.Compare(before, after).Changes {
			lines = append(lines, fmt.Sprint(change.Direction, " ", change.Subjects, " ", change.Detail))
		}
		testutil.AssertEqual(t, c.before+"\nbecomes"+c.after, c.expected, strings.Join(lines, "\n"))
	}
}
