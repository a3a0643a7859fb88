package mcp

import (
	"math"
	"net/http"
	"strconv"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// response is how a client's request ends. The zero value ends a stream without a message.
type response struct {
	status int
	// message is the body, if its ID is not nil. Otherwise the body is text.
	message mcp.Message
	text    string
	// header has additional headers.
	header http.Header
	// event has the id and retry fields of the server's event that had message.
	event sse.Event
}

var allowPost = http.Header{"Allow": {http.MethodPost}}

func newMessageResponse(status int, m mcp.Message) *response {
	if m.ID == nil {
		m.ID = strictjson.Raw("null")
	}
	return &response{status: status, message: m}
}

func (r *clientRequest) buildResultResponse(result strictjson.Object) *response {
	return newMessageResponse(http.StatusOK, mcp.NewResultResponse(r.ID, result, r.modern))
}

func (r *clientRequest) buildListResponse(member string, items []strictjson.Raw) *response {
	result := strictjson.Object{{Name: member, Value: strictjson.EncodeArray(items)}}
	r.disableCaching(&result)
	return r.buildResultResponse(result)
}

// buildErrorResponse returns a JSON-RPC error that describes denial.
func (r *clientRequest) buildErrorResponse(status, code int, denial *enforcer.Denial) *response {
	var id strictjson.Raw
	if r.IsRequest() {
		id = r.ID
	}
	return newMessageResponse(status, mcp.NewErrorResponse(id, code, denial.Message, encodeDenialDetail(denial)))
}

// buildDenialResponse returns denial in a form that does not make the client close its session.
func (r *clientRequest) buildDenialResponse(denial *enforcer.Denial) *response {
	switch {
	case r.IsRequest():
		return newMessageResponse(http.StatusOK, r.buildDenialMessage(denial))
	case r.Method != "" || r.ID != nil:
		// Clients close a session when a notification or a response gets an HTTP error.
		return &response{status: http.StatusAccepted}
	}
	status := denial.Status()
	if status == http.StatusUnauthorized {
		status = http.StatusForbidden // 401 would make the client try to log in to the sidecar.
	}
	return newMessageResponse(status, r.buildDenialMessage(denial))
}

// buildDenialMessage returns a tool result where the client expects one, since only that always reaches the
// model. Otherwise it returns a JSON-RPC error.
func (r *clientRequest) buildDenialMessage(denial *enforcer.Denial) mcp.Message {
	if r.Method == "tools/call" && !r.isTaskRequested() || r.Method == "tasks/result" {
		return mcp.NewToolErrorResponse(r.ID, denial.Message, encodeDenialDetail(denial), r.modern)
	}
	return buildDenialError(r.ID, denial)
}

func buildDenialError(id strictjson.Raw, denial *enforcer.Denial) mcp.Message {
	return mcp.NewErrorResponse(id, mcp.CodeDenied, denial.Message, encodeDenialDetail(denial))
}

// encodeDenialDetail returns the machine-readable part of denial.
func encodeDenialDetail(denial *enforcer.Denial) strictjson.Raw {
	detail := strictjson.Object{{Name: "reason", Value: strictjson.Quote(string(denial.Reason))}}
	if denial.Confirmation != "" {
		detail.Set("confirmation", strictjson.Quote(denial.Confirmation))
	}
	if denial.Confirm != "" {
		detail.Set("confirm", strictjson.Quote(string(denial.Confirm)))
	}
	if denial.RetryAfter > 0 {
		detail.Set("retryAfterSeconds", strconv.AppendInt(nil, int64(math.Ceil(denial.RetryAfter.Seconds())), 10))
	}
	if denial.Call != "" {
		detail.Set("call", strictjson.Quote(denial.Call))
	}
	return strictjson.Object{{Name: mcp.DenialKey, Value: detail.Encode()}}.Encode()
}
