package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver
)

// openSQLiteDirectory opens the database in dir, and creates it unless mustExist is true.
func openSQLiteDirectory(ctx context.Context, dir string, mustExist bool) (*database, error) {
	path := filepath.Join(dir, databaseFile)
	if _, err := os.Stat(path); err != nil && mustExist {
		return nil, fmt.Errorf("%s has no ledger: %w", dir, err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	db, err := openSQLite(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return db, nil
}

func openSQLite(ctx context.Context, path string) (*database, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// SQLite would create the file world-readable.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createFile(path, nil); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: "_txlock=immediate&_pragma=busy_timeout(15000)" +
		"&_pragma=journal_mode(WAL)&_pragma=journal_size_limit(" + strconv.Itoa(walSizeLimit) +
		")&_pragma=temp_store(MEMORY)"}
	pool, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	// SQLite writes one shipment at a time. The second slot prevents one namespace from occupying the only one.
	db := newDatabase(pool, 2)
	typeNames := strings.NewReplacer("BIGINT", "INTEGER", "BYTEA", "BLOB")
	// If two processes create the database concurrently, one migration fails, and its retry finds the schema in
	// place.
	for attempt := range 5 {
		time.Sleep(time.Duration(attempt) * 50 * time.Millisecond)
		err = applyMigrations(ctx, pool, goose.DialectSQLite3, typeNames)
		if err == nil {
			break
		}
	}
	writer := &sqliteWriter{statements: map[string]*sql.Stmt{}}
	if err == nil {
		writer.conn, err = pool.Conn(ctx)
	}
	if err == nil {
		_, err = writer.conn.ExecContext(ctx, `PRAGMA cache_size = -32768`)
	}
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	db.writer = make(chan *sqliteWriter, 1)
	db.writer <- writer
	return db, nil
}

// execPragma runs a statement on the writing connection, between transactions.
func (d *database) execPragma(ctx context.Context, statement string) error {
	select {
	case writer := <-d.writer:
		defer func() { d.writer <- writer }()
		_, err := writer.conn.ExecContext(context.Background(), `PRAGMA `+statement)
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sqliteWriter is a transaction that keeps its prepared statements for the next one. It ignores
// contexts: its statements are short, and the driver starts a goroutine for each that can be cancelled.
type sqliteWriter struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	level      durability
	idle       chan *sqliteWriter
}

func (w *sqliteWriter) begin(level durability) (err error) {
	if level != w.level {
		if _, err = w.conn.ExecContext(context.Background(), `PRAGMA synchronous = `+string(level)); err == nil {
			w.level = level
		}
	}
	if err == nil {
		err = w.execStatement(`BEGIN IMMEDIATE`)
	}
	if err != nil {
		_ = w.Rollback()
	}
	return err
}

func (w *sqliteWriter) prepareStatement(query string) (statement *sql.Stmt, err error) {
	statement = w.statements[query]
	if statement == nil {
		if statement, err = w.conn.PrepareContext(context.Background(), query); err == nil {
			w.statements[query] = statement
		}
	}
	return statement, err
}

func (w *sqliteWriter) ExecContext(_ context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := w.prepareStatement(query)
	if err != nil {
		return nil, err
	}
	return statement.Exec(args...)
}

func (w *sqliteWriter) QueryContext(_ context.Context, query string, args ...any) (*sql.Rows, error) {
	statement, err := w.prepareStatement(query)
	if err != nil {
		return nil, err
	}
	return statement.Query(args...)
}

func (w *sqliteWriter) execStatement(query string) error {
	_, err := w.ExecContext(context.Background(), query)
	return err
}

func (w *sqliteWriter) Commit() error {
	if err := w.execStatement(`COMMIT`); err != nil {
		_ = w.Rollback()
		return err
	}
	w.idle <- w
	return nil
}

func (w *sqliteWriter) Rollback() error {
	defer func() { w.idle <- w }()
	return w.execStatement(`ROLLBACK`)
}
