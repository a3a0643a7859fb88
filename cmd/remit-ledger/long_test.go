//go:build long

package main

import (
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestTwentyLedgerAndSidecarCrashes(t *testing.T) {
	s := testenv.StartControlPlane(t)
	t.Run("sqlite", func(t *testing.T) { testCrashesUnderLoad(t, s, t.TempDir(), 20, nil) })
	t.Run("postgres", func(t *testing.T) {
		server := testenv.StartPostgres(t)
		testCrashesUnderLoad(t, s, server.CreateDatabase(t), 20, func() {
			server.Crash()
			testutil.RequireNoError(t, server.Start())
		})
	})
}
