//go:build integration

// Package frameworks runs agent frameworks, on their defaults, through remit proxy and against a scripted model.
package frameworks

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const exampleDirectory = "../../examples/frameworks"

var frameworks = []string{"vercel-ai", "langchain", "openai-agents"}

var remitPath string

func TestMain(m *testing.M) {
	directory, err := os.MkdirTemp("", "frameworks")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(directory)
	if remitPath, err = testenv.BuildProgramIn(directory, "./cmd/remit"); err != nil {
		panic(err)
	}
	m.Run()
}

// proxy is a running remit proxy for the agent sales/assistant.
type proxy struct {
	t                   *testing.T
	url, stateDirectory string
}

// startProxy enforces manifests, in which both providers' URLs are replaced with that of model.
func startProxy(t *testing.T, model *llmtest.Model, manifests string) *proxy {
	t.Helper()
	manifests = strings.NewReplacer("https://api.openai.com", model.URL, "https://api.anthropic.com", model.URL).
		Replace(manifests) + fmt.Sprintf(`
---
apiVersion: v1
kind: Secret
metadata:
  name: openai
  namespace: sales
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: %q}
stringData: {key: %q}
`, model.URL, llmtest.APIKey)
	policyPath := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(policyPath, []byte(manifests), 0o600))
	address := testenv.FindFreeAddress(t)
	p := &proxy{t: t, url: "http://" + address, stateDirectory: t.TempDir()}
	process := testenv.StartProcess(t, nil, remitPath, "proxy", "-f", policyPath, "--agent", "sales/assistant",
		"--listen", address, "--state", p.stateDirectory)
	testutil.RequireNoError(t, process.WaitUntilReady(func() error {
		_, err := testenv.GetBody(p.url + "/v1/openapi.yaml")
		return err
	}))
	return p
}

// runRemit runs a command on the proxy's ledger, and returns its standard output.
func (p *proxy) runRemit(arguments ...string) []byte {
	command := exec.Command(remitPath, append(arguments, "--state", p.stateDirectory)...)
	command.Stderr = p.t.Output()
	output, err := command.Output()
	if err != nil {
		p.t.Errorf("remit %v: %v", arguments, err)
	}
	return output
}

// runAgent runs a script of the example with node, and returns the lines of its standard output.
func (p *proxy) runAgent(input string, environment []string, arguments ...string) []string {
	p.t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(p.t.Context(), "node", append([]string{"--import=./scenarios/loopback.ts"},
		arguments...)...)
	command.Dir = exampleDirectory
	command.Stdin = strings.NewReader(input)
	command.Stderr = &stderr
	command.Env = slices.Concat(environment, []string{
		"PATH=" + os.Getenv("PATH"), "REMIT_URL=" + p.url, "OPENAI_API_KEY=unused", "ANTHROPIC_API_KEY=unused",
	})
	output, err := command.Output()
	if err != nil {
		p.t.Fatalf("node %v: %v\n%s%s", arguments, err, output, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

// startApprover approves every call that waits for an approver. The function that it returns stops it, and returns the
// number of calls that it was asked about.
func (p *proxy) startApprover() (stop func() int) {
	ctx, cancel := context.WithCancel(p.t.Context())
	approvalCount := 0
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(500 * time.Millisecond); ctx.Err() == nil; <-ticks {
			var pending []struct{ ID string }
			if err := json.Unmarshal(p.runRemit("approvals", "-o", "json"), &pending); err != nil {
				p.t.Errorf("the output of remit approvals: %v", err)
				return
			}
			for _, hold := range pending {
				p.runRemit("approve", "--yes", hold.ID)
				approvalCount++
			}
		}
	})
	p.t.Cleanup(running.Wait)
	return func() int {
		cancel()
		running.Wait()
		return approvalCount
	}
}

// listAllowedTools returns the tool of each tool call that the audit trail shows as allowed, in order.
func (p *proxy) listAllowedTools() (tools []string) {
	p.t.Helper()
	for line := range bytes.Lines(p.runRemit("audit", "-o", "json")) {
		record := testutil.Must(audit.Parse(line))(p.t)
		if record.Decision == audit.Allow && record.Kind == "" {
			tools = append(tools, record.Tool)
		}
	}
	return tools
}
