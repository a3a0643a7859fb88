//go:build integration

package store

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// TestMain runs the whole suite on PostgreSQL as well.
func TestMain(m *testing.M) {
	server, err := testenv.NewPostgres()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Close()
	databases["postgres"] = func(t testing.TB) Config {
		return Config{
			PostgresURL: server.CreateDatabase(t), Key: testutil.Must(KeyFromSeed(NewSeed()))(t),
			Checkpoints: checkpointFileStore(filepath.Join(t.TempDir(), checkpointFile)),
		}
	}
	m.Run()
}

func TestOnlyOneReplicaClaimsJob(t *testing.T) {
	first := newStoreFixture(t, databases["postgres"](t))
	second := first.openReplica(first.config)
	expectClaimed := func(r *fixture, expected bool) {
		t.Helper()
		if actual := testutil.Must(r.Outbox.ClaimJob(t.Context(), "otlp"))(t); actual != expected {
			t.Fatalf("claimed: %v, expected %v", actual, expected)
		}
	}
	expectClaimed(first, true)
	expectClaimed(second, false)
	expectClaimed(first, true)
	first.advanceClock(claimTTL)
	expectClaimed(second, true)
	expectClaimed(first, false)
	testutil.RequireNoError(t, second.Close())
	expectClaimed(first, true)
}
