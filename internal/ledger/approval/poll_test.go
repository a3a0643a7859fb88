package approval

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	promtest "github.com/prometheus/client_golang/prometheus/testutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestFailedPollIsLoggedCountedAndRetried(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	directory := t.TempDir()
	store, err := store.Open(t.Context(), store.Config{Dir: directory})
	testutil.RequireNoError(t, err)
	defer store.Close()
	record := &audit.Record{
		Type: audit.TypeDecision, Call: "call-1", Server: "crm", Tool: "refund", Decision: audit.Allow,
	}
	verdicts, err := store.ForAgent(policy.Agent{Namespace: "sales", ServiceAccount: "bot"}).Admit(
		t.Context(), []ledgerapi.Admission{{Confirm: v1alpha1.ConfirmApprover, Record: record}})
	testutil.RequireNoError(t, err)
	database, err := sql.Open("sqlite", filepath.Join(directory, "ledger.db")+"?_pragma=busy_timeout(60000)")
	testutil.RequireNoError(t, err)
	defer database.Close()
	_, err = database.Exec(`ALTER TABLE holds RENAME TO hidden_holds`)
	testutil.RequireNoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	requests := make(chan reconcile.Request, 1)
	initialFailures := promtest.ToFloat64(pollFailures)
	var polling sync.WaitGroup
	polling.Go(func() {
		(&Reconciler{Store: store}).pollHolds(ctx, func(request reconcile.Request) { requests <- request })
	})
	testenv.WaitUntil(t, func() error {
		if promtest.ToFloat64(pollFailures) < initialFailures+2 {
			return errors.New("expected two failed polls to be counted")
		}
		return nil
	})
	_, err = database.Exec(`ALTER TABLE hidden_holds RENAME TO holds`)
	testutil.RequireNoError(t, err)

	if actual, expected := (<-requests).String(), "sales/"+verdicts[0].Confirmation; actual != expected {
		t.Errorf("enqueued %s, expected %s", actual, expected)
	}
	cancel()
	polling.Wait()
	if strings.Count(log.String(), "no such table: holds") != 1 {
		t.Errorf("expected one log line with the cause, got:\n%s", &log)
	}
}
