package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

const (
	// connectionLifetime bounds how long a connection stays open after a change of the server's address.
	connectionLifetime = 10 * time.Minute
	// migrationLockRetryDelay is the delay between attempts to lock the schema while another replica migrates it.
	migrationLockRetryDelay = 100 * time.Millisecond
)

// openPostgres keeps no state in a session, such as a lock or a named prepared statement, because
// a pooler in transaction mode gives each transaction a different session.
func openPostgres(ctx context.Context, address string) (*database, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil {
		// The parser's message quotes the address, which holds a password.
		return nil, errors.New("the PostgreSQL address is not a valid connection URL")
	}
	if !strings.Contains(address, "default_query_exec_mode") {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	// During a failover the address can resolve to a standby, and a pooled connection would stay there.
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	db := newDatabase(stdlib.OpenDB(*config), maxWrites/2)
	db.pool.SetConnMaxLifetime(connectionLifetime)
	if err := db.migratePostgres(ctx); err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// migratePostgres applies the migrations while a separate transaction holds a lock that excludes other replicas.
func (d *database) migratePostgres(ctx context.Context) error {
	for {
		migrated, err := d.tryMigratePostgres(ctx)
		if migrated || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(migrationLockRetryDelay):
		}
	}
}

// tryMigratePostgres does not wait for the lock, since a waiting transaction would occupy one of a
// pooler's server connections, which the lock's holder may need.
func (d *database) tryMigratePostgres(ctx context.Context) (migrated bool, err error) {
	tx, err := d.pool.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }()
	// The timeout releases the lock of a replica whose node failed.
	const lockSchema = `SELECT pg_try_advisory_xact_lock(7364, 1),
		set_config('idle_in_transaction_session_timeout', '5min', true)`
	var locked bool
	if err := tx.QueryRowContext(ctx, lockSchema).Scan(&locked, new(string)); err != nil || !locked {
		return false, err
	}
	return true, applyMigrations(ctx, d.pool, goose.DialectPostgres, strings.NewReplacer())
}

// checkWritable returns an error if PostgreSQL is read-only, which behind a pooler can start at any transaction.
func (d *database) checkWritable(ctx context.Context) error {
	if d.writer != nil {
		return nil
	}
	var readOnly string
	err := d.pool.QueryRowContext(ctx, `SHOW transaction_read_only`).Scan(&readOnly)
	if err == nil && readOnly != "off" {
		return errors.New("PostgreSQL has transaction_read_only=on, and the ledger needs the primary")
	}
	return err
}
