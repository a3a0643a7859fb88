package llm

// uninspectedResultBytes is the estimated size of an entry of resultFilter.uninspected.
const uninspectedResultBytes = 1 << 10

// EstimateRetainedBytes returns about how much memory the adapter keeps between requests.
func (a *Adapter) EstimateRetainedBytes() int64 {
	a.threads.mu.Lock()
	defer a.threads.mu.Unlock()
	return int64(a.threads.sizeBytes + a.results.uninspected.Len()*uninspectedResultBytes)
}
