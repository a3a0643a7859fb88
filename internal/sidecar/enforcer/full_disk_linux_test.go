package enforcer_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	ledgerstore "toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestCallsInFlightOnAFullDiskAreRecordedLater(t *testing.T) {
	const callCount = 5
	requireNoError := func(err error) {
		t.Helper()
		testutil.RequireNoError(t, err)
	}
	dir := t.TempDir()
	loaded := newSnapshot(t)
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skipf("mounting a small file system needs root: %v", err)
	}
	t.Cleanup(func() { requireNoError(syscall.Unmount(dir, syscall.MNT_DETACH)) })
	store, err := ledgerstore.Open(t.Context(), ledgerstore.Config{Dir: dir})
	requireNoError(err)
	defer store.Close()
	auditPath := filepath.Join(dir, "audit.jsonl")
	fillerPath := filepath.Join(dir, "filler")
	file, err := audit.OpenFile(auditPath)
	requireNoError(err)
	defer file.Close()
	g := enforcer.New(enforcer.Config{Source: &faultyBackend{}, Ledger: store.ForAgent(loaded.Agent), File: file})
	g.ApplySnapshot(loaded)

	var calls []*enforcer.Call
	for range callCount {
		call, denial := g.Authorizer.BeginCall(t.Context(), g.IdentifyCaller(t.Context(), nil), newRequest("put", ""))
		if denial != nil {
			t.Fatalf("denial = %q, expected none", denial.Message)
		}
		calls = append(calls, call)
	}
	if err := os.WriteFile(fillerPath, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk returned %v, expected ENOSPC", err)
	}
	for _, call := range calls {
		body := []byte(strings.Repeat("x", 8<<10))
		_, _ = call.Finish(t.Context(), enforcer.Result{Outcome: audit.OutcomeOK, Body: body})
	}
	checkResultCount := func(expected int) error {
		page, err := store.AuditLog.ListCalls(t.Context(), ledgerstore.Query{})
		requireNoError(err)
		lines, err := os.ReadFile(auditPath)
		requireNoError(err)
		ledgerCount := 0
		fileCount := bytes.Count(lines, []byte("\n{\"type\":\"result\""))
		for _, call := range page.Calls {
			if call.Result != nil {
				ledgerCount++
			}
		}
		if ledgerCount != expected || fileCount != expected {
			return fmt.Errorf("the ledger has %d results and the file %d, expected %d", ledgerCount, fileCount,
				expected)
		}
		return nil
	}
	requireNoError(checkResultCount(0))
	requireNoError(os.Remove(fillerPath))
	testenv.WaitUntil(t, func() error { return checkResultCount(callCount) })
}
