package cli

import (
	"os"
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

// writeTrail opens a state directory as remit proxy does, runs write, and closes the directory.
func writeTrail(t *testing.T, write func(*trailFixture)) *trailFixture {
	fixture := &trailFixture{T: t, dir: t.TempDir()}
	store := testutil.Must(store.Open(t.Context(), store.Config{Dir: fixture.dir}))(fixture)
	fixture.agent = store.ForAgent(policy.Agent{Namespace: "sales", ServiceAccount: "bot"})
	write(fixture)
	testutil.RequireNoError(fixture, store.Close())
	return fixture
}

func TestVerifyFailsOnAnEmptyTrail(t *testing.T) {
	writeTrail(t, func(*trailFixture) {}).runRemit("audit", "verify").expect(t, ExitNo, "No records found")
	fixture := writeTrail(t, func(fixture *trailFixture) { fixture.recordCall("user-1", `{}`) })
	fixture.runRemit("audit", "verify", "-n", "slaes").expect(t, ExitNo, "No records found in the namespace slaes")
	fixture.runRemit("audit", "verify", "-n", "slaes", "-o", "json").expect(t, ExitNo, "[]")
}

func TestVerifyReportsAllowedCallsWithoutResults(t *testing.T) {
	fixture := writeTrail(t, func(fixture *trailFixture) {
		fixture.recordCall("user-1", `{}`)
		testutil.RequireNoError(fixture, fixture.agent.Record(fixture.newDecision("user-1", `{}`)))
		fixture.runRemit("audit", "verify").
			expect(t, ExitOK, "sales: intact (records checked: 3,", "calls that await a result: 1")
	})
	fixture.runRemit("audit", "verify").
		expect(t, ExitNo, "NOT intact", "unfinished: call call-2 of sales/bot was allowed")
}

func TestVerifyReportsMissingCheckpoints(t *testing.T) {
	for expected, corrupt := range map[string]func(path string) error{
		"is empty":       func(path string) error { return os.Truncate(path, 0) },
		"is malformed":   func(path string) error { return os.Truncate(path, 10) },
		"does not exist": os.Remove,
	} {
		fixture := writeTrail(t, func(fixture *trailFixture) { fixture.recordCall("user-1", `{}`) })
		testutil.RequireNoError(fixture, corrupt(filepath.Join(fixture.dir, "checkpoints.json")))
		fixture.runRemit("audit", "verify").
			expect(t, ExitNo, "NOT intact", "unwitnessed: ", "checkpoints.json "+expected)
	}
}
