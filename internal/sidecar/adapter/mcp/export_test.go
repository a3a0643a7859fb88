package mcp

import (
	"testing"
	"time"
)

// ShortenResumeTimeout sets resumeTimeout to 1s until t ends. The test must not run in parallel.
func ShortenResumeTimeout(t *testing.T) {
	original := resumeTimeout
	resumeTimeout = time.Second
	t.Cleanup(func() { resumeTimeout = original })
}
