package store

import (
	"context"
	"encoding/json/v2"
	"log/slog"
	"strconv"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// maxChargeTokens is far above the usage of any request, and keeps a counter from overflowing.
const maxChargeTokens = 1 << 30

// counterUsage is what a counter has spent and leased, in the unit of policy.Counter.GetCapacity.
type counterUsage struct {
	spent, leased int
	// hasActiveLeases is true if some of the leased calls may still be released.
	hasActiveLeases bool
}

// batchCounter is a counter during one admission.
type batchCounter struct {
	counterUsage
	window time.Duration
	// requested is the total cost of the batch's calls that are within the limit.
	requested int
}

func (a *Agent) computeCounterID(counter policy.Counter) string {
	owner := a.agent.String()
	if counter.IsShared {
		owner = a.getNamespaceKey() + "/"
	}
	return computeDigest(owner, counter.Key, strconv.FormatInt(int64(counter.Window), 10))
}

func isCounterOutOfRange(counter policy.Counter) bool {
	return counter.GetCapacity() > policy.MaxCapacity || counter.Amount < 0 || counter.Amount > policy.MaxCapacity+1
}

// reserveCosts reserves one call's cost under each of counters, or returns the denial with the longest retry delay.
func (b *admission) reserveCosts(counters []policy.Counter) (decision ledgerapi.AdmissionDecision) {
	var batchCounters []*batchCounter
	for _, counter := range counters {
		id := b.computeCounterID(counter)
		m := b.counters[id]
		if m == nil {
			m = &batchCounter{window: counter.Window}
			b.counters[id] = m
		}
		batchCounters = append(batchCounters, m)
		m.counterUsage = b.state.getCounterUsage(id)
		excess := m.spent + m.leased + m.requested + counter.GetCost() - counter.GetCapacity()
		if counter.Tokens > 0 {
			excess++ // The request will use at least one token.
		}
		if excess <= 0 {
			continue
		}
		if excess <= m.leased && m.hasActiveLeases {
			b.undecided = true
			continue
		}
		denial := b.newLimitDenial(id, counter, excess)
		if decision.Reason == "" ||
			decision.RetryAfter != 0 && (denial.RetryAfter == 0 || denial.RetryAfter > decision.RetryAfter) {
			decision = denial
		}
	}
	if decision.Reason == "" {
		for i, m := range batchCounters {
			m.requested += counters[i].GetCost()
		}
	}
	return decision
}

func (b *admission) newLimitDenial(id string, counter policy.Counter, excess int) ledgerapi.AdmissionDecision {
	denial := ledgerapi.AdmissionDecision{
		Reason: policy.RateLimited, Cause: audit.CauseLimit, Limit: ledgerapi.NewLimit(counter),
	}
	if counter.Window != 0 && !counter.IsUnsatisfiable() {
		denial.RetryAfter = counter.Window
		if at := b.state.findExpiryTime(id, excess); !at.IsZero() {
			denial.RetryAfter = max(at.Sub(b.state.currentTime()), time.Millisecond)
		}
	}
	return denial
}

// computeExpiry returns when a call that ran at the time at stops counting against window.
func computeExpiry(at time.Time, window time.Duration) time.Time {
	if window == 0 {
		return at.Add(sessionTTL)
	}
	return at.Add(window)
}

// Charge implements ledgerapi.Ledger.
func (a *Agent) Charge(ctx context.Context, charge ledgerapi.Charge) error {
	return a.backend.runStateTxn(ctx, a.tenant, accessWrite, func(state stateTxn) error {
		a.applyCharge(state, charge)
		return nil
	})
}

// applyChargeFrames stops at a malformed charge without an error, which would block every record behind it.
func (a *Agent) applyChargeFrames(t *txn, frames []ledgerapi.Frame) {
	counterCount := 0
	for _, frame := range frames {
		if frame.Kind != ledgerapi.FrameCharge {
			continue
		}
		var charge ledgerapi.Charge
		malformed := len(frame.Data) > maxRefundBytes ||
			json.Unmarshal(frame.Data, &charge, ledgerapi.JSONOptions) != nil
		counterCount += len(charge.Counters)
		if malformed || counterCount > maxFrames {
			slog.Warn("ignoring malformed or excessive charges", "agent", a.agent.String(), "pod", a.pod)
			return
		}
		a.applyCharge(t, charge)
	}
}

func (a *Agent) applyCharge(state stateTxn, charge ledgerapi.Charge) {
	if charge.Tokens <= 0 {
		return
	}
	for _, counter := range charge.Counters {
		id := a.computeCounterID(counter)
		// Reading the usage deletes an expired count, which the increment would otherwise renew.
		state.getCounterUsage(id)
		state.incrementCounter(id, counter.Window, min(charge.Tokens, maxChargeTokens), state.currentTime())
	}
}
