package llm

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

var errTooLarge = fmt.Errorf("the response is larger than %d MiB", provider.MaxBodyBytes>>20)

func newDenialError(d *denial.Denial) *provider.Error {
	return &provider.Error{
		Status: d.Status(), Reason: d.Reason, Message: d.Message, RetryAfter: d.RetryAfter,
		Retryable: d.Reason == policy.Unavailable || d.Reason == policy.RateLimited,
	}
}

// newUncheckableError blocks a response that may contain a call in an unknown format. It is not retryable, because
// a retry would be billed and fail in the same way.
func newUncheckableError(cause error) *provider.Error {
	return &provider.Error{
		Status: http.StatusBadGateway, Reason: policy.Unavailable,
		Message: fmt.Sprintf("The provider's response was blocked, because it cannot be checked: %v.", cause),
	}
}

func newMalformedDenial(cause error) error {
	denied := denial.Newf(policy.InvalidArguments, "The request cannot be checked: %v.", cause)
	if errors.Is(cause, jsontree.ErrTooManyValues) {
		return denied.WithStatus(http.StatusRequestEntityTooLarge)
	}
	return denied
}

// convertError treats an error that is not a provider.Error as a response that cannot be checked.
func convertError(err error) *provider.Error {
	if converted, ok := errors.AsType[*provider.Error](err); ok {
		return converted
	}
	return newUncheckableError(err)
}

// writeError sends err as the HTTP response.
func writeError(w http.ResponseWriter, service *provider.Service, err *provider.Error) {
	header := w.Header()
	header.Set("Content-Type", "application/json")
	body := err.Body
	if err.Header != nil {
		copyResponseHeader(header, err.Header)
		header["Content-Type"] = err.Header["Content-Type"]
	} else {
		header.Set("X-Should-Retry", strconv.FormatBool(err.Retryable))
		if err.RetryAfter > 0 {
			header.Set("Retry-After", strconv.Itoa(int(math.Ceil(err.RetryAfter.Seconds()))))
		}
		body = service.FormatError(err).Bytes()
	}
	w.WriteHeader(err.Status)
	_, _ = w.Write(body)
}
