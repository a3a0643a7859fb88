package store

import (
	"compress/gzip"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const backupFormat = "toolremit ledger backup 1"

// backupTables omits holds and leases: a restored approval could be spent a second time.
var backupTables = []struct{ name, columns string }{
	{"chains", chainColumns},
	{"records", rowColumns},
	{"spools", "chain, agent, id, pod, received, written, lost, seen, closed"},
	{"counters", "chain, id, spent, expires"},
	{"uses", "chain, counter, lapses, calls"},
	{"labels", "chain, id, names, expires"},
	{"exports", "name, chain, seq"},
}

// backupRow is a row of a table, or with no Table the end of the backup.
type backupRow struct {
	Table  string
	Values []any
}

// Backup writes a consistent snapshot to w while the ledger remains in use. The backup neither requires nor
// contains the signing key, and either backend can restore it.
func Backup(ctx context.Context, config Config, w io.Writer) error {
	config.Existing = true
	return withDatabase(ctx, config, func(db *database) error {
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for an unknown level
		encoder := gob.NewEncoder(compressed)
		var encodeErr error
		err := db.runRead(ctx, Tenant{}, func(t *txn) error {
			encodeErr = encoder.Encode(backupFormat)
			for _, table := range backupTables {
				values := make([]any, strings.Count(table.columns, ",")+1)
				targets := make([]any, len(values))
				for i := range values {
					targets[i] = &values[i]
				}
				for range t.queryRows(`SELECT `+table.columns+` FROM `+table.name, nil, targets...) {
					for i, value := range values {
						if value == nil {
							values[i] = []byte{}
						}
					}
					encodeErr = encoder.Encode(backupRow{Table: table.name, Values: values})
					if encodeErr != nil {
						return encodeErr
					}
				}
			}
			return encodeErr
		})
		if err != nil {
			return err
		}
		return errors.Join(encoder.Encode(backupRow{}), compressed.Close())
	})
}

// Restore reads a backup into a ledger that has no records. The restore is atomic.
//
// In a rebuilt cluster every namespace has a new UID, and so is a new tenant. The next namespace of
// each name in handOver inherits the chain of the last tenant with that name.
func Restore(ctx context.Context, config Config, r io.Reader, handOver ...string) error {
	compressed, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("the input is not a ledger backup: %w", err)
	}
	decoder := gob.NewDecoder(compressed)
	var format string
	if err := decoder.Decode(&format); err != nil || format != backupFormat {
		return fmt.Errorf("the input is not a backup in the format %q", backupFormat)
	}
	inserts := map[string]string{}
	for _, table := range backupTables {
		var values queryArgs
		var placeholders []string
		for range strings.SplitSeq(table.columns, ",") {
			placeholders = append(placeholders, values.add(nil))
		}
		inserts[table.name] = `INSERT INTO ` + table.name + ` (` + table.columns + `) VALUES (` +
			strings.Join(placeholders, ", ") + `)`
	}
	return withDatabase(ctx, config, func(db *database) error {
		return db.runWrite(ctx, Tenant{}, syncFull, func(t *txn) error {
			if slices.ContainsFunc(t.listChains(Tenant{}), func(c *chain) bool { return c.seq > 0 }) {
				return errors.New("the ledger has records, which restoring would destroy: restore into an empty one")
			}
			for _, table := range backupTables {
				t.exec(`DELETE FROM ` + table.name)
			}
			t.exec(`DELETE FROM holds`)
			t.exec(`DELETE FROM leases`)
			for t.err == nil {
				var row backupRow
				err := decoder.Decode(&row)
				if err == nil && row.Table == "" {
					// The checksum comes last.
					if _, err = io.ReadAll(io.LimitReader(compressed, 1<<20)); err == nil {
						break
					}
				}
				if err != nil {
					return fmt.Errorf("the backup is damaged or cut short: %w", err)
				}
				t.exec(inserts[row.Table], row.Values...)
			}
			t.recomputeStateBytes()
			for _, name := range handOver {
				if t.exec(`UPDATE chains SET vacant = 1 WHERE id = (SELECT MAX(id) FROM chains WHERE namespace = $1)`,
					name) == 0 {
					return fmt.Errorf("the backup has no namespace %q to hand over", name)
				}
			}
			return nil
		})
	})
}

func withDatabase(ctx context.Context, config Config, work func(*database) error) error {
	db, err := openDatabase(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(work(db), db.close())
}
