package store

import (
	"context"
	"encoding/json/v2"
	"log/slog"
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// maxRefundBytes bounds a refund frame, and so the memory that decoding it allocates.
const maxRefundBytes = 1 << 20

// Refund implements ledgerapi.Ledger.
func (a *Agent) Refund(ctx context.Context, refund ledgerapi.Refund) error {
	return a.backend.runStateTxn(ctx, a.tenant, accessWriteUnlimited, func(state stateTxn) error {
		a.applyRefund(state, refund)
		return nil
	})
}

// applyRefundFrames stops at a malformed refund without an error, which would block every record behind it.
func (a *Agent) applyRefundFrames(t *txn, frames []ledgerapi.Frame) {
	counterCount := 0
	for _, frame := range frames {
		if frame.Kind != ledgerapi.FrameRefund {
			continue
		}
		var refund ledgerapi.Refund
		malformed := len(frame.Data) > maxRefundBytes ||
			json.Unmarshal(frame.Data, &refund, ledgerapi.JSONOptions) != nil
		// The count bounds the work of the transaction, which other namespaces may wait for.
		counterCount += 1 + len(refund.Counters)
		if malformed || counterCount > maxFrames {
			slog.Warn("ignoring malformed or excessive refunds", "agent", a.agent.String(), "pod", a.pod)
			return
		}
		a.applyRefund(t, refund)
	}
}

func (a *Agent) applyRefund(state stateTxn, refund ledgerapi.Refund) {
	if len(refund.CountedAt) == 0 {
		if line, storedAt := state.loadDecision(a.getRecordAgent(), a.getRecordCallID(refund.Call)); line != nil {
			record := parseRecord(line, storedAt)
			if record.Decision != audit.Allow {
				return
			}
			refund.Hold = record.Confirmation
			refund.CountedAt = slices.Repeat([]time.Time{storedAt}, len(refund.Counters))
		}
	}
	for i, counter := range refund.Counters[:min(len(refund.Counters), len(refund.CountedAt))] {
		if cost := counter.GetCost(); cost > 0 {
			state.decrementCounter(a.computeCounterID(counter), counter.Window, cost, refund.CountedAt[i])
		}
	}
	if hold := findHold(state, holdFilter{id: refund.Hold, agent: a.agent.String(), state: Spent}); hold != nil {
		hold.State = Approved
		state.saveHold(hold)
	}
}
