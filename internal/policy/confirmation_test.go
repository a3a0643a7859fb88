package policy_test

import (
	"fmt"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func formatConfirmationManifests(roleFields string) string {
	return `
server crm: {protocol: MCP, url: "http://crm.sales.svc/mcp", tools: [
  {name: send, action: write, inputSchema: {type: object}}, {name: erase, action: delete, inputSchema: {type: object}}]}
permission send: {server: crm, rules: [{tools: [send], actions: [write], confirm: User}]}
permission erase: {server: crm, rules: [{tools: [erase], actions: [delete]}]}
role other: {serviceAccounts: [bot], permissions: [erase]}
role staff: {serviceAccounts: [bot], ` + roleFields + `}`
}

func TestHoldSettingsAreThoseOfTheAllowingRole(t *testing.T) {
	p := compilePolicy(t, formatConfirmationManifests(
		"permissions: [send], confirmation: {wait: 2m, elicit: true, ttl: 24h}"))
	for tool, expected := range map[string]policy.HoldSettings{
		"send":  {Wait: 2 * time.Minute, TTL: 24 * time.Hour, Elicit: true},
		"erase": {TTL: time.Hour},
	} {
		decision := p.Decide(&policy.Caller{}, policy.Call{Server: "crm", Name: tool})
		testutil.AssertEqual(t, tool, expected, p.GetHoldSettings(&decision))
	}
}

func TestConfirmationProblems(t *testing.T) {
	for _, c := range []struct {
		permissions, confirmation, field string
		severity                         policy.Severity
	}{
		{"send", "ttl: 9s", ".ttl", policy.Invalid},
		{"send", "ttl: 169h", ".ttl", policy.Invalid},
		{"send", "wait: 0s", ".wait", policy.Invalid},
		{"send", "wait: 2h", ".wait", policy.Ineffective},
		{"erase", "elicit: true", ".elicit", policy.Ineffective},
		{"", "wait: 1m", "", policy.Ineffective},
	} {
		roleFields := fmt.Sprintf("permissions: [%s], confirmation: {%s}", c.permissions, c.confirmation)
		problems := listProblems(parseObjects(t, formatConfirmationManifests(roleFields)))
		for i := range problems {
			problems[i].Message = ""
		}
		expected := []policy.Problem{{Field: "spec.confirmation" + c.field, Severity: c.severity}}
		testutil.AssertEqual(t, roleFields, expected, problems)
	}
}
