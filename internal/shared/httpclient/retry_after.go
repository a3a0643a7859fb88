package httpclient

import (
	"net/http"
	"strconv"
	"time"
)

// ParseRetryAfter returns the delay in a response's Retry-After header, or 0 if it has no valid one. A date is
// relative to the response's Date header, so that the server's clock need not agree with the local one.
func ParseRetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0 && seconds < 1<<32 {
		return time.Duration(seconds * float64(time.Second))
	}
	retryAt, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(retryAt.Sub(now), 0)
}
