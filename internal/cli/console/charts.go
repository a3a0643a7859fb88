package console

import (
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
)

// periods maps each chart period to its duration and bucket width.
var periods = map[string]struct{ span, step time.Duration }{
	"1h":  {span: time.Hour, step: time.Minute},
	"24h": {span: 24 * time.Hour, step: 30 * time.Minute},
	"7d":  {span: 7 * 24 * time.Hour, step: 3 * time.Hour},
	"30d": {span: 30 * 24 * time.Hour, step: 12 * time.Hour},
}

// parsePeriod returns a filter whose buckets start on multiples of step, and whose last bucket contains now.
func (c *Console) parsePeriod(r *http.Request) (filter store.Filter, step time.Duration, err error) {
	period, known := periods[r.URL.Query().Get("period")]
	if !known {
		return filter, 0, newStatusError(http.StatusBadRequest, "the period must be 1h, 24h, 7d or 30d")
	}
	filter, err = c.parseFilter(r)
	filter.Until = time.Now().Truncate(period.step).Add(period.step)
	filter.Since = filter.Until.Add(-period.span)
	return filter, period.step, err
}

type countsResponse struct {
	Buckets []store.Bucket `json:"buckets"`
	StepMs  int64          `json:"stepMs"`
}

func (c *Console) getCounts(r *http.Request) (any, error) {
	filter, step, err := c.parsePeriod(r)
	if err != nil {
		return nil, err
	}
	buckets, err := c.config.AuditClient.CountCalls(r.Context(), filter, step)
	return countsResponse{Buckets: buckets, StepMs: step.Milliseconds()}, err
}
