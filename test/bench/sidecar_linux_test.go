package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

const (
	connectionCount = 16
	roundCount      = 9
	roundDuration   = 500 * time.Millisecond
	// idleDelay is how long after its start a sidecar's idle memory is read.
	idleDelay = 3 * time.Second
)

func computeMedian[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// newRequestGenerator returns a function whose requests cycle through toolCount tools and 100 users.
func newRequestGenerator(address string, toolCount int) func() []byte {
	requests := make([][]byte, max(toolCount, 100))
	for i := range requests {
		requests[i] = buildToolCallRequest(address, i%toolCount, i%100)
	}
	var requestCount atomic.Int64
	return func() []byte { return requests[requestCount.Add(1)%int64(len(requests))] }
}

// Each sub-benchmark does its own timing, and runs once regardless of b.N.
func BenchmarkSidecar(b *testing.B) {
	f := startFixture(b)
	runBenchmark := func(name string, measure func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			measure(b)
			b.ReportMetric(0, "ns/op")
		})
	}
	// The default waits for the ledger. The other comparisons spool, to time the sidecar alone.
	runBenchmark("acknowledged", func(b *testing.B) { f.compareProxies(b, 50, 50, buildJSONResponse(1<<10), false) })
	for _, ruleCount := range []int{50, 1000} {
		runBenchmark(fmt.Sprint("rules=", ruleCount), func(b *testing.B) {
			f.compareProxies(b, ruleCount, ruleCount, buildJSONResponse(1<<10), true)
		})
	}
	runBenchmark("called=50-of-1000", func(b *testing.B) {
		f.compareProxies(b, 1000, 50, buildJSONResponse(1<<10), true)
	})
	runBenchmark("events=1KiB", func(b *testing.B) { f.compareProxies(b, 50, 50, buildSSEResponse(1<<10), true) })
	runBenchmark("json=4KiB", func(b *testing.B) { f.compareProxies(b, 50, 50, buildJSONResponse(4<<10), true) })
	runBenchmark("streams=1000", func(b *testing.B) {
		sidecar := f.startSidecar(b, buildManifests(startUpstream(b, buildJSONResponse(1<<10)), 50, ""))
		openStreams(b, sidecar.address, 1000)
		time.Sleep(idleDelay)
		b.ReportMetric(sidecar.getMemoryMiB("VmRSS"), "resident-MiB")
	})
	for _, mebibytes := range []int{1, 10} {
		runBenchmark(fmt.Sprintf("result=%dMiB", mebibytes), func(b *testing.B) {
			upstream := startUpstream(b, buildJSONResponse(mebibytes<<20))
			bare := f.startBareProxy(b, upstream)
			sidecar := f.startSidecar(b, buildManifests(upstream, 50, ""))
			idle := sidecar.getMemoryMiB("VmRSS")
			for name, p := range map[string]proxy{"ms": sidecar, "bare-ms": bare} {
				latencies := runLoad(b, p.address, 1, 4*roundDuration, newRequestGenerator(p.address, 50))
				b.ReportMetric(computeMedian(latencies).Seconds()*1000, name)
			}
			b.ReportMetric(sidecar.getMemoryMiB("VmHWM")-idle, "peak-over-idle-MiB")
		})
	}
}

// compareProxies alternates between the sidecar and the bare proxy, so that a change in the machine's speed affects
// both.
func (f *fixture) compareProxies(b *testing.B, ruleCount, calledToolCount int, result []byte, spooled bool) {
	upstream := startUpstream(b, result)
	env := map[string]string{podconfig.EnvSpoolDuringOutage: strconv.FormatBool(spooled)}
	bare := f.startBareProxy(b, upstream)
	sidecar := f.startSidecarWithEnv(b, buildManifests(upstream, ruleCount, ""), env)
	measure := func(action func()) { action() }
	if spooled {
		// Suspend the ledger, as if it ran on another node: the two cores often share one physical core.
		measure = func(action func()) { f.runWithLedgerSuspended(b, action) }
	}
	time.Sleep(idleDelay)
	b.ReportMetric(sidecar.getMemoryMiB("VmRSS"), "idle-MiB")
	b.ReportMetric(sidecar.getMemoryMiB("RssAnon"), "idle-private-MiB")
	b.ReportMetric(bare.getMemoryMiB("VmRSS"), "bare-idle-MiB")

	countCalls := func(p proxy) int {
		nextRequest := newRequestGenerator(p.address, calledToolCount)
		return len(runLoad(b, p.address, connectionCount, roundDuration, nextRequest))
	}
	var bareRates, rates, ratios []float64
	var totalBareCalls, totalCalls int
	initialBareCPUTime := bare.getCPUTime()
	initialCPUTime := sidecar.getCPUTime()
	for range roundCount {
		bareCalls := countCalls(bare)
		bareRate := float64(bareCalls) / roundDuration.Seconds()
		calls := 0
		measure(func() { calls = countCalls(sidecar) })
		// The CPU time to export the records that remain in the spool is part of the cost of those calls.
		cpuTimeBeforeExport := sidecar.getCPUTime()
		sidecar.waitUntilSpoolIsEmpty()
		rate := float64(calls) / (roundDuration + sidecar.getCPUTime() - cpuTimeBeforeExport).Seconds()
		bareRates = append(bareRates, bareRate)
		rates = append(rates, rate)
		ratios = append(ratios, rate/bareRate)
		totalBareCalls += bareCalls
		totalCalls += calls
	}
	// If these do not match the rates, something other than the proxy was the bottleneck.
	b.ReportMetric((sidecar.getCPUTime()-initialCPUTime).Seconds()*1e6/float64(totalCalls), "cpu-µs/call")
	b.ReportMetric((bare.getCPUTime()-initialBareCPUTime).Seconds()*1e6/float64(totalBareCalls), "bare-cpu-µs/call")
	b.ReportMetric(computeMedian(rates), "calls/s")
	b.ReportMetric(computeMedian(bareRates), "bare-calls/s")
	b.ReportMetric(computeMedian(ratios), "x-bare")
	b.ReportMetric(sidecar.getMemoryMiB("VmHWM"), "peak-MiB")

	measureLatency := func(p proxy) time.Duration {
		return computeMedian(runLoad(b, p.address, 1, roundDuration, newRequestGenerator(p.address, calledToolCount)))
	}
	reportAddedLatency := func(p proxy, unit string) {
		addedLatency := measureLatency(p) - measureLatency(proxy{address: upstream})
		b.ReportMetric(float64(addedLatency.Microseconds()), unit)
	}
	measure(func() { reportAddedLatency(sidecar, "added-µs") })
	sidecar.waitUntilSpoolIsEmpty()
	reportAddedLatency(bare, "bare-added-µs")
}
