package memory

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// waitTimeout is how long one charge waits for memory.
	waitTimeout = 30 * time.Second
	// smallReservationBytes is the largest reservation that may use the headroom for small calls.
	smallReservationBytes = 128 << 10
)

// ErrBudgetExceeded is wrapped by every error that denies a charge.
var ErrBudgetExceeded = errors.New("the proxy's memory limit is too low")

var errContended = fmt.Errorf(
	"%w for all the messages in progress (send fewer at once, or raise the limit)", ErrBudgetExceeded,
)

// Budget is a weighted semaphore, in bytes, whose holders may acquire more without deadlock.
//
// Each kind of charge may fill only a fraction of the capacity. One reservation at a time, the
// priority reservation, may use the rest. It waits only for reservations that are not waiting
// themselves, and is denied at once if those cannot release enough. So some call always proceeds.
//
// A semaphore.Weighted alone cannot do that: its strict FIFO order queues a running call's response
// behind new requests, which in turn wait for that call.
type Budget struct {
	totalBytes int64
	// parent is nil except for the result of NewChild.
	parent *Budget
	// connections bounds connectionBytes, which are subtracted from the capacity for reservations.
	connections         *semaphore.Weighted
	nearConnectionLimit atomic.Bool
	// decoders bounds the part of connectionBytes that decompressors take, so that they never block a new connection.
	decoders *semaphore.Weighted

	mu              sync.Mutex
	connectionBytes int64
	used            usage
	priority        *Reservation
	waiters         list.List // of *waiter, oldest first
	// waitingBytes is the part of used.bytes that belongs to waiters.
	waitingBytes int64
}

// usage is a number of bytes, of which bufferBytes belong to messages that are not yet complete.
type usage struct{ bytes, bufferBytes int64 }

func (u usage) add(v usage) usage { return usage{u.bytes + v.bytes, u.bufferBytes + v.bufferBytes} }
func (u usage) sub(v usage) usage { return usage{u.bytes - v.bytes, u.bufferBytes - v.bufferBytes} }

// resizeRequest is a request to change a reservation's usage to target.
type resizeRequest struct {
	reservation *Reservation
	target      usage
	isResponse  bool
}

type waiter struct {
	resizeRequest
	result chan error
}

// NewBudget returns the budget for a heap of heapLimit bytes. A sixth is left for policy and garbage.
func NewBudget(heapLimit int64) *Budget {
	total := heapLimit / 6 * 5
	return &Budget{
		totalBytes:  total,
		connections: semaphore.NewWeighted(getConnectionCapacity(total)),
		decoders:    semaphore.NewWeighted(getDecoderCapacity(total)),
	}
}

// GetUsedBytes returns the sum of all reservations.
func (b *Budget) GetUsedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used.bytes
}

// resize grants c, and waits until ctx ends or waitTimeout passes if memory is not available.
func (b *Budget) resize(ctx context.Context, c resizeRequest) error {
	b.mu.Lock()
	previous := c.reservation.granted
	if c.target.bytes > b.totalBytes {
		b.mu.Unlock()
		return fmt.Errorf("%w for this message (it needs %d MiB of a budget of %d MiB; send less, or raise the limit)",
			ErrBudgetExceeded, c.target.bytes>>20+1, b.totalBytes>>20)
	}
	if b.tryGrant(c) {
		if c.target.bytes < previous.bytes || c.target.bufferBytes < previous.bufferBytes {
			b.dispatchWaiters()
		}
		b.mu.Unlock()
		return nil
	}
	w := &waiter{resizeRequest: c, result: make(chan error, 1)}
	element := b.waiters.PushBack(w)
	b.waitingBytes += previous.bytes
	b.dispatchWaiters()
	b.mu.Unlock()

	if !c.reservation.noTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, waitTimeout, errContended)
		defer cancel()
	}
	select {
	case err := <-w.result:
		return err
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(w.result) == 0 {
		b.removeWaiter(element, previous.bytes, context.Cause(ctx))
		b.dispatchWaiters()
	}
	return <-w.result
}

func (b *Budget) getCapacity() int64 { return b.totalBytes - b.connectionBytes }

// tryGrant applies c if it fits.
func (b *Budget) tryGrant(c resizeRequest) bool {
	r := c.reservation
	next := b.used.sub(r.granted).add(c.target)
	if !b.canGrant(c, next) {
		return false
	}
	b.used, r.granted = next, c.target
	return true
}

// canGrant reports whether c may take the budget's usage to next.
func (b *Budget) canGrant(c resizeRequest, next usage) bool {
	granted, capacity := c.reservation.granted, b.getCapacity()
	if c.reservation == b.priority {
		return c.target.bytes <= granted.bytes || next.bytes <= capacity
	}
	shared := next
	if b.priority != nil {
		shared = shared.sub(b.priority.granted)
	}
	if c.target.bufferBytes > granted.bufferBytes && shared.bufferBytes > getBufferCapacity(capacity) {
		return false
	}
	// Responses have headroom over requests, and small calls over large ones.
	sharedLimit, totalLimit := capacity/2, capacity
	if c.isResponse {
		sharedLimit += capacity / 8
	}
	if c.target.bytes <= smallReservationBytes {
		sharedLimit += capacity / 8
		totalLimit += capacity / 16
	}
	return c.target.bytes <= granted.bytes || shared.bytes <= sharedLimit && next.bytes <= totalLimit
}

func getBufferCapacity(capacity int64) int64 { return capacity / 6 }

// dispatchWaiters grants every waiting request that fits, and gives priority to a waiter if no reservation has it.
func (b *Budget) dispatchWaiters() {
	for changed := true; changed; {
		b.clearUnneededPriority()
		changed = b.grantWaiters() || b.assignPriority()
	}
}

// clearUnneededPriority takes priority from a reservation that would fit without it.
func (b *Budget) clearUnneededPriority() {
	r, capacity := b.priority, b.getCapacity()
	if r == nil || b.findWaiter(r) != nil {
		return
	}
	withinLimits := b.used.bytes <= capacity/2 && (r.granted.bufferBytes == 0 ||
		b.used.bufferBytes <= getBufferCapacity(capacity))
	if withinLimits || r.granted.bytes <= smallReservationBytes && r.granted.bufferBytes == 0 {
		b.priority = nil
	}
}

func (b *Budget) findWaiter(r *Reservation) *list.Element {
	for element := b.waiters.Front(); element != nil; element = element.Next() {
		if element.Value.(*waiter).reservation == r {
			return element
		}
	}
	return nil
}

// grantWaiters reports whether it removed a waiter.
func (b *Budget) grantWaiters() (removed bool) {
	for element := b.waiters.Front(); element != nil; {
		w, next := element.Value.(*waiter), element.Next()
		held := w.reservation.granted.bytes
		if b.tryGrant(w.resizeRequest) {
			b.removeWaiter(element, held, nil)
			removed = true
		} else if w.reservation == b.priority && b.waitingBytes-held+w.target.bytes > b.getCapacity() {
			// The memory that it needs belongs to reservations that wait for it.
			b.removeWaiter(element, held, errContended)
			removed = true
		}
		element = next
	}
	return removed
}

// assignPriority gives priority to the oldest waiter that has a response to read, or else to the oldest
// large request. Small requests hold almost no memory, so they wait for their own share.
func (b *Budget) assignPriority() bool {
	if b.priority != nil {
		return false
	}
	for element := b.waiters.Front(); element != nil; element = element.Next() {
		w := element.Value.(*waiter)
		if w.isResponse {
			b.priority = w.reservation
			break
		}
		if b.priority == nil && (w.target.bytes > smallReservationBytes || w.reservation.granted.bytes > 0) {
			b.priority = w.reservation
		}
	}
	return b.priority != nil
}

func (b *Budget) removeWaiter(element *list.Element, heldBytes int64, result error) {
	b.waitingBytes -= heldBytes
	b.waiters.Remove(element).(*waiter).result <- result
}
