package store

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
)

// CheckpointStore stores checkpoints outside the database, where a writer of the database cannot change them. A
// rolled-back database is internally consistent, so only these copies reveal the lost records.
type CheckpointStore interface {
	// String names the file or object for an operator.
	fmt.Stringer
	// Load returns what was saved, or fs.ErrNotExist.
	Load(ctx context.Context) ([]byte, error)
	Save(ctx context.Context, data []byte) error
}

// checkpointWitness maintains the copies of the database's checkpoints in a CheckpointStore.
type checkpointWitness struct {
	db    *database
	store CheckpointStore
}

// savedCheckpoint is the part of a checkpoint that a CheckpointStore holds.
type savedCheckpoint struct {
	UID  string `json:"uid"`
	Seq  int64  `json:"seq"`
	Hash []byte `json:"hash"`
}

// checkpointKey includes the namespace, because a restored ledger reuses the IDs of chains created after its
// backup.
func (c *chain) checkpointKey() string { return fmt.Sprint(c.Namespace, "/", c.id) }

// unusableCheckpointsError means that the saved checkpoints are missing, empty or malformed.
type unusableCheckpointsError struct {
	error
	missing bool
}

// loadCheckpoints returns the saved checkpoints by checkpointKey. With an unusableCheckpointsError, the map is
// empty.
func (w checkpointWitness) loadCheckpoints(ctx context.Context) (map[string]savedCheckpoint, error) {
	const fix = "restore it, or delete it to accept the database as it is"
	var checkpoints map[string]savedCheckpoint
	data, err := w.store.Load(ctx)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing:
		err = fmt.Errorf("%s does not exist", w.store)
	case err != nil:
		return nil, fmt.Errorf("reading the witnessed checkpoints: %w", err)
	case len(bytes.TrimSpace(data)) == 0:
		err = fmt.Errorf("%s is empty: %s", w.store, fix)
	case json.Unmarshal(data, &checkpoints) != nil || checkpoints == nil:
		err = fmt.Errorf("%s is malformed: %s", w.store, fix)
	default:
		return checkpoints, nil
	}
	return map[string]savedCheckpoint{}, unusableCheckpointsError{error: err, missing: missing}
}

// saveCheckpoints advances each saved checkpoint, except one that its chain no longer contains, which is kept as
// evidence. Chains without records are omitted, so that deleted namespaces do not fill the store.
func (w checkpointWitness) saveCheckpoints(ctx context.Context) error {
	checkpoints, err := w.loadCheckpoints(ctx)
	unusable, _ := errors.AsType[unusableCheckpointsError](err)
	missing := unusable.missing
	if err != nil && !missing {
		return err
	}
	changed := missing
	err = w.db.runRead(ctx, Tenant{}, func(t *txn) error {
		for _, c := range t.listChains(Tenant{}) {
			saved, isSaved := checkpoints[c.checkpointKey()]
			empty := c.base == c.seq
			isCurrent := empty && !isSaved || !empty && saved.Seq == c.seq && saved.UID == c.UID
			if isCurrent || isSaved && !t.containsCheckpoint(c, saved) || !w.db.signer.hasValidSignature(c) {
				continue
			}
			checkpoints[c.checkpointKey()] = savedCheckpoint{UID: c.UID, Seq: c.seq, Hash: c.hash}
			changed = true
			if empty {
				delete(checkpoints, c.checkpointKey())
			}
		}
		return nil
	})
	if err != nil || !changed {
		return err
	}
	if missing && len(checkpoints) > 0 {
		slog.Warn("the witnessed checkpoints do not exist and are being created; "+
			"an earlier loss of records cannot be detected",
			"checkpoints", w.store.String())
	}
	data, err := json.Marshal(checkpoints, json.Deterministic(true))
	if err != nil {
		return err
	}
	return w.store.Save(ctx, data)
}

// containsCheckpoint reports whether c contains the saved checkpoint. It returns true if retention has pruned that
// record.
func (t *txn) containsCheckpoint(c *chain, saved savedCheckpoint) bool {
	if saved.Seq < c.base {
		return true
	}
	hash := c.baseHash
	if saved.Seq > c.base {
		t.queryRow(`SELECT hash FROM records WHERE id = $1`, queryArgs{c.recordID(saved.Seq)}, &hash)
	}
	return saved.Seq <= c.seq && bytes.Equal(hash, saved.Hash)
}

type checkpointFileStore string

func (path checkpointFileStore) String() string { return string(path) }

func (path checkpointFileStore) Load(context.Context) ([]byte, error) {
	return os.ReadFile(string(path))
}

func (path checkpointFileStore) Save(_ context.Context, data []byte) error {
	return writeFileAtomically(string(path), data, os.Rename)
}

// logLostRecords logs the namespaces whose chains no longer contain their saved checkpoints. It modifies
// checkpoints.
func (w checkpointWitness) logLostRecords(ctx context.Context, checkpoints map[string]savedCheckpoint) error {
	err := w.db.runRead(ctx, Tenant{}, func(t *txn) error {
		for _, c := range t.listChains(Tenant{}) {
			if saved, found := checkpoints[c.checkpointKey()]; found && t.containsCheckpoint(c, saved) {
				delete(checkpoints, c.checkpointKey())
			}
		}
		return nil
	})
	if err != nil || len(checkpoints) == 0 {
		return err
	}
	namespaces := map[string]bool{}
	for key := range checkpoints {
		namespace, _, _ := strings.Cut(key, "/")
		namespaces[namespace] = true
	}
	slog.Error("the database lacks witnessed records, and the limit counts and session labels of those calls; "+
		"run remit audit verify", "checkpoints", w.store.String(),
		"namespaces", slices.Sorted(maps.Keys(namespaces)))
	return nil
}
