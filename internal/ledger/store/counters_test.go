package store

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestSumSlidesAndIsRefunded(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		newCall := func(amount int) ledgerapi.Admission {
			return r.newLimitedCall(policy.Counter{
				Key: "sum", Maximum: 1_500_000, Amount: amount, Expression: "args.price", Window: time.Hour,
				Per: "per agent",
			})
		}
		const subject = "The budget of 1.5 for args.price in 1 hour per agent has too little left for this call"
		expectDenial := func(amount int, expected string) {
			t.Helper()
			call := newCall(amount)
			r.admitAndCheck(policy.RateLimited, call)
			testutil.AssertEqual(t, "message", subject+expected, call.Record.Message)
		}
		r.admitAndCheck("", newCall(500_000))
		r.advanceClock(10 * time.Minute)
		second := newCall(1_000_000)
		countedAt := r.admitAndCheck("", second).CountedAt
		r.admitAndCheck("", newCall(0))
		expectDenial(1, ". Retry in 50 minutes, or answer with what you have.")
		expectDenial(500_001, ". Retry in 1 hour, or answer with what you have.")
		expectDenial(1_500_001, ", and waiting will not help. Do not retry: answer with what you have.")

		refund := ledgerapi.Refund{Counters: second.Counters, CountedAt: countedAt}
		testutil.RequireNoError(t, r.ForAgent(botAgent).Refund(t.Context(), refund))
		r.admitAndCheck("", newCall(1_000_000))
		r.advanceClock(50 * time.Minute)
		r.admitAndCheck(policy.RateLimited, newCall(500_001))
		r.admitAndCheck("", newCall(500_000))
	})
}

func TestTokensAreCountedPastTheLimit(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		counter := policy.Counter{Key: "tokens", Tokens: 100, Window: time.Hour}
		for _, tokens := range []int{99, 150} {
			r.admitAndCheck("", r.newLimitedCall(counter))
			charge := ledgerapi.Charge{Counters: []policy.Counter{counter}, Tokens: tokens}
			testutil.RequireNoError(t, r.ForAgent(botAgent).Charge(t.Context(), charge))
			r.advanceClock(time.Minute)
		}
		testutil.AssertEqual(t, "retry delay", 59*time.Minute,
			r.admitAndCheck(policy.RateLimited, r.newLimitedCall(counter)).RetryAfter)
		r.advanceClock(59 * time.Minute)
		r.admitAndCheck("", r.newLimitedCall(counter))
	})
}

func TestNamespaceCountIncludesTheLeasesOfEveryAgent(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		counter := policy.Counter{Key: "shared", IsShared: true, Calls: 40, Window: time.Hour}
		response := testutil.Must(r.ForAgent(botAgent).DecideCalls(t.Context(), ledgerapi.AdmitRequest{
			Spool: "spool", Run: "1", Calls: []ledgerapi.Admission{r.newLimitedCall(counter)},
			Leases: []ledgerapi.Lease{{ID: "lease", Counter: counter, Calls: 4}},
		}))(t)
		testutil.AssertEqual(t, "leases", map[string]int{"lease": 4}, response.Granted)
		r.advanceClock(time.Minute)
		admitCalls := func(agent policy.Agent, count int) policy.Reason {
			var calls []ledgerapi.Admission
			for range count {
				calls = append(calls, r.newLimitedCall(counter))
			}
			return testutil.Must(r.ForAgent(agent).Admit(t.Context(), calls))(t)[count-1].Reason
		}
		other := policy.Agent{Namespace: botAgent.Namespace, ServiceAccount: "second"}
		testutil.AssertEqual(t, "reasons", []policy.Reason{"", policy.RateLimited, ""}, []policy.Reason{
			admitCalls(other, 35), admitCalls(other, 1),
			admitCalls(policy.Agent{Namespace: "elsewhere", ServiceAccount: "second"}, 1),
		})
	})
}

func TestModelCallsAreListedButNotCharted(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		modelCall := newDecision(r.now())
		modelCall.Kind, modelCall.Arguments = "model", nil
		testutil.RequireNoError(t, r.shipRecords(botAgent, modelCall, newDecision(r.now())))
		testutil.AssertEqual(t, "allowed calls", 2, len(r.listCalls(Filter{Decision: "allow"})))
		filter := Filter{Since: r.now(), Until: r.now().Add(time.Hour)}
		bucket := testutil.Must(r.AuditLog.CountCalls(t.Context(), filter, time.Hour))(t)[0]
		testutil.AssertEqual(t, "bucket", Bucket{Start: bucket.Start, Allowed: 1}, bucket)
	})
}
