package replay

import (
	"context"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// maxRefundable bounds the counted calls whose results are awaited.
const maxRefundable = 4096

// countedCall has the counters that a replayed call incremented, and their ledger.
type countedCall struct {
	ledger ledgerapi.Ledger
	refund ledgerapi.Refund
	// confirmation is the hold under which the call was counted.
	confirmation string
}

// AddResult refunds the counts of a replayed call if its result record says that it was never sent, and
// counts the tokens of a request to a model.
func (r *Replay) AddResult(ctx context.Context, record *audit.Record) error {
	if record.NotSent {
		return r.refundCall(ctx, record.Call)
	}
	call, found := r.refundable.Peek(record.Call)
	r.refundable.Remove(record.Call)
	if !found || record.Usage == nil {
		return nil
	}
	return call.ledger.Charge(ctx, ledgerapi.Charge{Counters: call.refund.Counters, Tokens: record.Usage.SumTokens()})
}

// refundCall decrements the counters of a replayed call that did not run, so that they deny no later call.
func (r *Replay) refundCall(ctx context.Context, callID string) error {
	call, found := r.refundable.Peek(callID)
	if !found {
		return nil
	}
	r.refundable.Remove(callID)
	r.counted.Remove(call.confirmation)
	return call.ledger.Refund(ctx, call.refund)
}
