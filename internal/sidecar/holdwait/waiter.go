// Package holdwait lets many calls wait for the answers to their holds through one request to the ledger.
package holdwait

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// minRequestInterval lets the holds that arrive or are answered together share a request.
	minRequestInterval = 10 * time.Millisecond
	maxRetryDelay      = 500 * time.Millisecond
)

// ErrTooManyHolds is returned by Wait if calls already wait for ledgerapi.MaxWatchedHolds other holds.
var ErrTooManyHolds = fmt.Errorf("calls already wait for %d holds", ledgerapi.MaxWatchedHolds)

// Ledger is the part of ledgerapi.Ledger that a Waiter uses.
type Ledger interface {
	WatchHolds(ctx context.Context, request ledgerapi.WatchRequest) ([]string, error)
}

// Waiter has one goroutine and one request while any call waits, and none otherwise. It is safe for concurrent use.
type Waiter struct {
	ledger Ledger

	mu    sync.Mutex
	holds map[string]*watchedHold
	// hasNewHolds is true if holds has gained an entry since the last request began.
	hasNewHolds bool
	isRunning   bool
	// cancelLongPoll ends the current request if that request waits for an answer.
	cancelLongPoll func()
}

type watchedHold struct {
	// ended is closed once the hold is not pending.
	ended     chan struct{}
	callCount int
}

// New returns a Waiter for the holds of ledger.
func New(ledger Ledger) *Waiter {
	return &Waiter{ledger: ledger, holds: map[string]*watchedHold{}, cancelLongPoll: func() {}}
}

// Wait returns nil once the hold id is not pending: it was answered or withdrawn, has expired, or never existed. It
// continues through outages of the ledger, so its only errors are that of ctx and ErrTooManyHolds.
func (w *Waiter) Wait(ctx context.Context, id string) error {
	hold := w.addCall(id)
	if hold == nil {
		return ErrTooManyHolds
	}
	select {
	case <-hold.ended:
		return nil
	case <-ctx.Done():
		w.removeCall(id, hold)
		return ctx.Err()
	}
}

func (w *Waiter) addCall(id string) *watchedHold {
	w.mu.Lock()
	defer w.mu.Unlock()
	hold := w.holds[id]
	if hold == nil {
		if len(w.holds) == ledgerapi.MaxWatchedHolds {
			return nil
		}
		hold = &watchedHold{ended: make(chan struct{})}
		w.holds[id] = hold
		w.hasNewHolds = true
		w.cancelLongPoll()
	}
	hold.callCount++
	if !w.isRunning {
		w.isRunning = true
		go w.watchHolds()
	}
	return hold
}

func (w *Waiter) removeCall(id string, hold *watchedHold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	hold.callCount--
	if hold.callCount == 0 && w.holds[id] == hold {
		delete(w.holds, id)
	}
	if len(w.holds) == 0 {
		w.cancelLongPoll()
	}
}

func (w *Waiter) watchHolds() {
	for delay := minRequestInterval; ; time.Sleep(delay) {
		ctx, cancel := context.WithCancel(context.Background())
		request := w.beginRequest(cancel)
		if len(request.IDs) == 0 {
			cancel()
			return
		}
		ended, err := w.ledger.WatchHolds(ctx, request)
		switch {
		case err == nil:
			w.endHolds(ended)
			delay = minRequestInterval
		case ctx.Err() == nil:
			if delay == minRequestInterval {
				slog.Warn("watching the held calls failed; retrying", "error", err)
			}
			delay = min(2*delay, maxRetryDelay)
		}
		cancel()
	}
}

// beginRequest returns the next request, which has no IDs if watchHolds must return. A new hold cancels a long poll,
// so the request after it does not wait and cannot be canceled: otherwise frequent new holds would cancel every
// request before its response.
func (w *Waiter) beginRequest(cancel func()) ledgerapi.WatchRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	request := ledgerapi.WatchRequest{IDs: slices.Collect(maps.Keys(w.holds)), Wait: !w.hasNewHolds}
	if request.Wait {
		w.cancelLongPoll = cancel
	}
	w.hasNewHolds = false
	w.isRunning = len(w.holds) > 0
	return request
}

func (w *Waiter) endHolds(ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		if hold := w.holds[id]; hold != nil {
			close(hold.ended)
			delete(w.holds, id)
		}
	}
}
