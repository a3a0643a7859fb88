package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

const (
	// lookupCacheTTL is how long the result of a lookup is reused, which bounds the queries that an agent can cause.
	lookupCacheTTL = 250 * time.Millisecond
	// minAddressTTL is the minimum time that an address stays cached, since clients cache responses too.
	minAddressTTL      = 30 * time.Second
	lookupTimeout      = 5 * time.Second
	maxCachedAddresses = 4096
)

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// addressCache has the recent addresses of each host. Many hosts return a different subset to each query.
type addressCache struct {
	lookup lookupFunc
	now    func() time.Time

	expiry      *lru.Cache[hostAddress, time.Time]
	lookups     *lru.Cache[string, lookupResult]
	lookupGroup singleflight.Group
}

type hostAddress struct {
	host    string
	address netip.Addr
}

type lookupResult struct {
	completedAt time.Time
	err         error
}

func newAddressCache(lookup lookupFunc) *addressCache {
	cache := &addressCache{lookup: lookup, now: time.Now}
	// These fail only on a size that is not positive.
	cache.expiry, _ = lru.New[hostAddress, time.Time](maxCachedAddresses)
	cache.lookups, _ = lru.New[string, lookupResult](maxCachedAddresses)
	return cache
}

func normalizeHost(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

func (cache *addressCache) addAddress(host string, address netip.Addr, ttl time.Duration) {
	key := hostAddress{host: normalizeHost(host), address: address.Unmap()}
	expiry := cache.now().Add(max(ttl, minAddressTTL))
	if known, _ := cache.expiry.Peek(key); expiry.After(known) {
		cache.expiry.Add(key, expiry)
	}
}

func (cache *addressCache) hasCachedAddress(host string, address netip.Addr) bool {
	expiry, _ := cache.expiry.Get(hostAddress{host: normalizeHost(host), address: address})
	return cache.now().Before(expiry)
}

// hasAddress reports whether host resolves to address. A host that does not exist is not an error.
func (cache *addressCache) hasAddress(ctx context.Context, host string, address netip.Addr) (bool, error) {
	if literal, err := netip.ParseAddr(host); err == nil {
		return literal.Unmap() == address, nil
	}
	if cache.hasCachedAddress(host, address) {
		return true, nil
	}
	last, _ := cache.lookups.Get(host)
	if cache.now().Sub(last.completedAt) >= lookupCacheTTL {
		select {
		case result := <-cache.lookupGroup.DoChan(host, func() (any, error) { return nil, cache.refreshHost(host) }):
			last.err = result.Err
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return cache.hasCachedAddress(host, address), last.err
}

func (cache *addressCache) refreshHost(host string) error {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addresses, err := cache.lookup(ctx, "ip", host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		err = nil
	}
	for _, address := range addresses {
		cache.addAddress(host, address, 0)
	}
	cache.lookups.Add(host, lookupResult{completedAt: cache.now(), err: err})
	return err
}
