// Package export delivers audit records and hold notifications to receivers outside the cluster.
package export

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/backoff"
)

const (
	pollInterval  = 500 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// Receiver is a destination of exported records.
type Receiver interface {
	// Deliver returns a nil error only once the receiver has accepted the request. rejectedCount is
	// the number of entries that it discarded nonetheless, and that must not be sent again.
	Deliver(ctx context.Context, entries []store.ExportEntry) (rejectedCount int, err error)
}

// Exporter runs deliveries. Their progress is in the ledger, so they resume after any outage, on any replica.
type Exporter struct {
	outbox   *store.Outbox
	backlog  *prometheus.GaugeVec
	failures *prometheus.CounterVec
	rejected *prometheus.CounterVec
}

// NewExporter returns an Exporter of outbox. The registerer may be nil.
func NewExporter(outbox *store.Outbox, registerer prometheus.Registerer) *Exporter {
	factory := promauto.With(registerer)
	return &Exporter{
		outbox: outbox,
		backlog: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "toolremit_ledger_export_backlog_records", Help: "Records that an export has yet to deliver."},
			[]string{"export"}),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "toolremit_ledger_delivery_failures_total",
			Help: "Failed attempts to export records or to announce a hold."}, []string{"to"}),
		rejected: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "toolremit_ledger_export_rejected_records_total",
			Help: "Records that a receiver discarded, or accepted only without their arguments and results.",
		}, []string{"export"}),
	}
}

// Export delivers every record to a receiver until ctx ends.
func (e *Exporter) Export(ctx context.Context, name string, receiver Receiver) {
	sender := batchSender{name: name, receiver: receiver, rejected: e.rejected.WithLabelValues(name)}
	e.runJob(ctx, job{
		name: name,
		listBacklogs: func() (store.Backlogs, error) {
			backlogs, err := e.outbox.CountUnexportedRecords(ctx, name)
			if err == nil {
				var total int64
				for _, records := range backlogs {
					total += records
				}
				e.backlog.WithLabelValues(name).Set(float64(total))
			}
			return backlogs, err
		},
		deliver: func(chain int64) error {
			return e.outbox.ExportNextBatch(ctx, name, chain, func(entries []store.ExportEntry) (int, error) {
				return sender.sendBatch(ctx, entries)
			})
		},
	})
}

// NotifyHolds sends webhook a notification for each new Approver hold until ctx ends.
func (e *Exporter) NotifyHolds(ctx context.Context, webhook *Webhook) {
	e.runJob(ctx, job{
		name:         "webhook",
		listBacklogs: func() (store.Backlogs, error) { return e.outbox.CountUnnotifiedHolds(ctx) },
		deliver: func(chain int64) error {
			return e.outbox.NotifyNextHold(ctx, chain, func(hold *store.Hold) error {
				return webhook.sendNotification(ctx, hold)
			})
		},
	})
}

// job is a kind of delivery, which one replica does at a time.
type job struct {
	name         string
	listBacklogs func() (store.Backlogs, error)
	deliver      func(chain int64) error
}

// runJob calls runRound until ctx ends: without delay while there is work, and with exponential backoff while it
// fails.
func (e *Exporter) runJob(ctx context.Context, j job) {
	failures := e.failures.WithLabelValues(j.name)
	failedAt := map[int64]time.Time{}
	retries := backoff.Backoff{Initial: pollInterval, Maximum: maxRetryDelay}
	for {
		delivered, err := e.runRound(ctx, j, failedAt)
		delay := pollInterval
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			failures.Inc()
			slog.Warn("a delivery failed, and will be tried again", "to", j.name, "error", err)
			delay = retries.NextDelay()
			if statusErr, ok := errors.AsType[*statusError](err); ok {
				delay = max(delay, statusErr.retryAfter)
			}
		case delivered:
			retries.Reset()
			continue
		}
		if backoff.Sleep(ctx, delay) != nil {
			return
		}
	}
}

// runRound makes one delivery for each tenant that has a backlog.
func (e *Exporter) runRound(ctx context.Context, j job, failedAt map[int64]time.Time) (delivered bool, err error) {
	backlogs, err := j.listBacklogs()
	if err != nil {
		return false, err
	}
	// A tenant whose delivery failed is temporarily deprioritized: the receiver may reject only its records, and
	// each failure delays the whole job.
	maps.DeleteFunc(failedAt, func(_ int64, at time.Time) bool { return time.Since(at) > 2*maxRetryDelay })
	others := maps.Clone(backlogs)
	maps.DeleteFunc(others, func(chain, _ int64) bool { return !failedAt[chain].IsZero() })
	if len(others) > 0 {
		backlogs = others
	}
	for chain := range backlogs {
		if claimed, err := e.outbox.ClaimJob(ctx, j.name); !claimed || err != nil {
			return false, err
		}
		delete(failedAt, chain)
		if err := j.deliver(chain); err != nil {
			failedAt[chain] = time.Now()
			return false, err
		}
	}
	return len(backlogs) > 0, nil
}
