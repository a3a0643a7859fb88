package store

import (
	"context"
	"time"
)

// claimTTL is how long a job stays claimed by a replica that crashed.
const claimTTL = time.Minute

// jobClaims are the jobs that this process has claimed among those that use the same database.
type jobClaims struct {
	db        *database
	replicaID string
	// writerClaim is the job that this process holds if it records the calls of a local proxy.
	writerClaim string
}

func (c *jobClaims) claimJob(ctx context.Context, job string) (claimed bool, err error) {
	if c.db.writer != nil {
		// A SQLite volume has one ledger process, which after a restart need not wait for its old claim.
		return true, nil
	}
	err = c.db.runWrite(ctx, Tenant{}, syncNormal, func(t *txn) error {
		claimed = t.exec(`INSERT INTO claims (job, holder, expires) VALUES ($1, $2, $3) ON CONFLICT (job) DO UPDATE
			SET holder = excluded.holder, expires = excluded.expires
			WHERE claims.holder = excluded.holder OR claims.expires <= $4`,
			job, c.replicaID, t.now.Add(claimTTL).UnixMicro(), t.now.UnixMicro()) > 0
		return nil
	})
	return claimed, err
}

func (c *jobClaims) releaseClaims(ctx context.Context) error {
	if c.db.writer != nil && c.writerClaim == "" {
		return nil
	}
	return c.db.runWrite(ctx, Tenant{}, syncNormal, func(t *txn) error {
		t.exec(`DELETE FROM claims WHERE holder = $1`, c.replicaID)
		return nil
	})
}

// renewWriterClaim signals to Verify that this process may still record the results of its calls.
func (c *jobClaims) renewWriterClaim(ctx context.Context) error {
	if c.writerClaim == "" {
		return nil
	}
	return c.db.runWrite(ctx, Tenant{}, syncNormal, func(t *txn) error {
		t.exec(`DELETE FROM claims WHERE job = $1 OR expires <= $2`, c.writerClaim, t.now.UnixMicro())
		t.exec(`INSERT INTO claims (job, holder, expires) VALUES ($1, $2, $3)`,
			c.writerClaim, c.replicaID, t.now.Add(writerClaimTTL).UnixMicro())
		return nil
	})
}
