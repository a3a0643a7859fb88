package feed

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	connectedSidecars = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "toolremit_feed_sidecars",
		Help: "Sidecars connected to this replica.",
	})
	confirmedTimestamp = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "toolremit_feed_confirmed_timestamp_seconds",
		Help: "When this replica last found its policy to be the same as the API server's.",
	})
	snapshotBuilds = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
		Name: "toolremit_feed_snapshots_total",
		Help: "Snapshots built, each for all the pods of one agent.",
	})
	rejectedStreams = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "toolremit_feed_refusals_total",
		Help: "Streams refused, by HTTP status.",
	}, []string{"code"})
)
