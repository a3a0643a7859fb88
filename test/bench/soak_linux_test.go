//go:build long

package bench

import (
	"flag"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

var soakDuration = flag.Duration("soak", 20*time.Minute, "How long TestSoak runs")

// Every call has a new user and a new session, and the role has a limit per user and per session.
func TestSoak(t *testing.T) {
	const periodCount = 20
	const limits = "limits: [{calls: 10, per: Session}, {calls: 1000, window: 1m, per: User}]"
	f := startFixture(t)
	upstream := startUpstream(t, buildJSONResponse(1<<10))
	sidecar := f.startSidecar(t, buildManifests(upstream, 50, limits))
	var userCount atomic.Int64
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	var residentMiB []float64
	for range periodCount {
		runLoad(t, sidecar.address, 4, *soakDuration/periodCount, func() []byte {
			<-ticker.C
			userIndex := int(userCount.Add(1))
			return buildToolCallRequest(sidecar.address, userIndex%50, userIndex)
		})
		residentMiB = append(residentMiB, sidecar.getMemoryMiB("VmRSS"))
	}
	t.Logf("%d users; resident MiB: %.1f", userCount.Load(), residentMiB)
	// The first quarter fills the bounded tables.
	earlyMiB := slices.Max(residentMiB[periodCount/4 : periodCount/2])
	lateMiB := computeMedian(residentMiB[periodCount*3/4:])
	if lateMiB > earlyMiB*1.05 {
		t.Errorf("resident memory grew from %.1f to %.1f MiB, expected at most 5%% growth", earlyMiB, lateMiB)
	}
}
