package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// headerFlushDelay is how long a response is buffered so that it can be sent in one write. After that, the
	// client gets the headers and watchCall starts.
	headerFlushDelay = 20 * time.Millisecond
	// drainTimeout is how long a server has to end a stream after its response. Reading to the end keeps
	// the connection for the next call.
	drainTimeout = 50 * time.Millisecond
)

var errDeprecatedTransport = errors.New("the server uses the deprecated HTTP+SSE transport")

// eventSink receives what precedes a server's response. Its methods may be called concurrently.
type eventSink interface {
	setHeader(name string, values []string)
	startStream()
	flushHeaders()
	queueEvent(event sse.Event)
	flush(force bool)
}

// upstreamCall sends one granted request to one server, and returns the filtered response.
type upstreamCall struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	adapter *Adapter
	access  *serverAccess
	request *clientRequest
	grant   *grant
	filter  responseFilter

	body io.ReadCloser
	// lastEventID is the id from which the client can resume the response.
	lastEventID string
	// isRegistered is true while the request is in Adapter.inFlight.
	isRegistered bool
	// isStreaming is true once the client's response is a stream.
	isStreaming bool
	// needsDrain is true if close has yet to read the end of body.
	needsDrain bool
	// needsLocalStream is true if the server does not provide the long-lived stream that the request asks for.
	needsLocalStream bool
}

func newUpstreamCall(
	ctx context.Context, adapter *Adapter, access *serverAccess, request *clientRequest, granted *grant,
) *upstreamCall {
	c := &upstreamCall{adapter: adapter, access: access, request: request, grant: granted}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.filter = responseFilter{ctx: c.ctx, adapter: adapter, access: access, request: request, grant: granted}
	if request.httpMethod == http.MethodGet && request.IsRequest() {
		c.isStreaming, c.lastEventID = true, request.header.Get(mcp.HeaderLastEvent)
	}
	return c
}

func (c *upstreamCall) getTransport() transport { return transport{c.adapter, c.access, c.request} }

// run sends the request, and passes the server's other messages to sink. The response is valid until close.
func (c *upstreamCall) run(sink eventSink) *response {
	request := c.request
	if request.session != "" && request.IsRequest() {
		if !c.registerRequest() {
			return c.recordFailure(errIDInUse)
		}
		defer c.unregisterRequest(false)
	}
	defer c.startFlushTimer(sink).Stop()
	httpResponse, session, err := c.sendRequest() //nolint:bodyclose // The body is stored in c.body, and closed there.
	switch {
	case errors.Is(err, errNoUpstreamSession) && request.httpMethod == http.MethodDelete:
		c.getTransport().endSessions(c.ctx, nil)
		return &response{status: http.StatusNoContent}
	case errors.Is(err, errNoUpstreamSession):
		return &response{status: http.StatusAccepted}
	case err != nil:
		return c.handleRelayError(err)
	}
	c.body = httpResponse.Body
	c.setHeaders(sink, httpResponse, session)
	isSuccess := httpResponse.StatusCode/100 == 2
	if request.httpMethod == http.MethodDelete && (isSuccess || httpResponse.StatusCode == http.StatusNotFound) {
		c.getTransport().endSessions(c.ctx, session)
	}
	switch {
	case !isSuccess:
		return c.relayError(httpResponse, session)
	case !request.IsRequest() && request.httpMethod != http.MethodGet:
		return &response{status: httpResponse.StatusCode}
	case mcp.HasContentType(httpResponse.Header, sse.ContentType):
		return c.relayEvents(sink)
	}
	return c.relayBody(httpResponse)
}

// close releases the connection to the server.
func (c *upstreamCall) close() {
	if c.needsDrain {
		defer time.AfterFunc(drainTimeout, func() { c.cancel(nil) }).Stop()
		_, _ = io.Copy(io.Discard, c.body)
	}
	if c.body != nil {
		_ = c.body.Close()
	}
	c.cancel(nil)
}

// startFlushTimer sends the headers of a slow response, and then watches the call on the timer's goroutine.
func (c *upstreamCall) startFlushTimer(sink eventSink) *time.Timer {
	switch {
	case c.request.httpMethod == http.MethodGet && !c.request.isEstablished():
		// The server's stream may still start with the deprecated transport's event.
		return time.AfterFunc(time.Second, sink.flushHeaders)
	case c.request.isLongLived():
		return time.AfterFunc(headerFlushDelay, sink.flushHeaders)
	}
	access, tool := *c.access, c.grant.origin.Tool
	return time.AfterFunc(headerFlushDelay, func() {
		go sink.flushHeaders()
		watchCall(c.ctx, c.cancel, access, tool, sink)
	})
}

func (c *upstreamCall) sendRequest() (*http.Response, *upstreamSession, error) {
	out := c.request.buildUpstreamRequest(c.grant)
	out.message = c.adapter.withUpstreamID(c.request, out.message)
	if c.grant.call != nil {
		c.grant.call.ReleaseDecodedArguments(c.ctx)
	}
	if c.request.httpMethod == http.MethodDelete && strings.HasPrefix(c.request.session, ownIDPrefix) {
		return nil, nil, errNoUpstreamSession
	}
	return c.getTransport().sendMessage(c.ctx, c.grant.upstream, out)
}

// setHeaders passes on the protocol's headers of a response in session, which may be nil.
func (c *upstreamCall) setHeaders(sink eventSink, httpResponse *http.Response, session *upstreamSession) {
	if c.filter.usesHiddenSession = session != nil && session.isHidden; c.filter.usesHiddenSession {
		return
	}
	sink.setHeader(mcp.HeaderVersion, httpResponse.Header[mcp.HeaderVersion])
	if c.request.Method == "initialize" && httpResponse.StatusCode/100 == 2 {
		sink.setHeader(mcp.HeaderSession, []string{c.adapter.sessions.addClient(c.access, c.request, session)})
	} else if session == nil || session.id != "" {
		sink.setHeader(mcp.HeaderSession, httpResponse.Header[mcp.HeaderSession])
	}
}

// recordFailure records err as the call's result, and returns the response for the model.
func (c *upstreamCall) recordFailure(err error) *response {
	if errors.Is(err, mcp.ErrTooLarge) {
		err = fmt.Errorf("the server sent a message over the limit of %d bytes; ask for less at a time",
			c.access.getMaxMessageBytes())
	}
	return c.request.buildDenialResponse(c.grant.recordFailure(err))
}

// readBody reads a response that is not a stream.
func (c *upstreamCall) readBody(httpResponse *http.Response) ([]byte, error) {
	defer c.unregisterRequest(true)
	cost := c.grant.getResponseCost(c.request.Method)
	return memory.ReadResponse(c.ctx, httpResponse, c.access.getMaxMessageBytes(), cost)
}

// relayBody relays a response that is not a stream. Whatever its id, the response in it can only be meant for
// this request.
func (c *upstreamCall) relayBody(httpResponse *http.Response) *response {
	body, err := c.readBody(httpResponse)
	var message mcp.Message
	if err == nil {
		message, err = mcp.FindResponse(body)
	}
	c.access.refreshCallerIfPolicyChanged()
	switch {
	case err != nil:
		return c.recordFailure(err)
	case !c.request.IsRequest():
		return newMessageResponse(http.StatusOK, c.filter.filterUnmatchedResponse(message))
	}
	return newMessageResponse(http.StatusOK, c.filter.filterResponse(message))
}

// relayEvents relays a stream, up to the response if there is a request.
func (c *upstreamCall) relayEvents(sink eventSink) *response {
	events := sse.NewReader(c.body, c.access.getMaxMessageBytes())
	events.SetBudget(c.ctx, c.grant.getResponseCost(c.request.Method))
	c.isStreaming = true
	sink.startStream()
	for force := false; ; {
		if !events.IsReady() {
			sink.flush(force)
		}
		event, err := events.Next()
		if err != nil {
			return c.handleRelayError(err)
		}
		final, err := c.relayEvent(sink, event)
		if err != nil {
			return c.handleRelayError(err)
		}
		if final != nil {
			c.needsDrain = !events.IsReady()
			return final
		}
		force = force || len(event.Data) > 0
	}
}

// relayEvent filters event, and queues its messages other than the response, which it returns. The event's id and
// retry fields are always relayed.
func (c *upstreamCall) relayEvent(sink eventSink, event sse.Event) (final *response, err error) {
	if event.Type == "endpoint" {
		return nil, errDeprecatedTransport
	}
	if event.HasID {
		c.lastEventID = event.ID
	}
	var buffer [1]mcp.Message
	messages := buffer[:0]
	if mcp.HasMessage(event) {
		// On a request's stream, what cannot be read may be the response.
		if messages, err = mcp.ParseServerMessages(messages, event.Data); err != nil && c.request.IsRequest() {
			return nil, mcp.ErrUnreadable
		}
		c.access.refreshCallerIfPolicyChanged()
	}
	if len(event.Data) > 0 || event.Type != "message" {
		event.Type = ""
	}
	if len(event.Data) > 0 {
		event.Data = nil
	}
	for _, m := range messages {
		if c.isOwnResponse(&m) {
			if final == nil {
				final = c.finishStream(m)
			}
		} else if c.filter.filterMessage(&m) {
			if event.Data != nil {
				sink.queueEvent(sse.Event{Type: event.Type, Data: event.Data})
			}
			event.Type, event.Data = "message", m.Encode()
		}
	}
	if final == nil {
		sink.queueEvent(event)
	} else {
		if len(event.Data) > 0 {
			sink.queueEvent(sse.Event{Type: event.Type, Data: event.Data})
		}
		final.event = event
	}
	c.grant.subscription.startNotifications()
	return final, nil
}

func (c *upstreamCall) isOwnResponse(m *mcp.Message) bool {
	return m.IsResponse() && c.request.IsRequest() &&
		(strictjson.IsAbsent(m.ID) || mcp.IsSameID(m.ID, c.adapter.getUpstreamID(c.request, c.request.ID)))
}

func (c *upstreamCall) finishStream(m mcp.Message) *response {
	c.unregisterRequest(true)
	if s := c.grant.subscription; s != nil && s.localOnly && m.Error == nil {
		c.needsLocalStream = true
		return &response{}
	}
	return newMessageResponse(http.StatusOK, c.filter.filterResponse(m))
}
