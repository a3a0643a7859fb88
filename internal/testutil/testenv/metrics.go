package testenv

import (
	"regexp"
	"strconv"
)

// SumMetric returns the sum of the replica's samples of the named metric.
func (m *Manager) SumMetric(name string) (float64, error) {
	text, err := GetBody("http://" + m.Metrics + "/metrics")
	if err != nil {
		return 0, err
	}
	return sumSamples(text, name+`(?:\{.*\})?`)
}

// CountWrites returns the API server's count of write requests for the resources that a manager may change, except
// Leases.
func (c *Cluster) CountWrites() (float64, error) {
	text, err := c.RunKubectl("", "get", "--raw", "/metrics")
	if err != nil {
		return 0, err
	}
	const resources = `(?:tool\w+|agentroles|secrets|events|` +
		`serviceaccounts|roles|rolebindings|\w+webhookconfigurations)`
	const verbs = `(?:POST|PUT|PATCH|APPLY|DELETE)`
	return sumSamples(text, `apiserver_request_total\{.*,resource="`+resources+`".*verb="`+verbs+`".*\}`)
}

// sumSamples adds the values of the lines in text whose series matches the regular expression series.
func sumSamples(text, series string) (sum float64, err error) {
	for _, match := range regexp.MustCompile(`(?m)^`+series+` (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}
