package store

import (
	"context"
	"errors"
	"time"
)

const (
	maxExportRecords = 1000
	maxExportBytes   = 2 << 20
)

// Outbox tracks the pending outbound deliveries: records for the exports, and holds for their ToolApprovals and the
// webhook.
type Outbox struct {
	db     *database
	claims *jobClaims
}

// ClaimJob reports whether this replica holds the exclusive claim on job. The claim is valid for at least 30
// seconds.
func (o *Outbox) ClaimJob(ctx context.Context, job string) (bool, error) {
	return o.claims.claimJob(ctx, job)
}

// ExportEntry is a record to export.
type ExportEntry struct {
	Tenant
	Agent string
	// Seq is the record's sequence number in its tenant's trail, and with Hash lets a receiver drop duplicates.
	Seq    int64
	Hash   []byte
	Stored time.Time
	Line   []byte
}

// Backlogs maps a chain ID to its number of undelivered items. Chains with none are omitted.
type Backlogs map[int64]int64

func (o *Outbox) queryBacklogs(ctx context.Context, query string, value any) (Backlogs, error) {
	backlogs := Backlogs{}
	return backlogs, o.db.runRead(ctx, Tenant{}, func(t *txn) error {
		var chain, count int64
		for range t.queryRows(query, queryArgs{value}, &chain, &count) {
			backlogs[chain] = count
		}
		return nil
	})
}

// CountUnexportedRecords counts the records that an export has yet to deliver.
func (o *Outbox) CountUnexportedRecords(ctx context.Context, name string) (Backlogs, error) {
	return o.queryBacklogs(ctx, `SELECT c.id, c.seq - CASE WHEN e.seq > c.base THEN e.seq ELSE c.base END FROM chains c
		LEFT JOIN exports e ON e.chain = c.id AND e.name = $1 WHERE c.seq > COALESCE(e.seq, 0) AND c.seq > c.base`,
		name)
}

// getExportProgress returns the last record of a chain that an export has delivered.
func (t *txn) getExportProgress(export string, chain int64) (seq int64) {
	t.queryRow(`SELECT seq FROM exports WHERE name = $1 AND chain = $2`, queryArgs{export, chain}, &seq)
	return seq
}

// ExportNextBatch passes a chain's next records to deliver, which returns how many of them it delivered, and
// stores that progress even if deliver also returns an error. So each is delivered at least once, and in order.
func (o *Outbox) ExportNextBatch(
	ctx context.Context, name string, chain int64, deliver func([]ExportEntry) (int, error),
) error {
	var entries []ExportEntry
	var lastSeq int64
	err := o.db.runRead(ctx, Tenant{}, func(t *txn) error {
		c := t.getChain(chain)
		size := int64(0)
		for r := range t.iterateRows(c, t.getExportProgress(name, chain)) {
			size += r.size()
			if size > maxExportBytes && len(entries) > 0 || len(entries) == maxExportRecords {
				return nil
			}
			entries = append(entries, ExportEntry{
				Tenant: c.Tenant, Agent: r.agent, Seq: r.seq(), Hash: r.hash, Stored: time.UnixMicro(r.stored),
				Line: r.body,
			})
			lastSeq = r.seq()
		}
		// Skip records that were deleted from the end of the chain, which can never be exported.
		lastSeq = c.seq
		return nil
	})
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		var deliveredCount int
		if deliveredCount, err = deliver(entries); deliveredCount == 0 {
			return err
		}
		if deliveredCount < len(entries) {
			lastSeq = entries[deliveredCount-1].Seq
		}
	}
	return errors.Join(err, o.db.runWrite(ctx, Tenant{}, syncNormal, func(t *txn) error {
		t.exec(`INSERT INTO exports (name, chain, seq) VALUES ($1, $2, $3)
			ON CONFLICT (name, chain) DO UPDATE SET seq = excluded.seq
			WHERE excluded.seq > exports.seq`, name, chain, lastSeq)
		return nil
	}))
}
