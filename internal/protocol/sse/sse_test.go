package sse

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAllEvents(src io.Reader, limit int) ([]Event, error) {
	var events []Event
	for r := NewReader(src, limit); ; {
		e, err := r.Next()
		if err != nil {
			return events, err
		}
		e.Data = bytes.Clone(e.Data)
		events = append(events, e)
	}
}

var largeData = strings.Repeat("x", 5*maxRetainedBufferBytes)

var streamCases = map[string]struct {
	stream   string
	expected []Event
	err      error
}{
	"all fields": {
		"event: message\nid: 7\nretry: 50\ndata: a\n\n", []Event{{"message", "7", true, "50", []byte("a")}}, io.EOF,
	},
	"line ends":       {"data: a\r\ndata:b\rdata:  c\n\r\n", []Event{{Data: []byte("a\nb\n c")}}, io.EOF},
	"byte-order mark": {"\ufeffdata: a\n\n", []Event{{Data: []byte("a")}}, io.EOF},
	"priming":         {"id: 1\ndata\n\n", []Event{{ID: "1", HasID: true, Data: []byte{}}}, io.EOF},
	"comments":        {": hi\ndata: a\n: inside\ndata: b\n\n", []Event{{}, {Data: []byte("a\nb")}}, io.EOF},
	"ignored fields":  {"retry: 1s\nid: a\x00\nData: x\ndata: a\n\n", []Event{{Data: []byte("a")}}, io.EOF},
	"cut short":       {"data: a\n\ndata: b\n", []Event{{Data: []byte("a")}}, io.ErrUnexpectedEOF},
	"large": {
		"data: " + largeData + "\n\ndata: " + largeData + "\n\ndata: a\n\n",
		[]Event{{Data: []byte(largeData)}, {Data: []byte(largeData)}, {Data: []byte("a")}}, io.EOF,
	},
	"too large": {"data: a\n\ndata: " + largeData + largeData, []Event{{Data: []byte("a")}}, ErrTooLarge},
}

func TestReader(t *testing.T) {
	for name, c := range streamCases {
		for _, src := range []io.Reader{
			strings.NewReader(c.stream), iotest.OneByteReader(strings.NewReader(c.stream)),
		} {
			actual, err := readAllEvents(src, 6*maxRetainedBufferBytes)
			if !errors.Is(err, c.err) || !reflect.DeepEqual(actual, c.expected) {
				t.Errorf("%s: got %.80v, %v; expected %.80v, %v", name, actual, err, c.expected, c.err)
			}
		}
	}
}

func TestReadyOnlyWhenNextWillNotWait(t *testing.T) {
	r := NewReader(strings.NewReader("data: a\n\ndata: b\n\ndata:"), 100)
	for _, expected := range []bool{true, false} {
		if _, err := r.Next(); err != nil || r.IsReady() != expected {
			t.Fatalf("IsReady() = %v, Next error = %v; expected %v and no error", r.IsReady(), err, expected)
		}
	}
}

func TestFieldsCannotBeginAnotherEvent(t *testing.T) {
	actual := Append(nil, Event{Type: "a\n\ndata: x", ID: "1\rdata: y", HasID: true, Data: []byte("b\r\revent: c")})
	if expected := "event: a\nid: 1\ndata: b\ndata: \ndata: event: c\n\n"; string(actual) != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

var lineEnd = regexp.MustCompile("\r\n|\r|\n")

// parseDataPerStandard is the HTML standard's algorithm, for data alone.
func parseDataPerStandard(stream string) []string {
	var events, data []string
	lines := lineEnd.Split(strings.TrimPrefix(stream, "\ufeff"), -1)
	for _, line := range lines[:max(len(lines)-1, 0)] {
		if name, value, _ := strings.Cut(line, ":"); name == "data" {
			data = append(data, strings.TrimPrefix(value, " "))
		} else if line == "" && data != nil {
			events, data = append(events, strings.Join(data, "\n")), nil
		}
	}
	return events
}

func FuzzReader(f *testing.F) {
	for _, c := range streamCases {
		f.Add(strings.ReplaceAll(c.stream, largeData, largeData[:initialBufferBytes])) // Long inputs stall the fuzzer.
	}
	f.Fuzz(func(t *testing.T, stream string) {
		const limit = 1 << 24
		events, _ := readAllEvents(strings.NewReader(stream), limit)
		var data []string
		var written []byte
		for _, e := range events {
			if e.Data != nil {
				data = append(data, string(e.Data))
			}
			written = Append(written, e)
		}
		if expected := parseDataPerStandard(stream); !slices.Equal(data, expected) {
			t.Fatalf("read %q, expected %q as the HTML standard specifies", data, expected)
		}
		if bytewise, _ := readAllEvents(
			iotest.OneByteReader(strings.NewReader(stream)), limit,
		); !reflect.DeepEqual(bytewise, events) {
			t.Fatalf("byte by byte %v, at once %v, expected equal events", bytewise, events)
		}
		if reread, err := readAllEvents(bytes.NewReader(written), limit); !errors.Is(err, io.EOF) ||
			!reflect.DeepEqual(reread, events) {
			t.Fatalf("wrote %v and read back %v, %v, expected the same events and io.EOF", events, reread, err)
		}
	})
}
