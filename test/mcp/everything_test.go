//go:build integration

package mcp_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
)

func TestServerEverything(t *testing.T) {
	url := startServer(t, func(port string) *exec.Cmd {
		server := exec.Command("node", "--import", "./loopback.ts",
			"node_modules/@modelcontextprotocol/server-everything/dist/index.js", "streamableHttp")
		server.Env = []string{"PORT=" + port, "PATH=" + os.Getenv("PATH")}
		return server
	})
	sidecar, endpoint := startSidecar(t, url, `
rules:
- tools: [echo, get-tiny-image, trigger-long-running-operation, trigger-sampling-request,
    trigger-elicitation-request, simulate-research-query]
  actions: [read, write]
  confirm: None
- {tools: [get-sum], actions: [read], arguments: {a: {schema: {maximum: 100}}}}
- {tools: [get-structured-content], actions: [read], redact: {fields: [humidity]}}
mcp: {resources: ["demo://resource/static/**"], prompts: [simple-prompt], features: [Sampling]}`)
	if _, err := runProgram(t, "node", "everything.ts", endpoint); err != nil {
		t.Fatal(err)
	}

	records := sidecar.Records()
	for _, decision := range records {
		if decision.Decision != audit.Allow {
			continue
		}
		index := slices.IndexFunc(records, func(r *audit.Record) bool {
			return r.Type == audit.TypeResult && r.Call == decision.Call
		})
		if index < 0 || records[index].Outcome != audit.OutcomeOK {
			t.Errorf("%s has no record of its success", decision.Tool)
			continue
		}
		result := string(records[index].Result)
		if decision.Tool == "simulate-research-query" && !strings.Contains(result, "Research Report: tides") {
			t.Errorf("the task's record contains %s, expected the research report", result)
		}
	}
}
