package store_test

import (
	"crypto/rand"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/holdwait"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func newHeldCall(id string) ledgerapi.Admission {
	return ledgerapi.Admission{
		Record: newRecord(), Scope: session, Acknowledge: true, Confirm: v1alpha1.ConfirmApprover, Fingerprint: "f",
		Hold: id,
	}
}

func approveHold(t testing.TB, ledger *store.Store, id string) {
	t.Helper()
	answer := store.Answer{Approve: true, User: "lead"}
	testutil.RequireNoError(t, ledger.Approvals.Resolve(t.Context(), agent.Namespace, id, answer))
}

func TestHoldIsSpentOnceByIDAndByRepetitionAcrossPods(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		pods := []*ledgerclient.Client{f.startClient(ledgerclient.Config{}), f.startClient(ledgerclient.Config{})}
		id := admitCall(t, pods[0], newHeldCall("")).Confirmation
		approveHold(t, f.store, id)
		var callCount atomic.Int64
		testutil.AssertEqual(t, "calls that ran", 1, admitConcurrently(t, pods, 12, 1, func() ledgerapi.Admission {
			return newHeldCall([]string{id, ""}[callCount.Add(1)%2])
		}))
		testutil.AssertEqual(t, "state", store.Spent, testutil.Must(pods[1].GetHold(t.Context(), session, id))(t).State)
		_, err := pods[1].GetHold(t.Context(), ledgerapi.Scope{User: "user-2"}, id)
		testutil.AssertEqual(t, "is ErrNoHold", true, errors.Is(err, ledgerapi.ErrNoHold))
	})
}

func TestAdmitDoesNotModifyItsCalls(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		for _, ledger := range []ledgerapi.Ledger{f.store.ForAgent(agent), f.startClient(ledgerclient.Config{})} {
			limit := policy.Counter{Key: rand.Text(), Calls: 1}
			for _, call := range []ledgerapi.Admission{newHeldCall(""), newLimitedCall(limit), newLimitedCall(limit)} {
				expected := call
				expected.Record = new(*call.Record)
				calls := []ledgerapi.Admission{call}
				testutil.Must(ledger.Admit(t.Context(), calls))(t)
				testutil.AssertEqual(t, "call", expected, calls[0])
			}
		}
	})
}

func TestCallsAreNotAdmittedByALedgerThatWouldIgnoreTheirHold(t *testing.T) {
	previousRelease := http.NewServeMux()
	previousRelease.HandleFunc("POST /v1/admit", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"rulings":[{}]}`))
	})
	f := &clusterFixture{t: t, server: httptest.NewTLSServer(previousRelease)}
	defer f.server.Close()
	_, err := f.newIdleClient(ledgerclient.Config{}).Admit(t.Context(), []ledgerapi.Admission{newHeldCall("hold-1")})
	testutil.AssertEqual(t, "error", "the ledger responded with status 404: 404 page not found", err.Error())
}

// startHoldWaits waits for each of ids through one sidecar. The channel receives the ID of each wait that ends.
func startHoldWaits(t testing.TB, ledger holdwait.Ledger, ids []string) <-chan string {
	waiter := holdwait.New(ledger)
	ended := make(chan string, len(ids))
	var calls sync.WaitGroup
	t.Cleanup(calls.Wait)
	for _, id := range ids {
		calls.Go(func() {
			if waiter.Wait(t.Context(), id) == nil {
				ended <- id
			}
		})
	}
	return ended
}

// testWaitingCalls answers some of holdCount holds, one of them while the ledger is down.
func testWaitingCalls(t *testing.T, f *clusterFixture, holdCount int) {
	ids := store.InsertHolds(t, f.store, holdCount)
	ended := startHoldWaits(t, f.newIdleClient(ledgerclient.Config{}), ids)
	for _, id := range ids[:3] {
		approveHold(t, f.store, id)
		testutil.AssertEqual(t, "ended wait", id, <-ended)
	}
	f.isDown.Store(true)
	testenv.WaitUntil(t, func() error {
		f.server.CloseClientConnections()
		if f.rejectionCount.Load() == 0 {
			return errors.New("the sidecar has not retried")
		}
		return nil
	})
	approveHold(t, f.store, ids[3])
	f.isDown.Store(false)
	testutil.AssertEqual(t, "ended wait", ids[3], <-ended)
	testutil.AssertEqual(t, "further ended waits", 0, len(ended))
}

func TestWaitingCallsGetTheirAnswersAcrossReplicasAndRestarts(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) { testWaitingCalls(t, f, 100) })
}

// BenchmarkAnswerLatency measures the time from the start of an answer in another process to the end of its call's
// wait, while a sidecar waits for 1,000 holds.
func BenchmarkAnswerLatency(b *testing.B) {
	for name, newConfig := range store.Databases {
		b.Run(name, func(b *testing.B) {
			config := newConfig(b)
			f := newClusterFixture(b, config)
			otherProcess := testutil.Must(store.Open(b.Context(), config))(b)
			defer otherProcess.Close()
			ids := store.InsertHolds(b, f.store, store.MaxPendingHolds)
			ended := startHoldWaits(b, f.newIdleClient(ledgerclient.Config{}), ids)
			var latencies []time.Duration
			for b.Loop() {
				// The pauses spread the answers over the interval of the ledger's poll.
				time.Sleep(time.Duration(20+len(latencies)*7%50) * time.Millisecond)
				startedAt := time.Now()
				approveHold(b, otherProcess, ids[len(latencies)])
				<-ended
				latencies = append(latencies, time.Since(startedAt))
			}
			slices.Sort(latencies)
			b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(latencies[len(latencies)-1].Seconds()*1000, "max-ms")
		})
	}
}
