package enforcer

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	callsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "toolremit_calls_total", Help: "Calls decided, by server, decision and reason.",
	}, []string{"server", "decision", "reason"})
	callSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "toolremit_call_duration_seconds", Help: "Time from the arrival of an allowed call to its result.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
	}, []string{"server", "outcome"})
	waitingCalls = promauto.NewGauge(prometheus.GaugeOpts{
		Name: "toolremit_waiting_calls", Help: "Requests that stay open until their holds are answered.",
	})
	waitsRefused = promauto.NewCounter(prometheus.CounterOpts{
		Name: "toolremit_waits_refused_total", Help: "Held calls that were answered at once, because too many wait.",
	})
	auditFailures = promauto.NewCounter(prometheus.CounterOpts{
		Name: "toolremit_audit_failures_total", Help: "Audit records that could not be kept.",
	})
)
