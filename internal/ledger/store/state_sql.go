package store

import (
	"context"
	"encoding/json/v2"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

func (d *database) runStateTxn(ctx context.Context, tenant Tenant, mode accessMode, work func(stateTxn) error) error {
	if mode == accessRead {
		return d.runRead(ctx, tenant, func(t *txn) error { return work(t) })
	}
	return d.runWrite(ctx, tenant, syncFull, func(t *txn) error {
		t.ignoreQuota = mode == accessWriteUnlimited
		return work(t)
	})
}

func (t *txn) getCounterUsage(counter string) counterUsage {
	var count counterUsage
	var expires, granted int64
	head := t.getHead()
	now := t.now.UnixMicro()
	t.queryRow(`SELECT COALESCE(SUM(calls), 0), COALESCE(MAX(granted), 0) FROM leases
		WHERE chain = $1 AND counter = $2 AND expires > $3 AND calls > 0`,
		queryArgs{head.id, counter, now}, &count.leased, &granted)
	count.hasActiveLeases = t.now.Sub(time.UnixMicro(granted)) < ledgerapi.LeaseDuration+ledgerapi.LeaseReleaseTimeout
	if !t.queryRow(`SELECT spent, expires FROM counters WHERE chain = $1 AND id = $2`, queryArgs{head.id, counter},
		&count.spent, &expires) {
		return count
	}
	if expires <= now {
		t.deleteCounter(counter)
		count.spent = 0
		return count
	}
	var expiredCount int
	t.queryRow(`SELECT COALESCE(SUM(calls), 0) FROM uses WHERE chain = $1 AND counter = $2 AND lapses <= $3`,
		queryArgs{head.id, counter, now}, &expiredCount)
	if expiredCount > 0 {
		count.spent -= expiredCount
		t.deleteStateRows("uses", `counter = $2 AND lapses <= $3`, counter, now)
		t.exec(`UPDATE counters SET spent = $3 WHERE chain = $1 AND id = $2`, head.id, counter, count.spent)
	}
	return count
}

// deleteCounter returns how many rows it removed.
func (t *txn) deleteCounter(counter string) int {
	return t.deleteStateRows("uses", `counter = $2`, counter) + t.deleteStateRows("counters", `id = $2`, counter)
}

func (t *txn) findExpiryTime(counter string, cost int) time.Time {
	var expiryMicros int64
	var used int
	for range t.queryRows(`SELECT lapses, calls FROM uses WHERE chain = $1 AND counter = $2 ORDER BY lapses LIMIT $3`,
		queryArgs{t.getHead().id, counter, cost}, &expiryMicros, &used) {
		cost -= used
		if cost <= 0 {
			return time.UnixMicro(expiryMicros)
		}
	}
	return time.Time{}
}

func (t *txn) incrementCounter(counter string, window time.Duration, cost int, at time.Time) {
	values := queryArgs{t.getHead().id, counter, cost, computeExpiry(at, window).UnixMicro()}
	// The row is new if its total equals cost.
	add := func(upsert string) {
		var total int
		if t.queryRow(upsert, values, &total) && total == cost {
			t.addStateRowBytes(nil)
		}
	}
	add(`INSERT INTO counters (chain, id, spent, expires) VALUES ($1, $2, $3, $4) ON CONFLICT (chain, id) DO UPDATE SET
		spent = counters.spent + excluded.spent,
		expires = CASE WHEN excluded.expires > counters.expires THEN excluded.expires ELSE counters.expires END
		RETURNING spent`)
	if window > 0 {
		add(`INSERT INTO uses (chain, counter, calls, lapses) VALUES ($1, $2, $3, $4)
			ON CONFLICT (chain, counter, lapses) DO UPDATE SET calls = uses.calls + excluded.calls RETURNING calls`)
	}
}

func (t *txn) getLabels(session string) (names []string, expires time.Time) {
	var list []byte
	var micros int64
	if t.queryRow(`SELECT names, expires FROM labels WHERE chain = $1 AND id = $2 AND expires > $3`,
		queryArgs{t.getHead().id, session, t.now.UnixMicro()}, &list, &micros) {
		t.setError(json.Unmarshal(list, &names))
	}
	return names, time.UnixMicro(micros)
}

func (t *txn) setLabels(session string, names []string, expires time.Time) {
	list, err := json.Marshal(names, ledgerapi.JSONOptions)
	t.setError(err)
	t.deleteStateRows("labels", `id = $2`, session)
	t.exec(`INSERT INTO labels (chain, id, names, expires) VALUES ($1, $2, $3, $4)`, t.getHead().id, session, list,
		expires.UnixMicro())
	t.addStateRowBytes(list)
}

func (t *txn) decrementCounter(counter string, window time.Duration, cost int, at time.Time) {
	chainID := t.getHead().id
	expiry := computeExpiry(at, window)
	if window > 0 {
		// A leased call may share a row up to LeaseDuration later. Taking the earliest row in that range
		// never frees capacity sooner than the call's own row would.
		var expiryMicros int64
		var rowCost int
		found := expiry.After(t.now) && t.queryRow(`SELECT lapses, calls FROM uses
			WHERE chain = $1 AND counter = $2 AND lapses >= $3 AND lapses <= $4 AND calls >= $5
			ORDER BY lapses LIMIT 1`,
			queryArgs{chainID, counter, expiry.UnixMicro(), expiry.Add(ledgerapi.LeaseDuration).UnixMicro(), cost},
			&expiryMicros, &rowCost)
		switch {
		case !found:
			return
		case rowCost == cost:
			t.deleteStateRows("uses", `counter = $2 AND lapses = $3`, counter, expiryMicros)
		default:
			t.exec(`UPDATE uses SET calls = calls - $4 WHERE chain = $1 AND counter = $2 AND lapses = $3`,
				chainID, counter, expiryMicros, cost)
		}
	}
	var spent int64
	const decrement = `UPDATE counters SET spent = spent - $3 WHERE chain = $1 AND id = $2 AND spent >= $3
		RETURNING spent`
	if t.queryRow(decrement, queryArgs{chainID, counter, cost}, &spent) && spent == 0 {
		t.deleteCounter(counter)
	}
}
