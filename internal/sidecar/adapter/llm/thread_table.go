package llm

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxThreadTableBytes bounds the sum of the remembered threads' sizes.
const maxThreadTableBytes = 16 << 20

// threadTable is an LRU cache of at most maxCacheEntries threads and maxThreadTableBytes.
type threadTable struct {
	mu        sync.Mutex
	threads   *simplelru.LRU[cacheKey, threadState]
	sizeBytes int
}

func newThreadTable() *threadTable {
	table := new(threadTable)
	// NewLRU fails only for a size that is not positive.
	table.threads, _ = simplelru.NewLRU(maxCacheEntries, func(_ cacheKey, evicted threadState) {
		table.sizeBytes -= evicted.estimateSize()
	})
	return table
}

func (table *threadTable) Get(id cacheKey) (threadState, bool) {
	table.mu.Lock()
	defer table.mu.Unlock()
	return table.threads.Get(id)
}

func (table *threadTable) Add(id cacheKey, added threadState) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.threads.Remove(id)
	table.threads.Add(id, added)
	table.sizeBytes += added.estimateSize()
	for table.sizeBytes > maxThreadTableBytes && table.threads.Len() > 0 {
		table.threads.RemoveOldest()
	}
}

func (table *threadTable) Remove(id cacheKey) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.threads.Remove(id)
}
