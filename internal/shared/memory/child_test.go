package memory

import (
	"context"
	"errors"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestFullChildBudgetDoesNotExhaustParentBudget(t *testing.T) {
	parent := NewBudget(48 << 20)
	busy, other := parent.NewChild(12<<20), parent.NewChild(12<<20)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var reservations []*Reservation
	for {
		_, reservation := busy.NewContext(t.Context())
		if reservation.Set(cancelled, Request, 1<<20) != nil {
			break
		}
		reservations = append(reservations, reservation)
	}
	testutil.AssertEqual(t, "the parent's usage", busy.GetUsedBytes(), parent.GetUsedBytes())
	testutil.AssertEqual(t, "within the child's size", true, parent.GetUsedBytes() <= 10<<20)

	_, reservation := other.NewContext(t.Context())
	testutil.RequireNoError(t, reservation.Set(cancelled, Request, 8<<20))
	for _, reservation := range append(reservations, reservation) {
		reservation.Release()
	}
	testutil.AssertEqual(t, "the parent's usage after the releases", 0, parent.GetUsedBytes())
}

func TestChildKeepsNothingThatItsParentDenies(t *testing.T) {
	child := NewBudget(6 << 20).NewChild(60 << 20)
	ctx, reservation := child.NewContext(t.Context())
	testutil.RequireNoError(t, reservation.Set(ctx, Request, 1<<20))
	testutil.AssertEqual(t, "denied", true, errors.Is(reservation.Set(ctx, Request, 8<<20), ErrBudgetExceeded))
	testutil.AssertEqual(t, "the child's usage", 1<<20, child.GetUsedBytes())
}
