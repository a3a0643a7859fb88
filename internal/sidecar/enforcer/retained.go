package enforcer

// The estimated sizes of the entries that an Enforcer keeps between requests.
const (
	pendingCallBytes = 4 << 10
	inspectionBytes  = 256
	// roleBytes and toolBytes are for the parts of a compiled policy that no other enforcer shares.
	roleBytes = 2 << 10
	toolBytes = 512
)

// EstimateRetainedBytes returns about how much memory the enforcer keeps outside the memory budget.
func (g *Enforcer) EstimateRetainedBytes() int64 {
	g.Pending.mu.Lock()
	size := int64(g.Pending.calls.Len()*pendingCallBytes + g.Results.inspector.isWithheld.Len()*inspectionBytes)
	g.Pending.mu.Unlock()
	objects := &g.policies.getCurrent().snapshot.Objects
	size += int64(len(objects.Roles) * roleBytes)
	for i := range objects.Servers {
		size += int64(len(objects.Servers[i].Spec.Tools) * toolBytes)
	}
	capacity := g.Confirmations.capacity
	capacity.mu.Lock()
	defer capacity.mu.Unlock()
	return size + capacity.totalBytes - capacity.remainingBytes + g.recorder.ledgerQueue.queuedBytes.Load()
}
