package mcp

import (
	"encoding/json"
	"strconv"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The codes of JSON-RPC errors.
const (
	CodeParseError         = -32700
	CodeInvalidRequest     = -32600
	CodeMethodNotFound     = -32601
	CodeInvalidParams      = -32602
	CodeInternalError      = -32603
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
	// CodeElicitationRequired asks the client to send its user to a URL.
	CodeElicitationRequired = -32042
	// CodeDenied is specific to Toolremit, and so is outside the range that JSON-RPC reserves.
	CodeDenied = 403
)

// ClassifyParseError returns the JSON-RPC error code for a body that Parse rejected.
func ClassifyParseError(body []byte) int {
	if json.Valid(body) {
		return CodeInvalidRequest
	}
	return CodeParseError
}

// DenialKey is the key in a result's _meta, or in an error's data, that explains a denial.
const DenialKey = "toolremit.dev/refusal"

// NewErrorResponse returns an error response. id and data may be nil.
func NewErrorResponse(id strictjson.Raw, code int, message string, data strictjson.Raw) Message {
	failure := strictjson.Object{
		{Name: "code", Value: strconv.AppendInt(nil, int64(code), 10)},
		{Name: "message", Value: strictjson.Quote(message)},
	}
	if data != nil {
		failure.Set("data", data)
	}
	if id == nil {
		id = strictjson.Raw("null")
	}
	return Message{ID: id, Error: failure.Encode()}
}

// NewToolErrorResponse returns a tool result that tells the model what went wrong. It has no
// structuredContent, which clients check against the tool's output schema even in an error.
func NewToolErrorResponse(id strictjson.Raw, text string, meta strictjson.Raw, modern bool) Message {
	content := strictjson.Encode([]any{map[string]any{"type": "text", "text": text}})
	result := strictjson.Object{{Name: "content", Value: content}, {Name: "isError", Value: strictjson.Raw("true")}}
	if meta != nil {
		result.Set("_meta", meta)
	}
	return NewResultResponse(id, result, modern)
}

// NewResultResponse returns a response with a result, which the modern era marks as complete.
func NewResultResponse(id strictjson.Raw, result strictjson.Object, modern bool) Message {
	if modern {
		result.Set("resultType", strictjson.Raw(`"complete"`))
	}
	return Message{ID: id, Result: result.Encode(), Members: result}
}

// DecodeError returns the code and message of an error response, and 0 for any other message.
func (m *Message) DecodeError() (code int, message string) {
	if m.Error == nil {
		return 0, ""
	}
	failure, _ := strictjson.ParseObject(m.Error)
	code, _ = strconv.Atoi(string(failure.Get("code")))
	return code, failure.GetString("message")
}
