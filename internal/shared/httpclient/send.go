package httpclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/shared/contentcoding"
)

// ErrTimeout is returned for a Request that exceeds its Timeout.
var ErrTimeout = errors.New("the call exceeded the server's timeout")

// Request is a request to a tool server.
type Request struct {
	Method string
	URL    *url.URL
	// Header must not be nil. Send modifies it.
	Header http.Header
	Body   []byte
	// BodyStream, if not nil, replaces Body. It is read on another goroutine, possibly after Send has returned,
	// and a read error aborts the request. Such a request is never retried.
	BodyStream io.Reader
	// BodyStreamLength is the exact length of BodyStream, or -1 if that is unknown.
	BodyStreamLength int64
	// Signer is nil for a request without a credential.
	Signer   Signer
	CABundle string

	// Timeout bounds the request and its complete response.
	Timeout time.Duration
	// Stream disables Timeout once the response headers have arrived. The response may then stay open and idle.
	Stream bool
	// ResetTimeoutOnRead restarts Timeout after each read of the response.
	ResetTimeoutOnRead bool
	// DisableRetry is true if the request modifies state, whatever its method is, and so must not be retried.
	DisableRetry bool
	// Watcher may be nil.
	Watcher Watcher
}

// Watcher can cancel a request. It is not called for a direct call that completes within contextWatchDelay.
type Watcher interface {
	// WatchRequest may call cancel until stop is called.
	WatchRequest(cancel context.CancelCauseFunc) (stop func())
}

// Send sends request, follows no redirect, and decodes a compressed response. The response does not refer to
// the request.
func Send(ctx context.Context, request *Request) (*http.Response, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, notSentError{err}
	}
	if request.Signer != nil {
		if err := request.Signer.Sign(request); err != nil {
			return nil, notSentError{fmt.Errorf("cannot sign the request: %w", err)}
		}
	}
	body := &responseBody{
		parent:              ctx,
		watcher:             request.Watcher,
		startTime:           time.Now(),
		timeout:             request.Timeout,
		resetsTimeoutOnRead: request.ResetTimeoutOnRead && !request.Stream,
	}
	if request.Stream || request.ResetTimeoutOnRead {
		body.getContext()
	}
	response, sent, err := body.sendDirect(request)
	if !sent {
		response, err = body.sendByTransport(request) //nolint:bodyclose // It becomes body.source.
	}
	if err != nil {
		defer body.Close()
		if !body.connected.Load() {
			return nil, notSentError{body.getErrorCause(err)}
		}
		return nil, body.getErrorCause(err)
	}
	if request.Stream {
		body.deadline.Stop()
	}
	body.source = response.Body
	body.fullyRead = response.Body == http.NoBody
	response.Body = body
	if err := contentcoding.DecodeResponse(ctx, response); err != nil {
		return nil, err
	}
	response.Request = nil
	return response, nil
}

func (b *responseBody) sendByTransport(original *Request) (*http.Response, error) {
	ctx := httptrace.WithClientTrace(b.getContext(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { b.connected.Store(true) },
	})
	request := (&http.Request{Method: original.Method, URL: original.URL, Header: original.Header}).WithContext(ctx)
	if original.BodyStream != nil && original.BodyStreamLength != 0 {
		request.Body = io.NopCloser(original.BodyStream)
		request.ContentLength = original.BodyStreamLength
	} else if body := original.Body; len(body) > 0 {
		// With GetBody, the transport tries again when an idle connection closes before anything is written.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body, _ = request.GetBody()
		request.ContentLength = int64(len(body))
	} else if original.DisableRetry &&
		slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, original.Method) {
		// The transport retries these methods when a connection breaks, unless they have a body that it cannot rewind.
		request.Body = io.NopCloser(bytes.NewReader(nil))
	}
	key := transportKey{caBundle: original.CABundle, bufferSize: getBufferSize(original.Stream)}
	return getTransport(key).RoundTrip(request)
}

// responseBody is the body of a response. It enforces the request's timeout until it is closed.
type responseBody struct {
	source            io.ReadCloser
	fullyRead, closed bool

	parent              context.Context
	watcher             Watcher
	startTime           time.Time
	timeout             time.Duration
	resetsTimeoutOnRead bool
	// These four are nil until getContext is called, which a fast direct call never does.
	ctx         context.Context
	cancel      context.CancelCauseFunc
	deadline    *time.Timer
	stopWatcher func()

	// connection is set for a direct call.
	connection *directConnection
	// connected is set once the request has a connection, and so may have been written.
	connected atomic.Bool
}

// getContext returns a context that ends with b.parent, or after b.timeout.
func (b *responseBody) getContext() context.Context {
	if b.ctx == nil {
		b.ctx, b.cancel = context.WithCancelCause(b.parent)
		b.deadline = time.AfterFunc(b.timeout-time.Since(b.startTime), func() {
			b.cancel(fmt.Errorf("%w of %s", ErrTimeout, b.timeout))
		})
		if b.watcher != nil {
			b.stopWatcher = b.watcher.WatchRequest(b.cancel)
		}
	}
	return b.ctx
}

func (b *responseBody) Read(p []byte) (int, error) {
	if b.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	switch {
	case errors.Is(err, io.EOF):
		b.fullyRead = true
	case err != nil:
		err = b.getErrorCause(err)
	case b.resetsTimeoutOnRead:
		b.deadline.Reset(b.timeout)
	}
	return n, err
}

func (b *responseBody) Close() (err error) {
	if b.closed {
		return nil
	}
	b.closed = true
	if b.connection != nil {
		b.connection.release(b.fullyRead)
	} else if b.source != nil {
		err = b.source.Close()
	}
	if b.ctx != nil {
		b.deadline.Stop()
		b.cancel(nil)
	}
	if b.stopWatcher != nil {
		b.stopWatcher()
	}
	return err
}

// getErrorCause distinguishes a timeout from a cancellation, which both close the connection. Otherwise it
// returns err.
func (b *responseBody) getErrorCause(err error) error {
	if b.ctx != nil && b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	return err
}
