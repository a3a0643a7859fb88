package enforcer

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
)

const (
	retryInterval = time.Second
	// shutdownFailureTimeout bounds the total time of the writes that fail at shutdown.
	shutdownFailureTimeout = 5 * time.Second
	// A queue accepts denials up to maxQueuedDenialBytes, which leaves the rest for calls that ran.
	maxQueuedDenialBytes = 2 << 20
	// Past maxQueuedPayloadBytes, new calls are denied, and results are queued with only their digest.
	maxQueuedPayloadBytes = 4 << 20
	maxQueuedBytes        = 8 << 20
)

// retryQueue writes records to one sink. It keeps those that the sink rejects in memory, and retries
// them until the sink accepts them, as it does when a full disk has space again.
type retryQueue struct {
	sink func(*audit.Record) error
	// newDropRecord returns a record that counts the records which exceeded the queue's limit.
	newDropRecord func(droppedCount int) *audit.Record

	queuedBytes atomic.Int64
	// flushMutex serializes flush.
	flushMutex sync.Mutex

	mu           sync.Mutex
	entries      []retryEntry
	droppedCount int
	// scheduled is true if a timer will call flush. Once closed is set, none is started.
	scheduled, closed bool
}

type retryEntry struct {
	write func() error
	size  int64
}

// writeRecord does not retain record.
func (q *retryQueue) writeRecord(record *audit.Record) {
	err := q.sink(record)
	if err == nil {
		return
	}
	_ = reportAuditFailure(err)
	queued := *record
	limit := int64(maxQueuedDenialBytes)
	if record.Type == audit.TypeResult {
		limit = maxQueuedBytes
		if q.queuedBytes.Load() > maxQueuedPayloadBytes {
			queued.Result = nil
		}
	}
	// A payload can be a slice of a much larger buffer, or of one that is reused.
	for _, field := range queued.RawFields() {
		*field = slices.Clone(*field)
	}
	q.enqueueEntry(retryEntry{
		write: func() error { return q.sink(&queued) },
		size:  int64(len(queued.Append(nil))) + recordOverhead,
	}, limit)
}

// recordOverhead approximates the memory of an entry beyond its encoded length.
const recordOverhead = 512

func (q *retryQueue) enqueueEntry(entry retryEntry, limit int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queuedBytes.Load()+entry.size > limit {
		q.droppedCount++
	} else {
		q.entries = append(q.entries, entry)
		q.queuedBytes.Add(entry.size)
	}
	q.scheduleFlushLocked()
}

func (q *retryQueue) scheduleFlushLocked() {
	if q.scheduled || q.closed || len(q.entries) == 0 && q.droppedCount == 0 {
		return
	}
	q.scheduled = true
	time.AfterFunc(retryInterval, func() {
		q.flush()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.scheduled = false
		q.scheduleFlushLocked()
	})
}

// flush retries the entries in order, and stops at the first failure.
func (q *retryQueue) flush() {
	q.flushMutex.Lock()
	defer q.flushMutex.Unlock()
	q.mu.Lock()
	entries := q.entries
	droppedCount := q.droppedCount
	q.entries, q.droppedCount = nil, 0
	q.mu.Unlock()

	for len(entries) > 0 && entries[0].write() == nil {
		q.queuedBytes.Add(-entries[0].size)
		entries[0] = retryEntry{} // The backing array must not retain the record.
		entries = entries[1:]
	}
	if len(entries) > 0 {
		// The entry that failed is requeued last, so that one which can never be written blocks no other.
		entries = slices.Concat(entries[1:], entries[:1])
	} else if droppedCount > 0 && q.sink(q.newDropRecord(droppedCount)) == nil {
		droppedCount = 0
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries = append(entries, q.entries...)
	q.droppedCount += droppedCount
}

// checkCapacity fails once the queue must reserve its remaining space for the calls in flight.
func (q *retryQueue) checkCapacity() error {
	if queuedBytes := q.queuedBytes.Load(); queuedBytes > maxQueuedPayloadBytes {
		return fmt.Errorf("%d bytes of earlier audit records cannot be written", queuedBytes)
	}
	return nil
}

// flushAndClose tries each entry once, since one that fails may be too large for the space that is left. It then
// records the number of those that are lost.
func (q *retryQueue) flushAndClose() {
	q.flushMutex.Lock()
	defer q.flushMutex.Unlock()
	q.mu.Lock()
	entries, lostCount := q.entries, q.droppedCount
	q.entries, q.droppedCount, q.closed = nil, 0, true
	q.mu.Unlock()

	var failureTime time.Duration
	for _, entry := range entries {
		if startedAt := time.Now(); failureTime >= shutdownFailureTimeout || entry.write() != nil {
			failureTime += time.Since(startedAt)
			lostCount++
		}
	}
	if lostCount > 0 {
		slog.Error("audit records are lost, because they still cannot be written at shutdown", "count", lostCount)
		_ = q.sink(q.newDropRecord(lostCount))
	}
}
