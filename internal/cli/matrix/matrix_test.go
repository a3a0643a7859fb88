package matrix

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/testutil"
)

const basePolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec:
  protocol: Local
  tools: [{name: get, action: read}, {name: purge, action: delete}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: all}
spec: {server: crm, rules: [{tools: ["*"], actions: [read, delete], confirm: None}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [bot], permissions: [all], user: {trustHeader: true}}
---
apiVersion: toolremit.dev/v1alpha1
metadata: {name: extra}
`

// buildCells returns the cells of the role staff for get and purge, with one more object in the policy.
func buildCells(t *testing.T, kind, spec string) (get, purge Cell) {
	t.Helper()
	text := basePolicy + "kind: " + kind + "\nspec: " + spec
	set := testutil.Must(manifest.Load([]string{manifest.Stdin}, strings.NewReader(text), "default"))(t)
	grid := Build(set).BuildGrids()[0]
	column := len(grid.Subjects) - 1
	return grid.Rows[0].Cells[column], grid.Rows[1].Cells[column]
}

func TestGuardrailsMarkOnlyTheGrantsThatTheyCanMatch(t *testing.T) {
	for rule, expected := range map[string][2]string{
		`Deny, when: "action == 'delete'"`:                                    {"read", ""},
		`Deny, when: "action == 'delete' && args.id == 1"`:                    {"read", "delete*"},
		`Deny, when: "has(args.force) && tool == 'purge'"`:                    {"read", "delete*"},
		`Deny, when: "tool == 'purge' && user.?sub.orValue('') == 'alice'"`:   {"read", "delete*"},
		`Deny, when: "tool == 'purge' && 'admin' in user"`:                    {"read", "delete*"},
		`Deny, when: "tool == 'purge' && now.getDayOfWeek() == 0"`:            {"read", "delete*"},
		`Deny, when: "tool == 'purge' || !has(user.sub)"`:                     {"read*", ""},
		`Deny, when: "tool == 'purge' && role.attributes.missing == 1"`:       {"read", ""},
		`Deny, when: "server.name == 'other' && args.id == 1"`:                {"read", "delete"},
		`Confirm, when: "action == 'delete'"`:                                 {"read", "delete (approver)"},
		`Confirm, when: "action != 'read' && 'untrusted' in session.labels"`:  {"read", "delete*"},
		`Confirm, when: "session.labels.exists(label, label == 'untrusted')"`: {"read*", "delete*"},
	} {
		get, purge := buildCells(t, "ToolGuardrail", "{rules: [{effect: "+rule+"}]}")
		testutil.AssertEqual(t, "cells under "+rule, expected, [2]string{get.String(), purge.String()})
	}
}

func TestLimitsOfEveryRoleAreShown(t *testing.T) {
	for spec, expected := range map[string]string{
		`limits: [{calls: 5, window: 1h, tools: ["pur*"]}]`:                 "5 calls in 1h per Agent (role extra)",
		`limits: [{calls: 1, per: Session, tools: [purge]}], suspend: true`: "1 call per Session (role extra)",
		`limits: [{calls: 2, window: 90m, key: user.org, tools: [purge]}], ` +
			`user: {trustHeader: true, when: "user.plan == 'free'"}`: "2 calls in 1h30m per user.org " +
			"(for users who also have the role extra)",
	} {
		get, purge := buildCells(t, "AgentRole", "{serviceAccounts: [bot], "+spec+"}")
		testutil.AssertEqual(t, "cells under "+spec, "read, delete [limit]", get.String()+", "+purge.String())
		testutil.AssertEqual(t, "limits under "+spec, []string{expected}, purge[0].Limits)
	}
}
