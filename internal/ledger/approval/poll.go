package approval

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"toolremit.dev/toolremit/internal/ledger/store"
)

const (
	pollInterval = 250 * time.Millisecond
	// pollTimeout keeps a connection that never responds from ending the polling.
	pollTimeout = 10 * time.Second
	// pollLogInterval is the minimum time between two log lines about failed polls.
	pollLogInterval = 30 * time.Second
)

var pollFailures = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
	Name: "toolremit_ledger_approval_poll_failures_total",
	Help: "Failed attempts to list the holds whose ToolApprovals need creating or updating.",
})

// pollHolds enqueues each change of a hold once. It queries the database because any replica may have made the change.
func (r *Reconciler) pollHolds(ctx context.Context, enqueue func(reconcile.Request)) {
	var queued map[store.HoldChange]bool
	logLimiter := rate.Sometimes{Interval: pollLogInterval}
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		pollContext, cancel := context.WithTimeout(ctx, pollTimeout)
		changes, err := r.Store.Outbox.ListUnpublishedHolds(pollContext)
		cancel()
		if err != nil {
			if ctx.Err() == nil {
				logLimiter.Do(func() { slog.Error("listing holds for ToolApprovals failed; retrying", "error", err) })
				pollFailures.Inc()
			}
			continue
		}
		current := map[store.HoldChange]bool{}
		for _, change := range changes {
			current[change] = true
			if !queued[change] {
				enqueue(reconcile.Request{Namespace: change.Namespace, Name: change.ID})
			}
		}
		queued = current
	}
}
