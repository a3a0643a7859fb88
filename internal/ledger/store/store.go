// Package store persists the state that an agent's sidecars share: audit records, counters, holds and session
// labels. The backend is SQLite, PostgreSQL, or memory, which stores no records.
package store

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
	"toolremit.dev/toolremit/internal/policy"
)

// The files in Config.Dir.
const (
	databaseFile   = "ledger.db"
	keyFile        = "signing.key"
	checkpointFile = "checkpoints.json"
)

// The defaults of Config.
const (
	DefaultRetention = 90 * 24 * time.Hour
	DefaultQuota     = 4 << 30
	// DefaultCapacity applies to PostgreSQL, which cannot report its free disk space.
	DefaultCapacity = 20 << 30
)

// Config selects the backend. If Dir and PostgresURL are both empty, the ledger is in memory and stores no records.
type Config struct {
	// Dir holds a SQLite database. Several processes may use it at once.
	Dir         string
	PostgresURL string
	// Existing is for a process that serves no calls. Open then fails if Dir contains no database.
	Existing bool

	// Key signs checkpoints, and Checkpoints stores copies of them outside the database. Both default to files in
	// Dir.
	Key         ed25519.PrivateKey
	Checkpoints CheckpointStore

	// Retention is how long records are kept.
	Retention time.Duration
	// Capacity is the size limit in bytes for all namespaces together. For SQLite it defaults to the available disk
	// space.
	Capacity int64
	// Quota is the size limit in bytes for one namespace. Writes that exceed it fail, unless DropOldest is set.
	Quota      int64
	DropOldest bool
	// MaxMemoryBytes bounds an in-memory ledger, which rejects writes above it. 0 means no bound.
	MaxMemoryBytes int
	// Exports names the exports whose records retention must wait for.
	Exports []string

	// Now defaults to time.Now.
	Now func() time.Time
}

func (c Config) getClock() func() time.Time {
	if c.Now == nil {
		return time.Now
	}
	return c.Now
}

// Store is an open ledger. Each of its parts is safe for concurrent use.
type Store struct {
	Approvals *Approvals
	// A ledger in memory has no AuditLog, Outbox or Maintenance.
	AuditLog    *AuditLog
	Outbox      *Outbox
	Maintenance *Maintenance

	backend   backend
	answers   *answerNotifier
	lifecycle lifecycle
}

// lifecycle is the background work and the shutdown of a backend.
type lifecycle interface {
	run(ctx context.Context)
	close() error
}

func newStore(backend backend, lifecycle lifecycle) *Store {
	answers := newAnswerNotifier(backend)
	return &Store{
		Approvals: &Approvals{backend: backend, answers: answers},
		backend:   backend, answers: answers, lifecycle: lifecycle,
	}
}

// Open opens a ledger, and creates or migrates its tables.
func Open(ctx context.Context, config Config) (*Store, error) {
	switch {
	case config.Dir == "" && config.PostgresURL == "":
		memory := newMemoryState(config.getClock(), config.MaxMemoryBytes)
		return newStore(memory, memory), nil
	case config.PostgresURL != "" && (config.Key == nil || config.Checkpoints == nil):
		return nil, errors.New("a ledger on PostgreSQL requires Config.Key and Config.Checkpoints")
	case config.Dir != "":
		if config.Checkpoints == nil {
			config.Checkpoints = checkpointFileStore(filepath.Join(config.Dir, checkpointFile))
		}
		if err := checkDatabaseFile(ctx, config); err != nil {
			return nil, fmt.Errorf("opening the ledger: %w", err)
		}
	}
	db, err := openDatabase(ctx, config)
	if err != nil {
		return nil, err
	}
	s := newDatabaseStore(db, config)
	if config.Key == nil {
		err = db.loadSigningKey(ctx)
	}
	if err == nil && !config.Existing {
		err = s.Maintenance.checkHistoryAndClaimWriter(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the ledger: %w", err), s.Close())
	}
	return s, nil
}

func newDatabaseStore(db *database, config Config) *Store {
	witness := checkpointWitness{db: db, store: config.Checkpoints}
	claims := &jobClaims{db: db, replicaID: rand.Text()}
	maintenance := &Maintenance{
		db: db, witness: witness, claims: claims, retention: cmp.Or(config.Retention, DefaultRetention),
		exports: config.Exports,
	}
	s := newStore(db, maintenance)
	s.AuditLog = &AuditLog{db: db, witness: witness, verifications: tenantlimit.NewLimiter(MaxVerifications, 1)}
	s.Outbox = &Outbox{db: db, claims: claims}
	s.Maintenance = maintenance
	return s
}

// Run maintains the ledger until ctx ends.
func (s *Store) Run(ctx context.Context) { s.lifecycle.run(ctx) }

// Close saves the latest checkpoints to Config.Checkpoints, and closes the database.
func (s *Store) Close() error { return s.lifecycle.close() }

// ForAgent returns the ledger scoped to agent, for use outside a cluster, where namespaces have no UID.
func (s *Store) ForAgent(agent policy.Agent) *Agent { return s.ForClusterAgent("", agent) }

// ForClusterAgent returns the ledger scoped to agent in the namespace with namespaceUID. Its records are attributed to
// agent regardless of their content.
func (s *Store) ForClusterAgent(namespaceUID string, agent policy.Agent) *Agent {
	return &Agent{
		backend: s.backend, answers: s.answers, agent: agent,
		tenant: Tenant{Namespace: agent.Namespace, UID: namespaceUID},
	}
}
