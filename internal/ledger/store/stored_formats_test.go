package store

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient/spool"
	"toolremit.dev/toolremit/internal/testutil"
)

var newFixturePath = flag.String("new-fixture", "",
	"Write what this release stores to this file, such as testdata/v2.zip")

// newFixtureConfig signs with a fixed test key.
func newFixtureConfig(t *testing.T, dir string) Config {
	return Config{Dir: dir, Key: testutil.Must(KeyFromSeed(make([]byte, 32)))(t)}
}

// TestStoredLedgersStillOpen reads a database, a spool and a backup of each format. A fixture is
// never rewritten: a change of format adds a migration, and a fixture beside the others.
func TestStoredLedgersStillOpen(t *testing.T) {
	if *newFixturePath != "" {
		writeFixture(t, *newFixturePath)
	}
	fixtures := testutil.Must(filepath.Glob("testdata/*.zip"))(t)
	if len(fixtures) == 0 {
		t.Fatal("testdata/*.zip matches no file, expected at least 1")
	}
	for _, fixture := range fixtures {
		archive := testutil.Must(zip.OpenReader(fixture))(t)
		dir := t.TempDir()
		testutil.RequireNoError(t, errors.Join(os.CopyFS(dir, archive), archive.Close()))
		r := newStoreFixture(t, newFixtureConfig(t, dir))
		expectFindings(r, "")

		queue := testutil.Must(spool.Open(filepath.Join(dir, "spool"), 1<<20))(t)
		batch := testutil.Must(queue.Read(make([]byte, 1<<20)))(t)
		testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod-1"),
			ledgerapi.Shipment{Spool: queue.ID()},
			batch.Data))(t)
		calls := r.listCalls(Filter{Session: chatScope.Session})
		if expected := []string{"stored-1", "stored-2", "spooled"}; !slices.Equal(listCallIDs(calls), expected) ||
			string(calls[2].Result.Result) != `{"ok":true}` {
			t.Errorf("%s has the calls %v; expected stored-1, stored-2 and spooled", fixture, listCallIDs(calls))
		}
		if labels := testutil.Must(r.ForAgent(botAgent).Labels(t.Context(), chatScope))(t); !slices.Equal(labels,
			[]string{"untrusted"}) {
			t.Errorf("%s has the labels %v; expected untrusted", fixture, labels)
		}
		r.admitAndCheck("", r.newCallToConfirm(approver, `{"cents":200}`))
		// Of 81 calls, one was admitted and one ran under a lease, whose remainder the spool releases.
		for range 79 {
			r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(81)))
		}
		r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newHourlyCounter(81)))
		r.expectFaults("")

		config := newFixtureConfig(t, t.TempDir())
		testutil.RequireNoError(t, Restore(t.Context(), config,
			bytes.NewReader(testutil.Must(os.ReadFile(filepath.Join(dir, "backup.gz")))(t))))
		restored := newStoreFixture(t, config)
		restored.expectFaults("")
		if len(restored.listCalls(Filter{})) != 2 {
			t.Errorf("the backup in %s has the calls %v; expected 2 calls",
				fixture, listCallIDs(restored.listCalls(Filter{})))
		}
	}
}

func writeFixture(t *testing.T, path string) {
	dir := t.TempDir()
	r := newStoreFixture(t, newFixtureConfig(t, dir))
	queue := testutil.Must(spool.Open(filepath.Join(dir, "spool"), 1<<20))(t)
	limited := r.newLimitedCall(newHourlyCounter(81))
	held := r.newCallToConfirm(approver, `{"cents":200}`)
	spooled := newDecision(startTime)
	limited.Labels = []string{"untrusted"}
	limited.Record.Call = "stored-1"
	held.Record.Call = "stored-2"
	spooled.Call = "spooled"
	request := ledgerapi.AdmitRequest{
		Spool: queue.ID(), Leases: []ledgerapi.Lease{{ID: "lease", Counter: newHourlyCounter(81), Calls: 10}},
	}
	request.Calls = append(request.Calls, limited)
	testutil.Must(r.ForAgent(botAgent).DecideCalls(t.Context(), request))(t)
	testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace,
		r.admitAndCheck(policy.ConfirmationRequired, held).Confirmation,
		Answer{Approve: true, User: "lead"}))
	testutil.RequireNoError(t,
		queue.Append(ledgerapi.AppendRelease(ledgerapi.AppendSpend(encodeFrames(spooled, newResult(spooled)), "lease",
			time.Second), "lease"), 4, false))
	queue.Seal()

	var backup, zipped bytes.Buffer
	testutil.RequireNoError(t, errors.Join(Backup(t.Context(), r.config, &backup), r.Close()))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "backup.gz"), backup.Bytes(), 0o600))
	archive := zip.NewWriter(&zipped)
	testutil.RequireNoError(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	testutil.RequireNoError(t, os.WriteFile(path, zipped.Bytes(), 0o600))
}
