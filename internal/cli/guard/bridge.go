package guard

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// bridge relays messages between one session's HTTP requests and its server's standard input and output.
type bridge struct {
	log   *slog.Logger
	input chan []byte
	// serverExited is closed when the server has exited.
	serverExited chan struct{}
	dropWarning  sync.Once

	mu sync.Mutex
	// calls are the streams of requests that wait for a response, by id, and listeners those of GETs.
	calls     map[string]*stream
	listeners []*stream
}

func newBridge(log *slog.Logger) *bridge {
	return &bridge{log: log, input: make(chan []byte), serverExited: make(chan struct{}), calls: map[string]*stream{}}
}

// stream is an open response to the client.
type stream struct {
	// id is that of the request. A GET has none.
	id, progressToken strictjson.Raw
	messages          chan delivery
	done              <-chan struct{}
	cancel            context.CancelFunc
}

// delivery is a message for a stream, which closes written when it no longer needs the message's memory.
type delivery struct {
	message mcp.Message
	written chan struct{}
}

// handleLine parses a line of the server's output, and delivers its messages.
func (b *bridge) handleLine(line []byte) {
	messages, err := mcp.ParseServerMessages(nil, line)
	if err != nil && len(bytes.TrimSpace(line)) > 0 {
		b.log.Warn("the server wrote a line that is not valid, unambiguous JSON-RPC; " +
			"its logs belong on standard error")
		messages = buildParseFailure(line)
	}
	for _, message := range messages {
		switch {
		case b.deliverMessage(message):
		case message.IsRequest():
			// Send asynchronously: a server that is blocked on writing reads nothing until its output is
			// consumed.
			go b.sendLine(context.Background(), buildFallbackResponse(&message))
		case !message.IsResponse():
			b.dropWarning.Do(func() {
				b.log.Warn("notifications of the server are dropped while the client has no stream open for them")
			})
		}
	}
}

// buildParseFailure returns an error response in place of an unparsable one, so that its call terminates.
func buildParseFailure(line []byte) []mcp.Message {
	var envelope struct {
		Version string         `json:"jsonrpc"`
		ID      strictjson.Raw `json:"id"`
		Method  string         `json:"method"`
	}
	err := json.Unmarshal(line, &envelope, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil || envelope.Version == "" || envelope.Method != "" || !envelope.ID.IsValid() {
		return nil
	}
	const text = "The response of the server behind the guard is not valid, unambiguous JSON-RPC."
	return []mcp.Message{mcp.NewErrorResponse(envelope.ID, mcp.CodeInternalError, text, nil)}
}

// buildFallbackResponse returns the response to a server's request for which no stream is open.
func buildFallbackResponse(request *mcp.Message) []byte {
	response := mcp.NewErrorResponse(request.ID, mcp.CodeInternalError,
		"The client has no stream open for this request.", nil)
	if request.Method == "ping" {
		response = mcp.NewResultResponse(request.ID, nil, false)
	}
	return encodeLine(&response)
}

// encodeLine puts a message on one line. A line break inside it would let the sender add a second, unchecked one.
func encodeLine(message *mcp.Message) []byte {
	parts := message.EncodeParts()
	line := strictjson.Raw(slices.Concat(parts[0], parts[1], parts[2], []byte{'\n'}))
	if !hasLineBreak(line[:len(line)-1]) {
		return line
	}
	if line.Compact(jsontext.EscapeForJS(true)) != nil {
		panic("a message that was parsed is not JSON")
	}
	return append(line, '\n')
}

func hasLineBreak(text []byte) bool {
	return slices.ContainsFunc([]string{"\n", "\r", "\u2028", "\u2029"}, func(lineBreak string) bool {
		return bytes.Contains(text, []byte(lineBreak))
	})
}

func (b *bridge) deliverMessage(message mcp.Message) bool {
	target := b.selectStream(&message)
	if target == nil {
		return false
	}
	written := make(chan struct{})
	select {
	case target.messages <- delivery{message, written}:
		<-written
		return true
	case <-target.done:
		return false
	}
}

// selectStream returns the stream for message, or nil. It selects a call's stream only if that is unambiguous:
// the sidecar redacts a call's stream by that tool's rules alone, and a GET's stream by those of all tools.
func (b *bridge) selectStream(message *mcp.Message) *stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	if message.IsResponse() {
		return b.calls[mcp.ComputeIDKey(message.ID)]
	}
	token := message.Members.Get("progressToken")
	var candidates []*stream
	for _, call := range b.calls {
		hasToken := token != nil && call.progressToken != nil && mcp.IsSameID(call.progressToken, token)
		if hasToken || token == nil && len(b.listeners) == 0 {
			candidates = append(candidates, call)
		}
	}
	if len(candidates) == 1 {
		return candidates[0]
	}
	if len(b.listeners) == 0 {
		return nil
	}
	return b.listeners[len(b.listeners)-1] // An earlier one may be a connection that the client has abandoned.
}

func (b *bridge) sendLine(ctx context.Context, line []byte) bool {
	select {
	case b.input <- line:
		return true
	case <-ctx.Done():
	case <-b.serverExited:
	}
	return false
}

// serveRequest responds to a GET, for which message is nil, or a POST.
func (b *bridge) serveRequest(w http.ResponseWriter, r *http.Request, message *mcp.Message) {
	if message != nil && !message.IsRequest() {
		b.forwardOneWayMessage(w, r, message)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s := &stream{messages: make(chan delivery), done: ctx.Done(), cancel: cancel}
	var line []byte
	if message != nil {
		meta, _ := strictjson.ParseObject(message.Members.Get("_meta"))
		s.id = bytes.Clone(message.ID)
		s.progressToken = bytes.Clone(meta.Get("progressToken"))
		line = encodeLine(message)
		*message = mcp.Message{} // The body is not kept while the call runs.
	}
	if !b.addStream(s) {
		writeError(w, http.StatusBadRequest, s.id, "Another request with this id is still running.")
		return
	}
	defer b.removeStream(s)
	b.relayStream(w, s, line, memory.FromContext(r.Context()))
}

// forwardOneWayMessage sends a notification or a response to the server.
func (b *bridge) forwardOneWayMessage(w http.ResponseWriter, r *http.Request, message *mcp.Message) {
	b.mu.Lock()
	referenced := b.calls[mcp.ComputeIDKey(message.Members.Get("requestId"))]
	b.mu.Unlock()
	if !b.sendLine(r.Context(), encodeLine(message)) {
		writeError(w, http.StatusNotFound, nil, sessionEndedMessage)
		return
	}
	// A server does not respond to a call that was cancelled.
	if message.Method == "notifications/cancelled" && referenced != nil {
		b.removeStream(referenced)
	}
	w.WriteHeader(http.StatusAccepted)
}

func (b *bridge) addStream(s *stream) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch key := mcp.ComputeIDKey(s.id); {
	case s.id == nil:
		b.listeners = append(b.listeners, s)
	case b.calls[key] == nil:
		b.calls[key] = s
	default:
		return false
	}
	return true
}

// removeStream cancels and unregisters s. It keeps a later call that has reused the same id.
func (b *bridge) removeStream(s *stream) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.cancel()
	b.listeners = slices.DeleteFunc(b.listeners, func(other *stream) bool { return other == s })
	if key := mcp.ComputeIDKey(s.id); b.calls[key] == s {
		delete(b.calls, key)
	}
}

// relayStream sends the request's line, and events up to its response. For a GET it sends events for as long as
// the stream is open.
func (b *bridge) relayStream(w http.ResponseWriter, s *stream, line []byte, reservation *memory.Reservation) {
	w.Header().Set("Content-Type", sse.ContentType)
	w.Header().Set("Cache-Control", "no-cache")
	var input chan<- []byte
	if line != nil {
		input = b.input
	}
	for controller := http.NewResponseController(w); controller.Flush() == nil; {
		next := delivery{written: make(chan struct{})}
		select {
		case input <- line:
			if line == nil {
				input = nil
				reservation.Clear(memory.Request)
				reservation.Clear(memory.Decoded)
			}
			line = nil
			continue
		case next = <-s.messages:
		case <-s.done:
			return
		case <-b.serverExited:
			if s.id == nil {
				return
			}
			next.message = mcp.NewErrorResponse(s.id, mcp.CodeInternalError,
				"The server behind the guard ended before it answered; the guard's log says why.", nil)
		}
		// The client may use the id again as soon as it has the response.
		if next.message.IsResponse() {
			b.removeStream(s)
		}
		err := writeEvent(w, &next.message)
		close(next.written)
		if err != nil || next.message.IsResponse() {
			return
		}
	}
}
