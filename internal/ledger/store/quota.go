package store

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

// ErrQuota is returned for a write that would exceed the namespace's quota.
var ErrQuota = errors.New("the namespace's audit quota is full")

// rowOverhead is the approximate disk size of a row's short columns and index entries.
const rowOverhead = 300

// quotaStages lowers every namespace's quota as the ledger fills. Records are never deleted early, so space for
// small namespaces can be reserved only by stopping large ones. Filling the first stage takes 20 namespaces, the
// second 100 and the third 1,000.
var quotaStages = []struct {
	// Once the ledger is percent full, a namespace's quota is capacity/parts.
	percent, parts int64
}{{percent: 60, parts: 100}, {percent: 80, parts: 1000}, {percent: 90, parts: 10_000}}

// storageQuota has the size limits of the ledger, and its usage.
type storageQuota struct {
	// These are Config.Quota, Config.Capacity and Config.DropOldest.
	namespaceBytes, maxCapacity int64
	dropOldest                  bool

	// capacity is 0 while it is unknown.
	capacity, size atomic.Int64
	// changedBytes is how much this process has added or removed since size was measured.
	changedBytes atomic.Int64
}

// updateStoredSize updates database.quota. For SQLite the size includes unused space within pages. For PostgreSQL it is
// the sum of row sizes, because its files do not shrink when rows are deleted.
func (t *txn) updateStoredSize() {
	query := `SELECT COALESCE(SUM(bytes + state), 0) FROM chains`
	if t.db.writer != nil {
		query = `SELECT (page_count - freelist_count) * page_size
			FROM pragma_page_count, pragma_freelist_count, pragma_page_size`
	}
	var size int64
	if t.queryRow(query, nil, &size) {
		t.db.quota.size.Store(size)
		t.db.quota.changedBytes.Store(0)
	}
}

// computeQuota returns the effective quota of a namespace in bytes.
func (t *txn) computeQuota() int64 {
	quota := t.db.quota.namespaceBytes
	storage := &t.db.quota
	capacity := storage.capacity.Load()
	if capacity == 0 {
		return quota
	}
	if storage.size.Load() == 0 || storage.changedBytes.Load() > capacity/1000 {
		t.updateStoredSize()
	}
	percent := storage.size.Load() / max(capacity/100, 1)
	if percent >= 100 {
		return 0
	}
	for _, stage := range quotaStages {
		if percent >= stage.percent {
			quota = min(quota, capacity/stage.parts)
		}
	}
	return quota
}

// enforceQuota returns ErrQuota unless additionalBytes fit in the tenant's quota. It prunes old records only with
// Config.DropOldest, because pruning lets an agent erase its own trail by making calls.
func (t *txn) enforceQuota(additionalBytes int64) error {
	if t.ignoreQuota {
		return nil
	}
	head := t.getHead()
	limits := &t.db.quota
	quota := t.computeQuota()
	if head.usedBytes()+additionalBytes <= quota {
		return nil
	}
	// If other namespaces lowered the quota, prune no more than this transaction adds.
	targetBytes := min(max(quota, t.original.usedBytes()), limits.namespaceBytes-limits.namespaceBytes/100)
	exceedsTarget := func(*recordRow) bool { return head.usedBytes()+additionalBytes > targetBytes }
	canPrune := limits.dropOldest && head.stateBytes+additionalBytes <= targetBytes
	for canPrune {
		if !exceedsTarget(nil) {
			return nil
		}
		canPrune = t.pruneRecords(exceedsTarget)
	}
	if quota < limits.namespaceBytes {
		return fmt.Errorf("%w: the ledger is so full that a namespace may have only %d bytes, and %s has %d; "+
			"increase its capacity or shorten the retention",
			ErrQuota, quota, head.Namespace, t.original.usedBytes())
	}
	return fmt.Errorf("%w: %s has %d bytes, and may have %d; raise the quota or shorten the retention", ErrQuota,
		head.Namespace, t.original.usedBytes(), quota)
}

// stateTables has the tables whose rows add up to a chain's state, with the part of a row whose length varies.
var stateTables = map[string]string{
	"spools": "0", "counters": "0", "uses": "0", "leases": "0", "labels": "length(names)", "holds": "length(body)",
}

// addStateRowBytes adds the size of a new row of one of stateTables to stateBytes.
func (t *txn) addStateRowBytes(variableSize []byte) {
	t.getHead().stateBytes += rowOverhead + int64(len(variableSize))
}

// deleteStateRows deletes the tenant's rows of one of stateTables, and returns how many. In where, $1 is the chain.
func (t *txn) deleteStateRows(table, where string, values ...any) (count int) {
	head := t.getHead()
	var variableSize int64
	for range t.queryRows(`DELETE FROM `+table+` WHERE chain = $1 AND `+where+` RETURNING `+stateTables[table],
		append(queryArgs{head.id}, values...), &variableSize) {
		head.stateBytes -= rowOverhead + variableSize
		count++
	}
	return count
}

// recomputeStateBytes recomputes the state column of every chain from stateTables.
func (t *txn) recomputeStateBytes() {
	var sums []string
	for table, variableSize := range stateTables {
		sums = append(sums, fmt.Sprintf(`(SELECT COALESCE(SUM(%d + %s), 0) FROM %s WHERE chain = chains.id)`,
			rowOverhead, variableSize, table))
	}
	t.exec(`UPDATE chains SET state = ` + strings.Join(sums, " + "))
}
