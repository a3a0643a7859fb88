package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// testCrashesUnderLoad kills the ledger and the sidecar killCount times each, with plain reads, leased reads
// and writes in flight. Every call that the server received must have exactly one decision record.
func testCrashesUnderLoad(t *testing.T, s *testenv.ControlPlane, database string, killCount int, crashDatabase func()) {
	n := newTenant(t, s)
	ledger := s.StartLedger(t, database)
	p := n.startPod()

	tools := []string{"read", "metered", "write"}
	var runCounts [3]atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for worker := range 6 {
		load.Go(func() {
			for call := 0; ctx.Err() == nil; call++ {
				if p.callToolAs("user-1", tools[worker%3], fmt.Sprintf("w%d-%d", worker, call)).Reason == "OK" {
					runCounts[worker%3].Add(1)
				}
				// The pause keeps the load from exhausting the ephemeral ports.
				time.Sleep(4 * time.Millisecond)
			}
		})
	}
	waitForRecovery := func() {
		t.Helper()
		for i, tool := range tools {
			targetCount := runCounts[i].Load() + 10
			testenv.WaitUntil(t, func() error {
				if runCounts[i].Load() < targetCount {
					return fmt.Errorf("%s does not recover: %+v", tool,
						p.callToolAs("user-1", tool, fmt.Sprint("probe-", time.Now().UnixNano())))
				}
				return nil
			})
		}
	}
	for round := range killCount {
		waitForRecovery()
		ledger.Terminate(syscall.SIGKILL)
		// In alternate rounds the sidecar is killed too, with records that it could not send.
		if round%2 == 0 {
			ledger = s.StartLedger(t, database)
			waitForRecovery()
		}
		p.sidecar.Terminate(syscall.SIGKILL)
		p.startSidecar()
		if round%2 == 1 {
			ledger = s.StartLedger(t, database)
		}
		if crashDatabase != nil {
			waitForRecovery()
			crashDatabase()
		}
	}
	waitForRecovery()
	stop()
	load.Wait()
	if code := p.sidecar.Terminate(syscall.SIGTERM); code != 0 {
		t.Fatalf("the sidecar exited with %d, expected 0", code)
	}

	decisions := map[string][]string{}
	unfinished := map[string]bool{}
	for line := range strings.Lines(n.runRemit(cli.ExitOK, "audit", "-o", "json")) {
		record, err := audit.Parse([]byte(line))
		testutil.RequireNoError(t, err)
		if arguments, _ := strictjson.ParseObject(record.Arguments); record.Type == audit.TypeDecision {
			decisions[arguments.GetString("id")] = append(decisions[arguments.GetString("id")], record.Decision)
		}
		if record.Decision == audit.Allow {
			unfinished[record.Call] = true
		} else if record.Type == audit.TypeResult {
			delete(unfinished, record.Call)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.callCounts {
		if len(decisions[id]) != 1 || decisions[id][0] != audit.Allow {
			t.Errorf("the server received %s, whose decisions are %v, expected only %v",
				id, decisions[id], audit.Allow)
		}
	}
	// The only findings are the calls that were in flight when the sidecar was killed.
	expectedCode := cli.ExitOK
	if len(unfinished) > 0 {
		expectedCode = cli.ExitNo
	}
	report := n.runRemit(expectedCode, "audit", "verify", "-o", "json")
	if strings.Count(report, `"fault"`) != strings.Count(report, `"fault": "unfinished"`) ||
		strings.Count(report, `"fault"`) != min(len(unfinished), 101) {
		t.Errorf("expected exactly the %d unfinished calls, got %s", len(unfinished), report)
	}
	t.Logf("the server saw %d calls, and %d have no result", len(n.callCounts), len(unfinished))
}
