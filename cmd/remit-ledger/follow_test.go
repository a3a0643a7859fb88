package main

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func testFollowAcrossRestart(t *testing.T, s *testenv.ControlPlane) {
	dir := t.TempDir()
	n := newTenant(t, s)
	replica := s.StartLedger(t, dir)
	p := n.startPod()
	d, err := auditclient.OpenCluster(auditclient.ClusterConfig{
		Kube: s.Config, URL: "https://" + s.Ledgers.Address, CAFile: s.LedgerCA,
	})
	testutil.RequireNoError(t, err)
	defer d.Close()
	filter := store.Filter{Namespace: n.namespace, Since: time.Now().Add(-time.Minute)}
	p.expectReason("OK", "write", "before")
	page, err := d.ListCalls(t.Context(), store.Query{Filter: filter})
	testutil.RequireNoError(t, err)
	if len(page.Calls) != 1 {
		t.Fatalf("got page %+v, expected exactly the 1 acknowledged call", page)
	}

	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	interrupted := make(chan struct{})
	followed := make(chan error, 1)
	found := errors.New("found")
	go func() {
		notify := sync.OnceFunc(func() { close(interrupted) })
		defer notify()
		followed <- auditclient.Follow(ctx, d, filter, page.Position, func(calls []store.Call) error {
			if last := calls[len(calls)-1]; last.Result != nil &&
				string(last.Decision.Arguments) == `{"id":"meanwhile"}` {
				return found
			}
			return nil
		}, func(error) { notify() })
	}()
	replica.Terminate(syscall.SIGKILL)
	<-interrupted
	s.StartLedger(t, dir)
	p.expectReason("OK", "read", "meanwhile")
	if err := <-followed; !errors.Is(err, found) {
		t.Fatalf("following ended with %v, expected %v", err, found)
	}
	p.expectReason("ConfirmationRequired", "purge", "held")
	buckets, err := d.CountCalls(t.Context(), filter, time.Hour)
	testutil.RequireNoError(t, err)
	if len(buckets) != 1 || buckets[0].Allowed != 2 || buckets[0].Held != 1 {
		t.Errorf("got buckets %+v, expected 1 bucket with 2 allowed calls and 1 held call", buckets)
	}
}
