package store

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

var storedRecords = flag.Int("records", 200_000, "How many records BenchmarkQuery stores first")

const (
	agentCount = 20
	// Calls are benchCallInterval apart. 16 sessions of callsPerSession calls each are interleaved.
	benchCallInterval = 200 * time.Millisecond
	callsPerSession   = 25
	batchSize         = 500
)

var benchResult = strictjson.Raw(`{"content":[{"type":"text","text":"` + strings.Repeat("a lead in Utrecht, ", 52) +
	`"}]}`)

func getBenchSession(call int) string {
	return computeDigest(fmt.Sprint(call/(16*callsPerSession), call%16))
}

// newBenchCalls returns the records of count calls, numbered from first. Each has 120 bytes of arguments and a 1 KB
// result.
func newBenchCalls(first, count int) (records []*audit.Record) {
	for n := first; n < first+count; n++ {
		d := newDecision(startTime.Add(time.Duration(n) * benchCallInterval))
		d.Session = getBenchSession(n)
		d.Policy = "9f2c41d07be3"
		d.Claims = strictjson.Raw(`{"sub":"user-1","site_id":"site-7"}`)
		d.User = "user-" + d.Session[:2]
		d.Arguments = fmt.Appendf(nil,
			`{"site_id":"site-7","days":30,"query":"leads that were opened lately and have had no answer from `+
				`us","page":%d}`, n)
		r := newResult(d)
		r.Result = benchResult
		r.ResultDigest = strictjson.ComputeDigest(d.Arguments)
		records = append(records, d, r)
	}
	return records
}

// BenchmarkReceive is the ledger's work for shipments of about 800 KB, on one core: parsing, chaining, indexing
// and a synced commit.
func BenchmarkReceive(b *testing.B) {
	for name, config := range databases {
		b.Run(name, func(b *testing.B) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
			r := newStoreFixture(b, config(b))
			sent := 0
			r.db.quota.namespaceBytes = 1 << 50
			for b.Loop() {
				b.StopTimer()
				data := encodeFrames(newBenchCalls(sent/2, batchSize)...)
				b.StartTimer()
				sent += testutil.Must(r.AuditLog.ReceiveShipment(b.Context(), r.ForAgent(botAgent).WithPod("pod"),
					ledgerapi.Shipment{Spool: "s", First: int64(sent)}, data))(b)
			}
			b.ReportMetric(float64(sent)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

// BenchmarkQuery reads a session, and the first page of an agent's hour, at varying offsets in the trail.
func BenchmarkQuery(b *testing.B) {
	r := newStoreFixture(b, Config{Dir: b.TempDir(), Quota: 1 << 50})
	calls := *storedRecords / 2
	for first := 0; first < calls; first += batchSize * agentCount {
		testutil.RequireNoError(b, r.db.runWrite(b.Context(), Tenant{Namespace: botAgent.Namespace}, syncNormal,
			func(t *txn) (err error) {
				for n := first; n < min(calls, first+batchSize*agentCount) && err == nil; n += batchSize {
					var rows []recordRow
					for _, record := range newBenchCalls(n, batchSize) {
						rows = append(rows,
							newRow(fmt.Sprint(botAgent.Namespace, "/agent-", n/batchSize%agentCount), *record))
					}
					err = t.appendRows(rows)
				}
				return err
			}))
	}
	newHourFilter := func(call int) Filter {
		since := startTime.Add(time.Duration(call) * benchCallInterval)
		return Filter{
			Namespace: botAgent.Namespace, Agent: fmt.Sprint("agent-", call/batchSize%agentCount), Since: since,
			Until: since.Add(time.Hour),
		}
	}
	for name, filter := range map[string]func(call int) Filter{
		"session": func(call int) Filter {
			return Filter{
				Namespace: botAgent.Namespace, Session: getBenchSession(call),
			}
		},
		"agent-hour": newHourFilter,
	} {
		b.Run(fmt.Sprintf("%s/records=%d", name, *storedRecords), func(b *testing.B) {
			call := 0
			found := 0
			for b.Loop() {
				call = (call + 1_000_003) % calls
				page := testutil.Must(r.AuditLog.ListCalls(b.Context(), Query{Filter: filter(call)}))(b)
				found += len(page.Calls)
				if len(page.Calls) == 0 {
					b.Fatalf("filter %+v matches no calls, expected at least 1", filter(call))
				}
			}
			b.ReportMetric(float64(found)/float64(b.N), "calls/op")
		})
	}
}
