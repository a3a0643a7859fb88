package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

// checkDatabaseFile fails if a SQLite database that has been used is now empty, or is missing from
// beside its checkpoints. It runs before SQLite opens the file, which would delete the write-ahead log.
func checkDatabaseFile(ctx context.Context, config Config) error {
	// The evidence of use is read first, because a process that creates a ledger writes it last.
	_, checkpointErr := config.Checkpoints.Load(ctx)
	_, keyErr := os.Stat(filepath.Join(config.Dir, keyFile))
	_, local := config.Checkpoints.(checkpointFileStore)
	path := filepath.Join(config.Dir, databaseFile)
	info, err := os.Stat(path)
	switch empty := err == nil && info.Size() == 0; {
	case empty && local && (checkpointErr == nil || keyErr == nil):
		return newDataLossError(path+" is empty", "it and "+checkpointFile)
	case empty && !errors.Is(checkpointErr, fs.ErrNotExist) && !local:
		if checkpointErr != nil {
			return checkpointErr
		}
		return newDataLossError(path+" is empty", config.Checkpoints.String())
	case errors.Is(err, fs.ErrNotExist) && local && checkpointErr == nil:
		return newDataLossError(path+" is missing", config.Checkpoints.String())
	}
	return nil
}

func newDataLossError(cause, toDelete string) error {
	return fmt.Errorf("%s, so its audit records, limit counts and session labels are lost: "+
		"restore a backup with remit-ledger restore, or delete %s to start an empty ledger", cause, toDelete)
}

func (d *database) hasChains(ctx context.Context) (found bool, err error) {
	err = d.runRead(ctx, Tenant{}, func(t *txn) error {
		found = t.queryRow(`SELECT id FROM chains LIMIT 1`, nil, new(int64))
		return nil
	})
	return found, err
}

// loadSigningKey creates a key only for a ledger that has signed nothing, since a new key would
// mark every existing chain as forged.
func (d *database) loadSigningKey(ctx context.Context) error {
	hasSigned, err := d.hasChains(ctx)
	if err != nil {
		return err
	}
	path := filepath.Join(d.dir, keyFile)
	if _, err := os.Stat(path); hasSigned && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing: copy it from the directory in which these records were signed", path)
	}
	if d.signer.key, err = loadOrCreateKey(path); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// checkHistoryAndClaimWriter compares the database with the saved checkpoints, and reports lost records.
func (m *Maintenance) checkHistoryAndClaimWriter(ctx context.Context) error {
	_, local := m.witness.store.(checkpointFileStore)
	if checkpoints, err := m.witness.loadCheckpoints(ctx); err == nil && len(checkpoints) > 0 {
		hasChains, err := m.db.hasChains(ctx)
		if err != nil {
			return err
		}
		// In a cluster, a new volume or database is intentional, and rejecting it would stop every agent.
		if local && !hasChains {
			return newDataLossError(filepath.Join(m.db.dir, databaseFile)+" is empty",
				m.witness.store.String())
		}
		if err := m.witness.logLostRecords(ctx, checkpoints); err != nil {
			return err
		}
	}
	if err := m.witness.saveCheckpoints(ctx); err != nil {
		slog.Error("checkpoints are not being witnessed, so a loss of records would go unnoticed", "error", err)
	}
	if local {
		m.claims.writerClaim = fmt.Sprint(writerJob, m.db.now().UnixMicro(), "/", m.claims.replicaID)
	}
	// A full disk must not prevent a start, since retention frees space.
	if err := m.claims.renewWriterClaim(ctx); err != nil {
		slog.Warn("the ledger cannot be written", "error", err)
	}
	return nil
}
