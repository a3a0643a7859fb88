package mcp

import (
	"net/http"
	"slices"
	"strconv"
	"sync"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
)

// Header values that all responses share. They must not be modified.
var (
	jsonType       = []string{"application/json"}
	streamType     = []string{sse.ContentType}
	textType       = []string{"text/plain; charset=utf-8"}
	noCacheControl = []string{"no-cache, no-transform"}
	noBuffering    = []string{"no"}
)

// responseWriter writes the response to the client. Events are buffered until a flush, so a response that is
// complete by then is sent in one write, with Content-Length. It is safe for concurrent use.
type responseWriter struct {
	mu      sync.Mutex
	w       http.ResponseWriter
	pending []byte
	// streaming is true if the response is an event stream, and headersSent once its headers are written.
	streaming, headersSent bool
	// headerFlushDue is true once a stream's headers must be sent without waiting for an event.
	headerFlushDue bool
	closed         bool
}

// setHeader sets a response header, unless the headers have been sent.
func (o *responseWriter) setHeader(name string, values []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if values != nil && !o.headersSent && !o.closed {
		o.w.Header()[name] = values
	}
}

// startStream makes the response an event stream.
func (o *responseWriter) startStream() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.streaming = true
	if o.headerFlushDue {
		o.flushLocked()
	}
}

// flushHeaders sends the headers of a stream now, or as soon as the response turns out to be one.
func (o *responseWriter) flushHeaders() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.headerFlushDue = true
	o.flushLocked()
}

// queueEvent queues an event.
func (o *responseWriter) queueEvent(event sse.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queueEventLocked(event)
}

func (o *responseWriter) queueEventLocked(event sse.Event) {
	o.pending = sse.Append(slices.Grow(o.pending, len(event.Data)+len(event.ID)+64), event)
}

func newMessageEvent(m mcp.Message) sse.Event {
	return sse.Event{Type: "message", Data: m.Encode()}
}

// flush sends the queued events. Unless force is true, it does so only if the headers have been sent.
func (o *responseWriter) flush(force bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.pending) > 0 && (force || o.headersSent) {
		o.flushLocked()
	}
}

func (o *responseWriter) flushLocked() {
	if !o.streaming || o.closed {
		return
	}
	o.writeEvents()
	_ = http.NewResponseController(o.w).Flush() // A client disconnect cancels the request.
}

func (o *responseWriter) writeEvents() {
	if !o.headersSent {
		header := o.w.Header()
		header["Content-Type"] = streamType
		header["Cache-Control"] = noCacheControl
		header["X-Accel-Buffering"] = noBuffering
		o.headersSent = true
	}
	_, _ = o.w.Write(o.pending)
	o.pending = nil
}

// finishResponse ends the response. In a stream, the status and the text of r are discarded.
func (o *responseWriter) finishResponse(r *response) {
	for name, values := range r.header {
		o.setHeader(name, values)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	hasMessage := r.message.ID != nil
	switch {
	case r.status == 0 || o.headersSent || o.streaming && r.status == http.StatusOK:
		if hasMessage {
			event := r.event
			event.Type, event.Data = "message", r.message.Encode()
			o.queueEventLocked(event)
		}
		o.closeLocked()
	case hasMessage:
		parts := r.message.EncodeParts()
		o.writeBody(r.status, jsonType, parts[:]...)
	default:
		o.writeBody(r.status, textType, []byte(r.text))
	}
}

func (o *responseWriter) writeBody(status int, contentType []string, parts ...[]byte) {
	if o.closed {
		return
	}
	o.closed = true
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > 0 {
		o.w.Header()["Content-Type"] = contentType
		o.w.Header()["Content-Length"] = []string{strconv.Itoa(size)}
	}
	o.w.WriteHeader(status)
	for _, part := range parts {
		_, _ = o.w.Write(part)
	}
}

// close ends a stream with what is queued. Nothing is written after it.
func (o *responseWriter) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closeLocked()
}

func (o *responseWriter) closeLocked() {
	if o.closed {
		return
	}
	o.closed = true
	if !o.streaming {
		return
	}
	if !o.headersSent {
		o.w.Header()["Content-Length"] = []string{strconv.Itoa(len(o.pending))}
	}
	o.writeEvents()
}

// flushClosedResponse sends a closed response without waiting for the handler to return.
func (o *responseWriter) flushClosedResponse() { _ = http.NewResponseController(o.w).Flush() }
