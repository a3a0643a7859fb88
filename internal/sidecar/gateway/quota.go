package gateway

import "sync"

// quota bounds an amount for each key, and for all keys together. It never waits.
type quota struct {
	maxPerKey, maxTotal int64

	mu        sync.Mutex
	usedByKey map[string]int64
	usedTotal int64
}

func newQuota(maxPerKey, maxTotal int64) *quota {
	return &quota{maxPerKey: maxPerKey, maxTotal: maxTotal, usedByKey: map[string]int64{}}
}

func (q *quota) tryAcquire(key string, amount int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.usedByKey[key]+amount > q.maxPerKey || q.usedTotal+amount > q.maxTotal {
		return false
	}
	q.usedByKey[key] += amount
	q.usedTotal += amount
	return true
}

func (q *quota) release(key string, amount int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.usedTotal -= amount
	if q.usedByKey[key] -= amount; q.usedByKey[key] == 0 {
		delete(q.usedByKey, key)
	}
}
