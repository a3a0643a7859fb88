package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

var (
	botAgent   = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}
	otherAgent = policy.Agent{Namespace: "hr", ServiceAccount: "bot"}
	chatScope  = ledgerapi.Scope{User: "user-1", Session: "chat-1"}
	startTime  = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)

	// databases has a constructor of an empty ledger's Config for each backend. The integration tests add PostgreSQL.
	databases = map[string]func(testing.TB) Config{"sqlite": func(t testing.TB) Config {
		return Config{Dir: t.TempDir()}
	}}
	callCount atomic.Int64
)

// fixture is a Store with a fake clock.
type fixture struct {
	*Store
	config Config
	// db is nil in memory.
	db      *database
	t       testing.TB
	elapsed *atomic.Int64
}

func newStoreFixture(t testing.TB, config Config) *fixture {
	r := &fixture{t: t, elapsed: new(atomic.Int64)}
	config.Now = r.now
	return r.openReplica(config)
}

// openReplica returns another process's view of a ledger, on the same clock.
func (r *fixture) openReplica(config Config) *fixture {
	store := testutil.Must(Open(context.Background(), config))(r.t)
	r.t.Cleanup(func() { _ = store.Close() })
	db, _ := store.backend.(*database)
	return &fixture{Store: store, config: config, db: db, t: r.t, elapsed: r.elapsed}
}

func (r *fixture) now() time.Time               { return startTime.Add(time.Duration(r.elapsed.Load())) }
func (r *fixture) advanceClock(d time.Duration) { r.elapsed.Add(int64(d)) }

func forEachDatabase(t *testing.T, test func(*testing.T, *fixture)) {
	for name, config := range databases {
		t.Run(name, func(t *testing.T) { test(t, newStoreFixture(t, config(t))) })
	}
}

func forEachBackend(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("memory", func(t *testing.T) { test(t, newStoreFixture(t, Config{})) })
	forEachDatabase(t, test)
}

func newDecision(at time.Time) *audit.Record {
	return &audit.Record{Type: audit.TypeDecision, Time: at, Call: fmt.Sprintf("call-%012d", callCount.Add(1)),
		User: chatScope.User, Session: chatScope.Session,
		Server: "crm", Tool: "refund", Action: "write", Arguments: strictjson.Raw(`{"cents":200}`),
		Decision: audit.Allow, Rule: "support/refunds/0"}
}

func newLargeDecision(at time.Time, size int) *audit.Record {
	record := newDecision(at)
	record.Message = strings.Repeat("x", size)
	return record
}

func (r *fixture) newLimitedCall(counters ...policy.Counter) ledgerapi.Admission {
	return ledgerapi.Admission{Record: newDecision(r.now()), Scope: chatScope, Counters: counters}
}

func (r *fixture) newCallToConfirm(confirm v1alpha1.Confirm, arguments string) ledgerapi.Admission {
	call := ledgerapi.Admission{
		Record: newDecision(r.now()), Scope: chatScope, Acknowledge: true, Confirm: confirm,
		Fingerprint: computeDigest(arguments),
	}
	call.Record.Arguments = strictjson.Raw(arguments)
	return call
}

// admitAndCheck admits call as botAgent, and stops the test unless the decision has the expected reason. Like a
// sidecar, it applies the decision to the call's record.
func (r *fixture) admitAndCheck(expected policy.Reason, call ledgerapi.Admission) ledgerapi.AdmissionDecision {
	r.t.Helper()
	decision := testutil.Must(r.ForAgent(botAgent).Admit(r.t.Context(), []ledgerapi.Admission{call}))(r.t)[0]
	if decision.Reason != expected {
		r.t.Fatalf("got %+v, expected reason %q", decision, expected)
	}
	call.ApplyDecision(decision, call.Record)
	return decision
}

// Databases lets the tests outside the package run on each database backend too.
var Databases = databases

func newResult(decision *audit.Record) *audit.Record {
	return &audit.Record{Type: audit.TypeResult, Time: decision.Time.Add(time.Millisecond), Call: decision.Call,
		Outcome: audit.OutcomeOK,
		Result:  strictjson.Raw(`{"ok":true}`), ResultSize: 11, DurationMs: 1}
}

func encodeFrames(records ...*audit.Record) (data []byte) {
	for _, record := range records {
		data = ledgerapi.AppendFrame(data, ledgerapi.FrameRecord, record.Append)
	}
	return data
}

// shipRecords delivers records as a sidecar that then stops.
func (r *fixture) shipRecords(agent policy.Agent, records ...*audit.Record) error {
	shipment := ledgerapi.Shipment{Spool: rand.Text(), Written: int64(len(records)), Closed: true}
	_, err := r.AuditLog.ReceiveShipment(context.Background(), r.ForAgent(agent).WithPod("pod-1"),
		shipment, encodeFrames(records...))
	return err
}

// recordCalls records the given number of allowed calls of botAgent, with no results.
func (r *fixture) recordCalls(calls int) (records []*audit.Record) {
	r.t.Helper()
	for range calls {
		records = append(records, newDecision(r.now()))
	}
	testutil.RequireNoError(r.t, r.shipRecords(botAgent, records...))
	return records
}

// tamperWithDatabase runs statements directly on the database. #N is replaced by the ID of the first chain's record
// N.
func (r *fixture) tamperWithDatabase(statements ...string) {
	r.t.Helper()
	for _, statement := range statements {
		testutil.Must(r.db.pool.Exec(strings.ReplaceAll(statement, "#", fmt.Sprint(int64(1)<<seqBits, " + "))))(r.t)
	}
}

// formatFaults is formatFindings without Unfinished and Unwitnessed, which occur in any test that omits results or
// Maintain.
func (r *fixture) formatFaults() string {
	r.t.Helper()
	return r.formatFindings(Unfinished, Unwitnessed)
}

// formatFindings verifies botAgent's namespace, and formats each finding that is not ignored as FAULT@RECORD.
func (r *fixture) formatFindings(ignored ...Fault) string {
	r.t.Helper()
	var found []string
	for _, report := range testutil.Must(r.AuditLog.Verify(context.Background(), botAgent.Namespace))(r.t) {
		for _, finding := range report.Findings {
			if !slices.Contains(ignored, finding.Fault) {
				found = append(found, fmt.Sprintf("%s@%d", finding.Fault, finding.Record))
			}
		}
	}
	return strings.Join(found, " ")
}

// hasTampering reports whether report has a finding that formatFaults would return.
func hasTampering(report Report) bool {
	return slices.ContainsFunc(report.Findings, func(f Finding) bool {
		return f.Fault != Unfinished && f.Fault != Unwitnessed
	})
}

func (r *fixture) expectFaults(expected string) {
	r.t.Helper()
	if actual := r.formatFaults(); actual != expected {
		r.t.Errorf("verify found %q, expected %q", actual, expected)
	}
}

func (r *fixture) listCalls(filter Filter) []Call {
	r.t.Helper()
	return testutil.Must(r.AuditLog.ListCalls(r.t.Context(), Query{Filter: filter, OldestFirst: true}))(r.t).Calls
}

// getFirstChain returns the chain of the tenant that wrote first.
func (r *fixture) getFirstChain() (c *chain) {
	r.t.Helper()
	testutil.RequireNoError(r.t, r.db.runRead(context.Background(), Tenant{}, func(t *txn) error {
		c = t.getChain(1)
		return nil
	}))
	return c
}
