package ledgerclient

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// recordBatcher sends records directly to the ledger with group commit: one request is in flight at
// a time, and the records that arrive meanwhile share the next one. A single record is sent immediately.
type recordBatcher struct {
	conn *connection

	mu sync.Mutex
	// queue has the batches that are not yet in flight. Records join the last one.
	queue   []*recordBatch
	sending bool
}

type recordBatch struct {
	frames []byte
	// deadline includes the time in the queue, so that no call waits longer than the connection's retryTimeout.
	deadline time.Time
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// sendFrames returns nil once the ledger has committed frames. It does not retain frames. After an error
// the ledger may still have them.
func (b *recordBatcher) sendFrames(ctx context.Context, frames []byte) error {
	batch := b.enqueue(frames)
	select {
	case <-batch.done:
		return batch.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *recordBatcher) enqueue(frames []byte) *recordBatch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 || len(b.queue[len(b.queue)-1].frames)+len(frames) > maxShipmentBytes {
		b.queue = append(b.queue, &recordBatch{
			deadline: time.Now().Add(b.conn.retryTimeout), done: make(chan struct{}),
		})
	}
	batch := b.queue[len(b.queue)-1]
	batch.frames = append(batch.frames, frames...)
	if !b.sending {
		b.sending = true
		go b.sendQueuedBatches()
	}
	return batch
}

// dequeue returns the oldest batch, or nil to end sendQueued.
func (b *recordBatcher) dequeue() *recordBatch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.sending = false
		return nil
	}
	batch := b.queue[0]
	b.queue = slices.Delete(b.queue, 0, 1)
	return batch
}

func (b *recordBatcher) sendQueuedBatches() {
	for {
		// Yielding lets runnable calls join the batch, and does not delay a single call.
		runtime.Gosched()
		batch := b.dequeue()
		if batch == nil {
			return
		}
		ctx, cancel := context.WithDeadline(context.Background(), batch.deadline)
		batch.err = b.conn.postWithRetries(ctx, ledgerapi.PathRecords, batch.frames, nil)
		cancel()
		close(batch.done)
	}
}
