//go:build integration

package store

import (
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func newPostgresConfig(t *testing.T, url string) Config {
	key := testutil.Must(KeyFromSeed(NewSeed()))(t)
	return Config{
		PostgresURL: url, Key: key, Checkpoints: checkpointFileStore(filepath.Join(t.TempDir(), checkpointFile)),
	}
}

// startForwarder simulates a DNS name: a change of target affects new connections only.
func startForwarder(t *testing.T, target *atomic.Pointer[string]) (address string) {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer client.Close()
				server, err := net.Dial("tcp", *target.Load())
				if err != nil {
					return
				}
				go func() {
					defer server.Close()
					_, _ = io.Copy(server, client)
				}()
				_, _ = io.Copy(client, server)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestLedgerIsUnreadyOnAStandbyAndRecoversAfterFailover(t *testing.T) {
	primary := testenv.StartPostgres(t)
	var target atomic.Pointer[string]
	target.Store(&primary.Address)
	url := strings.Replace(primary.CreateDatabase(t), primary.Address, startForwarder(t, &target), 1)
	store := newStoreFixture(t, newPostgresConfig(t, url))
	store.recordCalls(1)

	// Copying the primary restarts it, which closes the ledger's connections as a failover does.
	standby := primary.StartStandby(t)
	target.Store(&standby.Address)
	for range 2 * maxWrites {
		if err := store.Maintenance.Ping(t.Context()); err == nil {
			t.Error("Ping succeeded on a standby, expected an error")
		}
		if err := store.shipRecords(botAgent, newDecision(startTime)); err == nil {
			t.Error("a write succeeded on a standby, expected an error")
		}
	}

	target.Store(&primary.Address)
	testutil.RequireNoError(t, store.Maintenance.Ping(t.Context()))
	store.recordCalls(1)
	if actual := len(store.listCalls(Filter{})); actual != 2 {
		t.Errorf("the ledger has %d calls, expected 2", actual)
	}
}

func TestLedgerIsUnreadyWhileAnOpenConnectionIsReadOnly(t *testing.T) {
	server := testenv.StartPostgres(t)
	store := newStoreFixture(t, newPostgresConfig(t, server.CreateDatabase(t)))
	for _, readOnly := range []string{"on", "off"} {
		testutil.RequireNoError(t,
			server.Exec("postgres", "ALTER SYSTEM SET default_transaction_read_only = "+readOnly))
		testutil.RequireNoError(t, server.Exec("postgres", "SELECT pg_reload_conf()"))
		testenv.WaitUntil(t, func() error {
			if err := store.Maintenance.Ping(t.Context()); (err != nil) != (readOnly == "on") {
				return fmt.Errorf("with default_transaction_read_only=%s, Ping returned %w", readOnly, err)
			}
			return nil
		})
	}
	store.recordCalls(1)
}

func TestReplicasWorkBehindPgBouncerInTransactionMode(t *testing.T) {
	server := testenv.StartPostgres(t)
	testutil.RequireNoError(t, server.Exec("postgres", "CREATE DATABASE ledger"))
	config := newPostgresConfig(t, server.StartPgBouncer(t, "ledger", 3))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	const replicaCount, callsPerReplica, limit = 3, 40, 100
	var allowedCount atomic.Int64
	var replicas sync.WaitGroup
	for range replicaCount {
		replicas.Go(func() {
			store, err := Open(ctx, config)
			if err != nil {
				t.Error(err)
				return
			}
			defer store.Close()
			for range callsPerReplica {
				call := ledgerapi.Admission{
					Record: newDecision(time.Now()), Scope: chatScope,
					Counters: []policy.Counter{newHourlyCounter(limit)},
				}
				decisions, err := store.ForAgent(botAgent).Admit(ctx, []ledgerapi.Admission{call})
				if err != nil {
					t.Error(err)
					return
				}
				if decisions[0].Reason == "" {
					allowedCount.Add(1)
				}
			}
		})
	}
	replicas.Wait()
	if actual := allowedCount.Load(); actual != limit {
		t.Fatalf("%d calls were allowed, expected %d", actual, limit)
	}
	lateReplica := testutil.Must(Open(ctx, config))(t)
	defer lateReplica.Close()
	page := testutil.Must(lateReplica.AuditLog.ListCalls(ctx, Query{Limit: 1000}))(t)
	if actual, expected := len(page.Calls), replicaCount*callsPerReplica; actual != expected {
		t.Errorf("the ledger has %d calls, expected %d", actual, expected)
	}
}
