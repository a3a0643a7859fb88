package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

var approvalByLead = Answer{Approve: true, User: "lead"}

func (r *fixture) holdCall(call ledgerapi.Admission) (id string) {
	r.t.Helper()
	return r.admitAndCheck(policy.ConfirmationRequired, call).Confirmation
}

func (r *fixture) answerHold(id string, answer Answer) {
	r.t.Helper()
	testutil.RequireNoError(r.t, r.Approvals.Resolve(r.t.Context(), botAgent.Namespace, id, answer))
}

func (r *fixture) insertHolds(count int) { InsertHolds(r.t, r.Store, count) }

// InsertHolds stores count pending Approver holds of botAgent in one transaction, and returns their IDs.
func InsertHolds(t testing.TB, s *Store, count int) (ids []string) {
	agent := s.ForAgent(botAgent)
	err := s.backend.runStateTxn(t.Context(), agent.tenant, accessWrite, func(state stateTxn) error {
		batch := &admission{Agent: agent, state: state}
		for index := range count {
			call := ledgerapi.Admission{Record: newDecision(state.currentTime()), Confirm: approver}
			hold := batch.newHold(call, fmt.Sprint(index))
			state.saveHold(hold)
			ids = append(ids, hold.ID)
		}
		return nil
	})
	testutil.RequireNoError(t, err)
	return ids
}

// newNamedCall returns a call that only the hold id can confirm.
func (r *fixture) newNamedCall(id, arguments string) ledgerapi.Admission {
	call := r.newCallToConfirm(approver, arguments)
	call.Hold = id
	return call
}

func (r *fixture) expectCause(expected audit.Cause, call ledgerapi.Admission) {
	r.t.Helper()
	testutil.AssertEqual(r.t, "cause", expected, r.admitAndCheck(policy.ConfirmationDenied, call).Cause)
}

func TestNamedHoldConfirmsOnlyItsOwnCallOnce(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		const arguments = `{"cents":200}`
		id := r.holdCall(r.newCallToConfirm(approver, arguments))
		testutil.AssertEqual(t, "hold of a pending call", id, r.holdCall(r.newNamedCall(id, arguments)))
		r.answerHold(id, approvalByLead)
		for _, change := range []func(*ledgerapi.Admission){
			func(call *ledgerapi.Admission) { call.Hold = "hold-unknown" },
			func(call *ledgerapi.Admission) { call.Fingerprint = computeDigest(`{"cents":9000}`) },
			func(call *ledgerapi.Admission) { call.Scope.User = "user-2" },
			func(call *ledgerapi.Admission) { call.Scope.Session = "chat-2" },
			func(call *ledgerapi.Admission) { call.Confirm = byUser },
		} {
			call := r.newNamedCall(id, arguments)
			change(&call)
			r.expectCause(audit.CauseHoldInvalid, call)
		}
		otherDecision := testutil.Must(r.ForAgent(policy.Agent{Namespace: "sales", ServiceAccount: "other"}).
			Admit(t.Context(), []ledgerapi.Admission{r.newNamedCall(id, arguments)}))(t)
		testutil.AssertEqual(t, "cause for another agent", audit.CauseHoldInvalid, otherDecision[0].Cause)
		batch := testutil.Must(r.ForAgent(botAgent).Admit(t.Context(),
			[]ledgerapi.Admission{r.newNamedCall(id, arguments), r.newNamedCall(id, arguments)}))(t)
		testutil.AssertEqual(t, "cause of the second in a batch", audit.CauseHoldSpent, batch[1].Cause)

		// The policy has stopped requiring confirmation.
		call := r.newNamedCall(id, arguments)
		call.Confirm = v1alpha1.ConfirmNone
		testutil.AssertEqual(t, "spent hold", id, r.admitAndCheck("", call).Confirmation)
		r.expectCause(audit.CauseHoldSpent, r.newNamedCall(id, arguments))
		testutil.AssertEqual(t, "hold count", 1, len(testutil.Must(r.Approvals.List(t.Context(), "sales"))(t)))

		withdrawn := r.holdCall(r.newCallToConfirm(approver, arguments))
		r.answerHold(withdrawn, approvalByLead)
		testutil.RequireNoError(t, r.Approvals.Withdraw(t.Context(), "sales", withdrawn))
		r.expectCause(audit.CauseHoldInvalid, r.newNamedCall(withdrawn, arguments))
	})
}

func TestMaskedArgumentsOfAHoldCannotRun(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		call := r.newCallToConfirm(approver, `{"key":"s3cret"}`)
		call.Record.Arguments = []byte(`{"key":"[REDACTED]"}`)
		id := r.holdCall(call)
		r.answerHold(id, approvalByLead)
		stored := testutil.Must(r.ForAgent(botAgent).GetHold(t.Context(), chatScope, id))(t).Arguments
		r.expectCause(audit.CauseHoldInvalid, r.newNamedCall(id, string(stored)))
		r.admitAndCheck("", r.newNamedCall(id, `{"key":"s3cret"}`))
	})
}

func TestGetHoldReturnsTheWholeHoldToItsUserOnly(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		agent := r.ForAgent(botAgent)
		arguments := `{"text":"` + strings.Repeat("a", 100_000) + `"}`
		call := r.newCallToConfirm(approver, arguments)
		call.Description = "Refunds\nan\u202e order."
		call.Why = v1alpha1.HoldExplanation{
			Rule: "support/refunds/0", Labels: []string{"untrusted"}, Guardrail: "large", Message: "Large refund.",
		}
		id := r.holdCall(call)
		expected := ledgerapi.Hold{
			ID: id, State: Pending, Confirm: approver, Why: call.Why, Description: "Refunds\nan\\u202e order.",
			Session: "chat-1", Server: "crm", Tool: "refund", Action: "write", Expires: startTime.Add(time.Hour),
		}
		expectHold := func(state HoldState, reason string) {
			t.Helper()
			expected.State, expected.Reason = state, reason
			actual := testutil.Must(agent.GetHold(t.Context(), ledgerapi.Scope{User: "user-1", Session: "x"}, id))(t)
			testutil.AssertEqual(t, "arguments", arguments, string(actual.Arguments))
			actual.Arguments = nil
			testutil.AssertEqual(t, "hold", expected, actual)
		}
		expectNoHold := func(agent *Agent, user, id string) {
			t.Helper()
			_, err := agent.GetHold(t.Context(), ledgerapi.Scope{User: user}, id)
			testutil.AssertEqual(t, "is ErrNoHold", true, errors.Is(err, ledgerapi.ErrNoHold))
		}
		expectHold(Pending, "")
		expectNoHold(agent, "user-2", id)
		expectNoHold(agent, "", id)
		expectNoHold(agent, "user-1", "")
		expectNoHold(r.ForAgent(policy.Agent{Namespace: "sales", ServiceAccount: "other"}), "user-1", id)
		r.answerHold(id, Answer{Approve: true, User: "lead", Reason: "Ticket 7"})
		expectHold(Approved, "Ticket 7")
		r.admitAndCheck("", r.newNamedCall(id, arguments))
		expectHold(Spent, "Ticket 7")
		r.advanceClock(time.Hour)
		expectNoHold(agent, "user-1", id)
	})
}

func TestEachHoldHasItsOwnTTL(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		holdFor := func(ttl time.Duration) string {
			call := r.newCallToConfirm(approver, fmt.Sprintf(`{"ttl":%d}`, ttl))
			call.HoldTTL = ttl
			r.advanceClock(time.Second)
			return r.holdCall(call)
		}
		week, hour, minute := holdFor(policy.MaxHoldTTL), holdFor(0), holdFor(time.Minute)
		for _, step := range []struct {
			elapsed  time.Duration
			expected []string
		}{
			{59 * time.Second, []string{week, hour, minute}}, {time.Second, []string{week, hour}},
			{time.Hour, []string{week}}, {policy.MaxHoldTTL, nil},
		} {
			r.advanceClock(step.elapsed)
			var actual []string
			for _, hold := range testutil.Must(r.Approvals.List(t.Context(), "sales"))(t) {
				actual = append(actual, hold.ID)
			}
			testutil.AssertEqual(t, "holds, oldest first", step.expected, actual)
		}
		for _, ttl := range []time.Duration{-1, policy.MaxHoldTTL + 1} {
			call := r.newCallToConfirm(approver, `{}`)
			call.HoldTTL = ttl
			_, err := r.ForAgent(botAgent).Admit(t.Context(), []ledgerapi.Admission{call})
			testutil.AssertEqual(t, "is ErrMalformed", true, errors.Is(err, ErrMalformed))
		}
	})
}

func TestModelReadsTheReasonForADenial(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		id := r.holdCall(r.newCallToConfirm(byUser, `{}`))
		agent := r.ForAgent(botAgent)
		for _, invalid := range []string{strings.Repeat("é", ledgerapi.MaxReasonLength+1), "\xff"} {
			err := agent.ResolveHold(t.Context(), chatScope, id, false, invalid)
			testutil.AssertEqual(t, "is ErrMalformed", true, errors.Is(err, ErrMalformed))
		}
		testutil.RequireNoError(t, agent.ResolveHold(t.Context(), chatScope, id, false, "Ask \"Ann\"\x00\nfirst."))
		repeat := r.newCallToConfirm(byUser, `{}`)
		testutil.AssertEqual(t, "message",
			`This call was denied by the user. Do not repeat it. The reason given: Ask "Ann"\u0000\nfirst.`,
			repeat.FormatMessage(r.admitAndCheck(policy.ConfirmationDenied, repeat)))
	})
}

func TestDenialIsRecordedWithoutARepeatEvenAtTheQuota(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		call := r.newCallToConfirm(approver, `{}`)
		id := r.holdCall(call)
		r.db.quota.namespaceBytes = 1
		r.answerHold(id, Answer{User: "lead", Reason: "Wrong customer."})
		testutil.AssertEqual(t, "result record", &audit.Record{
			Type: audit.TypeResult, Time: startTime, Call: call.Record.Call, Outcome: audit.OutcomeCancelled,
			NotSent: true, Reason: "ConfirmationDenied", Confirmation: id, ConfirmedBy: "lead",
			AnswerReason: "Wrong customer.",
		}, r.listCalls(Filter{})[0].Result)
		r.expectFaults("")
	})
}

func TestHoldOnlyNeverRunsAndAsksOnlyAUserAgain(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		newHoldOnly := func(confirm v1alpha1.Confirm) ledgerapi.Admission {
			call := r.newCallToConfirm(confirm, `{}`)
			call.HoldOnly = true
			return call
		}
		r.answerHold(r.holdCall(newHoldOnly(approver)), Answer{User: "lead"})
		r.admitAndCheck(policy.ConfirmationDenied, newHoldOnly(approver))

		agent := r.ForAgent(botAgent)
		denied := r.holdCall(newHoldOnly(byUser))
		testutil.RequireNoError(t, agent.ResolveHold(t.Context(), chatScope, denied, false, ""))
		r.admitAndCheck(policy.ConfirmationDenied, r.newCallToConfirm(byUser, `{}`))
		id := r.holdCall(newHoldOnly(byUser))
		testutil.RequireNoError(t, agent.ResolveHold(t.Context(), chatScope, id, true, ""))
		testutil.AssertEqual(t, "approved hold", id, r.holdCall(newHoldOnly(byUser)))
		testutil.AssertEqual(t, "spent hold", id, r.admitAndCheck("", r.newCallToConfirm(byUser, `{}`)).Confirmation)
	})
}

func TestWatchReturnsTheHoldsThatAreNotPending(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		ids := InsertHolds(t, r.Store, maxHoldLookups+1)
		r.answerHold(ids[0], approvalByLead)
		testutil.RequireNoError(t, r.Approvals.Withdraw(t.Context(), "sales", ids[1]))
		watch := func(agent policy.Agent, ids ...string) []string {
			return testutil.Must(r.ForAgent(agent).WatchHolds(t.Context(), ledgerapi.WatchRequest{IDs: ids}))(t)
		}
		testutil.AssertEqual(t, "ended of many", ids[:2], watch(botAgent, ids...))
		testutil.AssertEqual(t, "ended of few", []string{ids[0], "\x00"}, watch(botAgent, ids[0], ids[2], "\x00"))
		testutil.AssertEqual(t, "ended for another agent", ids[2:3], watch(otherAgent, ids[2]))
		r.advanceClock(time.Hour)
		testutil.AssertEqual(t, "ended after the TTL", ids, watch(botAgent, ids...))
		for _, count := range []int{0, ledgerapi.MaxWatchedHolds + 1} {
			_, err := r.ForAgent(botAgent).WatchHolds(t.Context(), ledgerapi.WatchRequest{IDs: make([]string, count)})
			testutil.AssertEqual(t, "is ErrMalformed", true, errors.Is(err, ErrMalformed))
		}
	})
}

func TestAnswerOfAnyProcessSignalsSubscribers(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		approver := r
		if r.db != nil {
			approver = r.openReplica(r.config)
		}
		ids := InsertHolds(t, r.Store, 2)
		answered, unsubscribe := r.answers.subscribe("sales")
		defer unsubscribe()
		unrelated, unsubscribeUnrelated := r.answers.subscribe("hr")
		defer unsubscribeUnrelated()
		approver.answerHold(ids[0], approvalByLead)
		<-answered
		testutil.RequireNoError(t, approver.Approvals.Withdraw(t.Context(), "sales", ids[1]))
		<-answered
		testutil.AssertEqual(t, "signals in another namespace", 0, len(unrelated))
	})
}

func TestLongPollEndsWithTheAnswerOrItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newStoreFixture(t, Config{})
		ids := InsertHolds(t, r.Store, 2)
		time.AfterFunc(time.Second, func() { r.answerHold(ids[0], approvalByLead) })
		startedAt := time.Now()
		watch := func(ids []string) []string {
			request := ledgerapi.WatchRequest{IDs: ids, Wait: true}
			return testutil.Must(r.ForAgent(botAgent).WatchHolds(t.Context(), request))(t)
		}
		testutil.AssertEqual(t, "ended", ids[:1], watch(ids))
		testutil.AssertEqual(t, "fake time of the answer", time.Second, time.Since(startedAt))
		testutil.AssertEqual(t, "ended at the timeout", nil, watch(ids[1:]))
		// The bubble fails if the notifier still polls.
		time.Sleep(answerPollInterval)
	})
}
