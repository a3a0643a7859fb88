package store_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	ledgerstore "toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/testutil"
)

// mountSmallDisk mounts a file system of the given size, and returns its directory.
func mountSmallDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size); err != nil {
		t.Skipf("only root can make a small disk: %v", err)
	}
	t.Cleanup(func() { testutil.RequireNoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func TestSpoolRecoversFromFullDisk(t *testing.T) {
	f := newClusterFixture(t, ledgerstore.Config{Dir: t.TempDir()})
	config := ledgerclient.Config{SpoolDir: mountSmallDisk(t, "64k")}
	storedCount := 0
	fillSpool := func(sidecar *ledgerclient.Client) {
		// A running ledger would accept the records that do not fit on the disk.
		f.isDown.Store(true)
		defer f.isDown.Store(false)
		for ; ; storedCount++ {
			if err := sidecar.Record(newRecord()); err != nil {
				if !errors.Is(err, syscall.ENOSPC) {
					t.Fatal(err)
				}
				return
			}
		}
	}
	first := f.newIdleClient(config)
	fillSpool(first)
	// With a cancelled context, Close only closes the files, as a process crash would.
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	if first.Close(cancelledCtx) == nil {
		t.Fatal("Close did not report the unsent records")
	}
	// The sidecar restarts on the full disk. Delivered records then fill the disk repeatedly.
	sidecar := f.startClient(config)
	for range 4 {
		waitUntil(t, "an empty spool", func() bool { return sidecar.Backlog() == 0 })
		large := newRecord()
		large.Message = strings.Repeat("x", 40_000)
		if sidecar.Record(large) != nil {
			testutil.RequireNoError(t, sidecar.Record(large))
		}
		storedCount++
	}
	fillSpool(sidecar)
	testutil.RequireNoError(t, sidecar.Close(t.Context()))
	if f.verifyAndCountCalls("") != storedCount {
		t.Errorf("%d records were stored, expected %d", f.verifyAndCountCalls(""), storedCount)
	}
}

func TestLedgerRecoversFromFullDisk(t *testing.T) {
	dir := mountSmallDisk(t, "8m")
	f := newClusterFixture(t, ledgerstore.Config{Dir: dir})
	fillerPath := filepath.Join(dir, "ballast")
	if err := os.WriteFile(fillerPath, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	inProcess := f.store.ForAgent(agent)
	spooling := f.startClient(ledgerclient.Config{})
	testutil.RequireNoError(t, spooling.Record(newRecord()))
	if _, err := inProcess.Admit(t.Context(), []ledgerapi.Admission{newLimitedCall(newHourlyCounter(1))}); err == nil ||
		!strings.Contains(err.Error(), "disk is full") {
		t.Fatalf("on a full disk got %v, expected an error containing 'disk is full'", err)
	}
	testutil.RequireNoError(t, os.Remove(fillerPath))
	if actual := admitCall(t, inProcess, newLimitedCall(newHourlyCounter(1))); actual.Reason != "" {
		t.Errorf("got %+v, expected an admission because the failed call is not counted", actual)
	}
	waitUntil(t, "the spooled record", func() bool { return f.verifyAndCountCalls("") == 2 })
}

func TestRetentionFreesSpaceOnFullDisk(t *testing.T) {
	now := time.Now()
	store, err := ledgerstore.Open(t.Context(), ledgerstore.Config{
		Dir: mountSmallDisk(t, "24m"), Now: func() time.Time {
			return now
		},
	})
	testutil.RequireNoError(t, err)
	defer store.Close()
	fillLedger := func() (storedCount int) {
		for ; ; storedCount++ {
			record := newRecord()
			record.Message = strings.Repeat("x", 30_000)
			if err := store.ForAgent(agent).Record(record); err != nil {
				if !errors.Is(err, ledgerstore.ErrQuota) {
					t.Fatal(err)
				}
				return storedCount
			}
		}
	}
	testutil.RequireNoError(t, store.Maintenance.Maintain(t.Context()))
	first := fillLedger()
	testutil.RequireNoError(t,
		store.ForAgent(policy.Agent{Namespace: "quiet", ServiceAccount: "bot"}).Record(newRecord()))
	now = now.Add(ledgerstore.DefaultRetention)
	testutil.RequireNoError(t, store.Maintenance.Maintain(t.Context()))
	if first < 300 || fillLedger() < 300 {
		t.Errorf("stored %d records before retention, expected at least 300 both before and after it", first)
	}
}
