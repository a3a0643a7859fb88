package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

func (a *Agent) computeUserKey(scope ledgerapi.Scope) string {
	return computeDigest(a.agent.String(), scope.User)
}

// ListHolds implements ledgerapi.Ledger.
func (a *Agent) ListHolds(ctx context.Context, scope ledgerapi.Scope) (holds []ledgerapi.Hold, err error) {
	err = a.backend.runStateTxn(ctx, a.tenant, accessRead, func(state stateTxn) error {
		for _, hold := range state.listHolds(holdFilter{
			agent: a.agent.String(), kind: v1alpha1.ConfirmUser, state: Pending, userKey: a.computeUserKey(scope),
		}) {
			if scope.Session == "" || scope.Session == hold.Session {
				holds = append(holds, hold.Hold)
			}
		}
		return nil
	})
	return holds, err
}

// GetHold implements ledgerapi.Ledger.
func (a *Agent) GetHold(ctx context.Context, scope ledgerapi.Scope, id string) (found ledgerapi.Hold, err error) {
	err = a.backend.runStateTxn(ctx, a.tenant, accessRead, func(state stateTxn) error {
		hold := findHold(state, holdFilter{id: id, agent: a.agent.String(), userKey: a.computeUserKey(scope)})
		if hold == nil || hold.State == Withdrawn {
			return ledgerapi.ErrNoHold
		}
		found = hold.Hold
		return nil
	})
	return found, err
}

// ResolveHold implements ledgerapi.Ledger.
func (a *Agent) ResolveHold(
	ctx context.Context, scope ledgerapi.Scope, id string, approve bool, reason string,
) error {
	return a.ResolveHoldIdempotently(ctx,
		ledgerapi.SessionRequest{Scope: scope, Hold: id, Approve: approve, Reason: reason})
}

// ResolveHoldIdempotently resolves a User hold. A repeated request with the same Attempt succeeds without a change.
func (a *Agent) ResolveHoldIdempotently(ctx context.Context, request ledgerapi.SessionRequest) error {
	defer a.answers.pollNow()
	return a.backend.runStateTxn(ctx, a.tenant, accessWriteUnlimited, func(state stateTxn) error {
		hold := findHold(state, holdFilter{
			id: request.Hold, agent: a.agent.String(), kind: v1alpha1.ConfirmUser,
			userKey: a.computeUserKey(request.Scope),
		})
		attempt := toIndexable(request.Attempt)
		switch {
		case hold != nil && attempt != "" && hold.Object == attempt:
			return nil
		case hold == nil || hold.State != Pending:
			return ledgerapi.ErrNoHold
		}
		hold.Object = attempt
		return saveAnswer(state, hold, Answer{Approve: request.Approve, User: hold.User, Reason: request.Reason})
	})
}

// saveAnswer resolves a pending hold. A denial also ends the held call with a result record, since the agent may never
// repeat it.
func saveAnswer(state stateTxn, hold *Hold, answer Answer) error {
	if err := ledgerapi.CheckReason(answer.Reason); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	hold.State = Denied
	if answer.Approve {
		hold.State = Approved
	}
	hold.DecidedBy = answer.User
	hold.Reason = answer.Reason
	state.saveHold(hold)
	state.incrementAnswerCount(hold.Agent.Namespace)
	if answer.Approve || hold.Call == "" {
		return nil
	}
	return state.appendRecords(&Agent{agent: hold.Agent}, slices.Values([]audit.Record{{
		Type: audit.TypeResult, Time: state.currentTime(), Call: hold.Call, Outcome: audit.OutcomeCancelled,
		NotSent: true, Reason: string(policy.ConfirmationDenied), Confirmation: hold.ID, ConfirmedBy: answer.User,
		AnswerReason: answer.Reason,
	}}))
}

// WatchHolds implements ledgerapi.Ledger.
func (a *Agent) WatchHolds(ctx context.Context, request ledgerapi.WatchRequest) ([]string, error) {
	if count := len(request.IDs); count == 0 || count > ledgerapi.MaxWatchedHolds {
		return nil, fmt.Errorf("%w: a watch has %d hold IDs, and must have between 1 and %d", ErrMalformed, count,
			ledgerapi.MaxWatchedHolds)
	}
	if !request.Wait {
		return a.listEndedHolds(ctx, request.IDs)
	}
	// Subscribing before the query ensures that no answer is missed.
	answered, unsubscribe := a.answers.subscribe(a.tenant.Namespace)
	defer unsubscribe()
	for timeout := time.After(ledgerapi.WatchTimeout); ; {
		if ended, err := a.listEndedHolds(ctx, request.IDs); err != nil || len(ended) > 0 {
			return ended, err
		}
		select {
		case <-answered:
		case <-timeout:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// listEndedHolds returns those of ids that are not pending.
func (a *Agent) listEndedHolds(ctx context.Context, ids []string) (ended []string, err error) {
	err = a.backend.runStateTxn(ctx, a.tenant, accessRead, func(state stateTxn) error {
		pending := state.listPendingHoldIDs(a.agent.String(), ids)
		ended = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return pending[id] })
		return nil
	})
	if err != nil {
		return nil, err
	}
	return ended, nil
}
