package server

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

type metrics struct {
	requests  *prometheus.HistogramVec
	shipped   prometheus.Counter
	decisions *prometheus.CounterVec
	// logLimiter keeps a failing database from flooding the log.
	logLimiter rate.Sometimes
}

func newMetrics(config Config) *metrics {
	factory := promauto.With(config.Metrics)
	if config.Metrics != nil {
		config.Metrics.MustRegister(usageCollector{config.Store.Maintenance})
	}
	return &metrics{
		logLimiter: rate.Sometimes{Interval: 5 * time.Second},
		requests: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "toolremit_ledger_request_duration_seconds",
			Help:    "How long requests take, by path and status code.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 8),
		}, []string{"path", "code"}),
		shipped: factory.NewCounter(prometheus.CounterOpts{
			Name: "toolremit_ledger_shipped_records_total", Help: "Records received from sidecars in batches.",
		}),
		decisions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "toolremit_ledger_rulings_total",
			Help: "Calls that the ledger decided, by Admitted or the reason of the denial.",
		}, []string{"ruling"}),
	}
}

func (m *metrics) countDecisions(response ledgerapi.AdmitResponse) {
	for _, decision := range response.Decisions {
		m.decisions.WithLabelValues(cmp.Or(string(decision.Reason), "Admitted")).Inc()
	}
}

// usageCollector reads the database at each scrape, so every replica reports equal values. The label is not
// called namespace, which Prometheus sets to the ledger's own namespace.
type usageCollector struct{ database *store.Maintenance }

var (
	byNamespace = []string{"agent_namespace"}
	recordsDesc = prometheus.NewDesc("toolremit_ledger_records", "Records kept.", byNamespace, nil)
	bytesDesc   = prometheus.NewDesc("toolremit_ledger_used_bytes", "Bytes that count against the quota.",
		byNamespace, nil)
	holdsDesc = prometheus.NewDesc("toolremit_ledger_pending_holds", "Calls that wait for confirmation.",
		byNamespace, nil)
	vanishedDesc = prometheus.NewDesc("toolremit_ledger_vanished_sidecars",
		"Sidecars that went silent without closing their spools.", byNamespace, nil)
	quotaDesc = prometheus.NewDesc("toolremit_ledger_quota_bytes",
		"The quota of each namespace, which falls as the ledger fills.", nil, nil)
	sizeDesc     = prometheus.NewDesc("toolremit_ledger_size_bytes", "Total size of all namespaces.", nil, nil)
	capacityDesc = prometheus.NewDesc("toolremit_ledger_capacity_bytes", "Capacity of the whole ledger.", nil,
		nil)
	upDesc = prometheus.NewDesc("toolremit_ledger_database_up", "1 if the database answers.", nil, nil)
)

func (usageCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		recordsDesc, bytesDesc, holdsDesc, vanishedDesc, quotaDesc, sizeDesc, capacityDesc, upDesc,
	} {
		out <- desc
	}
}

func (u usageCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	usage, err := u.database.MeasureUsage(ctx)
	if err != nil {
		gauge(upDesc, 0)
		return
	}
	gauge(upDesc, 1)
	gauge(quotaDesc, usage.Quota)
	gauge(sizeDesc, usage.Size)
	gauge(capacityDesc, usage.Capacity)
	for namespace, used := range usage.Namespaces {
		gauge(recordsDesc, used.Records, namespace)
		gauge(bytesDesc, used.Bytes, namespace)
		gauge(holdsDesc, used.PendingHolds, namespace)
		gauge(vanishedDesc, used.VanishedSidecars, namespace)
	}
}
