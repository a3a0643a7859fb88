package store

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func expectFindings(r *fixture, expected string, ignored ...Fault) {
	r.t.Helper()
	if actual := r.formatFindings(ignored...); actual != expected {
		r.t.Errorf("verify found %q, expected %q", actual, expected)
	}
}

func TestVerifyReportsCallsWhoseSidecarCannotFinishThem(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		sendHeartbeat := func(pod string, started time.Time, closed bool) {
			run := strconv.FormatInt(started.UnixNano(), 10)
			shipment := ledgerapi.Shipment{Spool: pod, Run: run, Current: true, Closed: closed}
			testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod(pod),
				shipment, nil))(t)
		}
		sendRecords := func(pod string, records ...*audit.Record) {
			testutil.Must(r.AuditLog.ReceiveRecords(r.ForAgent(botAgent).WithPod(pod), encodeFrames(records...)))(t)
		}
		r.advanceClock(time.Second)
		for _, pod := range []string{"running", "restarted", "stopped", "silent"} {
			sendHeartbeat(pod, startTime, false)
			sendRecords(pod, newDecision(r.now()))
		}
		sendRecords("never-reported", newDecision(r.now()))
		finished := newDecision(r.now())
		denied := newDecision(r.now())
		denied.Decision = audit.Deny
		sendRecords("stopped", finished, newResult(finished), denied)
		expectFindings(r, "")

		r.advanceClock(time.Second)
		sendHeartbeat("restarted", r.now(), false)
		sendHeartbeat("stopped", startTime, true)
		expectFindings(r, "unfinished@2 unfinished@3")

		r.advanceClock(heartbeatTimeout + time.Second)
		sendHeartbeat("running", startTime, false)
		expectFindings(r, "unfinished@2 unfinished@3 unfinished@4 unfinished@5", Vanished, Unwitnessed)
		if actual := testutil.Must(r.AuditLog.Verify(t.Context(), ""))(t)[0]; actual.PendingCalls != 1 ||
			actual.RunningSidecars != 1 {
			t.Errorf("got %+v, expected one pending call and one running sidecar", actual)
		}
	})
}

func TestVerifyCountsTheUnfinishedCallsThatItDoesNotList(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	r.recordCalls(maxFindings + 7)
	findings := testutil.Must(r.AuditLog.Verify(t.Context(), ""))(t)[0].Findings
	const expected = "7 allowed calls up to record 7 have no result"
	if len(findings) != maxFindings+1 || findings[0].Message != expected {
		t.Errorf("got %d findings, starting with %q; expected %d and %q",
			len(findings), findings[0].Message, maxFindings+1, expected)
	}
}

func TestVerifyReportsTheCallsOfAKilledLocalProxy(t *testing.T) {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	testutil.RequireNoError(t, r.ForAgent(botAgent).Record(newDecision(r.now())))
	r.advanceClock(time.Hour)
	testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
	expectFindings(r, "")
	r.advanceClock(writerClaimTTL)
	expectFindings(r.openReplica(r.config), "unfinished@1")
}

func TestVerifyReportsRecordsThatNoCheckpointCovers(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.recordCalls(2)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.recordCalls(1)
		r.advanceClock(maxCheckpointDelay)
		expectFindings(r, "", Unfinished)
		r.advanceClock(time.Second)
		expectFindings(r, "unwitnessed@3", Unfinished)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		expectFindings(r, "", Unfinished)
	})
}

// newExhaustedLedgerDir returns a closed ledger in which one call has exhausted newHourlyCounter(1).
func newExhaustedLedgerDir(t *testing.T) string {
	r := newStoreFixture(t, Config{Dir: t.TempDir()})
	r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(1)))
	testutil.RequireNoError(t, r.Close())
	return r.config.Dir
}

func truncateFile(path string) error { return os.Truncate(path, 0) }

func TestOpenNamesALostDatabaseOrKey(t *testing.T) {
	replaceDatabase := func(path string) error {
		unused := newStoreFixture(t, Config{Dir: t.TempDir()})
		testutil.RequireNoError(t, unused.Close())
		return os.Rename(filepath.Join(unused.config.Dir, databaseFile), path)
	}
	for _, test := range []struct {
		file     string
		damage   func(path string) error
		expected string
	}{
		{databaseFile, truncateFile, "ledger.db is empty"},
		{databaseFile, os.Remove, "ledger.db is missing"},
		{databaseFile, replaceDatabase, "ledger.db is empty"},
		{databaseFile, func(path string) error { return os.Truncate(path, 5000) }, "ledger.db: "},
		{keyFile, truncateFile, "signing.key: the signing key has 0 bytes"},
		{keyFile, os.Remove, "signing.key is missing"},
	} {
		dir := newExhaustedLedgerDir(t)
		testutil.RequireNoError(t, test.damage(filepath.Join(dir, test.file)))
		// A failed start must not erase the evidence.
		for range 2 {
			_, err := Open(t.Context(), Config{Dir: dir})
			if err == nil || !strings.Contains(err.Error(), test.expected) {
				t.Errorf("got %v, expected an error with %q", err, test.expected)
			}
		}
	}
}

func captureLog(t *testing.T) *bytes.Buffer {
	output := new(bytes.Buffer)
	previous := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(output, nil)))
	t.Cleanup(func() { slog.SetDefault(previous) })
	return output
}

func TestOpenNamesLostCheckpointsAndKeepsTheLimits(t *testing.T) {
	for name, test := range map[string]struct {
		damage           func(path string) error
		expectedFindings string
	}{
		"emptied": {truncateFile, "unwitnessed@1"},
		"deleted": {os.Remove, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newExhaustedLedgerDir(t)
			output := captureLog(t)
			testutil.RequireNoError(t, test.damage(filepath.Join(dir, checkpointFile)))
			r := newStoreFixture(t, Config{Dir: dir})
			if !strings.Contains(output.String(), checkpointFile) {
				t.Errorf("the log does not name %s: %q", checkpointFile, output)
			}
			r.admitAndCheck(policy.RateLimited, r.newLimitedCall(newHourlyCounter(1)))
			_ = r.Maintenance.Maintain(t.Context())
			expectFindings(r, test.expectedFindings, Unfinished)
		})
	}
}

func TestOpenNamesTheNamespacesThatLostRecords(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.recordCalls(2)
		testutil.RequireNoError(t, r.shipRecords(otherAgent, newDecision(r.now())))
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.tamperWithDatabase(`DELETE FROM records WHERE id = #2`)
		output := captureLog(t)
		r.openReplica(r.config)
		if !strings.Contains(output.String(), "namespaces=[sales]") {
			t.Errorf("got the log %q, expected it to contain namespaces=[sales]",
				output)
		}
	})
}
