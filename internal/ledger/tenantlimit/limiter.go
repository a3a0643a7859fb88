// Package tenantlimit provides a weighted semaphore with a global and a per-namespace limit.
package tenantlimit

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Limiter is a weighted semaphore with a global and a per-namespace limit. A caller acquires its namespace's
// semaphore first, so one namespace has at most namespaceLimit in the global queue.
type Limiter struct {
	global         *semaphore.Weighted
	namespaceLimit int64

	mu         sync.Mutex
	namespaces map[string]*namespaceSemaphore
}

type namespaceSemaphore struct {
	*semaphore.Weighted
	// referenceCount counts the holders and waiters.
	referenceCount int
}

// NewLimiter returns a Limiter with the given limits.
func NewLimiter(globalLimit, namespaceLimit int64) *Limiter {
	return &Limiter{
		global: semaphore.NewWeighted(globalLimit), namespaceLimit: namespaceLimit,
		namespaces: map[string]*namespaceSemaphore{},
	}
}

// Acquire blocks until weight is available to namespace. weight must not exceed the per-namespace limit.
func (l *Limiter) Acquire(ctx context.Context, namespace string, weight int64) (release func(), err error) {
	entry := l.adjustReferences(namespace, 1)
	if err = entry.Acquire(ctx, weight); err == nil {
		if err = l.global.Acquire(ctx, weight); err != nil {
			entry.Release(weight)
		}
	}
	if err != nil {
		l.adjustReferences(namespace, -1)
		return nil, err
	}
	return func() {
		l.global.Release(weight)
		entry.Release(weight)
		l.adjustReferences(namespace, -1)
	}, nil
}

// adjustReferences adds delta to the reference count of namespace's semaphore, and deletes the semaphore at zero.
func (l *Limiter) adjustReferences(namespace string, delta int) *namespaceSemaphore {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.namespaces[namespace]
	if entry == nil {
		entry = &namespaceSemaphore{Weighted: semaphore.NewWeighted(l.namespaceLimit)}
		l.namespaces[namespace] = entry
	}
	entry.referenceCount += delta
	if entry.referenceCount == 0 {
		delete(l.namespaces, namespace)
	}
	return entry
}
