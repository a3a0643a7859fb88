package store_test

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestFourSidecarsNeverExceedASum(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		var sidecars []*ledgerclient.Client
		for range 4 {
			sidecars = append(sidecars, f.startClient(ledgerclient.Config{}))
		}
		admitInParallel := func(amount int) int {
			return admitConcurrently(t, sidecars, 12, 2, func() ledgerapi.Admission {
				return newLimitedCall(policy.Counter{
					Key: "sum", IsShared: true, Maximum: 100_000_000, Amount: amount, Window: time.Hour,
				})
			})
		}
		// 14 * 7.1 leaves 0.6 of 100.
		testutil.AssertEqual(t, "calls of 7.1, of 0.1 and of 0.000001 that ran", []int{14, 6, 0},
			[]int{admitInParallel(7_100_000), admitInParallel(100_000), admitInParallel(1)})
	})
}

func TestChargeOfOneSidecarStopsAnother(t *testing.T) {
	forEachCluster(t, func(t *testing.T, f *clusterFixture) {
		first, second := f.startClient(ledgerclient.Config{}), f.startClient(ledgerclient.Config{})
		counter := policy.Counter{Key: "tokens", Tokens: 100, Window: time.Hour}
		for _, expected := range []policy.Reason{"", policy.RateLimited} {
			charge := ledgerapi.Charge{Counters: []policy.Counter{counter}, Tokens: 50}
			testutil.RequireNoError(t, first.Charge(t.Context(), charge))
			waitUntil(t, "the charge is shipped", func() bool { return first.Backlog() == 0 })
			testutil.AssertEqual(t, "reason", expected, admitCall(t, second, newLimitedCall(counter)).Reason)
		}
	})
}
