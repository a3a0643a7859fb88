package sse

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"toolremit.dev/toolremit/internal/shared/memory"
)

// ErrTooLarge is returned for an event over the reader's limit.
var ErrTooLarge = memory.ErrTooLarge

// A reader's buffer starts at initialBufferBytes, which is the cost of an idle stream. It grows with the events,
// and is reused up to maxRetainedBufferBytes.
const (
	initialBufferBytes     = 512
	maxRetainedBufferBytes = 8 << 10
)

var byteOrderMark = []byte("\ufeff")

// Reader splits a stream into events, in time linear in its size.
type Reader struct {
	src   io.Reader
	limit int
	err   error // from src, deferred until the buffer is consumed

	// ctx, reservation and cost are set by SetBudget.
	ctx         context.Context
	reservation *memory.Reservation
	cost        memory.Cost

	retained   []byte
	buf        []byte // line ends are already LF
	start      int    // of the next event in buf
	scanned    int    // no event ends between start and here
	afterCR    bool   // the last byte read was CR, so an LF that follows is part of it
	bomChecked bool   // the position of the byte-order mark has been passed
}

// NewReader returns a reader of events of at most limit bytes each.
func NewReader(src io.Reader, limit int) *Reader {
	retained := make([]byte, 0, initialBufferBytes)
	return &Reader{src: src, limit: limit, retained: retained, buf: retained}
}

// SetBudget charges the reservation of ctx for the buffer, and for each event as its Response.
func (r *Reader) SetBudget(ctx context.Context, cost memory.Cost) {
	r.ctx, r.reservation, r.cost = ctx, memory.FromContext(ctx), cost
}

// Next returns the next event, whose Data is valid until the following call. It returns
// io.EOF at the end of the stream, and io.ErrUnexpectedEOF if that falls inside an event.
func (r *Reader) Next() (Event, error) {
	for {
		end := r.findEventEnd()
		switch {
		case end-r.start > r.limit || end < 0 && len(r.buf)-r.start > r.limit:
			return Event{}, ErrTooLarge
		case end >= 0:
			block := r.buf[r.start:end]
			r.start, r.scanned = end, end
			return r.chargeEvent(parseEvent(block))
		case errors.Is(r.err, io.EOF) && r.start < len(r.buf):
			return Event{}, io.ErrUnexpectedEOF
		case r.err != nil:
			return Event{}, r.err
		}
		if err := r.fillBuffer(); err != nil {
			return Event{}, err
		}
	}
}

func (r *Reader) chargeEvent(event Event) (Event, error) {
	if r.reservation == nil {
		return event, nil
	}
	// The cost's first copy of the data is the one in the buffer.
	size := cap(r.buf) - len(event.Data) + r.cost.Estimate(event.Data) + 2*(len(event.ID)+len(event.Type))
	if err := r.reservation.CommitResponse(r.ctx, size); err != nil {
		return Event{}, err
	}
	return event, nil
}

// IsReady reports whether Next will return without waiting for the stream. A relay need only
// flush when it is false.
func (r *Reader) IsReady() bool {
	return r.findEventEnd() >= 0 || r.err != nil
}

// findEventEnd returns where the next event ends in the buffer, or -1. A comment between events
// counts as one by itself, as some servers send no blank line after a keep-alive.
func (r *Reader) findEventEnd() int {
	if !r.bomChecked {
		if len(r.buf) < len(byteOrderMark) && bytes.HasPrefix(byteOrderMark, r.buf) {
			return -1
		}
		r.bomChecked = true
		r.start = len(r.buf) - len(bytes.TrimPrefix(r.buf, byteOrderMark))
	}
	for r.start < len(r.buf) && r.buf[r.start] == '\n' {
		r.start++
	}
	for r.scanned = max(r.scanned, r.start); ; r.scanned++ {
		next := bytes.IndexByte(r.buf[r.scanned:], '\n')
		if next < 0 {
			r.scanned = len(r.buf)
			return -1
		}
		r.scanned += next
		if r.buf[r.start] == ':' || r.buf[r.scanned-1] == '\n' {
			return r.scanned + 1
		}
	}
}

// fillBuffer compacts or grows the buffer, and reads once. It fails only if the memory budget denies the buffer.
func (r *Reader) fillBuffer() error {
	pending := r.buf[r.start:]
	switch {
	case r.start > 0 && len(pending) < cap(r.retained):
		r.buf = append(r.retained, pending...) //nolint:gocritic // moves back into the small buffer
	case len(r.buf) == cap(r.buf):
		size := min(4*len(pending), r.limit+1)
		if size > r.limit/2 {
			size = r.limit + 1 // Otherwise the last growth would copy a buffer that is almost as large.
		}
		if err := r.reservation.SetResponseBuffer(r.ctx, cap(r.buf)+size); err != nil {
			return err
		}
		r.buf = append(make([]byte, 0, size), pending...)
		if cap(r.buf) <= maxRetainedBufferBytes {
			r.retained = r.buf[:0]
		}
	}
	r.start, r.scanned = len(r.buf)-len(pending), r.scanned-r.start+len(r.buf)-len(pending)
	if err := r.reservation.SetResponseBuffer(r.ctx, cap(r.buf)); err != nil {
		return err
	}

	available := r.buf[len(r.buf):cap(r.buf)]
	var n int
	n, r.err = r.src.Read(available)
	if n == 0 {
		return nil
	}
	read := available[:n]
	skipLF := r.afterCR && read[0] == '\n'
	r.afterCR = read[n-1] == '\r'
	if skipLF {
		read = read[:copy(read, read[1:])]
	}
	if bytes.IndexByte(read, '\r') >= 0 {
		read = normalizeLineEnds(read)
	}
	r.buf = r.buf[:len(r.buf)+len(read)]
	return nil
}

// parseEvent reads the lines of one event. Data lines are joined in place.
func parseEvent(block []byte) Event {
	var e Event
	for len(block) > 0 {
		var line []byte
		line, block, _ = bytes.Cut(block, lineFeed)
		name, value, found := bytes.Cut(line, []byte{':'})
		if !found {
			value = line[len(line):]
		}
		value = bytes.TrimPrefix(value, []byte{' '})
		switch string(name) {
		case "data":
			if e.Data == nil {
				e.Data = value
			} else {
				e.Data = append(append(e.Data, '\n'), value...)
			}
		case "event":
			e.Type = internEventType(value)
		case "id":
			if bytes.IndexByte(value, 0) < 0 {
				e.ID, e.HasID = string(value), true
			}
		case "retry":
			if len(value) > 0 && len(bytes.Trim(value, "0123456789")) == 0 {
				e.Retry = string(value)
			}
		}
	}
	e.Data = slices.Clip(e.Data)
	return e
}

// internEventType converts value to a string, without allocating for the most common type.
func internEventType(value []byte) string {
	if string(value) == "message" {
		return "message"
	}
	return string(value)
}
