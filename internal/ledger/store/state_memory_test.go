package store

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// admitSession makes the first call of a session, which labels it and exhausts its limit.
func admitSession(
	t *testing.T, store *fixture, index int, window time.Duration, labels ...string,
) (policy.Reason, error) {
	session := strconv.Itoa(index)
	call := store.newLimitedCall(policy.Counter{Key: session, Calls: 1, Window: window})
	call.Scope.Session = session
	call.Labels = labels
	decisions, err := store.ForAgent(botAgent).Admit(t.Context(), []ledgerapi.Admission{call})
	if err != nil {
		return "", err
	}
	return decisions[0].Reason, nil
}

func TestMemoryLedgerStopsAtItsLimitAndEvictsNothing(t *testing.T) {
	const maxBytes = 4 << 20
	store := newStoreFixture(t, Config{MaxMemoryBytes: maxBytes})
	initialHeap := measureLiveHeap()
	var err error
	sessionCount := 0
	for ; err == nil && sessionCount < 1_000_000; sessionCount++ {
		_, err = admitSession(t, store, sessionCount, 0, "untrusted")
	}
	if err == nil || !strings.Contains(err.Error(), "4 MiB") || !strings.Contains(err.Error(), "--state") {
		t.Fatalf("after %d sessions got %v, expected an error that names the limit and --state", sessionCount, err)
	}
	if expected := 25_000; sessionCount < expected {
		t.Errorf("%d sessions fit, expected at least %d", sessionCount, expected)
	}
	if growth := measureLiveHeap() - initialHeap; growth > maxBytes*3/2 {
		t.Errorf("the heap grew by %d bytes, expected about %d", growth, maxBytes)
	}
	labels := testutil.Must(store.ForAgent(botAgent).Labels(t.Context(),
		ledgerapi.Scope{User: chatScope.User, Session: "0"}))(t)
	if diff := cmp.Diff([]string{"untrusted"}, labels); diff != "" {
		t.Errorf("the first session's labels (-expected +actual):\n%s", diff)
	}
}

func TestFullMemoryLedgerRecoversWhenCountersExpire(t *testing.T) {
	store := newStoreFixture(t, Config{MaxMemoryBytes: 1 << 20})
	var err error
	for index := 0; err == nil && index < 1_000_000; index++ {
		_, err = admitSession(t, store, index, time.Hour)
	}
	if err == nil {
		t.Fatal("every admission succeeded, expected an error at MaxMemoryBytes")
	}
	store.advanceClock(time.Hour)
	for _, expected := range []policy.Reason{"", policy.RateLimited} {
		if actual := testutil.Must(admitSession(t, store, 0, time.Hour))(t); actual != expected {
			t.Errorf("got the reason %q, expected %q", actual, expected)
		}
	}
}
