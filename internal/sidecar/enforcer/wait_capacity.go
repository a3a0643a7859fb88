package enforcer

import "sync"

const (
	// heapBytesPerWaitingCall allows 1,280 waiting calls under the default memory limit. They then use half of the
	// listener's connections, so the requests that answer them still get one.
	heapBytesPerWaitingCall = (192 << 20) / 1280
	// waitingHeapDivisor allows them to retain 24 MiB under that limit, which is outside the memory budget.
	waitingHeapDivisor = 8
)

// waitCapacity bounds the number of waiting requests, and the bytes that they retain.
type waitCapacity struct {
	totalBytes int64

	mu                             sync.Mutex
	remainingCalls, remainingBytes int64
}

func newWaitCapacity(heapLimit int64) *waitCapacity {
	return &waitCapacity{
		remainingCalls: heapLimit / heapBytesPerWaitingCall, remainingBytes: heapLimit / waitingHeapDivisor,
		totalBytes: heapLimit / waitingHeapDivisor,
	}
}

// tryAcquire reserves capacity for a request that retains size bytes. It never blocks.
func (c *waitCapacity) tryAcquire(size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.remainingCalls == 0 || size > c.remainingBytes {
		waitsRefused.Inc()
		return false
	}
	c.remainingCalls--
	c.remainingBytes -= size
	waitingCalls.Inc()
	return true
}

func (c *waitCapacity) release(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remainingCalls++
	c.remainingBytes += size
	waitingCalls.Dec()
}
