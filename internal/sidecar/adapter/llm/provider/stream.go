package provider

import (
	"bytes"
	"context"
	"errors"
	"io"

	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// MaxBodyBytes bounds a request, a non-streamed response, one event, and the retained part of a stream.
const MaxBodyBytes = 32 << 20

// ErrEndMarker is what EventReader.Next returns for an explicit end of the stream.
var ErrEndMarker = errors.New("the stream's end marker was read")

// StreamFormat is the framing of a streamed response.
type StreamFormat struct {
	ContentType string
	// Keepalive is bytes that a client ignores.
	Keepalive []byte
	// NewReader returns a reader that charges the memory budget of ctx.
	NewReader func(ctx context.Context, body io.Reader) EventReader
}

// EventReader splits a stream into events.
type EventReader interface {
	// Next returns the next event as a JSON object, which the caller owns, or nil for a frame without one.
	Next() ([]byte, error)
	// IsReady reports whether Next can return without blocking.
	IsReady() bool
}

// NewSSEFormat returns the format of server-sent events. A zero keepalive is a comment.
func NewSSEFormat(keepalive sse.Event) *StreamFormat {
	return &StreamFormat{ContentType: sse.ContentType, Keepalive: sse.Append(nil, keepalive), NewReader: newSSEReader}
}

// AppendTypedEvent takes the SSE event name from the member "type", so that the two cannot disagree.
func AppendTypedEvent(pending []byte, event *jsontree.Node) []byte {
	return sse.Append(pending, sse.Event{Type: event.GetString("type"), Data: event.Bytes()})
}

type sseReader struct{ events *sse.Reader }

func newSSEReader(ctx context.Context, body io.Reader) EventReader {
	events := sse.NewReader(body, MaxBodyBytes)
	events.SetBudget(ctx, memory.RelayCost)
	return sseReader{events}
}

func (r sseReader) Next() ([]byte, error) {
	event, err := r.events.Next()
	switch {
	case err != nil || len(event.Data) == 0:
		return nil, err
	case string(event.Data) == "[DONE]":
		return nil, ErrEndMarker
	}
	return bytes.Clone(event.Data), nil
}

func (r sseReader) IsReady() bool { return r.events.IsReady() }
