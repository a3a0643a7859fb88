package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

const oneCallPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec: {protocol: MCP, url: "http://127.0.0.1:1", tools: [{name: get, action: read}, {name: put, action: write}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: crm}
spec: {server: crm, rules: [{tools: ["*"], actions: [read, write]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bot}
spec: {serviceAccounts: [bot], permissions: [crm], limits: [{calls: 1, window: 1h}]}
`

func replayUnderOneCallLimit(t *testing.T, records string) commandResult {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(oneCallPolicy), 0o600))
	return runRemit(t, records, "replay", "-f", path, "--fail-on-change", "-o", "json")
}

func formatDecision(call, members string) string {
	return fmt.Sprintf(
		`{"type":"decision","time":"2027-01-01T00:00:00Z","call":%q,"agent":"default/bot","server":"crm",`+
			`"arguments":{},%s}`+"\n", call, members)
}

func TestReplayRefundsCallsThatWereNotSent(t *testing.T) {
	const read = `"tool":"get","action":"read","decision":"allow"`
	const write = `"tool":"put","action":"write","confirmation":"hold-1",`
	const notSent = `{"type":"result","call":"first","outcome":"error","notSent":true}` + "\n"
	const sent = `{"type":"result","call":"first","outcome":"error"}` + "\n"
	for _, first := range []string{
		formatDecision("first", read),
		formatDecision("held", write+`"decision":"hold"`) + formatDecision("first", write+`"decision":"allow"`),
	} {
		replayUnderOneCallLimit(t, first+notSent+formatDecision("second", read)).expect(t, ExitOK, `"narrower": 0`)
		replayUnderOneCallLimit(t, first+sent+formatDecision("second", read)).expect(t, ExitNo, `"narrower": 1`)
	}
}

func TestReplayReportsAndSkipsTruncatedLine(t *testing.T) {
	record := formatDecision("first", `"tool":"get","action":"read","decision":"allow"`)
	for _, length := range []int{5, 40} {
		replayUnderOneCallLimit(t, record[:length]+"\n"+record).
			expect(t, ExitOK, "stdin:1: skipped an incomplete record",
				`"replayed": 1`)
	}
}
