package store

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// Leased calls count as spent until the sidecar reports their use, so a limit is never exceeded. The report goes
// through the spool, so a killed sidecar still releases its unused calls after a restart.
const (
	// leaseDivisor limits one lease to 1/leaseDivisor of a counter's remaining calls.
	leaseDivisor = 8
	// minLeaseCalls disables leases for small limits, where waiting for a release would cost more than the lease
	// saves.
	minLeaseCalls = 4
)

// grantLeases grants all of request.Leases or none, since a subset saves no round trip.
func (b *admission) grantLeases(request ledgerapi.AdmitRequest) map[string]int {
	granted := map[string]int{}
	for _, lease := range request.Leases {
		m := b.counters[b.computeCounterID(lease.Counter)]
		if _, isDuplicate := granted[lease.ID]; isDuplicate || m == nil {
			return nil
		}
		calls := min(lease.Calls, (lease.Counter.Calls-m.spent-m.leased-m.requested)/leaseDivisor)
		if calls < minLeaseCalls {
			return nil
		}
		granted[lease.ID] = calls
		m.leased += calls
	}
	if len(granted) == 0 || !b.state.saveLeases(b.Agent, request, granted) {
		return nil
	}
	return granted
}

func (t *txn) saveLeases(a *Agent, request ledgerapi.AdmitRequest, callsByLease map[string]int) bool {
	for _, lease := range request.Leases {
		window := lease.Counter.Window
		t.addStateRowBytes(nil)
		t.exec(`INSERT INTO leases (chain, id, agent, spool, run, counter, span, calls, granted, expires)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
			t.getHead().id, computeDigest(a.agent.String(), lease.ID), a.agent.String(), toIndexable(request.Spool),
			toIndexable(request.Run), a.computeCounterID(lease.Counter),
			int64(window), callsByLease[lease.ID], t.now.UnixMicro(),
			computeExpiry(t.now.Add(ledgerapi.LeaseDuration), window).UnixMicro())
	}
	return true
}

// applyLeaseFrames applies a shipment's frames about leases.
func (t *txn) applyLeaseFrames(agent policy.Agent, shipment ledgerapi.Shipment, frames []ledgerapi.Frame) {
	offsetsByLease := map[string][]time.Duration{}
	for _, frame := range frames {
		if frame.Kind == ledgerapi.FrameSpend {
			lease, offset := frame.ParseSpend()
			offsetsByLease[lease] = append(offsetsByLease[lease], offset)
		}
	}
	for lease, offsets := range offsetsByLease {
		t.recordLeaseUses(computeDigest(agent.String(), lease), offsets)
	}
	for _, frame := range frames {
		if frame.Kind == ledgerapi.FrameRelease {
			t.deleteStateRows("leases", `id = $2 AND spool <> ''`, computeDigest(agent.String(), string(frame.Data)))
		}
	}
	if shipment.Current {
		t.deleteStateRows("leases", `spool = $2 AND agent = $3 AND run < $4`, toIndexable(shipment.Spool),
			agent.String(), toIndexable(shipment.Run))
	}
}

// forfeitLeases keeps the leases of spool counted in full, because frames that report their use were lost.
func (t *txn) forfeitLeases(agent, spool string) {
	t.exec(`UPDATE leases SET spool = '' WHERE chain = $1 AND spool = $2 AND agent = $3`, t.getHead().id, spool, agent)
}

// recordLeaseUses converts leased calls into spent calls. The sidecar measures offsets from before it requested the
// lease, so no call is dated too early, regardless of clock skew.
func (t *txn) recordLeaseUses(id string, offsets []time.Duration) {
	var counter string
	var windowNanos, granted int64
	if !t.queryRow(`UPDATE leases SET calls = calls - $3
		WHERE chain = $1 AND id = $2 RETURNING counter, span, granted`,
		queryArgs{t.getHead().id, id, len(offsets)}, &counter, &windowNanos, &granted) {
		return
	}
	window := time.Duration(windowNanos)
	// Calls that are close together, for the window's length, share a row.
	granularity := min(max(window/10000, time.Millisecond), ledgerapi.LeaseDuration)
	slices.Sort(offsets)
	for len(offsets) > 0 {
		calls := 1
		for calls < len(offsets) && offsets[calls]-offsets[0] <= granularity {
			calls++
		}
		t.incrementCounter(counter, window, calls,
			time.UnixMicro(granted).Add(min(offsets[calls-1], ledgerapi.LeaseDuration)))
		offsets = offsets[calls:]
	}
}
