package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"
)

// Maintenance manages the database as a whole: its retention, checkpoints, size and health.
type Maintenance struct {
	db      *database
	witness checkpointWitness
	claims  *jobClaims
	// retention and exports are those of Config.
	retention time.Duration
	exports   []string
}

// run calls Maintain each minute until ctx ends.
func (m *Maintenance) run(ctx context.Context) {
	for {
		if err := m.Maintain(ctx); err != nil && ctx.Err() == nil {
			slog.Error("maintaining the ledger", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Minute):
		}
	}
}

// Maintain saves the checkpoints, and deletes old records and expired state.
func (m *Maintenance) Maintain(ctx context.Context) error {
	var chains []*chain
	failures := []error{m.db.limitDatabaseSize(ctx), m.witness.saveCheckpoints(ctx), m.claims.renewWriterClaim(ctx),
		m.db.runRead(ctx, Tenant{}, func(t *txn) error {
			t.updateStoredSize()
			chains = t.selectChains(`seq > base OR state > 0`, nil)
			return nil
		})}
	// Chains are processed round-robin, so that a long or failing one does not delay the others.
	for len(chains) > 0 && ctx.Err() == nil {
		chains = slices.DeleteFunc(chains, func(c *chain) (done bool) {
			err := m.db.runWrite(ctx, c.Tenant, syncNormal, func(t *txn) error {
				t.setHead(t.getChain(c.id))
				cutoff := t.now.Add(-m.retention).UnixMicro()
				exported := t.getMinExportedSeq(m.exports)
				pruned := t.pruneRecords(func(r *recordRow) bool { return r.stored <= cutoff && r.seq() <= exported })
				done = !t.deleteExpiredState(m.retention) && !pruned
				return nil
			})
			if err != nil {
				failures = append(failures, err)
			}
			return done || err != nil
		})
	}
	return cmp.Or(append(failures, ctx.Err())...)
}

// Ping returns an error unless the database responds and accepts writes.
func (m *Maintenance) Ping(ctx context.Context) error {
	if err := m.db.checkWritable(ctx); err != nil {
		return wrapDatabaseError(err)
	}
	return m.db.runRead(ctx, Tenant{}, func(t *txn) error {
		t.queryRow(`SELECT COUNT(*) FROM claims`, nil, new(int))
		return nil
	})
}

func (m *Maintenance) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	err := m.claims.releaseClaims(ctx)
	if m.db.signer.hasSigned.Load() {
		err = errors.Join(err, m.witness.saveCheckpoints(ctx))
	}
	return errors.Join(err, m.db.close())
}
