package ledgerclient

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// An exhausted lease is followed by a larger one.
	initialLeaseCalls = 16
	leaseGrowthFactor = 8
	maxLeases         = 4096
	// minLeasedLimit is approximately the smallest Counter.Calls for which the ledger grants a lease.
	minLeasedLimit = 32
)

// leaseKey includes the limit, so that a lease is not used after the limit is lowered.
type leaseKey = policy.Counter

type lease struct {
	ledgerapi.Lease
	requestedAt time.Time
	// grantedAt is when the ledger granted it, by the ledger's clock.
	grantedAt      time.Time
	remainingCalls int
	// done is closed once the ledger has replied, or failed to.
	done    chan struct{}
	pending bool
}

type leaseCache struct {
	// mu is held across writes to the spool, so that a lease's release follows its last use there.
	mu      sync.Mutex
	current map[leaseKey]*lease
	// unreleased has the leases that the ledger may be counting.
	unreleased []*lease
}

// countAgainstLeases counts calls against cached leases and returns their decisions, or the leases to request.
func (c *Client) countAgainstLeases(
	ctx context.Context, calls []ledgerapi.Admission,
) (decisions []ledgerapi.AdmissionDecision, leaseRequests []*lease) {
	for _, call := range calls {
		if slices.ContainsFunc(call.Counters,
			func(counter policy.Counter) bool { return counter.Calls < minLeasedLimit }) {
			return nil, nil
		}
	}
	for waited := false; ; waited = true {
		c.leases.mu.Lock()
		uncovered := c.leases.listUncoveredCounters(calls)
		var awaited *lease
		for _, counter := range uncovered {
			if l := c.leases.current[counter]; l != nil && l.pending {
				awaited = l
			}
		}
		if len(uncovered) == 0 {
			decisions = c.consumeLeases(calls)
		} else if awaited == nil {
			leaseRequests = c.leases.newLeaseRequests(uncovered)
		}
		c.leases.mu.Unlock()
		if awaited == nil || waited {
			return decisions, leaseRequests
		}
		select {
		case <-awaited.done:
		case <-ctx.Done():
		}
	}
}

// listUncoveredCounters returns the counters whose leases cannot cover the calls.
func (ls *leaseCache) listUncoveredCounters(calls []ledgerapi.Admission) (counters []policy.Counter) {
	for _, call := range calls {
		for _, counter := range call.Counters {
			l := ls.current[counter]
			if (l == nil || l.remainingCalls < len(calls) || time.Since(l.requestedAt) >= ledgerapi.LeaseDuration) &&
				!slices.Contains(counters, counter) {
				counters = append(counters, counter)
			}
		}
	}
	return counters
}

// consumeLeases spools the calls' use of leases, and returns their decisions. It returns nil if the spool rejects
// the frames, and the ledger must then count the calls.
func (c *Client) consumeLeases(calls []ledgerapi.Admission) []ledgerapi.AdmissionDecision {
	buffer := frameBuffers.Get().(*[]byte)
	frames := (*buffer)[:0]
	frameCount := 0
	now := time.Now()
	for _, call := range calls {
		for _, counter := range call.Counters {
			l := c.leases.current[counter]
			frames = ledgerapi.AppendSpend(frames, l.ID, now.Sub(l.requestedAt))
			frameCount++
		}
	}
	defer releaseBuffer(buffer, frames)
	if c.appendFrames(frames, frameCount, false) != nil {
		return nil
	}
	decisions := make([]ledgerapi.AdmissionDecision, len(calls))
	for i, call := range calls {
		for _, counter := range call.Counters {
			l := c.leases.current[counter]
			l.remainingCalls--
			decisions[i].CountedAt = append(decisions[i].CountedAt,
				l.grantedAt.Add(min(now.Sub(l.requestedAt), ledgerapi.LeaseDuration)))
		}
	}
	return decisions
}

func (ls *leaseCache) newLeaseRequests(counters []policy.Counter) (leaseRequests []*lease) {
	if len(ls.unreleased) >= maxLeases {
		return nil
	}
	for _, counter := range counters {
		l := &lease{
			ID: rand.Text()[:16], Counter: counter, Calls: initialLeaseCalls, requestedAt: time.Now(),
			done: make(chan struct{}), pending: true,
		}
		if last := ls.current[counter]; last != nil {
			l.Calls = max(initialLeaseCalls, (last.Calls-last.remainingCalls)*leaseGrowthFactor)
		}
		ls.current[counter] = l
		leaseRequests = append(leaseRequests, l)
	}
	return leaseRequests
}

// applyLeaseGrants applies response to leaseRequests. If mayBeGranted is true, the ledger may have granted a lease
// that response does not list, so that lease is released later too.
func (c *Client) applyLeaseGrants(leaseRequests []*lease, response ledgerapi.AdmitResponse, mayBeGranted bool) {
	c.leases.mu.Lock()
	defer c.leases.mu.Unlock()
	for _, l := range leaseRequests {
		l.Calls = response.Granted[l.ID]
		l.remainingCalls = response.Granted[l.ID]
		l.pending = false
		l.grantedAt = response.Time.Truncate(time.Microsecond) // The ledger stores microseconds.
		close(l.done)
		if l.Calls > 0 || mayBeGranted {
			c.leases.unreleased = append(c.leases.unreleased, l)
			c.shipper.signalShipment()
		} else {
			delete(c.leases.current, l.Counter)
		}
	}
}

// releaseLeases releases the expired leases, or every lease if all is true, and returns the time until the next
// expiry.
func (c *Client) releaseLeases(all bool) (next time.Duration) {
	ls := &c.leases
	ls.mu.Lock()
	defer ls.mu.Unlock()
	next = ledgerapi.HeartbeatInterval
	var frames []byte
	var expired, active []*lease
	for _, l := range ls.unreleased {
		if remaining := ledgerapi.LeaseDuration - time.Since(l.requestedAt); remaining > 0 && !all {
			next = min(next, remaining)
			active = append(active, l)
			continue
		}
		frames = ledgerapi.AppendRelease(frames, l.ID)
		expired = append(expired, l)
		if ls.current[l.Counter] == l {
			delete(ls.current, l.Counter)
		}
	}
	if len(expired) == 0 {
		return next
	}
	if c.spool.Append(frames, len(expired), true) != nil {
		return min(next, ledgerapi.LeaseDuration)
	}
	ls.unreleased = active
	c.shipper.signalShipment()
	return next
}
