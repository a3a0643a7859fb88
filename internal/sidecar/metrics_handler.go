package sidecar

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// newMetricsHandler serves the metrics of source. Any pod can reach the metrics port, so a request that
// arrives at a non-loopback address gets no "server" label, unless podconfig.EnvMetricsServerLabels is set.
func newMetricsHandler(source prometheus.Gatherer) http.Handler {
	options := promhttp.HandlerOpts{DisableCompression: true}
	labelled := promhttp.HandlerFor(source, options)
	if os.Getenv(podconfig.EnvMetricsServerLabels) == "true" {
		return labelled
	}
	aggregated := promhttp.HandlerFor(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := source.Gather()
		for _, family := range families {
			family.Metric = sumWithoutLabel(family.Metric, "server")
		}
		return families, err
	}), options)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && local.IP.IsLoopback() {
			labelled.ServeHTTP(w, r)
		} else {
			aggregated.ServeHTTP(w, r)
		}
	})
}

// sumWithoutLabel merges the series of one family that differ only in labelName.
func sumWithoutLabel(series []*dto.Metric, labelName string) (sums []*dto.Metric) {
	sumByLabels := map[string]*dto.Metric{}
	for _, metric := range series {
		// The collector owns the slice of labels.
		metric.Label = slices.DeleteFunc(slices.Clone(metric.Label), func(label *dto.LabelPair) bool {
			return label.GetName() == labelName
		})
		key := fmt.Sprint(metric.Label)
		if sum, found := sumByLabels[key]; found {
			addSeries(sum, metric)
		} else {
			sumByLabels[key] = metric
			sums = append(sums, metric)
		}
	}
	return sums
}

func addSeries(sum, metric *dto.Metric) {
	switch {
	case sum.Counter != nil:
		*sum.Counter.Value += metric.Counter.GetValue()
	case sum.Gauge != nil:
		*sum.Gauge.Value += metric.Gauge.GetValue()
	case sum.Histogram != nil:
		*sum.Histogram.SampleCount += metric.Histogram.GetSampleCount()
		*sum.Histogram.SampleSum += metric.Histogram.GetSampleSum()
		for i, bucket := range metric.Histogram.Bucket {
			*sum.Histogram.Bucket[i].CumulativeCount += bucket.GetCumulativeCount()
		}
	}
}
