//go:build integration

package store_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestThousandCallsWaitOnReplicasBehindPgBouncer(t *testing.T) {
	server := testenv.StartPostgres(t)
	testutil.RequireNoError(t, server.Exec("postgres", "CREATE DATABASE ledger"))
	config := store.Databases["postgres"](t)
	config.PostgresURL = server.StartPgBouncer(t, "ledger", 3)
	testWaitingCalls(t, newClusterFixture(t, config), store.MaxPendingHolds)
}
