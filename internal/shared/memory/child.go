package memory

import "context"

// NewChild returns a budget for heapLimit bytes whose reservations are charged to b as well. The holders of one child
// then wait for each other, and cannot take more of b than that child's size.
func (b *Budget) NewChild(heapLimit int64) *Budget {
	child := NewBudget(heapLimit)
	child.parent = b
	return child
}

// updateParent applies slots, which r's own budget has granted, to the parent's. On failure it reverts r.
func (r *Reservation) updateParent(ctx context.Context, slots [slotCount]int64, isResponse bool) error {
	if r.parent == nil {
		r.parent = &Reservation{budget: r.budget.parent}
	}
	r.parent.noTimeout = r.noTimeout
	err := r.parent.update(ctx, slots, isResponse)
	if err != nil {
		_ = r.budget.resize(ctx, resizeRequest{reservation: r, target: r.parent.granted}) // A decrease cannot fail.
	}
	return err
}
