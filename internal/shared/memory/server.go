package memory

import (
	"context"
	"fmt"
	"net/http"
	"sync"
)

const (
	// connectionBytes is what net/http keeps for a client's connection: buffers, stacks and small headers.
	connectionBytes = 24 << 10
	// smallHeaderBytes of a request's headers are part of connectionBytes.
	smallHeaderBytes = 8 << 10
)

func getConnectionCapacity(totalBytes int64) int64 { return totalBytes / 8 * 3 }

func getDecoderCapacity(totalBytes int64) int64 { return totalBytes / 4 }

// WrapHandler gives each request a reservation until next returns. If there is no memory for a request's
// headers, which are already in memory and so cannot wait, it calls deny instead.
func (b *Budget) WrapHandler(next http.Handler, deny func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if size := getHeaderSize(r) - smallHeaderBytes; size > 0 {
			if !b.connections.TryAcquire(size) {
				deny(w, r, errContended)
				return
			}
			b.addConnectionBytes(size)
			defer b.releaseConnectionBytes(size)
		}
		if b.nearConnectionLimit.Load() {
			w.Header().Set("Connection", "close") // An idle connection would block a waiting one.
		}
		ctx, reservation := b.NewContext(r.Context())
		defer reservation.Release()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func getHeaderSize(r *http.Request) int64 {
	const entryBytes = 96 // a map entry, and a slice of one string
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + entryBytes
		}
	}
	return int64(size)
}

// GetBudget returns the budget of the reservation of ctx, or nil.
func GetBudget(ctx context.Context) *Budget {
	if r := FromContext(ctx); r != nil {
		return r.budget
	}
	return nil
}

// AcquireDecoderMemory charges size bytes for a decompressor to the connections' share, until release is called or
// ctx ends. Unlike a Reservation, any goroutine may use it. A nil Budget charges nothing.
func (b *Budget) AcquireDecoderMemory(ctx context.Context, size int64) (release func(), _ error) {
	if b == nil {
		return func() {}, nil
	}
	if capacity := getDecoderCapacity(b.totalBytes); size > capacity {
		return nil, fmt.Errorf("%w for this message (decompressing it needs %d MiB of a budget of %d MiB)",
			ErrBudgetExceeded, size>>20+1, capacity>>20)
	}
	waitCtx, cancel := context.WithTimeoutCause(ctx, waitTimeout, errContended)
	defer cancel()
	if b.decoders.Acquire(waitCtx, size) != nil {
		return nil, context.Cause(waitCtx)
	}
	if b.connections.Acquire(waitCtx, size) != nil {
		b.decoders.Release(size)
		return nil, context.Cause(waitCtx)
	}
	b.addConnectionBytes(size)
	releaseOnce := sync.OnceFunc(func() {
		b.releaseConnectionBytes(size)
		b.decoders.Release(size)
	})
	stop := context.AfterFunc(ctx, releaseOnce)
	return func() {
		stop()
		releaseOnce()
	}, nil
}

func (b *Budget) addConnectionBytes(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connectionBytes += size
	b.nearConnectionLimit.Store(b.connectionBytes > getConnectionCapacity(b.totalBytes)/4*3)
	b.dispatchWaiters()
}

func (b *Budget) releaseConnectionBytes(size int64) {
	b.addConnectionBytes(-size)
	b.connections.Release(size)
}
