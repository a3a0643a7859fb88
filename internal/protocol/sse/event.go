// Package sse reads and writes server-sent events as the HTML standard defines them.
//
// A stream is never forwarded verbatim. It is parsed into events and encoded again, so that a client cannot
// parse an event from it that the reader did not.
package sse

import (
	"bytes"
	"strings"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// Event is one event. The zero Event is a keep-alive: it is read from, and written as, a
// comment.
type Event struct {
	// Type is the `event` field.
	Type string
	// ID is the `id` field. HasID distinguishes an empty one, which resets the client's last id,
	// from none.
	ID    string
	HasID bool
	// Retry is the `retry` field, in digits.
	Retry string
	// Data is the `data` lines joined by line feeds, and nil if there were none.
	Data []byte
}

// IsKeepAlive reports whether the event has no field at all.
func (e Event) IsKeepAlive() bool {
	return e.Type == "" && !e.HasID && e.Retry == "" && e.Data == nil
}

// Append appends the event's wire form to dst. No field can begin another field or event:
// data is split at every kind of line end, and the other fields end at their first.
func Append(dst []byte, e Event) []byte {
	if e.IsKeepAlive() {
		return append(dst, ": keep-alive\n\n"...)
	}
	if e.Type != "" {
		dst = appendField(dst, "event: ", e.Type)
	}
	if e.HasID {
		dst = appendField(dst, "id: ", e.ID)
	}
	if e.Retry != "" {
		dst = appendField(dst, "retry: ", e.Retry)
	}
	data := e.Data
	if bytes.IndexByte(data, '\r') >= 0 {
		data = normalizeLineEnds(bytes.Clone(data))
	}
	for more := data != nil; more; {
		var line []byte
		line, data, more = bytes.Cut(data, lineFeed)
		dst = append(append(append(dst, "data: "...), line...), '\n')
	}
	return append(dst, '\n')
}

var lineFeed = []byte{'\n'}

func appendField(dst []byte, prefix, value string) []byte {
	if end := strings.IndexAny(value, "\r\n"); end >= 0 {
		value = value[:end]
	}
	return append(append(append(dst, prefix...), value...), '\n')
}

// normalizeLineEnds turns CRLF and CR into LF, in place.
func normalizeLineEnds(text []byte) []byte {
	out := text[:0]
	for {
		line, rest, found := bytes.Cut(text, []byte{'\r'})
		out = append(out, line...)
		if !found {
			return out
		}
		text = bytes.TrimPrefix(rest, lineFeed)
		out = append(out, '\n')
	}
}
