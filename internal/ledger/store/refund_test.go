package store

import (
	"encoding/json/v2"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// admitForRefund admits a call, and returns the refund that undoes it.
func admitForRefund(r *fixture, call ledgerapi.Admission) ledgerapi.Refund {
	r.t.Helper()
	decision := r.admitAndCheck("", call)
	return ledgerapi.Refund{Call: call.Record.Call, Counters: call.Counters,
		CountedAt: decision.CountedAt, Hold: decision.Confirmation}
}

func TestRefundRemovesTheCallsOwnUse(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		first := admitForRefund(r, r.newLimitedCall(newHourlyCounter(2)))
		r.advanceClock(20 * time.Minute)
		second := admitForRefund(r, r.newLimitedCall(newHourlyCounter(2)))
		r.advanceClock(10 * time.Minute)
		testutil.RequireNoError(t, r.ForAgent(botAgent).Refund(t.Context(), second))
		r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(2)))
		if actual := r.admitAndCheck(policy.RateLimited,
			r.newLimitedCall(newHourlyCounter(2))).RetryAfter; actual != 30*time.Minute {
			t.Errorf("RetryAfter is %v, expected the 30m0s until the first call expires", actual)
		}

		// Refunding an expired call frees nothing more.
		r.advanceClock(30 * time.Minute)
		r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(2)))
		testutil.RequireNoError(t, r.ForAgent(botAgent).Refund(t.Context(), first))
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newHourlyCounter(2)))
	})
}

func TestRefundRestoresASessionLimitAndAnApprovalForItsOwnAgent(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		newCall := func() ledgerapi.Admission {
			call := r.newCallToConfirm(approver, `{"cents":200}`)
			call.Counters = []policy.Counter{{Key: "session", Calls: 1}}
			return call
		}
		holdID := r.admitAndCheck(policy.ConfirmationRequired, newCall()).Confirmation
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace, holdID,
			Answer{Approve: true, User: "lead"}))
		refund := admitForRefund(r, newCall())
		testutil.RequireNoError(t,
			r.ForAgent(policy.Agent{Namespace: botAgent.Namespace, ServiceAccount: "other"}).
				Refund(t.Context(), refund))
		hold := testutil.Must(r.Approvals.Get(t.Context(), botAgent.Namespace, refund.Hold))(t)
		if hold.State != Spent {
			t.Fatalf("after another agent's refund the hold is %s, expected Spent", hold.State)
		}
		testutil.RequireNoError(t, r.ForAgent(botAgent).Refund(t.Context(), refund))
		r.admitAndCheck("", newCall())
		r.admitAndCheck(policy.ConfirmationRequired, newCall())
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newCall().Counters...))
	})
}

func TestShippedRefundAppliesOnceAndOnlyToAnAdmittedCall(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		unacknowledged := r.newLimitedCall(newHourlyCounter(2))
		denied := r.newLimitedCall(newHourlyCounter(2))
		r.admitAndCheck("", unacknowledged)
		r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(2)))
		r.admitAndCheck(policy.RateLimited, denied)
		var data []byte
		for _, id := range []string{unacknowledged.Record.Call, denied.Record.Call, "unknown"} {
			refund := testutil.Must(json.Marshal(ledgerapi.Refund{Call: id, Counters: denied.Counters},
				ledgerapi.JSONOptions))(t)
			data = ledgerapi.AppendFrame(data, ledgerapi.FrameRefund, func(dst []byte) []byte {
				return append(dst, refund...)
			})
		}
		for range 2 {
			testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod"),
				ledgerapi.Shipment{Spool: "spool"},
				data))(t)
		}
		r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(2)))
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newHourlyCounter(2)))
	})
}
