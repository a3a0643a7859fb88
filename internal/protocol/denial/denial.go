// Package denial defines why a call does not run, in the one form that the sidecar and the guard pass around and
// that each protocol encodes.
package denial

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// Denial is the reason that a call does not run, with a message that tells a model what to do next. It is an
// error, so errors.AsType recovers its Reason from any error that wraps it.
type Denial struct {
	Reason  policy.Reason
	Message string
	// Confirmation is the id of the call's hold, and Confirm is who answers that hold.
	Confirmation string
	Confirm      v1alpha1.Confirm
	// CanElicit is true if an MCP client may ask the user to answer that hold.
	CanElicit  bool
	RetryAfter time.Duration
	// Call is the ID of the denial's audit record.
	Call string
	// status, if not 0, overrides the HTTP status that Reason maps to.
	status int
}

// New returns a denial with reason and message.
func New(reason policy.Reason, message string) *Denial {
	return &Denial{Reason: reason, Message: message}
}

// Newf is New with a formatted message.
func Newf(reason policy.Reason, format string, args ...any) *Denial {
	return New(reason, fmt.Sprintf(format, args...))
}

// FromDecision returns the denial of decision, or nil if it allows the call.
func FromDecision(decision *policy.Decision) *Denial {
	if decision.Allowed {
		return nil
	}
	return New(decision.Reason, decision.Message)
}

// FromAdmission returns the ledger's denial of admission, or nil if decision has no Reason.
func FromAdmission(admission *ledgerapi.Admission, decision ledgerapi.AdmissionDecision) *Denial {
	if decision.Reason == "" {
		return nil
	}
	d := New(decision.Reason, admission.FormatMessage(decision))
	d.RetryAfter = decision.RetryAfter
	if decision.Confirmation != "" {
		d.Confirmation = decision.Confirmation
		d.Confirm = admission.Confirm
	}
	return d
}

// FromMemoryError denies a request for which the memory budget returned err.
func FromMemoryError(err error) *Denial {
	return Newf(policy.Unavailable, "The request was not run, because %v.", err)
}

// Error returns Message.
func (d *Denial) Error() string { return d.Message }

// Status returns the HTTP status code of the denial.
func (d *Denial) Status() int {
	if d.status != 0 {
		return d.status
	}
	switch d.Reason {
	case policy.Unauthenticated:
		return http.StatusUnauthorized
	case policy.InvalidArguments:
		return http.StatusBadRequest
	case policy.RateLimited:
		return http.StatusTooManyRequests
	case policy.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusForbidden
}

// WithStatus sets the denial's HTTP status code, and returns the denial.
func (d *Denial) WithStatus(status int) *Denial {
	d.status = status
	return d
}

// WriteProblem writes the denial to w as RFC 9457 problem details.
func (d *Denial) WriteProblem(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if d.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(d.RetryAfter.Seconds()))))
	}
	w.WriteHeader(d.Status())
	_ = json.NewEncoder(w).Encode(struct {
		Title        string           `json:"title"`
		Status       int              `json:"status"`
		Detail       string           `json:"detail"`
		Reason       policy.Reason    `json:"reason"`
		Confirmation string           `json:"confirmation,omitzero"`
		Confirm      v1alpha1.Confirm `json:"confirm,omitzero"`
		Call         string           `json:"call,omitzero"`
		// Error is for clients such as Stripe's, which treat a body without it as a success whatever the status.
		Error map[string]string `json:"error"`
	}{
		Title:        http.StatusText(d.Status()),
		Status:       d.Status(),
		Detail:       d.Message,
		Reason:       d.Reason,
		Confirmation: d.Confirmation,
		Confirm:      d.Confirm,
		Call:         d.Call,
		Error:        map[string]string{"code": string(d.Reason), "message": d.Message},
	})
}
