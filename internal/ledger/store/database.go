package store

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	"golang.org/x/sync/semaphore"

	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Each kind of transaction has connections of its own, so that none waits for another kind.
const (
	// MaxScans is the maximum number of concurrent audit queries.
	MaxScans   = 6
	maxLookups = 6
	maxWrites  = 8
)

// database runs transactions on SQLite or PostgreSQL. Each write is checked against the quota, and signed.
type database struct {
	// dir is SQLite's directory, and is empty for PostgreSQL.
	dir    string
	now    func() time.Time
	quota  storageQuota
	signer chainSigner
	groups recordGroups

	pool *sql.DB
	// writer is SQLite's one writing connection, which a transaction receives from the channel.
	writer chan *sqliteWriter

	lookups, writes *tenantlimit.Limiter
	scans           *semaphore.Weighted
	// shipments limits the shipments that wait for the database, and so the queue ahead of an admission.
	shipments *tenantlimit.Limiter
}

// openDatabase opens the database of config, and creates or migrates its tables.
func openDatabase(ctx context.Context, config Config) (db *database, err error) {
	switch {
	case config.Dir != "" && config.PostgresURL != "":
		err = errors.New("Config.Dir and Config.PostgresURL are mutually exclusive")
	case config.Dir != "":
		db, err = openSQLiteDirectory(ctx, config.Dir, config.Existing)
	case config.PostgresURL != "":
		config.Capacity = cmp.Or(config.Capacity, DefaultCapacity)
		db, err = openPostgres(ctx, config.PostgresURL)
	default:
		err = errors.New("Config.Dir or Config.PostgresURL is required")
	}
	if err != nil {
		return nil, fmt.Errorf("opening the ledger: %w", err)
	}
	db.dir = config.Dir
	db.now = config.getClock()
	db.signer.key = config.Key
	db.quota.namespaceBytes = cmp.Or(config.Quota, DefaultQuota)
	db.quota.dropOldest = config.DropOldest
	db.quota.maxCapacity = config.Capacity
	db.quota.capacity.Store(config.Capacity)
	return db, nil
}

func newDatabase(pool *sql.DB, shipments int64) *database {
	pool.SetMaxOpenConns(MaxScans + maxLookups + maxWrites)
	pool.SetMaxIdleConns(MaxScans + maxLookups + maxWrites)
	return &database{
		pool: pool, lookups: tenantlimit.NewLimiter(maxLookups, 2), writes: tenantlimit.NewLimiter(maxWrites, 1),
		scans: semaphore.NewWeighted(MaxScans), shipments: tenantlimit.NewLimiter(shipments, 1),
	}
}

// transaction is the part of *sql.Tx that the ledger uses.
type transaction interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// durability is the class of failure that a committed transaction survives.
type durability string

const (
	// syncFull survives the loss of power.
	syncFull durability = "FULL"
	// syncNormal survives a process crash.
	syncNormal durability = "NORMAL"
)

func applyMigrations(ctx context.Context, pool *sql.DB, dialect goose.Dialect, types *strings.Replacer) error {
	names, err := fs.Glob(migrations, "migrations/*.sql")
	if err != nil {
		return err
	}
	steps := make([]*goose.Migration, len(names))
	for i, name := range names {
		steps[i] = goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			script, err := migrations.ReadFile(name)
			if err == nil {
				_, err = tx.ExecContext(ctx, types.Replace(string(script)))
			}
			return err
		}}, nil)
	}
	provider, err := goose.NewProvider(dialect, pool, nil, goose.WithGoMigrations(steps...))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	version, err := provider.GetDBVersion(ctx)
	if err == nil && version > int64(len(steps)) {
		err = fmt.Errorf("the database schema is at version %d and this program supports only %d: use a newer release",
			version, len(steps))
	}
	return err
}

func (d *database) close() error {
	if d.writer != nil {
		writer := <-d.writer
		for _, statement := range writer.statements {
			_ = statement.Close()
		}
		_ = writer.conn.Close()
		d.writer <- writer
	}
	return d.pool.Close()
}

// beginRead starts a read-only snapshot transaction, which blocks no writer.
func (d *database) beginRead(ctx context.Context) (transaction, error) {
	options := &sql.TxOptions{ReadOnly: true}
	if d.writer == nil {
		options.Isolation = sql.LevelRepeatableRead
	}
	return d.pool.BeginTx(ctx, options)
}

// beginWrite starts a transaction that excludes the namespace's others, in every process.
func (d *database) beginWrite(ctx context.Context, namespace string, level durability) (transaction, error) {
	if d.writer != nil {
		select {
		case writer := <-d.writer:
			writer.idle = d.writer
			return writer, writer.begin(level)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	tx, err := d.pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	// The timeout releases the lock of a replica whose node failed. A server that does not sync to
	// its disk would acknowledge records that a crash then loses.
	const lockNamespace = `SELECT set_config('idle_in_transaction_session_timeout', '15s', true),
		set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
		pg_advisory_xact_lock(hashtextextended($1, 7364))`
	if _, err := tx.ExecContext(ctx, lockNamespace, namespace); err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}
