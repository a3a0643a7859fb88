package enforcer_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

func TestExhaustedMemoryBudgetReturnsRetryableDenial(t *testing.T) {
	_, denial := enforcer.ReadBody(httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/",
		iotest.ErrReader(memory.ErrBudgetExceeded)), 1<<20)
	if denial == nil || denial.Reason != policy.Unavailable || denial.Status() != http.StatusServiceUnavailable {
		t.Errorf("got %+v, expected Unavailable with status 503", denial)
	}
}
