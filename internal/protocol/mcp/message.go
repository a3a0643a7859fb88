// Package mcp reads and writes the messages of MCP's Streamable HTTP transport. It accepts only messages
// that every peer parses identically, and is independent of policy.
package mcp

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"strconv"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Limits on the size of one message, in bytes.
const (
	MaxRequestBytes = 16 << 20
	// MaxResponseBytes is the default for what a server sends.
	MaxResponseBytes = 32 << 20
	maxIDBytes       = 1024
)

// Message is a JSON-RPC request, notification or response. It shares memory with what was parsed.
type Message struct {
	// ID is nil in a notification.
	ID strictjson.Raw
	// Method is empty in a response.
	Method                string
	Params, Result, Error strictjson.Raw
	// Members are those of Params or of Result.
	Members strictjson.Object
}

// IsRequest reports whether the message expects a response.
func (m *Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// IsResponse reports whether the message responds to a request.
func (m *Message) IsResponse() bool { return m.Method == "" }

// memberNames are the members of params and results that decisions read.
var memberNames = []string{
	"name", "arguments", "uri", "ref", "_meta", "cursor", "capabilities", "notifications", "requestId",
	"task", "taskId", "tasks", "status", "result", "error", "resultType", "isError",
	"requestState", "inputRequests", "inputResponses",
	"tools", "prompts", "resources", "resourceTemplates", "contents", "cacheScope",
}

// Parse reads the one message in a client's POST. It denies batches, duplicate keys, invalid UTF-8, keys that
// differ only in case from one that a decision reads, and a message that is both a request and a response.
func Parse(data []byte) (Message, error) {
	if isBatch(data) {
		return Message{}, errors.New("JSON-RPC batches are not accepted; send each message by itself")
	}
	m, version, err := parseMessage(data)
	switch {
	case err != nil:
		return Message{}, err
	case string(version) != `"2.0"`:
		return Message{}, errors.New(`"jsonrpc" must be "2.0"`)
	case m.ID != nil && !isValidID(m.ID) && (m.Error == nil || m.ID.Kind() != 'n'):
		return Message{}, fmt.Errorf(`"id" must be a string or a number of at most %d bytes`, maxIDBytes)
	case m.Result != nil && m.ID == nil:
		return Message{}, errors.New(`a result needs an "id"`)
	}
	return m, nil
}

// ParseServerMessages reads what a server sent in one body or event: a message, or a batch of them.
// It appends them to messages.
func ParseServerMessages(messages []Message, data []byte) (_ []Message, err error) {
	if !isBatch(data) {
		if m, _, err := parseMessage(data); err == nil {
			return append(messages, m), nil
		}
	}
	// JavaScript and Python servers send half a surrogate pair when they truncate a string.
	// Formatting replaces it with U+FFFD.
	if data, err = jsontext.AppendFormat(nil, data, jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, err
	}
	items := []strictjson.Raw{data}
	if isBatch(data) {
		if items, err = strictjson.ParseArray(data); err != nil {
			return nil, err
		}
	}
	for _, item := range items {
		m, _, err := parseMessage(item)
		if err != nil {
			return nil, err
		}
		messages = append(messages, m)
	}
	return messages, nil
}

func isBatch(data []byte) bool { return strictjson.Raw(data).Kind() == '[' }

func isValidID(id strictjson.Raw) bool {
	return (id.Kind() == '"' || id.Kind() == '0') && len(id) <= maxIDBytes
}

func parseMessage(data []byte) (m Message, version strictjson.Raw, err error) {
	envelope, members, err := strictjson.ParseNested(data, "params", "result")
	if err != nil {
		return m, nil, err
	}
	err = errors.Join(
		envelope.RejectCaseVariants("jsonrpc", "id", "method", "params", "result", "error"),
		members.RejectCaseVariants(memberNames...),
	)
	if err != nil {
		return m, nil, err
	}
	getMember := func(name string) strictjson.Raw {
		if value := envelope.Get(name); !strictjson.IsAbsent(value) {
			return value
		}
		return nil
	}
	m = Message{
		ID: envelope.Get("id"), Method: envelope.GetString("method"),
		Params: getMember("params"), Result: getMember("result"), Error: getMember("error"), Members: members,
	}
	if m.Method == "" && m.Result == nil && m.Error == nil && envelope.Get("result") != nil {
		m.Result = strictjson.Raw("{}")
	}
	switch {
	case m.Method == "" && getMember("method") != nil:
		err = errors.New(`"method" must be a string that is not empty`)
	case m.Method != "" && (envelope.Get("result") != nil || envelope.Get("error") != nil):
		err = errors.New(`a message cannot have both "method" and "result" or "error"`)
	case m.Method == "" && ((m.Result == nil) == (m.Error == nil) || m.Params != nil):
		err = errors.New(`a message needs exactly one of "method", "result" and "error"`)
	case !isObjectOrAbsent(m.Params) || !isObjectOrAbsent(m.Result) || !isObjectOrAbsent(m.Error):
		err = errors.New(`"params", "result" and "error" must be objects`)
	}
	return m, envelope.Get("jsonrpc"), err
}

func isObjectOrAbsent(value strictjson.Raw) bool { return value == nil || value.Kind() == '{' }

// ParseLeniently extracts the id, method and name of a request that Parse rejected, so that the denial can refer to it.
// Its results must not be forwarded.
func ParseLeniently(data []byte) (id strictjson.Raw, method, name string) {
	var request struct {
		ID     strictjson.Raw `json:"id"`
		Method string         `json:"method"`
		Params struct {
			Name string `json:"name"`
		} `json:"params"`
	}
	if json.Unmarshal(data, &request, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return nil, "", ""
	}
	if request.Method != "" && isValidID(request.ID) && request.ID.IsValid() {
		id = request.ID
	}
	return id, request.Method, request.Params.Name
}

// SetMembers replaces the params of a request or notification, or the result of a response.
func (m *Message) SetMembers(members strictjson.Object) {
	m.Members = members
	if m.IsResponse() {
		m.Result, m.Error = members.Encode(), nil
	} else {
		m.Params = members.Encode()
	}
}

// Encode writes the message. Members of the envelope that JSON-RPC does not define are left out.
func (m *Message) Encode() []byte {
	parts := m.EncodeParts()
	return bytes.Join(parts[:], nil)
}

var closingBrace = []byte("}")

// EncodeParts returns the result of Encode in three slices, without copying the payload.
func (m *Message) EncodeParts() [3][]byte {
	head := append(make([]byte, 0, 48+len(m.ID)+len(m.Method)), `{"jsonrpc":"2.0"`...)
	if m.ID != nil {
		head = append(append(head, `,"id":`...), m.ID...)
	}
	if m.Method != "" {
		head = strictjson.AppendQuote(append(head, `,"method":`...), m.Method)
	}
	var payload []byte
	switch {
	case m.Params != nil:
		head, payload = append(head, `,"params":`...), m.Params
	case m.Error != nil:
		head, payload = append(head, `,"error":`...), m.Error
	case m.Result != nil:
		head, payload = append(head, `,"result":`...), m.Result
	}
	return [3][]byte{head, payload, closingBrace}
}

// ComputeIDKey returns the same key for ids that some peer treats as equal. The TypeScript SDK reads "1" as 1, and
// rounds a number to a float64. The Go SDK then converts that to an int64, so that 1.5 is 1 too.
func ComputeIDKey(id strictjson.Raw) string {
	if id.Kind() != '0' {
		text, _ := strictjson.Unquote(id)
		return normalizeNumber(text)
	}
	if len(id) < maxSafeDigits && !bytes.ContainsAny(id, "-.eE") {
		return string(id)
	}
	number, _ := strconv.ParseFloat(string(id), 64)
	if math.Abs(number) >= 1<<63 {
		number = math.MinInt64 // All that overflow an int64 become the same one.
	}
	return strconv.FormatInt(int64(number), 10)
}

// A float64 holds every integer of fewer digits than maxSafeDigits.
const maxSafeDigits = 16

// normalizeNumber returns the canonical form of a number, if that is lossless, and otherwise text unchanged.
func normalizeNumber(text string) string {
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		return text
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(number) < 1<<53 {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return text
}

// IsSameID reports whether two ids have the same IDKey.
func IsSameID(a, b strictjson.Raw) bool {
	return bytes.Equal(a, b) || ComputeIDKey(a) == ComputeIDKey(b)
}
