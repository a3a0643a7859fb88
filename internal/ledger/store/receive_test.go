package store

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func newHourlyCounter(calls int) policy.Counter {
	return policy.Counter{Key: "k", Calls: calls, Window: time.Hour}
}

func TestRecordsAreDeduplicatedAndAttributedToSender(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		first := r.recordCalls(20)
		spoofed := newDecision(r.now())
		spoofed.Agent = otherAgent.String()
		duplicates := append(append([]*audit.Record{spoofed, spoofed}, first[5:]...), newResult(spoofed),
			newResult(spoofed))
		testutil.RequireNoError(t, r.shipRecords(botAgent, duplicates...))
		// Another agent can neither suppress a call's records nor give it a result.
		testutil.RequireNoError(t, r.shipRecords(otherAgent, first[0], newResult(first[0])))

		calls := r.listCalls(Filter{Namespace: botAgent.Namespace})
		if last := calls[len(calls)-1]; len(calls) != 21 || last.Decision.Agent != botAgent.String() ||
			last.Result == nil || calls[0].Result != nil {
			t.Errorf("%d calls, ending with %+v; expected 21 and a result", len(calls), last.Decision)
		}
		if otherCalls := r.listCalls(Filter{Namespace: otherAgent.Namespace}); len(otherCalls) != 1 ||
			otherCalls[0].Decision.Call != first[0].Call {
			t.Errorf("the other namespace has %+v; expected only its own call", otherCalls)
		}
		r.expectFaults("")
	})
}

func TestAdmittedCallThatNeverRanGetsCancelledResult(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		call := r.newLimitedCall()
		r.admitAndCheck("", call)
		unacknowledgedCall := *call.Record
		unacknowledgedCall.Decision = audit.Deny
		unacknowledgedCall.Reason = string(policy.Unavailable)
		testutil.RequireNoError(t, r.ForAgent(botAgent).Record(&unacknowledgedCall))
		if calls := r.listCalls(Filter{}); len(calls) != 1 || calls[0].Result == nil ||
			calls[0].Result.Outcome != audit.OutcomeCancelled {
			t.Errorf("got %+v; expected one cancelled call", calls)
		}
	})
}

func TestMalformedRecordDoesNotBlockOthers(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		nul := newDecision(r.now())
		long := newDecision(r.now())
		duplicate := newDecision(r.now())
		nul.User = "a\x00b"
		nul.Tool = "\xff"
		for range 2000 {
			long.Session += computeDigest(long.Session)[:4]
		}
		duplicate.Arguments = []byte(`{"a":1,"a":2}`)
		data := ledgerapi.AppendFrame(encodeFrames(nul, long, duplicate), ledgerapi.FrameRecord, func(b []byte) []byte {
			return append(b, "not JSON"...)
		})
		shipment := ledgerapi.Shipment{Spool: "s"}
		testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod"),
			shipment, data))(t)
		for filter, expected := range map[Filter]int{
			{}: 4, {User: nul.User}: 1, {Session: long.Session}: 1, {Agent: "b\x00t"}: 0, {Namespace: "\x00"}: 0,
		} {
			if actual := len(r.listCalls(filter)); actual != expected {
				t.Errorf("%.60v finds %d calls, expected %d", filter, actual, expected)
			}
		}
		if actual := r.listCalls(Filter{Call: duplicate.Call})[0].Decision.Arguments; string(actual) != `"{\"a\":1,`+
			`\"a\":2}"` {
			t.Errorf("stored %s; expected the arguments as a string", actual)
		}
		if _, err := r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod"),
			shipment,
			data[:len(data)-1]); !errors.Is(err, ErrMalformed) {
			t.Errorf("a truncated frame got %v, expected %v", err, ErrMalformed)
		}
	})
}

func TestProcessesShareOneChain(t *testing.T) {
	for name, config := range databases {
		t.Run(name, func(t *testing.T) {
			shared := config(t)
			r := &fixture{t: t}
			var group sync.WaitGroup
			for range 3 {
				group.Go(func() {
					store, err := Open(t.Context(), shared)
					if err != nil {
						t.Error(err)
						return
					}
					defer store.Close()
					var writers sync.WaitGroup
					for _, agent := range []*Agent{store.ForAgent(botAgent), store.ForAgent(otherAgent)} {
						for range 20 {
							writers.Go(func() {
								if err := agent.Record(newDecision(startTime)); err != nil {
									t.Error(err)
								}
							})
						}
					}
					writers.Wait()
				})
			}
			group.Wait()
			r = newStoreFixture(t, shared)
			testutil.AssertEqual(t, "number of calls kept", 120, len(r.listCalls(Filter{})))
			r.expectFaults("")
		})
	}
}

func TestLeaseCountsUntilReleased(t *testing.T) {
	source := ledgerapi.SpoolSource{Spool: "spool", Run: "1"}
	limit := newHourlyCounter(81)
	spends := ledgerapi.AppendSpend(ledgerapi.AppendSpend(nil, "lease", time.Millisecond), "lease", time.Second)
	for name, test := range map[string]struct {
		shipment ledgerapi.Shipment
		data     []byte
		// releasedCount is how many of the 10 leased calls are released.
		releasedCount int
	}{
		"given back":      {ledgerapi.Shipment{SpoolSource: source}, ledgerapi.AppendRelease(spends, "lease"), 8},
		"after a restart": {ledgerapi.Shipment{Spool: "spool", Run: "2", Current: true}, spends, 8},
		"still out":       {ledgerapi.Shipment{SpoolSource: source, Current: true}, spends, 0},
		"with frames missing": {
			ledgerapi.Shipment{Spool: "spool", Run: "2", First: 4, Current: true},
			ledgerapi.AppendRelease(nil, "lease"),
			0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachDatabase(t, func(t *testing.T, r *fixture) {
				agent := r.ForAgent(botAgent)
				ask := func(leases ...ledgerapi.Lease) ledgerapi.AdmitResponse {
					return testutil.Must(agent.DecideCalls(t.Context(),
						ledgerapi.AdmitRequest{SpoolSource: source,
							Calls:  []ledgerapi.Admission{r.newLimitedCall(limit)},
							Leases: leases}))(t)
				}
				if response := ask(ledgerapi.Lease{ID: "lease", Counter: limit,
					Calls: 1000}); response.Granted["lease"] != 10 {
					t.Fatalf("got %+v, expected Granted 10", response)
				}
				for range 69 {
					r.admitAndCheck("", r.newLimitedCall(limit))
				}
				if response := ask(ledgerapi.Lease{ID: "late", Counter: limit, Calls: 1000}); response.Granted != nil ||
					response.Decisions[0].Reason != "" {
					t.Fatalf("at the limit got %+v; expected an admission without a lease", response)
				}
				if response := ask(); !response.Undecided {
					t.Fatalf("with an active lease got %+v; expected Undecided", response)
				}
				for range 2 {
					testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), agent.WithPod("pod"),
						test.shipment, test.data))(t)
				}
				r.advanceClock(ledgerapi.LeaseDuration + ledgerapi.LeaseReleaseTimeout)
				for range test.releasedCount {
					r.admitAndCheck("", r.newLimitedCall(limit))
				}
				denied := r.newLimitedCall(limit)
				message := denied.FormatMessage(r.admitAndCheck(policy.RateLimited, denied))
				if !strings.Contains(message, "Retry in 1 hour") {
					t.Errorf("got the message %q, expected it to contain 'Retry in 1 hour'", message)
				}
				r.advanceClock(time.Hour)
				for range limit.Calls {
					r.admitAndCheck("", r.newLimitedCall(limit))
				}
			})
		})
	}
}

func FuzzReceive(f *testing.F) {
	record := newDecision(startTime)
	f.Add(record.Append(nil), []byte("lease"))
	f.Add(newResult(record).Append(nil), []byte("\x00\x00\x00\x00\x00\x00\x00\xfflease"))
	f.Add([]byte(`{"type":"decision","call":"c","time":"9999-12-31T23:59:59-23:00","arguments":{"a":"\ud800"}}`),
		[]byte{})
	f.Add([]byte(`{"type":"decision","call":"c","headerClaims":{"a":1,"a":2}}`), []byte{})
	f.Add([]byte(`{"type":"result","call":"c","durationMs":1e999}`), []byte{})
	r := newStoreFixture(f, Config{Dir: f.TempDir()})
	f.Fuzz(func(t *testing.T, line, spend []byte) {
		data := ledgerapi.AppendFrame(nil, ledgerapi.FrameRecord, func(b []byte) []byte { return append(b, line...) })
		data = ledgerapi.AppendFrame(data, ledgerapi.FrameSpend, func(b []byte) []byte { return append(b, spend...) })
		testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod"),
			ledgerapi.Shipment{Spool: computeDigest(string(data))}, data))(t)
		encoded := parseRecord(line, startTime).Append(nil)
		if _, err := audit.Parse(encoded); err != nil {
			t.Errorf("parsing the stored record %s: %v, expected no error", encoded, err)
		}
	})
}
