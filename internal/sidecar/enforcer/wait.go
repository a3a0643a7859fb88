package enforcer

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/memory"
)

const keepAliveInterval = 10 * time.Second

// WaitOptions adapts waiting to a protocol. Each function is optional, and runs on the caller's goroutine.
type WaitOptions struct {
	// KeepAlive is called when waiting starts, and then every keepAliveInterval. An error ends the wait.
	KeepAlive func() error
	// Rebind is called with the caller under the current snapshot, after each change and before the calls are
	// decided again. It must replace the adapter's references to the old snapshot, and repeat the adapter's own
	// checks. A denial is recorded, and ends the wait.
	Rebind func(*Caller) *Denial
	// OnHold is called once for each hold before the wait for it. It returns the minimum time to wait.
	OnHold func(*Denial) time.Duration
	// RetainedBytes is the memory that the adapter keeps during the wait, besides the requests' Arguments.
	RetainedBytes int
}

// BeginCallAndWait is BeginCallsAndWait for one call.
func (f *Confirmations) BeginCallAndWait(
	ctx context.Context, c *Caller, request Request, options WaitOptions,
) (*Call, *Denial) {
	var calls [1]*Call
	if denials := f.beginCallsAndWait(ctx, c, []Request{request}, calls[:], &options); denials != nil {
		return nil, denials[0]
	}
	return calls[0], nil
}

// BeginCallsAndWait is Authorizer.BeginCalls, except that held calls wait for their answers for as long as the
// Remit-Wait header or their role sets, and are then decided again under the current policy. If the wait ends without
// an answer, or there is no capacity for it, the result is that of BeginCalls.
func (f *Confirmations) BeginCallsAndWait(
	ctx context.Context, c *Caller, requests []Request, options WaitOptions,
) ([]*Call, []*Denial) {
	calls := make([]*Call, len(requests))
	if denials := f.beginCallsAndWait(ctx, c, requests, calls, &options); denials != nil {
		return nil, denials
	}
	return calls, nil
}

func (f *Confirmations) beginCallsAndWait(
	ctx context.Context, c *Caller, requests []Request, calls []*Call, options *WaitOptions,
) []*Denial {
	timeout, hasHeader, denied := parseWaitHeader(c.header)
	if denied != nil {
		return f.denyRequests(c, requests, denied)
	}
	denials := f.authorizer.beginCalls(ctx, c, requests, calls)
	if !canWait(denials) {
		return denials
	}
	retainedBytes := int64(options.RetainedBytes)
	for i, call := range calls {
		retainedBytes += int64(len(requests[i].Arguments))
		if !hasHeader && isHeld(denials[i]) {
			timeout = max(timeout, call.getHoldSettings().Wait)
		}
	}
	mayElicit := options.OnHold != nil && slices.ContainsFunc(denials, func(d *Denial) bool { return d.CanElicit })
	if timeout == 0 && !mayElicit || !f.capacity.tryAcquire(retainedBytes) {
		return denials
	}
	defer f.capacity.release(retainedBytes)
	wait := holdWait{
		confirmations: f, caller: c, requests: slices.Clone(requests), options: options,
		deadline: time.Now().Add(timeout),
	}
	return wait.run(ctx, calls, denials)
}

// MayWait reports whether a held call of the caller could wait or be elicited. If not, BeginCallAndWait is BeginCall.
func (c *Caller) MayWait() bool { return c.state.mayWait || len(c.header[podconfig.HeaderWait]) > 0 }

// parseWaitHeader returns the duration in the Remit-Wait header, and whether header has one.
func parseWaitHeader(header http.Header) (timeout time.Duration, isPresent bool, _ *Denial) {
	values := header[podconfig.HeaderWait]
	if len(values) == 0 {
		return 0, false, nil
	}
	seconds, err := strconv.ParseFloat(values[0], 64)
	if len(values) > 1 || err != nil || strings.Trim(values[0], "0123456789.") != "" {
		return 0, true, denial.Newf(policy.InvalidArguments,
			"The %s header must be given once, as a number of seconds.", podconfig.HeaderWait)
	}
	return time.Duration(min(seconds, policy.MaxHoldTTL.Seconds()) * float64(time.Second)), true, nil
}

// canWait reports whether only pending holds keep a batch from running.
func canWait(denials []*Denial) bool {
	hasOtherReason := func(d *Denial) bool { return d.Reason != policy.ConfirmationRequired }
	return slices.ContainsFunc(denials, isHeld) && !slices.ContainsFunc(denials, hasOtherReason)
}

// denyRequests records a copy of denial for each of requests.
func (f *Confirmations) denyRequests(c *Caller, requests []Request, denial *Denial) []*Denial {
	denials := make([]*Denial, len(requests))
	for i, request := range requests {
		denials[i] = f.authorizer.RecordDenial(c, request, new(*denial))
	}
	return denials
}

// holdWait is one request that waits for the answers to the holds of its calls.
type holdWait struct {
	confirmations *Confirmations
	caller        *Caller
	// requests refer to their holds.
	requests []Request
	options  *WaitOptions
	deadline time.Time
}

// waitEvent is what interrupts a wait.
type waitEvent int

const (
	// eventAnswered means that all holds are approved, or that one never will be.
	eventAnswered waitEvent = iota
	// eventSnapshot means that the caller's snapshot was superseded.
	eventSnapshot
	// eventAborted means a timeout, a shutdown, or a client disconnect.
	eventAborted
)

// run waits and decides again until the calls run, are denied, or the wait is aborted. denials are those of calls.
func (w *holdWait) run(ctx context.Context, calls []*Call, denials []*Denial) []*Denial {
	f := w.confirmations
	for canWait(denials) {
		ids := w.bindHolds(calls, denials)
		clear(calls) // They refer to the snapshot.
		if !time.Now().Before(w.deadline) {
			break
		}
		isAborted, denied := w.waitForDecision(ctx, ids)
		if isAborted {
			break
		}
		if denied != nil {
			return f.denyRequests(w.caller, w.requests, denied)
		}
		denials = f.authorizer.beginCalls(ctx, w.caller, w.requests, calls)
	}
	return denials
}

// bindHolds makes each held request refer to its hold, and returns the ids of those holds.
func (w *holdWait) bindHolds(calls []*Call, denials []*Denial) (ids []string) {
	for i, denial := range denials {
		request := &w.requests[i]
		request.PreviousRound = nil
		// Identical calls share a hold, whose approval confirms only the first. The next then gets its own.
		if !isHeld(denial) || slices.Contains(ids, denial.Confirmation) {
			continue
		}
		ids = append(ids, denial.Confirmation)
		isNew := request.HoldID() != denial.Confirmation
		request.hold = &holdReference{
			id: denial.Confirmation, confirm: denial.Confirm, fingerprint: calls[i].getFingerprint(),
		}
		if isNew && w.options.OnHold != nil {
			if deadline := time.Now().Add(w.options.OnHold(denial)); deadline.After(w.deadline) {
				w.deadline = deadline
			}
		}
	}
	return ids
}

// waitForDecision returns once the calls must be decided again, unless the wait is aborted or the adapter denies them.
func (w *holdWait) waitForDecision(ctx context.Context, ids []string) (isAborted bool, _ *Denial) {
	if w.sendKeepAlive() != nil {
		return true, nil
	}
	ticker := time.NewTicker(keepAliveInterval)
	defer ticker.Stop()
	waitCtx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	answered := w.confirmations.watchHolds(waitCtx, w.caller.Scope(), ids)
	for {
		resume := memory.FromContext(ctx).Suspend()
		event := w.waitForEvent(answered, ticker.C)
		if resume(ctx) != nil || event == eventAborted {
			return true, nil
		}
		w.caller = w.caller.Refresh()
		if w.options.Rebind != nil {
			if denial := w.options.Rebind(w.caller); denial != nil {
				return false, denial
			}
		}
		if event == eventAnswered || !w.areHoldsValid(ctx) {
			return false, nil
		}
	}
}

func (w *holdWait) waitForEvent(answered <-chan bool, ticks <-chan time.Time) waitEvent {
	for {
		select {
		case isAnswered := <-answered:
			if isAnswered {
				return eventAnswered
			}
			return eventAborted
		case <-w.caller.state.superseded:
			return eventSnapshot
		case <-w.confirmations.closing:
			return eventAborted
		case <-ticks:
			if w.sendKeepAlive() != nil {
				return eventAborted
			}
		}
	}
}

func (w *holdWait) sendKeepAlive() error {
	if w.options.KeepAlive == nil {
		return nil
	}
	return w.options.KeepAlive()
}

// areHoldsValid reports whether the current policy would let the calls run once their holds are approved. An outage
// that prevents the evaluation invalidates nothing, since the calls are decided again before they run.
func (w *holdWait) areHoldsValid(ctx context.Context) bool {
	a := w.confirmations.authorizer
	for _, request := range w.requests {
		call := a.newCall(w.caller, request)
		if denial := a.decideCall(ctx, call, nil); denial != nil {
			if denial.Reason != policy.Unavailable {
				return false
			}
		} else if request.hold != nil && !request.hold.coversCall(call) {
			return false
		}
	}
	return true
}

// watchHolds returns a channel that receives true once all of the holds are approved or one of them never will be,
// and false if ctx ends first.
func (f *Confirmations) watchHolds(ctx context.Context, scope ledgerapi.Scope, ids []string) <-chan bool {
	answered := make(chan bool, len(ids))
	var pendingCount atomic.Int32
	pendingCount.Store(int32(len(ids)))
	for _, id := range ids {
		go func() {
			if f.waiter.Wait(ctx, id) != nil {
				answered <- false
			} else if pendingCount.Add(-1) == 0 {
				answered <- true
			} else if hold, err := f.ledger.GetHold(ctx, scope, id); err != nil || hold.State != ledgerapi.Approved {
				answered <- ctx.Err() == nil
			}
		}()
	}
	return answered
}
