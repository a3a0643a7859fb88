package enforcer_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil"
)

// spoolingLedger admits every call, and rejects other records while its disk is full.
type spoolingLedger struct {
	ledgerapi.Ledger

	mu       sync.Mutex
	diskFull bool
	// rejectedResult is the result of a record that is rejected even if the disk has space.
	rejectedResult string
	records        []audit.Record
}

func (l *spoolingLedger) Admit(_ context.Context, calls []ledgerapi.Admission) ([]ledgerapi.AdmissionDecision, error) {
	return make([]ledgerapi.AdmissionDecision, len(calls)), nil
}

func (l *spoolingLedger) Record(record *audit.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.diskFull || l.rejectedResult != "" && l.rejectedResult == string(record.Result) {
		return syscall.ENOSPC
	}
	l.records = append(l.records, *record)
	return nil
}

func (l *spoolingLedger) freeDisk() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.diskFull = false
}

func (l *spoolingLedger) listRecords() []audit.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}

func newEnforcerOnFullDisk(t *testing.T) (*enforcer.Enforcer, *spoolingLedger) {
	ledger := &spoolingLedger{diskFull: true}
	g := enforcer.New(enforcer.Config{Source: &faultyBackend{}, Ledger: ledger})
	g.ApplySnapshot(newSnapshot(t))
	return g, ledger
}

func runReadCall(t *testing.T, g *enforcer.Enforcer, body []byte) *enforcer.Denial {
	call, denial := g.Authorizer.BeginCall(t.Context(), g.IdentifyCaller(t.Context(), nil), newRequest("get", ""))
	if denial == nil {
		_, denial = call.Finish(t.Context(), enforcer.Result{Outcome: audit.OutcomeOK, Body: body})
	}
	return denial
}

func TestResultsAreRecordedOnceTheDiskHasSpace(t *testing.T) {
	for name, trigger := range map[string]func(*enforcer.Enforcer){
		"by the timer": func(*enforcer.Enforcer) { time.Sleep(2 * time.Second) },
		"at shutdown":  (*enforcer.Enforcer).FlushRecords,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, ledger := newEnforcerOnFullDisk(t)
				body := []byte(`{"n":0}`)
				for _, digit := range []byte("123") {
					body[5] = digit
					if denial := runReadCall(t, g, body); denial != nil {
						t.Fatalf("got %+v, expected the result", denial)
					}
				}
				time.Sleep(time.Minute + time.Millisecond)
				ledger.freeDisk()
				trigger(g)
				var actual []string
				for _, record := range ledger.listRecords() {
					actual = append(actual, string(record.Result))
				}
				slices.Sort(actual)
				testutil.AssertEqual(t, "results", []string{`{"n":1}`, `{"n":2}`, `{"n":3}`}, actual)
			})
		})
	}
}

func TestCallsAreDeniedBeforeResultsWouldBeDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ledger := newEnforcerOnFullDisk(t)
		body := []byte(strings.Repeat("x", audit.MaxResultBytes))
		runCount := 0
		for runCount < 1000 && runReadCall(t, g, body) == nil {
			runCount++
		}
		if denial := runReadCall(t, g, body); denial == nil || denial.Reason != policy.Unavailable {
			t.Fatalf("after %d calls got %+v, expected Unavailable", runCount, denial)
		}
		ledger.freeDisk()
		time.Sleep(2 * time.Second)
		records := ledger.listRecords()
		testutil.AssertEqual(t, "result count", runCount, len(records)-1)
		testutil.AssertEqual(t, "last message", "2 audit records were dropped while none could be written.",
			records[len(records)-1].Message)
		if denial := runReadCall(t, g, body); denial != nil {
			t.Errorf("got %+v, expected calls to resume", denial)
		}
	})
}

func TestShutdownFlushContinuesAfterAFailedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ledger := newEnforcerOnFullDisk(t)
		ledger.rejectedResult = `{"n":1}`
		for _, body := range []string{`{"n":1}`, `{"n":2}`, `{"n":3}`} {
			if denial := runReadCall(t, g, []byte(body)); denial != nil {
				t.Fatalf("got %+v, expected the result", denial)
			}
		}
		ledger.freeDisk()
		g.FlushRecords()
		var actual []string
		for _, record := range ledger.listRecords() {
			actual = append(actual, string(record.Result)+record.Message)
		}
		testutil.AssertEqual(t, "records",
			[]string{`{"n":2}`, `{"n":3}`, "1 audit records were dropped while none could be written."}, actual)
	})
}
