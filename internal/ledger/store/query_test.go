package store

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

func listCallIDs(calls []Call) (list []string) {
	for _, call := range calls {
		list = append(list, call.Decision.Call)
	}
	return list
}

func TestQueriesAgreeWithANaiveFilter(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		random := rand.New(rand.NewPCG(3, 4))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		var all []*audit.Record
		for _, agent := range []policy.Agent{
			botAgent, {Namespace: botAgent.Namespace, ServiceAccount: "cron"}, otherAgent,
		} {
			var records []*audit.Record
			for range 60 {
				// Times repeat, and arrive out of order.
				d := newDecision(startTime.Add(time.Duration(random.IntN(40)) * time.Minute))
				d.Agent = agent.String()
				d.User = pick("", "user-1", "user-2")
				d.Session = pick("a", "b")
				d.Tool = pick("read", "x' OR '1'='1")
				d.Decision = pick(audit.Allow, audit.Deny, audit.Hold)
				all = append(all, d)
				records = append(records, d)
				if d.Decision == audit.Allow {
					records = append(records, newResult(d))
				}
			}
			testutil.RequireNoError(t, r.shipRecords(agent, records...))
		}
		slices.SortStableFunc(all, func(a, b *audit.Record) int { return a.Time.Compare(b.Time) })

		for range 60 {
			f := Filter{Namespace: pick("", botAgent.Namespace), Agent: pick("", "", "bot"),
				User: pick("", "", "user-1"), Session: pick("", "", "a"),
				Tool: pick("", "", "x' OR '1'='1"), Decision: pick("", "", audit.Deny), Server: pick("", "crm"),
				Since: startTime.Add(time.Duration(random.IntN(10)) * time.Minute),
				Until: startTime.Add(time.Duration(30+random.IntN(15)) * time.Minute)}
			var expected []string
			expectedCounts := map[string]int64{}
			for _, d := range all {
				namespace, agent, _ := strings.Cut(d.Agent, "/")
				if matchesFilter(f.Namespace, namespace) && matchesFilter(f.Agent, agent) &&
					matchesFilter(f.User, d.User) && matchesFilter(f.Session, d.Session) &&
					matchesFilter(f.Tool, d.Tool) &&
					matchesFilter(f.Decision, d.Decision) && !d.Time.Before(f.Since) && d.Time.Before(f.Until) {
					expected = append(expected, d.Call)
					if d.Time.Sub(f.Since)/(7*time.Minute) == 1 {
						expectedCounts[d.Decision]++
					}
				}
			}
			query := Query{Filter: f, OldestFirst: random.IntN(2) == 0, Limit: 1 + random.IntN(20)}
			var actual []Call
			for more := true; more; more = query.After != "" {
				page := testutil.Must(r.AuditLog.ListCalls(t.Context(), query))(t)
				actual = append(actual, page.Calls...)
				query.After = page.Next
			}
			if !query.OldestFirst {
				slices.Reverse(actual)
			}
			if !slices.Equal(listCallIDs(actual), expected) ||
				slices.ContainsFunc(actual, func(c Call) bool {
					return (c.Result != nil) != (c.Decision.Decision == audit.Allow)
				}) {
				t.Fatalf("%+v found %v, expected %v", query, listCallIDs(actual), expected)
			}
			changedIDs := slices.Compact(slices.Sorted(slices.Values(listCallIDs(
				testutil.Must(r.AuditLog.ListChanges(t.Context(), f,
					""))(t).Calls))))
			slices.Sort(expected)
			if !slices.Equal(changedIDs, expected) {
				t.Fatalf("ListChanges(%+v) returned %v, expected %v", f, changedIDs, expected)
			}
			if actual := testutil.Must(r.AuditLog.CountCalls(t.Context(), f, 7*time.Minute))(t)[1]; actual != (Bucket{
				f.Since.Add(7 * time.Minute), expectedCounts[audit.Allow], expectedCounts[audit.Deny],
				expectedCounts[audit.Hold],
			}) {
				t.Fatalf("%+v counted %+v, expected %v", f, actual, expectedCounts)
			}
		}
	})
}

func TestChangesResumeAtPagePosition(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		old := r.recordCalls(3)
		first := testutil.Must(r.AuditLog.ListCalls(t.Context(), Query{OldestFirst: true, Limit: 2}))(t)
		r.recordCalls(MaxPageCalls)
		testutil.RequireNoError(t, r.shipRecords(botAgent, newResult(old[2])))
		testutil.RequireNoError(t, r.shipRecords(otherAgent, newDecision(r.now())))
		second := testutil.Must(r.AuditLog.ListCalls(t.Context(), Query{OldestFirst: true, After: first.Next}))(t)
		if len(second.Calls) != 1 || second.Calls[0].Result != nil || second.Next != "" {
			t.Fatalf("the second page has %d calls; expected 1 with no result", len(second.Calls))
		}
		var changes []Call
		for page := (Page{Next: second.Position}); page.Next != ""; changes = append(changes, page.Calls...) {
			page = testutil.Must(r.AuditLog.ListChanges(t.Context(), Filter{}, page.Next))(t)
		}
		if last := changes[len(changes)-1]; len(changes) != MaxPageCalls+2 || last.Decision.Call != old[2].Call ||
			last.Result == nil {
			t.Errorf("%d changes, ending with %+v; expected MaxPageCalls+2 and a result", len(changes), last)
		}
	})
}

func TestLargeCallsReducePageSize(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	var records []*audit.Record
	for range 40 {
		records = append(records, newLargeDecision(startTime, 400<<10))
	}
	testutil.RequireNoError(t, r.shipRecords(botAgent, records...))
	for name, read := range map[string]func(next string) (Page, error){
		"calls": func(next string) (Page,
			error) {
			return r.AuditLog.ListCalls(t.Context(), Query{OldestFirst: true, After: next})
		},
		"changes": func(next string) (Page, error) { return r.AuditLog.ListChanges(t.Context(), Filter{}, next) },
	} {
		page := testutil.Must(read(""))(t)
		first := len(page.Calls)
		actual := listCallIDs(page.Calls)
		for page.Next != "" {
			page = testutil.Must(read(page.Next))(t)
			actual = append(actual, listCallIDs(page.Calls)...)
		}
		if first > 11 || len(slices.Compact(actual)) != 40 || actual[39] != records[39].Call {
			t.Errorf("%s: %d in the first page, and %d in all; expected at most 11 and 40", name, first, len(actual))
		}
	}
}

func TestInvalidQueriesAreRejected(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	_, cursorErr := r.AuditLog.ListCalls(t.Context(), Query{After: "1"})
	_, positionErr := r.AuditLog.ListChanges(t.Context(), Filter{}, "1;--")
	_, unboundedErr := r.AuditLog.CountCalls(t.Context(), Filter{}, time.Second)
	_, zeroStepErr := r.AuditLog.CountCalls(t.Context(), Filter{Since: startTime.Add(-time.Hour)}, 0)
	for i, err := range []error{cursorErr, positionErr, unboundedErr, zeroStepErr} {
		if !errors.Is(err, ErrMalformed) {
			t.Errorf("query %d got %v, expected %v", i, err, ErrMalformed)
		}
	}
}

// SQLite plans without statistics, so rewriting a query could cause a full table scan.
func TestSQLiteUsesTheNarrowestIndex(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	for filter, expected := range map[Filter]string{
		{Call: "c", Session: "s"}: "records_call", {Session: "s", Agent: "a", Since: startTime}: "records_session",
		{User: "u", Agent: "a"}:                          "records_user",
		{Agent: "a", Since: startTime, Until: startTime}: "records_agent",
		{Tool: "t", Since: startTime}:                    "records_time",
	} {
		var values queryArgs
		var plan string
		where := filter.buildCondition(&chain{id: 1}, &values)
		testutil.RequireNoError(t,
			r.db.pool.QueryRow(`EXPLAIN QUERY PLAN SELECT d.at, d.id FROM records d WHERE `+where+
				` ORDER BY d.at, d.id LIMIT 9`, values...).Scan(new(int), new(int), new(int), &plan))
		if !strings.Contains(plan, expected) {
			t.Errorf("%+v: got the plan %s, expected the index %v", filter, plan, expected)
		}
	}
}

func TestLongQueryTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := newStoreFixture(t, Config{Dir: t.TempDir()}).db.runScan(t.Context(), func(tx *txn) error {
			<-tx.ctx.Done()
			tx.listChains(Tenant{})
			return nil
		})
		if !errors.Is(err, errScanTimeout) {
			t.Errorf("got %v, expected %v", err, errScanTimeout)
		}
	})
}
