package store

import (
	"bytes"
	"fmt"
	"time"
)

// These bound one transaction's deletions, so that calls do not wait long behind it.
const (
	maxPruneRows  = 1000
	maxPruneBytes = 8 << 20
)

// deleteExpiredState removes some of the tenant's state that has expired, and reports whether more may be left.
func (t *txn) deleteExpiredState(retention time.Duration) (hasMore bool) {
	now := t.now.UnixMicro()
	for _, expiry := range []struct {
		table, column string
		until         int64
	}{
		{"holds", "expires", now}, {"labels", "expires", now}, {"leases", "expires", now},
		{"spools", "seen", t.now.Add(-max(retention, 24*time.Hour)).UnixMicro()},
	} {
		where := fmt.Sprintf(`%[2]s <= $2 AND id IN (SELECT id FROM %[1]s WHERE chain = $1 AND %[2]s <= $2 LIMIT $3)`,
			expiry.table, expiry.column)
		hasMore = t.deleteStateRows(expiry.table, where, expiry.until, maxPruneRows) >= maxPruneRows || hasMore
	}
	var ids []string
	var id string
	for range t.queryRows(`SELECT id FROM counters WHERE chain = $1 AND expires <= $2 LIMIT $3`,
		queryArgs{t.getHead().id, now, maxPruneRows}, &id) {
		ids = append(ids, id)
	}
	removed := 0
	for _, id := range ids {
		removed += t.deleteCounter(id)
		if removed >= maxPruneRows {
			return true
		}
	}
	return hasMore
}

// getMinExportedSeq returns the last of the tenant's records that every export has delivered.
func (t *txn) getMinExportedSeq(exports []string) int64 {
	minSeq := t.getHead().seq
	for _, name := range exports {
		minSeq = min(minSeq, t.getExportProgress(name, t.getHead().id))
	}
	return minSeq
}

// pruneRecords deletes a bounded number of the tenant's oldest records for which shouldPrune is true, and reports
// whether it deleted any. It verifies their hashes first: otherwise backdating a record would make the ledger
// destroy the evidence.
func (t *txn) pruneRecords(shouldPrune func(*recordRow) bool) bool {
	head := t.getHead()
	before := *head
	for r := range t.iterateRows(head, head.base) {
		if r.seq() > head.seq || !shouldPrune(r) {
			break
		}
		if r.seq() != head.base+1 || !bytes.Equal(r.computeHash(head.baseHash), r.hash) {
			head.tamperedSeq = head.seq + 1
		}
		head.base = r.seq()
		head.baseHash = r.hash
		head.bytes = max(head.bytes-r.size(), 0)
		if head.base-before.base >= maxPruneRows || before.bytes-head.bytes >= maxPruneBytes {
			break
		}
	}
	if head.base == before.base {
		return false
	}
	t.exec(`DELETE FROM records WHERE id > $1 AND id <= $2`, head.recordID(before.base), head.recordID(head.base))
	t.needsSignature = true
	return true
}
