package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// ErrMalformed marks a request that would fail again if it were repeated.
var ErrMalformed = errors.New("malformed request")

// maxBatchItems bounds the work of one admission, which other namespaces may have to wait for.
const maxBatchItems = 8192

// admission is the state of the evaluation of one batch of calls.
type admission struct {
	*Agent
	state    stateTxn
	counters map[string]*batchCounter
	// approvedHolds are the holds that the batch consumes if it is allowed.
	approvedHolds []*Hold
	undecided     bool
}

// DecideCalls is Admit for a remote sidecar: it may grant leases, or return Undecided. It is idempotent: a repeated
// request gets the same decisions and changes nothing.
func (a *Agent) DecideCalls(
	ctx context.Context, request ledgerapi.AdmitRequest,
) (response ledgerapi.AdmitResponse, err error) {
	if err := validateRequest(request); err != nil {
		return response, err
	}
	err = a.backend.runStateTxn(ctx, a.tenant, accessWrite, func(state stateTxn) (err error) {
		batch := &admission{Agent: a, state: state, counters: map[string]*batchCounter{}}
		response.Decisions, err = batch.loadRecordedDecisions(request.Calls)
		response.Replayed = response.Decisions != nil
		if err == nil && !response.Replayed {
			response, err = batch.decideRequest(request)
		}
		return err
	})
	return response, err
}

func validateRequest(request ledgerapi.AdmitRequest) error {
	itemCount := len(request.Leases)
	for _, call := range request.Calls {
		switch {
		case call.Record == nil || call.Record.Type != audit.TypeDecision:
			return fmt.Errorf("%w: a call has no decision record", ErrMalformed)
		case call.Hold == "" && call.NeedsConfirmation() && call.Confirm != v1alpha1.ConfirmUser &&
			call.Confirm != v1alpha1.ConfirmApprover:
			return fmt.Errorf("%w: %.40q is not a valid confirm value", ErrMalformed, call.Confirm)
		case call.HoldTTL < 0 || call.HoldTTL > policy.MaxHoldTTL:
			return fmt.Errorf("%w: holdTTL is %v, and must be between 0 and %v", ErrMalformed, call.HoldTTL,
				policy.MaxHoldTTL)
		case slices.ContainsFunc(call.Counters, isCounterOutOfRange):
			return fmt.Errorf("%w: a counter's capacity or amount is out of range", ErrMalformed)
		}
		itemCount += 1 + len(call.Counters)
	}
	if itemCount > maxBatchItems {
		return fmt.Errorf("%w: a batch may have %d calls, counters and leases in all", ErrMalformed, maxBatchItems)
	}
	return nil
}

func (b *admission) decideRequest(request ledgerapi.AdmitRequest) (response ledgerapi.AdmitResponse, _ error) {
	decisions := make([]ledgerapi.AdmissionDecision, len(request.Calls))
	allAllowed := true
	for i, call := range request.Calls {
		decisions[i] = b.decideCall(call)
		allAllowed = allAllowed && decisions[i].Reason == ""
	}
	switch {
	case !allAllowed:
		for i := range decisions {
			if decisions[i].Reason == "" {
				decisions[i] = ledgerapi.AdmissionDecision{}
			}
		}
	case b.undecided:
		return ledgerapi.AdmitResponse{Undecided: true}, nil
	default:
		if err := b.commitCalls(request.Calls); err != nil {
			return response, err
		}
		response.Time = b.state.currentTime()
		response.Granted = b.grantLeases(request)
	}
	response.Decisions = decisions
	return response, b.state.appendRecords(b.Agent, func(yield func(audit.Record) bool) {
		for i, call := range request.Calls {
			record := *call.Record
			call.ApplyDecision(decisions[i], &record)
			// The sidecar records a call that is denied only because of another.
			if (allAllowed || decisions[i].Reason != "") && !yield(record) {
				return
			}
		}
	})
}

func (b *admission) decideCall(call ledgerapi.Admission) (decision ledgerapi.AdmissionDecision) {
	if call.NeedsConfirmation() {
		decision = b.checkOrCreateHold(call)
		if decision.Reason != "" {
			return decision
		}
	}
	if denial := b.reserveCosts(call.Counters); denial.Reason != "" {
		return denial
	}
	return decision
}

func (b *admission) commitCalls(calls []ledgerapi.Admission) error {
	// Labels are merged first: only that step can fail, and the in-memory backend has no rollback.
	for _, call := range calls {
		if err := b.mergeLabels(b.state, call.Scope, call.Labels); err != nil {
			return err
		}
	}
	for _, hold := range b.approvedHolds {
		hold.State = Spent
		b.state.saveHold(hold)
	}
	for id, m := range b.counters {
		if m.requested > 0 {
			b.state.incrementCounter(id, m.window, m.requested, b.state.currentTime())
		}
	}
	return nil
}

// loadRecordedDecisions returns the decisions of a batch that is already recorded, or nil.
func (b *admission) loadRecordedDecisions(
	calls []ledgerapi.Admission,
) (decisions []ledgerapi.AdmissionDecision, _ error) {
	var loaded recordList
	for i, call := range calls {
		line, storedAt := b.state.loadDecision(b.getRecordAgent(), b.getRecordCallID(call.Record.Call))
		if line == nil {
			continue
		}
		if err := loaded.add(recordRow{body: line}); err != nil {
			return nil, err
		}
		record := parseRecord(line, storedAt)
		if decisions == nil {
			decisions = make([]ledgerapi.AdmissionDecision, len(calls))
		}
		decision := ledgerapi.AdmissionDecision{
			Confirmation: record.Confirmation, ConfirmedBy: record.ConfirmedBy, AnswerReason: record.AnswerReason,
		}
		if record.Decision != audit.Allow {
			decision.Reason = policy.Reason(record.Reason)
			decision.Cause = record.Cause
			decision.RetryAfter = b.reserveCosts(call.Counters).RetryAfter
		}
		if record.Limit != nil {
			decision.Limit = *record.Limit
			if decision.Limit.WindowMs != 0 && !slices.ContainsFunc(call.Counters, policy.Counter.IsUnsatisfiable) {
				decision.RetryAfter = max(decision.RetryAfter, time.Millisecond)
			}
		}
		decisions[i] = decision
	}
	return decisions, nil
}
