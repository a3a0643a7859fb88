package store

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

// firstWriteHook runs a function before the first write.
type firstWriteHook struct {
	io.Writer
	before func()
}

func (w firstWriteHook) Write(data []byte) (int, error) {
	w.before()
	return w.Writer.Write(data)
}

func TestBackupRestoresOnEitherDatabase(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		call := r.newLimitedCall(newHourlyCounter(1))
		call.Labels = []string{"untrusted"}
		r.admitAndCheck("", call)
		testutil.RequireNoError(t, r.Approvals.Resolve(t.Context(), botAgent.Namespace,
			r.admitAndCheck(policy.ConfirmationRequired, r.newCallToConfirm(approver, `{}`)).Confirmation,
			Answer{Approve: true, User: "lead"}))
		r.recordCalls(48)
		testutil.RequireNoError(t, r.shipRecords(otherAgent))
		var backup bytes.Buffer
		// The ledger keeps accepting records while the backup is written.
		testutil.RequireNoError(t, Backup(t.Context(), Config{Dir: r.config.Dir, PostgresURL: r.config.PostgresURL},
			firstWriteHook{&backup, sync.OnceFunc(func() { r.recordCalls(5) })}))

		if err := Restore(t.Context(), r.config, bytes.NewReader(backup.Bytes())); err == nil ||
			!strings.Contains(err.Error(), "has records") {
			t.Errorf("restoring over records got %v, expected an error containing 'has records'", err)
		}
		for name, newConfig := range databases {
			config := newConfig(t)
			config.Key = r.db.signer.key
			config.Now = r.now
			for _, corrupt := range [][]byte{
				backup.Bytes()[:backup.Len()/2], backup.Bytes()[:backup.Len()-2], []byte("text"), nil,
			} {
				if Restore(t.Context(), config, bytes.NewReader(corrupt)) == nil {
					t.Fatalf("%s: Restore accepted %d of %d bytes, expected an error", name, len(corrupt), backup.Len())
				}
			}
			testutil.RequireNoError(t, Restore(t.Context(), config, bytes.NewReader(backup.Bytes())))
			restored := r.openReplica(config)
			if actual := len(restored.listCalls(Filter{})); actual != 50 && actual != 55 ||
				len(testutil.Must(restored.ForAgent(botAgent).Labels(t.Context(), chatScope))(t)) != 1 {
				t.Errorf("%s has %d calls, or lost the label; expected 50 or 55 and the label", name, actual)
			}
			restored.admitAndCheck(policy.RateLimited, r.newLimitedCall(newHourlyCounter(1)))
			restored.admitAndCheck(policy.ConfirmationRequired, r.newCallToConfirm(approver, `{}`))
			testutil.RequireNoError(t, restored.shipRecords(otherAgent, newDecision(startTime)))
			for _, report := range testutil.Must(restored.AuditLog.Verify(t.Context(), ""))(t) {
				if hasTampering(report) {
					t.Errorf("%s: %+v; expected no tampering", name, report)
				}
			}
		}
	})
}

func TestNewerSchemaIsRejected(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.tamperWithDatabase(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)`)
		if _, err := Open(t.Context(), r.config); err == nil || !strings.Contains(err.Error(), "newer release") {
			t.Errorf("got %v, expected an error containing 'newer release'", err)
		}
	})
}
