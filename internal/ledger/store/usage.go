package store

import "context"

// Usage is the storage usage of a ledger.
type Usage struct {
	// Quota is the effective namespace quota, which decreases as Size approaches Capacity.
	Size, Capacity, Quota int64
	// Namespaces has the latest tenant of each name.
	Namespaces map[string]*TenantUsage
}

// TenantUsage is the resource usage of one tenant.
type TenantUsage struct {
	Records, Bytes, PendingHolds, VanishedSidecars int64
}

// MeasureUsage returns the ledger's current storage usage.
func (m *Maintenance) MeasureUsage(ctx context.Context) (usage Usage, err error) {
	usage.Namespaces = map[string]*TenantUsage{}
	err = m.db.runRead(ctx, Tenant{}, func(t *txn) error {
		t.updateStoredSize()
		usage.Size = m.db.quota.size.Load()
		usage.Capacity = m.db.quota.capacity.Load()
		usage.Quota = t.computeQuota()
		byChain := map[int64]*TenantUsage{}
		for _, c := range t.selectChains(`seq > base OR state > 0`, nil) {
			byChain[c.id] = &TenantUsage{Records: c.seq - c.base, Bytes: c.usedBytes()}
			usage.Namespaces[c.Namespace] = byChain[c.id]
		}
		var chain, count int64
		for range t.queryRows(`SELECT chain, COUNT(*) FROM holds WHERE state = 'Pending' AND expires > $1 GROUP BY 1`,
			queryArgs{t.now.UnixMicro()}, &chain, &count) {
			if u := byChain[chain]; u != nil {
				u.PendingHolds = count
			}
		}
		for range t.queryRows(`SELECT chain, COUNT(*) FROM spools WHERE closed = 0 AND seen < $1 GROUP BY 1`,
			queryArgs{t.now.Add(-heartbeatTimeout).UnixMicro()}, &chain, &count) {
			if u := byChain[chain]; u != nil {
				u.VanishedSidecars = count
			}
		}
		return nil
	})
	return usage, err
}
