package store

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// admitInTenant admits call as botAgent in the namespace with uid.
func (r *fixture) admitInTenant(uid string, call ledgerapi.Admission) ledgerapi.AdmissionDecision {
	r.t.Helper()
	return testutil.Must(r.ForClusterAgent(uid, botAgent).Admit(r.t.Context(), []ledgerapi.Admission{call}))(r.t)[0]
}

// createTenantState gives a tenant a record, a label and an exhausted limit.
func (r *fixture) createTenantState(uid string) ledgerapi.Admission {
	call := r.newLimitedCall(newHourlyCounter(1))
	call.Labels = []string{"untrusted"}
	if actual := r.admitInTenant(uid, call); actual.Reason != "" {
		r.t.Fatalf("got %+v; expected an admission", actual)
	}
	return call
}

func (r *fixture) expectTenantState(uid string, expected bool) {
	r.t.Helper()
	ctx := r.t.Context()
	filter := Filter{
		Namespace: botAgent.Namespace, NamespaceUID: uid, Since: startTime, Until: startTime.Add(time.Hour),
	}
	for subject, exists := range map[string]bool{
		"calls":   len(r.listCalls(filter)) > 0,
		"changes": len(testutil.Must(r.AuditLog.ListChanges(ctx, filter, ""))(r.t).Calls) > 0,
		"counts":  testutil.Must(r.AuditLog.CountCalls(ctx, filter, time.Hour))(r.t)[0].Allowed > 0,
		"reports": len(testutil.Must(r.AuditLog.VerifyTenant(ctx, Tenant{botAgent.Namespace, uid}))(r.t)) > 0,
		"labels":  len(testutil.Must(r.ForClusterAgent(uid, botAgent).Labels(ctx, chatScope))(r.t)) > 0,
	} {
		if exists != expected {
			r.t.Errorf("%s has %s: %v, expected %v", uid, subject, exists, expected)
		}
	}
}

func TestRecreatedNamespaceInheritsNothing(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.db.quota.namespaceBytes = 20_000
		old := r.ForClusterAgent("old", botAgent)
		later := r.ForClusterAgent("later", botAgent)
		first := r.createTenantState("old")
		holdID := r.admitInTenant("old", r.newCallToConfirm(byUser, `{}`)).Confirmation
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace,
			r.admitInTenant("old", r.newCallToConfirm(approver, `{}`)).Confirmation,
			Answer{Approve: true, User: "lead"}))
		testutil.RequireNoError(t, old.Record(newResult(first.Record)))
		r.repeatUntilQuotaError(func(int) error { return old.Record(newDecision(startTime)) })
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))

		r.expectTenantState("later", false)
		if holds, err := testutil.Must(later.ListHolds(t.Context(), chatScope))(t),
			later.ResolveHold(t.Context(), chatScope, holdID, true, ""); len(holds) > 0 ||
			!errors.Is(err, ledgerapi.ErrNoHold) {
			t.Errorf("the new tenant lists %v, and answering got %v; expected no holds and ErrNoHold", holds, err)
		}
		// Call IDs are scoped to the tenant too.
		if r.admitInTenant("later", first).Reason != "" ||
			r.admitInTenant("later", r.newCallToConfirm(approver, `{}`)).Reason != policy.ConfirmationRequired {
			t.Error("the new tenant inherited a counter or an approval, expected neither")
		}
		if own := r.listCalls(Filter{Namespace: botAgent.Namespace, NamespaceUID: "later"}); len(own) != 2 ||
			own[0].Result != nil {
			t.Errorf("the new tenant lists %+v, expected 2 calls, the first without a result", own)
		}
		if both := r.listCalls(Filter{Namespace: botAgent.Namespace, Call: first.Record.Call}); len(both) != 2 {
			t.Errorf("the cluster's auditor reads %+v, expected 2 calls", both)
		}
		r.expectTenantState("old", true)
		r.expectFaults("")
	})
}

func TestRestoredTrailTransfersOnlyToListedNamespaces(t *testing.T) {
	for name, newConfig := range databases {
		t.Run(name, func(t *testing.T) {
			r := newStoreFixture(t, newConfig(t))
			r.createTenantState("deleted")
			r.createTenantState("last")
			var backup bytes.Buffer
			testutil.RequireNoError(t, Backup(t.Context(), r.config, &backup))
			restore := func(handOver ...string) (*fixture, error) {
				config := newConfig(t)
				config.Key = r.db.signer.key
				config.Now = r.now
				err := Restore(t.Context(), config, bytes.NewReader(backup.Bytes()), handOver...)
				return r.openReplica(config), err
			}
			if _, err := restore("slaes"); err == nil || !strings.Contains(err.Error(), `"slaes"`) {
				t.Errorf("a misspelt name got %v, expected an error containing \"slaes\"", err)
			}
			untransferred := testutil.Must(restore())(t)
			untransferred.expectTenantState("rebuilt", false)
			untransferred.expectTenantState("last", true)

			transferred := testutil.Must(restore(botAgent.Namespace))(t)
			testutil.RequireNoError(t, transferred.Maintenance.Maintain(t.Context()))
			transferred.expectTenantState("rebuilt", true)
			if actual := transferred.admitInTenant("rebuilt",
				r.newLimitedCall(newHourlyCounter(1))); actual.Reason != policy.RateLimited {
				t.Errorf("after the transfer got %+v, expected Reason %v", actual, policy.RateLimited)
			}
			if actual := transferred.listCalls(Filter{Namespace: botAgent.Namespace,
				NamespaceUID: "rebuilt"}); len(actual) != 2 {
				t.Errorf("the rebuilt tenant lists %d calls, expected 2: the last tenant's and its own", len(actual))
			}
			testutil.RequireNoError(t, transferred.Maintenance.Maintain(t.Context()))
			transferred.expectTenantState("next", false)
			transferred.expectFaults("")
		})
	}
}

func TestBusyNamespaceDoesNotExhaustConnections(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		var workers, launched sync.WaitGroup
		defer workers.Wait()
		defer stop()
		busy := Tenant{Namespace: "busy"}
		started := make(chan struct{}, 1000)
		blockTxn := func(*txn) error { started <- struct{}{}; <-ctx.Done(); return nil }
		expected := MaxScans + 2
		for n := range 50 {
			launched.Add(1)
			workers.Go(func() { launched.Done(); _ = r.db.runRead(ctx, busy, blockTxn) })
			if n < MaxScans {
				workers.Go(func() { _ = r.db.runScan(ctx, blockTxn) })
			}
			// SQLite has one writer, whose scheduling the limiter's own test covers.
			if r.db.writer == nil {
				expected = MaxScans + 3
				workers.Go(func() { _ = r.db.runWrite(ctx, busy, syncFull, blockTxn) })
			}
		}
		for launched.Wait(); expected > 0; expected-- {
			<-started
		}
		testutil.RequireNoError(t, r.ForAgent(botAgent).AddLabels(ctx, chatScope, []string{"untrusted"}))
		testutil.Must(r.ForAgent(botAgent).Labels(ctx, chatScope))(t)
		testutil.RequireNoError(t, r.Maintenance.Ping(ctx))
	})
}

func TestOverlappingScansKeepWALBounded(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	r.recordCalls(1)
	// Each scan lasts until the next one has started or is blocked.
	var scans sync.WaitGroup
	endPreviousScan := func() {}
	for range 30 {
		started := make(chan struct{})
		ended := make(chan struct{})
		scans.Go(func() {
			_ = r.db.runScan(t.Context(), func(tx *txn) error {
				tx.listChains(Tenant{})
				close(started)
				<-ended
				return nil
			})
		})
		if r.db.getFileSize(walFile) <= 2*walSizeLimit {
			<-started
		}
		endPreviousScan()
		endPreviousScan = func() { close(ended) }
		<-started
		testutil.RequireNoError(t, r.shipRecords(botAgent, newLargeDecision(startTime, 2<<20)))
	}
	size := r.db.getFileSize(walFile)
	endPreviousScan()
	scans.Wait()
	if size > 3*walSizeLimit {
		t.Errorf("the WAL has %d bytes; expected at most 3*walSizeLimit", size)
	}
}
