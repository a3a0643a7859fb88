package cli

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

// writeBenchmarkPolicy writes, at scale 1, 5 servers of 20 tools, 10 permissions of 5 rules, and 10 agents.
func writeBenchmarkPolicy(b *testing.B, scale int) string {
	var text strings.Builder
	writeHeader := func(kind, name string, index int) {
		fmt.Fprintf(&text,
			"---\napiVersion: toolremit.dev/v1alpha1\nkind: %s\nmetadata: {name: %s-%d, namespace: team}\nspec:\n",
			kind, name, index)
	}
	for server := range 5 * scale {
		writeHeader("ToolServer", "server", server)
		text.WriteString("  protocol: MCP\n  url: http://tools.example.com/mcp\n  tools:\n")
		for tool := range 20 {
			fmt.Fprintf(&text, "  - name: tool_%d\n    action: read\n    inputSchema:\n      type: object\n"+
				"      properties: {site_id: {type: string}, days: {type: integer}, query: {type: string, "+
				"description: Words for tool %[1]d of %d}}\n", tool, server)
		}
	}
	for i := range 10 * scale {
		writeHeader("ToolPermission", "permission", i)
		fmt.Fprintf(&text, "  server: server-%d\n  rules:\n", i/2)
		for rule := range 5 {
			fmt.Fprintf(&text, "  - tools: [tool_%d]\n    actions: [read]\n    arguments: {site_id: {bind: "+
				"user.site_id}, days: {schema: {maximum: %d}}}\n", rule, 300+i)
		}
		writeHeader("AgentRole", "role", i)
		fmt.Fprintf(&text, "  serviceAccounts: [agent-%d]\n  user: {trustHeader: true}\n  permissions: "+
			"[permission-%[1]d]\n  limits: [{calls: 10, per: Session}]\n", i)
	}
	return writeTempFile(b, "policy.yaml", text.String())
}

func writeBenchmarkSuite(b *testing.B, cases int) string {
	var text strings.Builder
	text.WriteString("agent: team/agent-0\nserver: server-0\ncases:\n")
	for i := range cases {
		siteIndex := i
		expect := "allow"
		if i%3 == 0 {
			siteIndex = i + 1
			expect = "{verdict: deny, reason: ResourceNotAllowed}"
		}
		fmt.Fprintf(&text, "- name: case %d\n  user: {sub: user-%[1]d, site_id: site-%[1]d}\n  tool: tool_%d\n  "+
			"arguments: {site_id: site-%d, days: %d}\n  expect: %s\n",
			i, i%5, siteIndex, i%300, expect)
	}
	return writeTempFile(b, "tests.yaml", text.String())
}

// writeBenchmarkTrail writes only decision records, each with a unique user and session.
func writeBenchmarkTrail(b *testing.B, records int) string {
	path := filepath.Join(b.TempDir(), "audit.jsonl")
	file := testutil.Must(os.Create(path))(b)
	out := bufio.NewWriter(file)
	start := time.Now()
	for i := range records {
		record := audit.Record{
			Type:      audit.TypeDecision,
			Time:      start,
			Call:      audit.NewCallID(start),
			Decision:  audit.Allow,
			Action:    "read",
			Agent:     fmt.Sprint("team/agent-", i%10),
			User:      fmt.Sprint("user-", i),
			Session:   fmt.Sprint("session-", i),
			Server:    fmt.Sprint("server-", i%10/2),
			Tool:      fmt.Sprint("tool_", i%7%5),
			Rule:      "role/permission/0",
			Policy:    strictjson.ComputeDigest(nil),
			Claims:    fmt.Appendf(nil, `{"sub":"user-%d","site_id":"site-%d"}`, i, i%1000),
			Arguments: fmt.Appendf(nil, `{"days":%d,"query":"leads of week %d","site_id":"site-%d"}`, i%320, i, i%1000),
		}
		_, err := out.Write(append(record.Append(out.AvailableBuffer()), '\n'))
		testutil.RequireNoError(b, err)
	}
	testutil.RequireNoError(b, out.Flush())
	testutil.RequireNoError(b, file.Close())
	return path
}

// BenchmarkAuthoring runs whole commands, from reading their files to printing.
func BenchmarkAuthoring(b *testing.B) {
	for _, scale := range []int{1, 10} {
		bench := func(name string, args func(*testing.B) []string) {
			b.Run(fmt.Sprintf("%s/x%d", name, scale), func(b *testing.B) {
				command := append(args(b), "-f", writeBenchmarkPolicy(b, scale))
				for b.Loop() {
					runRemit(b, "", command...).expect(b, ExitOK)
				}
			})
		}
		for _, line := range []string{
			"lint", "matrix", "who-can tool_1",
			"can-i tool_1 days=7 --agent team/agent-0 --server server-0 --claim site_id=a",
		} {
			bench(strings.Fields(line)[0], func(*testing.B) []string { return strings.Fields(line) })
		}
		bench("test-1000-cases", func(b *testing.B) []string {
			return []string{"test", writeBenchmarkSuite(b, 1000*scale)}
		})
		bench("learn-10000-records", func(b *testing.B) []string {
			return []string{"learn", writeBenchmarkTrail(b, 10_000*scale)}
		})
		bench("replay-100000-records", func(b *testing.B) []string {
			return []string{"replay", writeBenchmarkTrail(b, 100_000*scale)}
		})
	}
}
