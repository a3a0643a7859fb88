package sidecar

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

func TestMetricsNameNoServerToThePodNetwork(t *testing.T) {
	registry := prometheus.NewRegistry()
	calls := promauto.With(registry).
		NewCounterVec(prometheus.CounterOpts{Name: "calls"}, []string{"server", "decision"})
	durations := promauto.With(registry).NewHistogramVec(
		prometheus.HistogramOpts{Name: "seconds", Buckets: []float64{1}}, []string{"server"})
	calls.WithLabelValues("crm", "allow").Add(2)
	calls.WithLabelValues("payroll", "allow").Add(3)
	calls.WithLabelValues("payroll", "deny").Add(1)
	durations.WithLabelValues("crm").Observe(0.5)
	durations.WithLabelValues("payroll").Observe(2)
	scrapeSeries := func(localAddress string) []string {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(localAddress)})
		recorder := httptest.NewRecorder()
		newMetricsHandler(registry).ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		lines := strings.Split(strings.TrimSpace(recorder.Body.String()), "\n")
		return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "#") })
	}

	expected := []string{
		`calls{decision="allow"} 5`, `calls{decision="deny"} 1`,
		`seconds_bucket{le="1"} 1`, `seconds_bucket{le="+Inf"} 2`, `seconds_sum 2.5`, `seconds_count 2`,
	}
	// The second scrape shows that the first did not modify the collectors.
	for range 2 {
		if diff := cmp.Diff(expected, scrapeSeries("192.0.2.1")); diff != "" {
			t.Errorf("series at the pod's address (-expected +actual):\n%s", diff)
		}
	}
	const labelled = `calls{decision="allow",server="crm"} 2`
	if actual := scrapeSeries("127.0.0.1")[0]; actual != labelled {
		t.Errorf("on loopback: got %s, expected %s", actual, labelled)
	}
	t.Setenv(podconfig.EnvMetricsServerLabels, "true")
	if actual := scrapeSeries("192.0.2.1")[0]; actual != labelled {
		t.Errorf("with %s: got %s, expected %s", podconfig.EnvMetricsServerLabels, actual, labelled)
	}
}
