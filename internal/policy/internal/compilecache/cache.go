// Package compilecache caches compiled expressions, schemas and patterns by their source text.
package compilecache

import (
	"crypto/sha256"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Capacity of one cache. In the manager it outlives tenants' objects, even rejected ones, and a compiled
// value is many times larger than its source text.
const (
	maxCacheEntries     = 4096
	maxCacheSourceBytes = 2 << 20
)

// Cache is an LRU of compiled values by source text, shared between rules, agents and policy versions.
type Cache[T any] struct {
	mu          sync.Mutex
	entries     *simplelru.LRU[[sha256.Size]byte, cacheEntry[T]]
	sourceBytes int
}

type cacheEntry[T any] struct {
	value       T
	err         error
	sourceBytes int
}

// GetOrCompile returns the cached result for text, and calls compile if there is none.
func (c *Cache[T]) GetOrCompile(text []byte, compile func() (T, error)) (T, error) {
	key := sha256.Sum256(text)
	entry, found := c.findEntry(key)
	if !found {
		entry.value, entry.err = compile()
		entry.sourceBytes = len(text)
		c.addEntry(key, entry)
	}
	return entry.value, entry.err
}

func (c *Cache[T]) findEntry(key [sha256.Size]byte) (cacheEntry[T], bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries, _ = simplelru.NewLRU(maxCacheEntries,
			func(_ [sha256.Size]byte, old cacheEntry[T]) { c.sourceBytes -= old.sourceBytes })
	}
	return c.entries.Get(key)
}

func (c *Cache[T]) addEntry(key [sha256.Size]byte, entry cacheEntry[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries.Contains(key) {
		return
	}
	c.entries.Add(key, entry)
	for c.sourceBytes += entry.sourceBytes; c.sourceBytes > maxCacheSourceBytes; {
		c.entries.RemoveOldest()
	}
}
