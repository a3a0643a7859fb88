package store

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestRetentionLeavesAChainThatVerifies(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.recordCalls(maxPruneRows + 50)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.advanceClock(DefaultRetention - time.Hour)
		kept := r.recordCalls(7)
		r.advanceClock(time.Hour)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		report := testutil.Must(r.AuditLog.Verify(t.Context(), botAgent.Namespace))(t)[0]
		if calls := r.listCalls(Filter{}); len(calls) != 7 || calls[0].Decision.Call != kept[0].Call ||
			report.Pruned != maxPruneRows+50 || hasTampering(report) {
			t.Fatalf("%d calls are left; %+v; expected 7 and no tampering", len(calls), report)
		}
		r.advanceClock(DefaultRetention)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		if head := r.getFirstChain(); head.bytes != 0 || head.base != head.seq {
			t.Errorf("an empty chain has %+v, expected bytes 0 and base %v", head, head.seq)
		}
		r.expectFaults("")
		r.recordCalls(3)
		r.expectFaults("")
		r.tamperWithDatabase(`UPDATE records SET stored = 0 WHERE id = #1058`)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.expectFaults("forged@1061")
	})
}

func TestRetentionWaitsForExports(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.Maintenance.exports = []string{"otlp"}
		r.recordCalls(5)
		r.advanceClock(DefaultRetention)
		for _, expected := range []int{5, 0} {
			testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
			if actual := len(r.listCalls(Filter{})); actual != expected {
				t.Errorf("%d calls are kept, expected %d", actual, expected)
			}
			testutil.RequireNoError(t, r.Outbox.ExportNextBatch(t.Context(), "otlp", r.getFirstChain().id,
				func(entries []ExportEntry) (int, error) { return len(entries), nil }))
		}
	})
}

func TestMaintenanceRemovesExpiredState(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		call := r.newLimitedCall(newHourlyCounter(5))
		call.Labels = []string{"untrusted"}
		r.admitAndCheck("", call)
		testutil.Must(r.ForAgent(botAgent).Admit(
			t.Context(), []ledgerapi.Admission{r.newCallToConfirm(byUser, `{}`)},
		))(t)
		r.recordCalls(1)
		for _, expected := range []int{1, 0} {
			testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
			for _, table := range []string{"holds", "labels", "counters", "uses", "spools"} {
				var count int
				testutil.RequireNoError(t, r.db.pool.QueryRow(`SELECT COUNT(*) FROM `+table).Scan(&count))
				if count != expected {
					t.Errorf("%s has %d rows, expected %d", table, count, expected)
				}
			}
			r.advanceClock(labelTTL)
		}
		if checkpoints := testutil.Must(r.Maintenance.witness.loadCheckpoints(t.Context()))(t); len(checkpoints) != 1 {
			t.Errorf("got the saved checkpoints %v, expected 1", checkpoints)
		}
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		if checkpoints, reports := testutil.Must(r.Maintenance.witness.loadCheckpoints(t.Context()))(t),
			testutil.Must(r.AuditLog.Verify(t.Context(), ""))(t); len(checkpoints)+len(reports) > 0 ||
			r.getFirstChain().usedBytes() != 0 {
			t.Errorf("got %v, %+v and chain %+v, expected all to be empty", checkpoints, reports, r.getFirstChain())
		}
	})
}
