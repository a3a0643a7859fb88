package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

const approver, byUser = v1alpha1.ConfirmApprover, v1alpha1.ConfirmUser

func TestSlidingWindowsMatchNaiveCount(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		limits := []policy.Counter{
			{Key: "a", Calls: 5, Window: time.Minute}, {Key: "b", Calls: 20, Window: 10 * time.Minute},
		}
		random := rand.New(rand.NewPCG(1, 2))
		var callTimes []time.Time
		for range 200 {
			r.advanceClock(time.Duration(random.IntN(20)) * time.Second)
			var retryDelay time.Duration
			for _, limit := range limits {
				if len(callTimes) >= limit.Calls {
					retryDelay = max(retryDelay, callTimes[len(callTimes)-limit.Calls].Add(limit.Window).Sub(r.now()))
				}
			}
			if retryDelay == 0 {
				r.admitAndCheck("", r.newLimitedCall(limits...))
				callTimes = append(callTimes, r.now())
			} else if actual := r.admitAndCheck(policy.RateLimited,
				r.newLimitedCall(limits...)); actual.RetryAfter != retryDelay {
				t.Fatalf("retry after %v, expected %v", actual.RetryAfter, retryDelay)
			}
		}
	})
}

func TestLimitDenialMessages(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		minute := policy.Counter{Key: "m", Calls: 1, Window: time.Minute, Per: "per user"}
		session := policy.Counter{Key: "s", Calls: 2, Per: "per session"}
		r.admitAndCheck("", r.newLimitedCall(minute, session))
		r.advanceClock(18 * time.Second)
		call := r.newLimitedCall(minute, session)
		const expected = "The limit of 1 call in 1 minute per user is reached. Retry in 42 seconds, or answer " +
			"with what you have."
		if actual := r.admitAndCheck(policy.RateLimited, call); call.FormatMessage(actual) != expected ||
			call.Record.Decision != audit.Deny || call.Record.Message != expected {
			t.Errorf("got %+v and the record %+v, expected message %v, record decision %v and record message %v",
				actual, call.Record, expected, audit.Deny, expected)
		}
		r.advanceClock(time.Hour)
		r.admitAndCheck("", r.newLimitedCall(minute, session))
		if actual := r.admitAndCheck(policy.RateLimited, r.newLimitedCall(minute, session)); actual.RetryAfter != 0 ||
			!strings.Contains(call.FormatMessage(actual), "Do not retry") {
			t.Errorf("got %+v, expected RetryAfter 0 and a message containing 'Do not retry'", actual)
		}
		if actual := testutil.Must(r.ForAgent(otherAgent).Admit(t.Context(),
			[]ledgerapi.Admission{r.newLimitedCall(session)}))(t); actual[0].Reason != "" {
			t.Errorf("another agent got %+v, expected an admission under its own counter", actual)
		}
	})
}

func TestCountsSurviveLimitChange(t *testing.T) {
	forEachBackend(t, func(_ *testing.T, r *fixture) {
		oldLimit := policy.Counter{Key: "k", Calls: 3, Window: time.Hour}
		newLimit := policy.Counter{Key: "k", Calls: 4, Window: time.Hour}
		for range 3 {
			r.admitAndCheck("", r.newLimitedCall(oldLimit))
		}
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(oldLimit))
		r.admitAndCheck("", r.newLimitedCall(newLimit))
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newLimit))
	})
}

func TestBatchAdmissionIsAtomic(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		limit := policy.Counter{Key: "k", Calls: 2}
		agent := r.ForAgent(botAgent)
		id := r.admitAndCheck(policy.ConfirmationRequired, r.newCallToConfirm(approver, `{}`)).Confirmation
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace, id,
			Answer{Approve: true, User: "lead"}))
		labelled := r.newLimitedCall(limit)
		labelled.Labels = []string{"untrusted"}
		calls := []ledgerapi.Admission{
			r.newCallToConfirm(approver, `{}`), labelled, r.newLimitedCall(limit), r.newLimitedCall(limit),
		}
		actual := testutil.Must(agent.Admit(t.Context(), calls))(t)
		if !reflect.DeepEqual(actual[:3], make([]ledgerapi.AdmissionDecision, 3)) ||
			actual[3].Reason != policy.RateLimited ||
			calls[0].Record.Confirmation != "" {
			t.Fatalf("got %+v; expected 3 admissions and then RateLimited", actual)
		}
		if labels := testutil.Must(agent.Labels(t.Context(), chatScope))(t); len(labels) > 0 {
			t.Errorf("got labels %v after a denied batch, expected none", labels)
		}
		actual = testutil.Must(agent.Admit(t.Context(),
			[]ledgerapi.Admission{r.newCallToConfirm(approver, `{}`), r.newCallToConfirm(approver, `{}`)}))(t)
		if actual[1].Reason != policy.ConfirmationRequired || actual[1].Confirmation == id {
			t.Errorf("got %+v, expected a new hold for the second call", actual)
		}
		for _, call := range []ledgerapi.Admission{
			r.newCallToConfirm(approver, `{}`), r.newLimitedCall(limit), r.newLimitedCall(limit),
		} {
			r.admitAndCheck("", call)
		}
	})
}

func TestApprovalAllowsOneIdenticalCall(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		const arguments = `{"cents":200}`
		first := r.newCallToConfirm(approver, arguments)
		id := r.admitAndCheck(policy.ConfirmationRequired, first).Confirmation
		if again := r.admitAndCheck(policy.ConfirmationRequired,
			r.newCallToConfirm(approver, arguments)); again.Confirmation != id || first.Record.Decision != audit.Hold {
			t.Fatalf("a repeat got %+v; the record is %+v, expected Confirmation %v and Decision %v",
				again, first.Record, id, audit.Hold)
		}
		for expected, err := range map[error]error{
			ErrSelfApproval: r.Approvals.Resolve(t.Context(), botAgent.Namespace, id,
				Answer{Approve: true, User: botAgent.Subject()}),
			ErrNotPending: r.Approvals.Resolve(t.Context(), otherAgent.Namespace, id,
				Answer{Approve: true, User: "lead"}),
			ledgerapi.ErrNoHold: r.ForAgent(botAgent).ResolveHold(t.Context(), chatScope, id, true, ""),
		} {
			if !errors.Is(err, expected) {
				t.Errorf("got %v, expected %v", err, expected)
			}
		}
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace, id,
			Answer{Approve: true, User: "lead"}))

		otherUser := r.newCallToConfirm(approver, arguments)
		otherSession := r.newCallToConfirm(approver, arguments)
		otherUser.Scope.User = "user-2"
		otherSession.Scope.Session = "chat-2"
		for _, call := range []ledgerapi.Admission{
			r.newCallToConfirm(approver, `{"cents":9000}`), r.newCallToConfirm(byUser, arguments), otherUser,
			otherSession,
		} {
			r.admitAndCheck(policy.ConfirmationRequired, call)
		}
		run := r.newCallToConfirm(approver, arguments)
		r.admitAndCheck("", run)
		if run.Record.Confirmation != id || run.Record.ConfirmedBy != "lead" || run.Record.Decision != audit.Allow {
			t.Errorf("recorded %+v, expected Confirmation %v and ConfirmedBy lead and Decision %v",
				run.Record, id, audit.Allow)
		}
		next := r.admitAndCheck(policy.ConfirmationRequired, r.newCallToConfirm(approver, arguments)).Confirmation
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace, next,
			Answer{Approve: true, User: "lead"}))
		r.advanceClock(policy.DefaultHoldTTL)
		if late := r.admitAndCheck(policy.ConfirmationRequired,
			r.newCallToConfirm(approver, arguments)); late.Confirmation == next || next == id {
			t.Errorf("got hold IDs %s, %s and %s, expected distinct IDs", id, next, late.Confirmation)
		}
	})
}

func TestOnlyOwnerResolvesUserHold(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		agent := r.ForAgent(botAgent)
		ctx := t.Context()
		id := r.admitAndCheck(policy.ConfirmationRequired,
			r.newCallToConfirm(byUser, "{\"to\":\"a\u202eb\"}")).Confirmation
		if holds := testutil.Must(agent.ListHolds(ctx, ledgerapi.Scope{User: chatScope.User}))(t); len(holds) != 1 ||
			string(holds[0].Arguments) != `{"to":"a\u202eb"}` {
			t.Fatalf("listed %+v; expected one hold with escaped arguments", holds)
		}
		for _, scope := range []ledgerapi.Scope{{User: "user-2"}, {}, {User: chatScope.User, Session: "chat-2"}} {
			if holds := testutil.Must(agent.ListHolds(ctx, scope))(t); len(holds) > 0 {
				t.Errorf("ListHolds(%+v) returned %+v; expected no holds", scope, holds)
			}
		}
		for i, err := range []error{agent.ResolveHold(ctx, ledgerapi.Scope{User: "user-2"}, id, true, ""),
			r.ForAgent(otherAgent).ResolveHold(ctx, chatScope, id, true, ""),
			agent.ResolveHold(ctx, chatScope, "", true, ""), agent.ResolveHold(ctx, chatScope, "\x00", true, "")} {
			if !errors.Is(err, ledgerapi.ErrNoHold) {
				t.Errorf("answer %d: %v, expected %v", i, err, ledgerapi.ErrNoHold)
			}
		}
		testutil.RequireNoError(t, agent.ResolveHold(ctx, chatScope, id, false, ""))
		if err := agent.ResolveHold(ctx, chatScope, id, true, ""); !errors.Is(err, ledgerapi.ErrNoHold) {
			t.Errorf("approving a denied hold returned %v, expected %v", err, ledgerapi.ErrNoHold)
		}
		r.admitAndCheck(policy.ConfirmationDenied, r.newCallToConfirm(byUser, "{\"to\":\"a\u202eb\"}"))
	})
}

func TestHoldsAreBounded(t *testing.T) {
	forEachBackend(t, func(_ *testing.T, r *fixture) {
		r.admitAndCheck(policy.ConfirmationDenied, r.newCallToConfirm(approver, `"only the start of the arguments`+`"`))
		r.admitAndCheck(policy.ConfirmationDenied,
			r.newCallToConfirm(approver, `{"a":"`+strings.Repeat("\u200b", MaxHeldArguments/6)+`"}`))
		expectReason := func(expected policy.Reason, user string, n int) {
			call := r.newCallToConfirm(approver, fmt.Sprintf(`{"n":%d}`, n))
			call.Scope.User = user
			r.admitAndCheck(expected, call)
		}
		for n := range MaxHoldsPerUser {
			expectReason(policy.ConfirmationRequired, "user-1", n)
		}
		expectReason(policy.RateLimited, "user-1", -1)
		r.insertHolds(MaxPendingHolds - MaxHoldsPerUser - 1)
		expectReason(policy.ConfirmationRequired, "", 0)
		expectReason(policy.RateLimited, "user-2", -1)
		expectReason(policy.ConfirmationRequired, "user-1", 0)
		r.advanceClock(policy.DefaultHoldTTL)
		expectReason(policy.ConfirmationRequired, "user-2", -1)

		newLargeCall := func(n int) ledgerapi.Admission {
			return r.newCallToConfirm(byUser, fmt.Sprintf(`{"n":%d,"a":"%s"}`, n, strings.Repeat("a", 450_000)))
		}
		for n := range 5 {
			r.admitAndCheck(policy.ConfirmationRequired, newLargeCall(n))
		}
		r.admitAndCheck(policy.RateLimited, newLargeCall(5))
	})
}

func TestLabelsLastWhileTheSessionIsUsed(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		agent := r.ForAgent(botAgent)
		call := r.newLimitedCall()
		call.Labels = []string{"untrusted"}
		r.admitAndCheck("", call)
		testutil.RequireNoError(t, agent.AddLabels(t.Context(), chatScope, []string{"untrusted", "pii"}))
		r.advanceClock(365 * 24 * time.Hour)
		for range 3 {
			if actual := testutil.Must(agent.Labels(t.Context(), chatScope))(t); !slices.Equal(actual,
				[]string{"pii", "untrusted"}) {
				t.Fatalf("got %v; expected pii and untrusted", actual)
			}
			r.advanceClock(labelTTL / 2)
		}
		if actual := testutil.Must(agent.Labels(t.Context(),
			ledgerapi.Scope{User: "user-2", Session: chatScope.Session}))(t); len(actual) > 0 {
			t.Errorf("another user has %v; expected no labels", actual)
		}
	})
}

func TestRepeatedAdmissionIsIdempotent(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		limit := policy.Counter{Key: "k", Calls: 2, Window: time.Hour}
		admitTwice := func(expected policy.Reason, call ledgerapi.Admission) ledgerapi.AdmissionDecision {
			retry := call
			retry.Record = new(*call.Record)
			first := r.admitAndCheck(expected, call)
			// The response to a repeated request has no time, so a refund reads it from the record.
			first.CountedAt = nil
			if second := r.openReplica(r.config).admitAndCheck(expected, retry); !reflect.DeepEqual(first, second) ||
				string(call.Record.Append(nil)) != string(retry.Record.Append(nil)) {
				t.Errorf("%+v, then %+v; expected equal decisions and records", first, second)
			}
			return first
		}
		admitTwice("", r.newLimitedCall(limit))
		admitTwice("", r.newLimitedCall(limit))
		admitTwice(policy.RateLimited, r.newLimitedCall(limit))
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace,
			admitTwice(policy.ConfirmationRequired, r.newCallToConfirm(approver, `{}`)).Confirmation,
			Answer{Approve: true, User: "lead"}))
		admitTwice("", r.newCallToConfirm(approver, `{}`))
		if head := r.getFirstChain(); head.seq != 5 {
			t.Errorf("%d records, expected 5", head.seq)
		}
	})
}
