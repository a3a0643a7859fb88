package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// scanTimeout bounds a transaction that reads the trail.
const scanTimeout = time.Minute

// txn is a database transaction. It stores its first error in err, after which its methods are no-ops.
type txn struct {
	ctx context.Context
	db  *database
	tx  transaction
	now time.Time
	err error

	// tenant owns the state that the transaction accesses. If isWriter is true, its namespace is locked.
	tenant   Tenant
	isWriter bool
	// chain is the tenant's chain, cached by getHead. original is its value when it was loaded.
	chain    *chain
	original chain
	// needsSignature is true if the chain's checkpoint has changed.
	needsSignature bool
	// ignoreQuota disables enforceQuota.
	ignoreQuota bool
}

// runRead runs a short transaction, for a tenant or for the ledger itself.
func (d *database) runRead(ctx context.Context, tenant Tenant, read func(*txn) error) error {
	release, err := d.lookups.Acquire(ctx, tenant.Namespace, 1)
	if err != nil {
		return wrapDatabaseError(err)
	}
	defer release()
	return d.runTransaction(&txn{ctx: ctx, tenant: tenant}, d.beginRead, read)
}

// runScan runs a long read-only transaction. The server limits these for each namespace.
func (d *database) runScan(ctx context.Context, read func(*txn) error) error {
	release, err := d.acquireScanSlot(ctx)
	if err != nil {
		return wrapDatabaseError(err)
	}
	defer release()
	ctx, cancel := context.WithTimeoutCause(ctx, scanTimeout, errScanTimeout)
	defer cancel()
	if err = d.runTransaction(&txn{ctx: ctx}, d.beginRead, read); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errScanTimeout = fmt.Errorf("the query exceeded the timeout of %v: query a shorter time range", scanTimeout)

// runWrite runs a transaction that is serialized with the others of tenant's namespace. Queueing in this process
// instead of the database prevents a busy namespace from occupying every connection or queue slot.
func (d *database) runWrite(ctx context.Context, tenant Tenant, level durability, change func(*txn) error) error {
	release, err := d.writes.Acquire(ctx, tenant.Namespace, 1)
	if err != nil {
		return wrapDatabaseError(err)
	}
	defer release()
	begin := func(ctx context.Context) (transaction, error) { return d.beginWrite(ctx, tenant.Namespace, level) }
	return d.runTransaction(&txn{ctx: ctx, tenant: tenant, isWriter: true}, begin, func(t *txn) error {
		if err := change(t); err != nil {
			return err
		}
		return t.saveHead()
	})
}

func (d *database) runTransaction(
	t *txn, begin func(context.Context) (transaction, error), work func(*txn) error,
) (err error) {
	if t.tx, err = begin(t.ctx); err != nil {
		return wrapDatabaseError(err)
	}
	t.db = d
	t.now = d.now()
	committing := false
	defer func() {
		if !committing {
			_ = t.tx.Rollback()
		}
	}()
	err = work(t)
	if t.err != nil {
		return wrapDatabaseError(t.err)
	}
	if err != nil {
		return err
	}
	committing = true
	return wrapDatabaseError(t.tx.Commit())
}

func wrapDatabaseError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the ledger's database: %w", err)
}

func (t *txn) currentTime() time.Time { return t.now }

func (t *txn) setError(err error) {
	if t.err == nil {
		t.err = err
	}
}

// exec returns how many rows changed.
func (t *txn) exec(query string, values ...any) int64 {
	if t.err != nil {
		return 0
	}
	result, err := t.tx.ExecContext(t.ctx, query, values...)
	if err != nil {
		t.setError(err)
		return 0
	}
	changed, err := result.RowsAffected()
	t.setError(err)
	return changed
}

// queryArgs are a query's parameters.
type queryArgs []any

// add appends a parameter, and returns its placeholder.
func (a *queryArgs) add(value any) string {
	*a = append(*a, value)
	return "$" + strconv.Itoa(len(*a))
}

// queryRows scans each row into columns, then yields. The loop's body must not use the transaction.
func (t *txn) queryRows(query string, values queryArgs, columns ...any) func(yield func() bool) {
	return func(yield func() bool) {
		if t.err != nil {
			return
		}
		rows, err := t.tx.QueryContext(t.ctx, query, values...)
		if err != nil {
			t.setError(err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			t.setError(rows.Scan(columns...))
			if t.err != nil || !yield() {
				return
			}
		}
		t.setError(rows.Err())
	}
}

// queryRow scans the only row, and reports whether there was one.
func (t *txn) queryRow(query string, values queryArgs, columns ...any) (found bool) {
	for range t.queryRows(query, values, columns...) {
		found = true
	}
	return found
}

// computeDigest returns a 24-character key that is unique to the sequence of parts.
func computeDigest(parts ...string) string {
	var data []byte
	for _, part := range parts {
		data = appendPart(data, part)
	}
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:18])
}

func appendPart(dst []byte, part string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(part))), part...)
}

// toIndexable returns text, or its digest if PostgreSQL could not store or index text.
func toIndexable(text string) string {
	const digestPrefix = "\x01"
	if len(text) > 256 || strings.ContainsAny(text, "\x00"+digestPrefix) || !utf8.ValidString(text) {
		return digestPrefix + computeDigest(text)
	}
	return text
}
