package memory

import "context"

// Slot is a category of a call's memory. Each has its own charge.
type Slot int

const (
	// Overhead is the call's goroutines and its connection to the server.
	Overhead Slot = iota
	// Request is the request's body, with its copies.
	Request
	// Decoded is the request's decoded values.
	Decoded
	// Response is the response or event that is being processed, with its copies and values.
	Response
	// Retained is what is kept of earlier responses and events.
	Retained
	// buffer is the part of a message that has arrived so far.
	buffer
	slotCount
)

// granularityBytes rounds charges, so that most changes to a small call's slots take no lock.
const granularityBytes = 16 << 10

// Reservation is what one call holds of a Budget. One goroutine at a time may use it. The methods of a
// nil Reservation charge nothing.
type Reservation struct {
	budget *Budget
	slots  [slotCount]int64
	// granted is written under budget.mu, and only while the reservation's goroutine is in Budget.resize.
	granted   usage
	noTimeout bool
	// parent is what the call holds of the budget's parent, if that exists.
	parent *Reservation
}

type contextKey struct{}

// NewContext returns a context that carries an empty reservation, which the caller must release.
func (b *Budget) NewContext(ctx context.Context) (context.Context, *Reservation) {
	r := &Reservation{budget: b}
	return context.WithValue(ctx, contextKey{}, r), r
}

// FromContext returns the reservation of ctx, or nil.
func FromContext(ctx context.Context) *Reservation {
	r, _ := ctx.Value(contextKey{}).(*Reservation)
	return r
}

// DisableTimeout makes charges wait until their context ends.
func (r *Reservation) DisableTimeout() { r.noTimeout = true }

// Set changes the charge of slot to size bytes. An increase may wait, and fail with ErrBudgetExceeded or ctx's cause.
func (r *Reservation) Set(ctx context.Context, slot Slot, size int) error {
	if r == nil {
		return nil
	}
	slots := r.slots
	slots[slot] = int64(size)
	return r.update(ctx, slots, slot >= Response)
}

// Add increases the charge of slot by size bytes.
func (r *Reservation) Add(ctx context.Context, slot Slot, size int) error {
	if r == nil {
		return nil
	}
	return r.Set(ctx, slot, int(r.slots[slot])+size)
}

// Clear removes the charge of slot.
func (r *Reservation) Clear(slot Slot) {
	_ = r.Set(context.Background(), slot, 0) // A decrease cannot fail.
}

// RetainResponse moves the charge of Response to Retained, so that the next response does not replace it.
func (r *Reservation) RetainResponse() {
	if r != nil {
		r.slots[Retained] += r.slots[Response]
		r.slots[Response] = 0
	}
}

// SetResponseBuffer replaces the previous response's charge with size bytes of an incomplete one.
func (r *Reservation) SetResponseBuffer(ctx context.Context, size int) error {
	return r.setResponse(ctx, 0, size)
}

// CommitResponse replaces the charge of SetResponseBuffer with size bytes for the complete response.
func (r *Reservation) CommitResponse(ctx context.Context, size int) error {
	return r.setResponse(ctx, size, 0)
}

func (r *Reservation) setResponse(ctx context.Context, responseSize, bufferSize int) error {
	if r == nil {
		return nil
	}
	slots := r.slots
	slots[Response], slots[buffer] = int64(responseSize), int64(bufferSize)
	return r.update(ctx, slots, true)
}

// Release removes all charges. The reservation may be charged again.
func (r *Reservation) Release() {
	if r != nil {
		_ = r.update(context.Background(), [slotCount]int64{}, false) // A decrease cannot fail.
	}
}

// Suspend removes all charges, for a call that accounts for its memory in another way until it calls resume.
// resume restores them, and may wait or fail as Set does.
func (r *Reservation) Suspend() (resume func(context.Context) error) {
	if r == nil {
		return func(context.Context) error { return nil }
	}
	slots := r.slots
	r.Release()
	return func(ctx context.Context) error { return r.update(ctx, slots, false) }
}

func (r *Reservation) update(ctx context.Context, slots [slotCount]int64, isResponse bool) error {
	var sum int64
	for _, size := range slots {
		sum += size
	}
	target := usage{bytes: (sum + granularityBytes - 1) / granularityBytes * granularityBytes}
	if target.bytes > smallReservationBytes {
		target.bufferBytes = slots[buffer] / granularityBytes * granularityBytes
	}
	if target != r.granted {
		if err := r.budget.resize(ctx, resizeRequest{
			reservation: r, target: target, isResponse: isResponse,
		}); err != nil {
			return err
		}
		if r.budget.parent != nil {
			if err := r.updateParent(ctx, slots, isResponse); err != nil {
				return err
			}
		}
	}
	r.slots = slots
	return nil
}
