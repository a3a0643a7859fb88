package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxErrorTextBytes bounds the plain text of an HTTP error that is passed on.
const maxErrorTextBytes = 1024

func newStatusError(httpResponse *http.Response) *mcp.StatusError {
	retryAfter := httpclient.ParseRetryAfter(httpResponse.Header)
	return &mcp.StatusError{Status: httpResponse.StatusCode, RetryAfter: retryAfter}
}

// newRejectionDenial returns the denial of a request that the server did not run because of err.
func newRejectionDenial(server string, err error) *enforcer.Denial {
	denied := denial.Newf(policy.Unavailable, "The request was not run on the server %s: %.400s.", server, err)
	status, ok := errors.AsType[*mcp.StatusError](err)
	if !ok {
		return denied
	}
	denied.RetryAfter = status.RetryAfter
	if status.Status == http.StatusTooManyRequests {
		delay := "later"
		if status.RetryAfter > 0 {
			delay = fmt.Sprintf("in %.0f seconds", math.Ceil(status.RetryAfter.Seconds()))
		}
		denied.Reason = policy.RateLimited
		denied.Message = fmt.Sprintf("The request was not run, because the server %s limits the rate of requests. "+
			"Try again %s.", server, delay)
	}
	return denied
}

// recordNotExecuted records that the server did not run the request because of err, and returns the denial.
func (c *upstreamCall) recordNotExecuted(err error) *enforcer.Denial {
	c.unregisterRequest(true)
	return c.grant.recordRejection(newRejectionDenial(c.access.server.Name, err))
}

// relayError relays an HTTP error in session, which may be nil. Statuses 400, 404 and 405 are part of the protocol:
// clients start a new session, try another version, or proceed without a stream. On any other status they fail or
// try to log in.
func (c *upstreamCall) relayError(httpResponse *http.Response, session *upstreamSession) *response {
	body, _ := c.readBody(httpResponse)
	message, _ := mcp.FindResponse(body)
	statusErr := newStatusError(httpResponse)
	status := statusErr.Status
	code, _ := message.DecodeError()
	isSessionGone := status == http.StatusNotFound && session != nil && session.id != "" && !session.isHidden
	switch {
	case isCredentialRejected(status) && c.grant.onCredentialRejected != nil:
		return c.grant.onCredentialRejected(c.ctx)
	case c.request.httpMethod != http.MethodPost:
		return c.relaySessionError(httpResponse, message, body)
	case c.grant.subscription != nil && code == mcp.CodeMethodNotFound:
		c.needsLocalStream = true
		return &response{}
	case status == http.StatusTooManyRequests:
		return c.request.buildDenialResponse(c.recordNotExecuted(statusErr))
	case isCredentialRejected(status):
		return c.request.buildDenialResponse(c.recordNotExecuted(c.newCredentialError(status)))
	case c.grant.call != nil && (isSessionGone || isPreconditionError(status, code)):
		if denied := c.recordNotExecuted(statusErr); message.Error == nil {
			return c.request.buildErrorResponse(status, mcp.CodeDenied, denied)
		}
	}
	switch {
	case message.Error != nil && isProtocolStatus(status):
		return newMessageResponse(status, c.filter.filterResponse(message))
	case message.Error != nil && c.request.IsRequest():
		return newMessageResponse(http.StatusOK, c.filter.filterResponse(message))
	case isProtocolStatus(status) && c.grant.call == nil:
		return c.buildTextResponse(httpResponse, body)
	}
	return c.recordFailure(statusErr)
}

// relaySessionError is relayError for a GET or a DELETE. A call that the GET resumes has run, so it is not refunded.
func (c *upstreamCall) relaySessionError(httpResponse *http.Response, message mcp.Message, body []byte) *response {
	request, status := c.request, httpResponse.StatusCode
	isGet := request.httpMethod == http.MethodGet
	switch {
	case isGet && isProtocolStatus(status) && !request.isEstablished():
		return c.rejectDeprecatedTransport()
	case isGet && status == http.StatusMethodNotAllowed && !request.IsRequest():
		c.needsLocalStream = true
		return &response{}
	case message.Error != nil && isProtocolStatus(status):
		return newMessageResponse(status, c.filter.filterResponse(message))
	case isCredentialRejected(status):
		return c.recordFailure(c.newCredentialError(status))
	case status < http.StatusBadRequest:
		return c.recordFailure(newStatusError(httpResponse))
	case c.grant.call != nil:
		_ = c.grant.call.Fail(newStatusError(httpResponse))
	}
	return c.buildTextResponse(httpResponse, body)
}

func (c *upstreamCall) newCredentialError(status int) error {
	return fmt.Errorf("the server did not accept the credential of the permission %s (HTTP %d)",
		c.grant.upstream.Permission, status)
}

func isProtocolStatus(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusMethodNotAllowed
}

// isPreconditionError reports whether status and code are those of a check that precedes the request's method.
func isPreconditionError(status, code int) bool {
	return status == http.StatusBadRequest &&
		(code == mcp.CodeHeaderMismatch || code == mcp.CodeMissingCapability || code == mcp.CodeUnsupportedVersion)
}

func (c *upstreamCall) buildTextResponse(httpResponse *http.Response, body []byte) *response {
	header := http.Header{}
	copyHeader(header, httpResponse.Header, "Allow")
	copyHeader(header, httpResponse.Header, "Retry-After")
	status := httpResponse.StatusCode
	return &response{status: status, text: c.buildErrorText(status, body), header: header}
}

func isCredentialRejected(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

// buildErrorText returns body only if it cannot be a message or part of a result, and otherwise the status text.
func (c *upstreamCall) buildErrorText(status int, body []byte) string {
	text := http.StatusText(status)
	if len(body) > 0 && len(body) <= maxErrorTextBytes && !bytes.ContainsAny(body, "{<") && c.grant.origin.Tool == "" {
		text = string(body)
	}
	if c.request.Method == "initialize" && c.request.session == "" && status != http.StatusBadRequest {
		text = strings.TrimSpace(text) + "\nThe server takes no POST at the ToolServer's url. " +
			deprecatedTransportMessage
	}
	return text
}

// handleRelayError ends a request that failed with err before the server's response.
func (c *upstreamCall) handleRelayError(err error) *response {
	if _, ok := errors.AsType[*handshakeError](err); ok && c.request.httpMethod == http.MethodPost {
		return c.request.buildDenialResponse(c.recordNotExecuted(err))
	}
	if cause := context.Cause(c.ctx); cause != nil {
		err = cause
	}
	_, aborted := errors.AsType[*abortError](err)
	disconnected := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	interrupted := !aborted && (disconnected || errors.Is(err, context.Canceled))
	switch {
	case errors.Is(err, errDeprecatedTransport) && !c.request.IsRequest():
		return c.rejectDeprecatedTransport()
	case c.isStreaming && c.request.isLongLived() &&
		(!c.request.IsRequest() || interrupted || errors.Is(err, errClosing)):
		return &response{} // A long-lived stream ends without an error, and its client reconnects.
	case interrupted && c.isStreaming && c.suspendCall():
		return &response{}
	case disconnected:
		return c.recordFailure(mcp.ErrNoResponse)
	}
	return c.recordFailure(err)
}

func (c *upstreamCall) rejectDeprecatedTransport() *response {
	rejection := c.access.rejectMalformedRequest(
		c.request, http.StatusMethodNotAllowed, mcp.CodeInvalidRequest, deprecatedTransportMessage)
	rejection.header = allowPost
	return rejection
}
