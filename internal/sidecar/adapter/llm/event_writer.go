package llm

import (
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// keepaliveInterval is the longest time without a write to the agent while the provider's events are buffered.
const keepaliveInterval = 5 * time.Second

// eventWriter writes events to the agent. The status is sent with the first event, so an earlier failure can still
// be an HTTP error.
type eventWriter struct {
	w       http.ResponseWriter
	format  *provider.StreamFormat
	pending []byte
	started bool
	// paused buffers all events until the one that must be sent first is known.
	paused    bool
	lastWrite time.Time
}

// flush writes the pending events, or a keepalive if one is due.
func (e *eventWriter) flush() {
	switch {
	case !e.paused && len(e.pending) > 0:
		e.write(e.pending)
		e.pending = e.pending[:0]
	case e.lastWrite.IsZero():
		e.lastWrite = time.Now()
	case time.Since(e.lastWrite) > keepaliveInterval:
		e.write(e.format.Keepalive)
	}
}

// write ignores errors: a client that has disconnected cancels the request's context, which ends the turn.
func (e *eventWriter) write(data []byte) {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", e.format.ContentType)
		e.w.Header().Set("Cache-Control", "no-cache")
	}
	_, _ = e.w.Write(data)
	_ = http.NewResponseController(e.w).Flush()
	e.lastWrite = time.Now()
}
