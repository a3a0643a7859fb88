package holdwait

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// slowLedger responds after 100 ms, or after WatchTimeout to a long poll. Only the hold "answered" has ended.
type slowLedger struct{ requestCount atomic.Int64 }

func (l *slowLedger) WatchHolds(ctx context.Context, request ledgerapi.WatchRequest) (ended []string, _ error) {
	l.requestCount.Add(1)
	for _, id := range request.IDs {
		if id == "answered" {
			ended = append(ended, id)
		}
	}
	delay := 100 * time.Millisecond
	if request.Wait && ended == nil {
		delay = ledgerapi.WatchTimeout
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(delay):
		return ended, nil
	}
}

// runWithWaiter runs test on a fake clock, and fails if the waiter's goroutine outlives the calls.
func runWithWaiter(t *testing.T, test func(context.Context, *testing.T, *Waiter, *slowLedger)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		ledger := new(slowLedger)
		test(ctx, t, New(ledger), ledger)
		cancel()
		time.Sleep(time.Second)
	})
}

func TestAllHoldsShareOneRequestUpToTheLimit(t *testing.T) {
	runWithWaiter(t, func(ctx context.Context, t *testing.T, waiter *Waiter, ledger *slowLedger) {
		for index := range ledgerapi.MaxWatchedHolds {
			go func() { _ = waiter.Wait(ctx, strconv.Itoa(index)) }()
		}
		time.Sleep(time.Second)
		ledger.requestCount.Store(0)
		time.Sleep(10 * (ledgerapi.WatchTimeout + minRequestInterval))
		testutil.AssertEqual(t, "request count", 10, ledger.requestCount.Load())
		testutil.AssertEqual(t, "is ErrTooManyHolds", true, errors.Is(waiter.Wait(ctx, "more"), ErrTooManyHolds))
	})
}

func TestNewHoldInterruptsALongPollButNotTheNextRequest(t *testing.T) {
	runWithWaiter(t, func(ctx context.Context, t *testing.T, waiter *Waiter, _ *slowLedger) {
		go func() { _ = waiter.Wait(ctx, "pending") }()
		time.Sleep(time.Second)
		for index := range 100 {
			delay := time.Duration(index) * 3 * time.Millisecond
			time.AfterFunc(delay, func() { _ = waiter.Wait(ctx, strconv.Itoa(index)) })
		}
		startedAt := time.Now()
		testutil.RequireNoError(t, waiter.Wait(ctx, "answered"))
		testutil.AssertEqual(t, "fake time of the wait", minRequestInterval+100*time.Millisecond, time.Since(startedAt))
	})
}

func TestCanceledCallDoesNotEndAnotherWaitForItsHold(t *testing.T) {
	runWithWaiter(t, func(ctx context.Context, t *testing.T, waiter *Waiter, _ *slowLedger) {
		result := make(chan error)
		go func() { result <- waiter.Wait(ctx, "answered") }()
		short, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		testutil.AssertEqual(t, "timed out", true, errors.Is(waiter.Wait(short, "answered"), context.DeadlineExceeded))
		testutil.RequireNoError(t, <-result)
	})
}
