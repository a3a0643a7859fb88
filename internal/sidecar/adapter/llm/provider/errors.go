package provider

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/textutil"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// Error ends a turn with an error in the provider's format, which the agent's SDK can raise.
type Error struct {
	Status     int
	Reason     policy.Reason
	Message    string
	Retryable  bool
	RetryAfter time.Duration
	// Code is an error code of the provider, from which its SDKs select how to recover.
	Code string

	// Header and Body, or Event, are set when the error is the provider's own, which is relayed.
	Header http.Header
	Body   []byte
	Event  *jsontree.Node
}

func (e *Error) Error() string { return e.Message }

// NewDetail returns the object that Anthropic and OpenAI both send as the member "error".
func (e *Error) NewDetail() *jsontree.Node {
	return jsontree.NewObject("type", e.getType(), "message", "Toolremit: "+e.Message, "code", string(e.Reason))
}

func (e *Error) getType() string {
	switch {
	case e.Status == http.StatusUnauthorized:
		return "authentication_error"
	case e.Status == http.StatusForbidden:
		return "permission_error"
	case e.Status == http.StatusNotFound:
		return "not_found_error"
	case e.Status == http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case e.Status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case e.Status >= http.StatusInternalServerError:
		return "api_error"
	}
	return "invalid_request_error"
}

// ErrStreamTruncated is the error for a stream that stops before its response has ended.
var ErrStreamTruncated = &Error{
	Status: http.StatusBadGateway, Reason: policy.Unavailable, Retryable: true,
	Message: "The provider's stream ended before its reply was whole.",
}

// NewEventError wraps an error event of the provider's stream.
func NewEventError(event *jsontree.Node) error {
	return &Error{Message: "the provider sent an error event", Event: event}
}

// NewBodyError returns the error for a body with status 200 that lacks its payload. It is the provider's own error,
// if body is one, and otherwise has message.
func NewBodyError(body *jsontree.Node, message string) error {
	if body.Get("error") == nil && body.Get("object").Text() != "error" {
		return errors.New(message)
	}
	// Only these members are relayed, since no other was checked.
	body.FilterChildren(func(member *jsontree.Node) bool {
		return !member.HasKind('[') && !member.HasKind('{') || member.Name() == "error"
	})
	return &Error{
		Status: http.StatusOK, Message: "the provider sent an error with status 200",
		Header: http.Header{"Content-Type": {"application/json"}}, Body: body.Bytes(),
	}
}

// NewUnknownTypeError returns the error for a block, item or event that cannot be checked.
func NewUnknownTypeError(subject, name string) error {
	return fmt.Errorf("%s has the unknown type %q", subject, TruncateName(name))
}

// ToolDenial is the error for a request that may not be sent because of Tool, which the record names. For any other
// cause the error is a denial.Denial, and the record names the request's method and path.
type ToolDenial struct{ Tool, Message string }

func (d *ToolDenial) Error() string { return d.Message }

// NewUnsupportedDenial denies a request that uses feature.
func NewUnsupportedDenial(feature string) error {
	return denial.Newf(policy.ToolNotAllowed,
		"%s is not available through Toolremit, because tools could be used unchecked.", feature)
}

// NewEndpointDenial denies a request that uses feature, which only a grant of endpoint allows.
func NewEndpointDenial(feature string, endpoint v1alpha1.Endpoint) error {
	return denial.Newf(policy.ToolNotAllowed,
		"%s is not available through Toolremit unless a ToolPermission lists %s in spec.endpoints.", feature, endpoint)
}

// TruncateName truncates a name from the agent or the model, for use in a message.
func TruncateName(text string) string {
	return textutil.Truncate(text, 256)
}
