// Package llmtest is a scripted model server on loopback. It implements the Anthropic Messages, OpenAI Chat
// Completions and OpenAI Responses APIs, and rejects the requests that they are known to reject.
//
// It shares no code with the adapter, so that a bug there is not repeated here.
package llmtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// APIKey is the only API key that the model accepts.
const APIKey = "sk-scripted-model-key"

// The token usage that every response reports.
const (
	InputTokens  = 100
	OutputTokens = 10
)

// API is the path of one of the three APIs.
type API string

// The APIs.
const (
	Messages  API = "/v1/messages"
	Chat      API = "/v1/chat/completions"
	Responses API = "/v1/responses"
)

// Object is a JSON object.
type Object = map[string]any

// Call is a tool call. Arguments is sent unchanged, in three fragments if streamed.
type Call struct{ Name, Arguments string }

// Reply is the content of one response, in the order of its fields.
type Reply struct {
	// Thinking is signed over the conversation (Messages) or tied to the next item (Responses). Chat omits it.
	Thinking string
	Text     string
	// Extra has blocks or items to send as they are. For Chat, they are entries of tool_calls.
	Extra []Object
	Calls []Call
	// After is text that follows the calls.
	After string

	// Truncated ends the response with the API's stop reason for the token limit.
	Truncated bool
	// Resume, if set, blocks the stream after the first fragment of Text until it can be received from.
	Resume <-chan struct{}
	// Disconnect ends a stream just before the event that carries the stop reason.
	Disconnect bool
	// Handler, if set, writes the response instead of the model, which then stores no history.
	Handler http.HandlerFunc
}

// Result is a tool's result. Only Messages can mark one as an error.
type Result struct {
	Tool, Text string
	IsError    bool
}

// Request is a request that the model accepted.
type Request struct {
	API    API
	Header http.Header
	Query  string
	Raw    []byte
	Body   Object
	// Tools has the names of the top-level tool definitions, and Schemas has their input schemas.
	Tools   []string
	Schemas map[string]Object
	// Prompt is the user's latest text.
	Prompt string
	// History has every tool result in the conversation, and Results those that follow the model's last turn.
	History, Results []Result
}

// Script returns the reply to a request.
type Script func(*Request) Reply

// NewSequenceScript returns a Script that gives replies in order, and then repeats the last one.
func NewSequenceScript(replies ...Reply) Script {
	var next int
	return func(*Request) Reply {
		next++
		return replies[min(next, len(replies))-1]
	}
}

// Model is a running model.
type Model struct {
	// URL has no path.
	URL string

	script Script

	mutex      sync.Mutex
	requests   []*Request
	rejections []string
	lastID     int
	// histories has the complete history of each stored response and conversation, by ID.
	histories map[string][]Object
	// requiredNextItem maps the ID of each Responses item to that of the item that must follow it, or "".
	requiredNextItem map[string]string
	// storedItems has each stored Responses item, by ID.
	storedItems map[string]Object
}

// Start runs a model until the test ends. The test fails if a request was rejected, unless the test
// has consumed the reason with TakeRejections.
func Start(t testing.TB, script Script) *Model {
	t.Helper()
	m := &Model{
		script: script, histories: map[string][]Object{}, requiredNextItem: map[string]string{},
		storedItems: map[string]Object{},
	}
	server := httptest.NewServer(http.HandlerFunc(m.handleRequest))
	m.URL = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		for _, reason := range m.TakeRejections() {
			t.Errorf("the model rejected a request: %s", reason)
		}
	})
	return m
}

// Requests returns the requests accepted so far.
func (m *Model) Requests() []*Request {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Clone(m.requests)
}

// TakeRejections returns and clears the reasons for which requests were rejected.
func (m *Model) TakeRejections() []string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	rejected := m.rejections
	m.rejections = nil
	return rejected
}

// encodedReply is a Reply as a non-streaming body and as a list of stream events.
type encodedReply struct {
	body   Object
	events []Object
	// pauseAfter counts the events up to the first text fragment, and disconnectAt those before the stop reason.
	pauseAfter, disconnectAt int
}

func (a *encodedReply) addEvent(event Object) { a.events = append(a.events, event) }

// addText adds a delta event for each fragment of text.
func (a *encodedReply) addText(text string, delta func(fragment string) Object) {
	for _, fragment := range splitFragments(text) {
		a.addEvent(delta(fragment))
		if a.pauseAfter == 0 {
			a.pauseAfter = len(a.events)
		}
	}
}

// splitFragments splits text into three fragments, or returns it as one if it has fewer than three runes.
func splitFragments(text string) []string {
	runes := []rune(text)
	if len(runes) < 3 {
		return []string{text}
	}
	size := len(runes) / 3
	return []string{string(runes[:size]), string(runes[size : 2*size]), string(runes[2*size:])}
}

func (m *Model) handleRequest(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	request := &Request{
		API:     API(r.URL.Path),
		Header:  r.Header,
		Query:   r.URL.RawQuery,
		Raw:     raw,
		Schemas: map[string]Object{},
	}
	reply, encoded, err := m.acceptRequest(request)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Request-Id", "req_scripted")
	switch {
	case err != nil:
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(Object{
			"type": "error", "error": Object{"type": "invalid_request_error", "message": err.Error()},
		})
	case reply.Handler != nil:
		reply.Handler(w, r)
	case request.Body["stream"] == true:
		writeStream(w, r, reply, encoded)
	default:
		_ = json.NewEncoder(w).Encode(encoded.body)
	}
}

func (m *Model) acceptRequest(request *Request) (reply Reply, encoded *encodedReply, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	encodeReply, err := m.parseRequest(request)
	if err != nil {
		m.rejections = append(m.rejections, fmt.Sprintf("%v\n%.4000s", err, request.Raw))
		return Reply{}, nil, err
	}
	m.requests = append(m.requests, request)
	reply = m.script(request)
	if reply.Handler == nil {
		encoded = encodeReply(reply)
	}
	return reply, encoded, nil
}

func (m *Model) parseRequest(request *Request) (func(Reply) *encodedReply, error) {
	key := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
	if request.API == Messages {
		key = request.Header.Get("X-Api-Key")
	}
	if key != APIKey {
		return nil, errors.New("invalid API key")
	}
	if err := json.Unmarshal(request.Raw, &request.Body); err != nil {
		return nil, err
	}
	if asString(request.Body["model"]) == "" {
		return nil, errors.New("model is required")
	}
	switch request.API {
	case Messages:
		return m.parseMessagesRequest(request)
	case Chat:
		return m.parseChatRequest(request)
	case Responses:
		return m.parseResponsesRequest(request)
	}
	return nil, fmt.Errorf("no such path: %s", request.API)
}

func writeStream(w http.ResponseWriter, r *http.Request, reply Reply, encoded *encodedReply) {
	w.Header().Set("Content-Type", "text/event-stream")
	for i, event := range encoded.events {
		if reply.Disconnect && i == encoded.disconnectAt {
			return
		}
		if kind := asString(event["type"]); kind != "" {
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", mustMarshal(event))
		_ = http.NewResponseController(w).Flush()
		if reply.Resume != nil && i+1 == encoded.pauseAfter {
			select {
			case <-reply.Resume:
			case <-r.Context().Done():
				return
			}
		}
	}
	if API(r.URL.Path) == Chat {
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

func (m *Model) newID(prefix string) string {
	m.lastID++
	return fmt.Sprintf("%s_%04d", prefix, m.lastID)
}
