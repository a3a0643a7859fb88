package store_test

import (
	"slices"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

// BenchmarkAdmit is the time that the ledger adds to a call: the real client and server, over TLS on loopback.
func BenchmarkAdmit(b *testing.B) {
	for database, config := range store.Databases {
		for name, call := range map[string]func() ledgerapi.Admission{
			"acknowledged": func() ledgerapi.Admission {
				return ledgerapi.Admission{Record: newRecord(), Scope: session,
					Acknowledge: true}
			},
			"small-limit": func() ledgerapi.Admission {
				call := newLimitedCall(newHourlyCounter(10))
				call.Counters[0].Key = call.Record.Call
				return call
			},
			"large-limit": func() ledgerapi.Admission { return newLimitedCall(newHourlyCounter(1e9)) },
		} {
			b.Run(database+"/"+name, func(b *testing.B) {
				sidecar := newClusterFixture(b, config(b)).startClient(ledgerclient.Config{SpoolLimit: 1 << 32})
				var latencies []time.Duration
				for b.Loop() {
					next := call()
					startedAt := time.Now()
					if decision := admitCall(b, sidecar, next); decision.Reason != "" {
						b.Fatal(decision)
					}
					latencies = append(latencies, time.Since(startedAt))
				}
				slices.Sort(latencies)
				b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "median-ms")
				b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
			})
		}
	}
}

// BenchmarkRecord measures the latency that writing a record adds to a call.
func BenchmarkRecord(b *testing.B) {
	sidecar := newClusterFixture(b, store.Config{Dir: b.TempDir()}).
		newIdleClient(ledgerclient.Config{SpoolLimit: 1 << 40})
	record := newRecord()
	for b.Loop() {
		if err := sidecar.Record(record); err != nil {
			b.Fatal(err)
		}
	}
}
