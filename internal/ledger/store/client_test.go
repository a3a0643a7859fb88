package store_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient/spool"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func newHourlyCounter(calls int) policy.Counter {
	return policy.Counter{Key: "k", Calls: calls, Window: time.Hour}
}

func newCallRequiringConfirmation() ledgerapi.Admission {
	return ledgerapi.Admission{
		Record: newRecord(), Scope: session, Acknowledge: true, Confirm: v1alpha1.ConfirmUser,
		Fingerprint: "refund-200",
	}
}

func TestFourSidecarsRunExactlyTheLimit(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		var sidecars []*ledgerclient.Client
		for range 4 {
			sidecars = append(sidecars, f.startClient(ledgerclient.Config{}))
		}
		call := func() ledgerapi.Admission {
			return newLimitedCall(newHourlyCounter(100), policy.Counter{Key: "session", Calls: 1000})
		}
		// One sidecar acquires a lease and then goes idle, and every call of the limit is needed.
		allowed := admitConcurrently(t, sidecars[:1], 1, 4, call) + admitConcurrently(t, sidecars[1:], 12, 8, call)
		if extra := admitConcurrently(t, sidecars, 16, 3, call); allowed != 100 || extra != 0 {
			t.Errorf("%d of the first 100 calls ran, and %d later ones, expected 100 and 0", allowed, extra)
		}
		for _, sidecar := range sidecars {
			testutil.RequireNoError(t, sidecar.Close(t.Context()))
		}
		if allowed, denied := f.verifyAndCountCalls(audit.Allow),
			f.verifyAndCountCalls(audit.Deny); allowed != 100 || denied != 48 {
			t.Errorf("recorded %d allowed and %d denied, expected 100 and 48", allowed, denied)
		}
	})
}

func TestLeasedCallMakesNoAdmitRequest(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		sidecar := f.startClient(ledgerclient.Config{})
		if allowed := admitConcurrently(t, []*ledgerclient.Client{sidecar}, 1, 2000,
			func() ledgerapi.Admission {
				return newLimitedCall(newHourlyCounter(1e6))
			}); allowed != 2000 || f.admitCount.Load() > 100 {
			t.Errorf("%d calls ran, with %d round trips; expected 2000 with at most 100", allowed, f.admitCount.Load())
		}
		if actual := admitCall(t, sidecar,
			newLimitedCall(newHourlyCounter(2000))); actual.Reason != policy.RateLimited {
			t.Errorf("under a lowered limit got %+v, expected Reason %v", actual, policy.RateLimited)
		}
		if actual := admitCall(t, sidecar, newLimitedCall(newHourlyCounter(2001))); actual.Reason != "" {
			t.Errorf("with one call left got %+v; expected an admission", actual)
		}
	})
}

func TestKilledSidecarLosesNoRecordsOrLeasedCalls(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		config := ledgerclient.Config{SpoolDir: t.TempDir()}
		newCall := func() ledgerapi.Admission { return newLimitedCall(newHourlyCounter(200)) }
		allowed := admitConcurrently(t, []*ledgerclient.Client{f.newIdleClient(config)}, 1, 7, newCall) +
			admitConcurrently(t, []*ledgerclient.Client{f.newIdleClient(config)}, 1, 5, newCall)
		last := f.startClient(config)
		allowed += admitConcurrently(t, []*ledgerclient.Client{last}, 4, 50, newCall)
		testutil.RequireNoError(t, last.Close(t.Context()))
		if allowed != 200 || f.verifyAndCountCalls(audit.Allow) != 200 {
			t.Errorf("%d calls ran, and %d are recorded, expected 200 and 200",
				allowed, f.verifyAndCountCalls(audit.Allow))
		}
		if files, _ := os.ReadDir(config.SpoolDir); len(files) > 0 || last.Record(newRecord()) == nil {
			t.Errorf("after Close, got spool files %v, expected none and an error from Record", files)
		}
	})
}

func TestConfirmedCallRunsOnceUnderConcurrentRetries(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		pods := []*ledgerclient.Client{f.startClient(ledgerclient.Config{}), f.startClient(ledgerclient.Config{})}
		admitConcurrently(t, pods, 10, 1, newCallRequiringConfirmation)
		holds, err := pods[0].ListHolds(t.Context(), session)
		testutil.RequireNoError(t, err)
		if len(holds) != 1 || string(holds[0].Arguments) != `{"cents":200}` {
			t.Fatalf("holds: %+v; expected one with 200 cents", holds)
		}
		err = pods[1].ResolveHold(t.Context(), ledgerapi.Scope{User: "user-2"}, holds[0].ID, true, "")
		if !errors.Is(err, ledgerapi.ErrNoHold) {
			t.Errorf("another user's answer got %v, expected %v", err, ledgerapi.ErrNoHold)
		}
		testutil.RequireNoError(t, pods[1].ResolveHold(t.Context(), session, holds[0].ID, true, ""))
		if allowed := admitConcurrently(t, pods, 50, 1, newCallRequiringConfirmation); allowed != 1 ||
			f.verifyAndCountCalls(audit.Allow) != 1 {
			t.Errorf("the call ran %d times, expected 1 run and 1 allow record", allowed)
		}
	})
}

func TestUserHoldEscapesInvisibleCharacters(t *testing.T) {
	sidecar := newClusterFixture(t, store.Config{Dir: t.TempDir()}).newIdleClient(ledgerclient.Config{})
	call := newCallRequiringConfirmation()
	call.Record.Arguments = []byte("{\"to\": \"a\u202eb\"}")
	admitCall(t, sidecar, call)
	if holds, err := sidecar.ListHolds(t.Context(), session); err != nil || len(holds) != 1 ||
		string(holds[0].Arguments) != `{"to":"a\u202eb"}` {
		t.Errorf("got %+v and error %v; expected one hold with escaped arguments", holds, err)
	}
}

func TestRetriesAfterLostResponsesAreIdempotent(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		sidecar := f.newIdleClient(ledgerclient.Config{})
		withDrops := func(step func()) { f.droppedResponses.Store(2); step() }
		var hold ledgerapi.AdmissionDecision
		withDrops(func() { hold = admitCall(t, sidecar, newCallRequiringConfirmation()) })
		withDrops(func() {
			testutil.RequireNoError(t, sidecar.ResolveHold(t.Context(), session, hold.Confirmation, true, ""))
		})
		withDrops(func() { testutil.RequireNoError(t, sidecar.AddLabels(t.Context(), session, []string{"untrusted"})) })
		calls := []ledgerapi.Admission{newCallRequiringConfirmation(), newLimitedCall(newHourlyCounter(100))}
		for _, call := range calls {
			withDrops(func() {
				if actual := admitCall(t, sidecar, call); actual.Reason != "" {
					t.Errorf("got %+v; expected an admission", actual)
				}
			})
		}
		testutil.RequireNoError(t, sidecar.Record(newRecord()))
		withDrops(func() { testutil.RequireNoError(t, sidecar.Close(t.Context())) })

		next := f.startClient(ledgerclient.Config{})
		if labels, err := next.Labels(t.Context(), session); err != nil ||
			!slices.Equal(labels, []string{"untrusted"}) || f.verifyAndCountCalls("") != 4 {
			t.Errorf("labels %v, %v; %d decisions; expected untrusted and 4", labels, err, f.verifyAndCountCalls(""))
		}
		if allowed := admitConcurrently(t, []*ledgerclient.Client{next}, 2, 55,
			func() ledgerapi.Admission { return newLimitedCall(newHourlyCounter(100)) }); allowed != 99 {
			t.Errorf("%d more calls ran, expected 99", allowed)
		}
	})
}

func TestAdmitRetriesDuringRestartThenReportsCause(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
	f.isDown.Store(true)
	_, err := f.newIdleClient(ledgerclient.Config{RetryTimeout: time.Second}).Admit(t.Context(),
		[]ledgerapi.Admission{newCallRequiringConfirmation()})
	if err == nil || !strings.Contains(err.Error(), "the ledger is restarting") &&
		!errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected a restart error or context.DeadlineExceeded", err)
	}
	longTimeoutClient := f.newIdleClient(ledgerclient.Config{})
	done := make(chan ledgerapi.AdmissionDecision)
	before := f.admitCount.Load()
	go func() { done <- admitCall(t, longTimeoutClient, newCallRequiringConfirmation()) }()
	waitUntil(t, "three attempts", func() bool { return f.admitCount.Load() > before+2 })
	f.isDown.Store(false)
	if (<-done).Reason != policy.ConfirmationRequired {
		t.Error("expected ConfirmationRequired from the call that retried during the restart")
	}
}

func TestFullSpoolRejectsRecordsAndRecovers(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
	f.isDown.Store(true)
	sidecar := f.startClient(ledgerclient.Config{SpoolLimit: 10_000})
	storedCount := 0
	waitUntil(t, "a full spool that names the cause", func() bool {
		for {
			if err := sidecar.Record(newRecord()); err != nil {
				return errors.Is(err, spool.ErrFull) && strings.Contains(err.Error(), "the ledger is restarting")
			}
			storedCount++
		}
	})
	// An in-flight call can still record its result.
	testutil.RequireNoError(t, sidecar.Record(&audit.Record{
		Type: audit.TypeResult, Call: "in-flight", Message: strings.Repeat("x", 500),
	}))
	f.isDown.Store(false)
	waitUntil(t, "free capacity in the spool", func() bool { return sidecar.Record(newRecord()) == nil })
	testutil.RequireNoError(t, sidecar.Close(t.Context()))
	if f.verifyAndCountCalls("") != storedCount+1 {
		t.Errorf("%d records were stored, expected %d", f.verifyAndCountCalls(""), storedCount+1)
	}
}

func TestFullQuotaStopsReadsBeforeSpoolIsFull(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir(), Quota: 10_000})
	sidecar := f.startClient(ledgerclient.Config{})
	waitUntil(t, "an error that names the quota", func() bool {
		err := sidecar.Record(newRecord())
		return err != nil && strings.Contains(err.Error(), "quota is full")
	})
	testutil.RequireNoError(t, sidecar.Record(&audit.Record{Type: audit.TypeResult, Call: "in-flight"}))
}

func TestLargeRecordsAreDeliveredOrRejected(t *testing.T) {
	t.Parallel()
	f := newClusterFixture(t, store.Config{Dir: t.TempDir()})
	sidecar := f.startClient(ledgerclient.Config{})
	record := newRecord()
	record.Message = strings.Repeat("x", 3<<20)
	testutil.RequireNoError(t, sidecar.Record(record))
	record.Message = strings.Repeat("x", ledgerapi.MaxRecordBytes)
	if err := sidecar.Record(record); err == nil || !strings.Contains(err.Error(), "exceeds the limit") {
		t.Errorf("got %v, expected an error containing 'exceeds the limit'", err)
	}
	testutil.RequireNoError(t, sidecar.Close(t.Context()))
	if f.verifyAndCountCalls("") != 1 {
		t.Error("expected exactly 1 stored record, the one of 3 MiB")
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if !condition() {
			return errors.New("still waiting for " + description)
		}
		return nil
	})
}
