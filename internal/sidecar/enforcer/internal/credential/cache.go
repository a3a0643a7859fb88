package credential

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

const (
	maxTokens         = 1024
	fetchTimeout      = 15 * time.Second
	renewalRetryDelay = 5 * time.Second
	// The interval between two evictions for one key doubles from minEvictionInterval, because a server
	// that rejects every token must not cause a token request for each call.
	minEvictionInterval = 5 * time.Second
	maxEvictionInterval = 5 * time.Minute
)

// tokenCache serves a token for 90% of its lifetime, and renews it in the background after 50%.
type tokenCache struct {
	tokens     *lru.Cache[string, cachedToken]
	fetchGroup singleflight.Group
	// mutex makes a read and the write that depends on it atomic.
	mutex sync.Mutex
}

type cachedToken struct {
	value              string
	renewAt, discardAt time.Time
	// nextEviction is the earliest time of the next eviction, and evictionInterval is the delay that set it.
	nextEviction     time.Time
	evictionInterval time.Duration
}

func newTokenCache() *tokenCache {
	tokens, _ := lru.New[string, cachedToken](maxTokens)
	return &tokenCache{tokens: tokens}
}

// getToken returns the cached token for inputs, and calls fetch if it is missing or due for renewal.
func (c *tokenCache) getToken(
	ctx context.Context, now time.Time, inputs []string, fetch func(context.Context) (feedapi.Credential, error),
) (string, error) {
	key := hashInputs(inputs)
	current, ok := c.tokens.Get(key)
	usable := ok && now.Before(current.discardAt)
	if usable && now.Before(current.renewAt) {
		return current.value, nil
	}
	if usable {
		c.updateEntry(key, func(entry *cachedToken) {
			if entry.value == current.value {
				entry.renewAt = now.Add(renewalRetryDelay)
			}
		})
	}
	fetched := c.fetchGroup.DoChan(key, func() (any, error) {
		if latest, _ := c.tokens.Peek(key); !usable && now.Before(latest.discardAt) {
			return latest.value, nil // Another call's request finished after the lookup above.
		}
		// Other calls wait for this token too, so the cancellation of one must not cancel the request.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		fresh, err := fetch(ctx)
		if err == nil {
			lifetime := fresh.Expires.Sub(now)
			c.updateEntry(key, func(entry *cachedToken) {
				entry.value = fresh.Value
				entry.renewAt = now.Add(lifetime / 2)
				entry.discardAt = now.Add(lifetime / 10 * 9)
			})
		}
		return fresh.Value, err
	})
	if usable {
		return current.value, nil
	}
	select {
	case result := <-fetched:
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func hashInputs(inputs []string) string {
	hash := sha256.New()
	for _, input := range inputs {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(input), input)
	}
	return string(hash.Sum(nil))
}

func (c *tokenCache) updateEntry(key string, update func(*cachedToken)) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry, _ := c.tokens.Peek(key)
	update(&entry)
	c.tokens.Add(key, entry)
}

// evictToken discards the token with this value, unless its key had an eviction too recently.
func (c *tokenCache) evictToken(value string, now time.Time) {
	if value == "" {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, key := range c.tokens.Keys() {
		entry, _ := c.tokens.Peek(key)
		if entry.value != value || now.Before(entry.nextEviction) {
			continue
		}
		interval := min(2*entry.evictionInterval, maxEvictionInterval)
		if now.Sub(entry.nextEviction) > maxEvictionInterval {
			interval = minEvictionInterval
		}
		c.tokens.Add(key, cachedToken{nextEviction: now.Add(interval), evictionInterval: interval})
	}
}
