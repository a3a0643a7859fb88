package store_test

import (
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/ledger/server"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/testutil"
)

var (
	agent   = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}
	session = ledgerapi.Scope{User: "user-1", Session: "chat-1"}
)

// clusterFixture is two replicas of the real server over one database, behind one address. A token is its
// pod's name; the tests of remit-ledger use real ones.
type clusterFixture struct {
	t          testing.TB
	store      *store.Store
	server     *httptest.Server
	admitCount atomic.Int64
	// rejectionCount counts the requests that arrived while isDown was true.
	rejectionCount atomic.Int64
	// isDown rejects requests, and droppedResponses is the number of further requests that are processed without a
	// response.
	isDown           atomic.Bool
	droppedResponses atomic.Int64
}

func newClusterFixture(t testing.TB, config store.Config) *clusterFixture {
	f := &clusterFixture{t: t}
	var replicas [2]http.Handler
	for i := range replicas {
		// SQLite has one replica.
		if f.store == nil || config.Dir == "" {
			store, err := store.Open(context.Background(), config)
			testutil.RequireNoError(t, err)
			t.Cleanup(func() { _ = store.Close() })
			f.store = store
		}
		replicas[i] = server.New(server.Config{Store: f.store,
			AuthenticateSidecar: func(r *http.Request) (server.Sidecar, error) {
				return server.Sidecar{Agent: agent, Pod: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")},
					nil
			}})
	}
	var requestCount atomic.Int64
	f.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == ledgerapi.PathAdmit {
			f.admitCount.Add(1)
		}
		switch replica := replicas[requestCount.Add(1)%2]; {
		case f.isDown.Load():
			f.rejectionCount.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, "the ledger is restarting", http.StatusServiceUnavailable)
		case f.droppedResponses.Load() > 0 && f.droppedResponses.Add(-1) >= 0:
			replica.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			replica.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(f.server.Close)
	return f
}

func forEachCluster(t *testing.T, test func(*testing.T, *clusterFixture)) {
	t.Parallel()
	for name, config := range store.Databases {
		t.Run(name, func(t *testing.T) { test(t, newClusterFixture(t, config(t))) })
	}
}

// newIdleClient returns a client whose Run loop is not started, so it uploads no records in the background.
func (f *clusterFixture) newIdleClient(config ledgerclient.Config) *ledgerclient.Client {
	dir := f.t.TempDir()
	config.URL = f.server.URL
	config.TokenFile = filepath.Join(dir, "token")
	config.Log = slog.New(slog.DiscardHandler)
	config.TLS = f.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	if config.SpoolDir == "" {
		config.SpoolDir = dir
	}
	if config.RetryTimeout == 0 {
		config.RetryTimeout = time.Minute
	}
	testutil.RequireNoError(f.t, os.WriteFile(config.TokenFile, []byte("pod-"+filepath.Base(dir)+"\n"), 0o600))
	c, err := ledgerclient.New(config)
	testutil.RequireNoError(f.t, err)
	return c
}

func (f *clusterFixture) startClient(config ledgerclient.Config) *ledgerclient.Client {
	c := f.newIdleClient(config)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	f.t.Cleanup(func() { stop(); running.Wait() })
	return c
}

// verifyAndCountCalls verifies the hash chain, and returns the number of records with decision.
func (f *clusterFixture) verifyAndCountCalls(decision string) (count int) {
	f.t.Helper()
	for query, more := (store.Query{Decision: decision}), true; more; more = query.After != "" {
		page, err := f.store.AuditLog.ListCalls(context.Background(), query)
		testutil.RequireNoError(f.t, err)
		count += len(page.Calls)
		query.After = page.Next
	}
	reports, err := f.store.AuditLog.Verify(context.Background(), "")
	// These tests record no results.
	isUnexpected := func(finding store.Finding) bool { return finding.Fault != store.Unfinished }
	testutil.RequireNoError(f.t, err)
	if len(reports) > 0 && slices.ContainsFunc(reports[0].Findings, isUnexpected) {
		f.t.Errorf("verify found %+v; expected only Unfinished findings", reports[0].Findings)
	}
	return count
}

func newRecord() *audit.Record {
	now := time.Now()
	return &audit.Record{Type: audit.TypeDecision, Time: now, Call: now.Format("150405.000000") + rand.Text()[:8],
		User: session.User, Session: session.Session,
		Server: "crm", Tool: "refund", Action: "write", Arguments: []byte(`{"cents":200}`), Decision: audit.Allow}
}

func newLimitedCall(counters ...policy.Counter) ledgerapi.Admission {
	return ledgerapi.Admission{Record: newRecord(), Scope: session, Counters: counters}
}

// admitCall may be called from any goroutine.
func admitCall(t testing.TB, ledger ledgerapi.Ledger, call ledgerapi.Admission) ledgerapi.AdmissionDecision {
	t.Helper()
	decisions, err := ledger.Admit(context.Background(), []ledgerapi.Admission{call})
	if err != nil {
		t.Error(err)
		return ledgerapi.AdmissionDecision{Reason: policy.Unavailable}
	}
	return decisions[0]
}

// admitConcurrently makes calls from concurrent goroutines, and returns the number allowed.
func admitConcurrently(
	t *testing.T, sidecars []*ledgerclient.Client, goroutines, callsPerWorker int, newCall func() ledgerapi.Admission,
) int {
	var allowed atomic.Int64
	var group sync.WaitGroup
	for i := range goroutines {
		group.Go(func() {
			for range callsPerWorker {
				if admitCall(t, sidecars[i%len(sidecars)], newCall()).Reason == "" {
					allowed.Add(1)
				}
			}
		})
	}
	group.Wait()
	return int(allowed.Load())
}
