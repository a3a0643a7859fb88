package console

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	// maxBodyBytes fits a reason of the maximum length in which every character is escaped.
	maxBodyBytes = 16 << 10
	// requestTimeout exceeds the time that the audit client waits for the ledger to apply an approval.
	requestTimeout = time.Minute
)

// endpoint returns a value to encode as JSON. Every string in it must already be escaped for display.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	var body []byte
	value, err := e(r)
	if err == nil {
		body, err = json.Marshal(value)
	}
	if err != nil {
		http.Error(w, textutil.EscapeBlock(err.Error()), getHTTPStatus(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// statusError is an error with an HTTP status.
type statusError struct {
	error
	status int
}

func newStatusError(status int, format string, args ...any) error {
	return statusError{error: fmt.Errorf(format, args...), status: status}
}

func getHTTPStatus(err error) int {
	if statusErr, ok := errors.AsType[statusError](err); ok {
		return statusErr.status
	}
	switch {
	case errors.Is(err, store.ErrMalformed):
		return http.StatusBadRequest
	case errors.Is(err, store.ErrNotPending):
		return http.StatusConflict
	case apierrors.IsForbidden(err):
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}
