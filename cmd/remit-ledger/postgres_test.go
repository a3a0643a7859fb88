//go:build integration

package main

import (
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestOnPostgreSQLWithTwoReplicas(t *testing.T) {
	s := testenv.StartControlPlane(t)
	server := testenv.StartPostgres(t)
	database := server.CreateDatabase(t)
	t.Run("crashes", func(t *testing.T) {
		testCrashesUnderLoad(t, s, database, 2, func() {
			server.Crash()
			testutil.RequireNoError(t, server.Start())
		})
	})
	s.StartLedger(t, database)
	s.StartLedger(t, database)
	t.Run("limit", func(t *testing.T) { testConcurrentCallsAtLimit(t, s) })
	t.Run("approval", func(t *testing.T) { testApprovalIsUsedOnce(t, s) })
	t.Run("reuse", func(t *testing.T) { testNamespaceNameReuse(t, s) })
	t.Run("reading", func(t *testing.T) { testReadsFollowRBAC(t, s) })
}
