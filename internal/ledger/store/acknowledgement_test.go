package store_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestReadsRunOnlyAfterTheLedgerHasTheirRecords(t *testing.T) {
	for name, newRead := range map[string]func() ledgerapi.Admission{
		"plain":  func() ledgerapi.Admission { return newLimitedCall() },
		"leased": func() ledgerapi.Admission { return newLimitedCall(newHourlyCounter(1e6)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
			// This client never uploads its spool, like one whose pod is deleted.
			sidecar := f.newIdleClient(ledgerclient.Config{RetryTimeout: 3 * time.Second})
			if runCount := admitConcurrently(t, []*ledgerclient.Client{sidecar}, 1, 10, newRead); runCount != 10 ||
				f.verifyAndCountCalls("") != 10 {
				t.Fatalf("%d reads ran and %d are recorded, expected 10 and 10", runCount, f.verifyAndCountCalls(""))
			}
			f.isDown.Store(true)
			_, err := sidecar.Admit(t.Context(), []ledgerapi.Admission{newRead()})
			if err == nil || name == "plain" && !strings.Contains(err.Error(), "ledger.spoolDuringOutage") {
				t.Errorf("got %v, expected an error that names ledger.spoolDuringOutage", err)
			}
		})
	}
}

func TestAcknowledgedRecordsAreNotSpooled(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		sidecar := f.newIdleClient(ledgerclient.Config{})
		// The responses to the first two requests are lost.
		f.droppedResponses.Store(2)
		runCount := admitConcurrently(t, []*ledgerclient.Client{sidecar}, 8, 5, func() ledgerapi.Admission {
			return newLimitedCall()
		})
		if recordCount := f.verifyAndCountCalls(""); runCount != 40 || recordCount != 40 || sidecar.Backlog() != 0 {
			t.Errorf("%d reads ran, %d are recorded and %d bytes are spooled; expected 40, 40 and 0",
				runCount, recordCount, sidecar.Backlog())
		}
	})
}

func TestSpoolDuringOutageLetsOnlyReadsRun(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
	f.isDown.Store(true)
	sidecar := f.newIdleClient(ledgerclient.Config{SpoolDuringOutage: true, RetryTimeout: 100 * time.Millisecond})
	if decision := admitCall(t, sidecar, newLimitedCall()); decision.Reason != "" {
		t.Errorf("the read got %+v, expected it to run", decision)
	}
	write := newLimitedCall()
	write.Acknowledge = true
	_, err := sidecar.Admit(t.Context(), []ledgerapi.Admission{write})
	if err == nil || strings.Contains(err.Error(), "spoolDuringOutage") {
		t.Errorf("the write got %v, expected an error that does not name the chart value", err)
	}
	f.isDown.Store(false)
	testutil.RequireNoError(t, sidecar.Close(t.Context()))
	if f.verifyAndCountCalls("") != 1 {
		t.Errorf("%d decisions were stored, expected 1", f.verifyAndCountCalls(""))
	}
}

func TestRefundsReachTheLedgerFromLeasesAndAcrossAnOutage(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		sidecar := f.startClient(ledgerclient.Config{})
		newRead := func() ledgerapi.Admission {
			return newLimitedCall(newHourlyCounter(100), policy.Counter{Key: "session", Calls: 100})
		}
		var refunds []ledgerapi.Refund
		for range 10 {
			calls := []ledgerapi.Admission{newRead()}
			decisions := testutil.Must(sidecar.Admit(t.Context(), calls))(t)
			refunds = append(refunds, ledgerapi.Refund{Call: calls[0].Record.Call, Counters: calls[0].Counters,
				CountedAt: decisions[0].CountedAt})
		}
		for i, refund := range refunds[:8] {
			f.isDown.Store(i >= 4)
			testutil.RequireNoError(t, sidecar.Refund(t.Context(), refund))
		}
		f.isDown.Store(false)
		if runCount := admitConcurrently(t, []*ledgerclient.Client{sidecar}, 1, 105, newRead); runCount != 98 {
			t.Errorf("%d more reads ran, expected 98", runCount)
		}
	})
}

func TestRecordsBypassASpoolThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
	spoolDir := t.TempDir()
	sidecar := f.newIdleClient(ledgerclient.Config{SpoolDir: spoolDir})
	read := newLimitedCall()
	admitCall(t, sidecar, read)
	testutil.RequireNoError(t, os.Remove(spoolDir))
	testutil.RequireNoError(t, sidecar.Record(&audit.Record{
		Type: audit.TypeResult, Call: read.Record.Call, Outcome: audit.OutcomeOK,
	}))
	page, err := f.store.AuditLog.ListCalls(t.Context(), store.Query{})
	testutil.RequireNoError(t, err)
	if len(page.Calls) != 1 || page.Calls[0].Result == nil {
		t.Errorf("got %+v, expected one call with its result", page.Calls)
	}
}
