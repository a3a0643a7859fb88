package server

import (
	"context"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
)

// fastQueryTimeout is how long a query may occupy a slot for fast queries.
const fastQueryTimeout = 2 * time.Second

// queryLimiter keeps slow queries from occupying every database connection. Each query starts in a
// pool of slots for fast ones. If it exceeds fastQueryTimeout, it is cancelled and run again in a pool
// for slow ones. A namespace has one slot of each pool at a time, and namespaces are served in order.
type queryLimiter struct {
	fast, slow *tenantlimit.Limiter
}

func newQueryLimiter() queryLimiter {
	const slotCount = (store.MaxScans - store.MaxVerifications) / 2
	return queryLimiter{fast: tenantlimit.NewLimiter(slotCount, 1), slow: tenantlimit.NewLimiter(slotCount, 1)}
}

// runQuery may call query twice.
func (l queryLimiter) runQuery(ctx context.Context, namespace string, query func(context.Context) error) error {
	release, err := l.fast.Acquire(ctx, namespace, 1)
	if err != nil {
		return err
	}
	timedOut, err := runWithTimeout(ctx, release, query)
	if !timedOut {
		return err
	}
	if release, err = l.slow.Acquire(ctx, namespace, 1); err != nil {
		return err
	}
	defer release()
	return query(ctx)
}

func runWithTimeout(
	ctx context.Context, release func(), query func(context.Context) error,
) (timedOut bool, err error) {
	defer release()
	attempt, cancel := context.WithTimeout(ctx, fastQueryTimeout)
	defer cancel()
	err = query(attempt)
	return err != nil && attempt.Err() != nil && ctx.Err() == nil, err
}
