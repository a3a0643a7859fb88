package cli

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

const budgetPolicy = oneCallPolicy + `---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: llm}
spec: {protocol: Anthropic, url: "http://127.0.0.1:1"}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: llm}
spec: {server: llm, limits: [{tokens: 100, window: 1h, per: Namespace}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: llm}
spec: {serviceAccounts: [bot, second], permissions: [llm]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: spend}
spec: {limits: [{amount: "args.?price.orValue(0)", maximum: 99.95, window: 24h}]}
`

func formatModelCall(call, agent string) string {
	return `{"type":"decision","time":"2027-01-01T00:00:00Z","call":"` + call + `","agent":"default/` + agent +
		`","server":"llm","tool":"large","kind":"model","action":"read","decision":"allow"}` + "\n" +
		`{"type":"result","call":"` + call + `","outcome":"ok","usage":{"inputTokens":90,"outputTokens":10}}` + "\n"
}

func TestReplayCountsTheTokensOfANamespace(t *testing.T) {
	records := formatModelCall("first", "bot") + formatModelCall("second", "second")
	runRemit(t, records, "replay", "-f", writeTempFile(t, "policy.yaml", budgetPolicy)).
		expect(t, ExitOK, "2 calls replayed: 1 unchanged, 1 narrower, 0 wider", "RateLimited")
}

func TestLearnIgnoresModelCalls(t *testing.T) {
	path := writeTempFile(t, "policy.yaml", budgetPolicy)
	toolCall := formatDecision("tool", `"tool":"get","action":"read","decision":"allow"`)
	testutil.AssertEqual(t, "result", runRemit(t, toolCall, "learn", "-f", path).expect(t, ExitOK).stdout,
		runRemit(t, toolCall+formatModelCall("model", "second"), "learn", "-f", path).expect(t, ExitOK).stdout)
}

func TestPolicyCommandsSupportBudgets(t *testing.T) {
	path := writeTempFile(t, "policy.yaml", budgetPolicy)
	runRemit(t, "", "matrix", "-f", path, "-o", "json").expect(t, ExitOK,
		`100 tokens in 1h per Namespace (ToolPermission \"llm\")`,
		`99.95 of args.?price.orValue(0) in 24h per Agent (ToolGuardrail \"spend\")`)
	runRemit(t, "", "diff", path, path).expect(t, ExitOK)
	for old, wider := range map[string]string{
		"tokens: 100": "tokens: 101", "per: Namespace": "per: Agent", "99.95": "99.96", "args.?price": "args.?cost",
	} {
		changed := writeTempFile(t, "changed.yaml", strings.Replace(budgetPolicy, old, wider, 1))
		runRemit(t, "", "diff", path, changed).expect(t, ExitOK, "no longer holds for every call that it did")
	}
	suite := writeTempFile(t, "budget.test.yaml", `
server: llm
cases:
- steps:
  - {agent: default/bot, model: large, tokens: 60, repeat: 2, expect: allow}
  - {agent: default/second, model: large, expect: {verdict: deny, reason: RateLimited}}
  - {wait: 1h}
  - {agent: default/second, model: large, expect: allow}
`)
	runRemit(t, "", "test", suite, "-f", path).expect(t, ExitOK)
}

func TestAuditTotals(t *testing.T) {
	trail := newTrailFixture(t)
	trail.recordCall("=ann", `{}`)
	denied := trail.newDecision("bob", `{}`)
	denied.Decision = audit.Deny
	model := trail.newDecision("bob", "")
	model.Server, model.Tool, model.Kind = "llm", "large", audit.KindModel
	result := &audit.Record{
		Type: audit.TypeResult, Time: model.Time, Call: model.Call,
		Usage: &audit.Usage{InputTokens: 90, OutputTokens: 7},
	}
	for _, record := range []*audit.Record{denied, model, result} {
		testutil.RequireNoError(t, trail.agent.Record(record))
	}
	for groupBy, expected := range map[string]string{
		"agent": "sales/bot,3,1,90,7,97\n", "user": "bob,2,1,90,7,97\n'=ann,1,0,0,0,0\n",
		"tool": "crm/refund,2,1,0,0,0\n", "model": "llm/large,1,0,90,7,97\n",
	} {
		testutil.AssertEqual(t, groupBy, groupBy+",calls,denials,inputTokens,outputTokens,tokens\n"+expected,
			trail.runRemit("audit", "--by", groupBy, "-o", "csv").expect(t, ExitOK).stdout)
	}
	trail.runRemit("audit", "--by", "model").normalizeColumns().expect(t, ExitOK, "llm/large | 1 | 0 | 90 | 7 | 97")
	trail.runRemit("audit", "--by", "model", "-o", "json").expect(t, ExitOK, `"name": "llm/large"`, `"tokens": 97`)
}
