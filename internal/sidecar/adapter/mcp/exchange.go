package mcp

import (
	"bytes"
	"context"
	"fmt"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// exchange is one HTTP request of a client, and the response to it.
type exchange struct {
	adapter *Adapter
	access  serverAccess
	request clientRequest
	out     responseWriter
}

func (x *exchange) serveRequest(r *http.Request, rest string) {
	ctx, request := r.Context(), &x.request
	switch {
	case rest != "" && rest != "/":
		x.rejectRequest(http.StatusNotFound,
			"There is nothing below this server's endpoint. "+deprecatedTransportMessage)
	case len(r.Header[mcp.HeaderSession]) > 1, len(r.Header[mcp.HeaderVersion]) > 1, len(request.session) > maxKeyBytes:
		x.rejectRequest(http.StatusBadRequest,
			fmt.Sprintf("The session and version headers may each be given once, in at most %d bytes.", maxKeyBytes))
	case r.Method == http.MethodPost:
		if rejection := x.readMessage(r); rejection != nil {
			x.out.finishResponse(rejection)
			return
		}
		x.handleMessage(ctx)
	case r.Method == http.MethodGet && !request.modern:
		x.handleGet(ctx)
	case r.Method == http.MethodDelete && !request.modern:
		if request.session != "" {
			x.adapter.waiters.cancelWaiters(&x.access, request.session, nil)
		}
		x.forwardRequest(ctx)
	default:
		message := mcp.NewErrorResponse(nil, mcp.CodeInvalidRequest, "Send MCP messages with POST.", nil)
		x.out.finishResponse(&response{status: http.StatusMethodNotAllowed, message: message, header: allowPost})
	}
}

func (x *exchange) rejectRequest(status int, message string) {
	x.out.finishResponse(x.access.rejectMalformedRequest(&x.request, status, mcp.CodeInvalidRequest, message))
}

// readMessage parses the body of r into x.request. It returns nil, or the response to an invalid body.
func (x *exchange) readMessage(r *http.Request) *response {
	body, readDenial := enforcer.ReadBody(r, mcp.MaxRequestBytes)
	if readDenial != nil {
		denied := x.access.recordDenial(&x.request, readDenial)
		return x.request.buildErrorResponse(denied.Status(), mcp.CodeInvalidRequest, denied)
	}
	var err error
	if x.request.Message, err = mcp.Parse(body); err != nil {
		return x.rejectUnparsableBody(body, err)
	}
	hasIdentity, err := x.request.moveMetaToHeaders()
	if err != nil {
		return x.access.denyRequest(&x.request, policy.InvalidArguments, fmt.Sprintf("In _meta, %v.", err))
	}
	if hasIdentity {
		x.access.setCallerFromHeader(r.Context(), x.request.header)
	}
	if err := mcp.CheckHeaders(r.Header, &x.request.Message); err != nil {
		return x.access.rejectHeaders(&x.request, err)
	}
	return nil
}

// rejectUnparsableBody rejects a body that is invalid or ambiguous. A tool call with a recoverable id gets a tool
// result, because a model may have caused the error and can correct it.
func (x *exchange) rejectUnparsableBody(body []byte, err error) *response {
	id, method, name := mcp.ParseLeniently(body)
	if method != "tools/call" {
		name = method
	}
	x.request.Message = mcp.Message{ID: id, Method: method}
	request := enforcer.Request{Server: x.access.server.Name, Name: name, Arguments: body}
	if bytes.Contains(body, []byte(metaUserToken)) {
		request.Arguments = nil // The token has not been read, so it cannot be masked in the record.
	}
	denial := x.access.enforcer.Authorizer.DenyCall(x.access.caller, request, policy.InvalidArguments,
		fmt.Sprintf("The message cannot be read: %.400s.", err))
	if id != nil && method == "tools/call" {
		return x.request.buildDenialResponse(denial)
	}
	return x.request.buildErrorResponse(http.StatusBadRequest, mcp.ClassifyParseError(body), denial)
}

// handleMessage dispatches on the message, regardless of the headers.
func (x *exchange) handleMessage(ctx context.Context) {
	switch {
	case x.request.IsRequest() && x.request.isLongLived():
		x.serveStream(ctx, x.relaySubscription)
	case !x.request.IsRequest() && x.request.Method == "notifications/cancelled":
		x.handleCancellation(ctx)
	default:
		x.forwardRequest(ctx)
	}
}

func (x *exchange) newAuthorizer() *authorizer {
	return &authorizer{adapter: x.adapter, access: &x.access, request: &x.request, sink: &x.out}
}

// forwardRequest authorizes the request, and relays it and the server's response.
func (x *exchange) forwardRequest(ctx context.Context) {
	granted, denied := x.newAuthorizer().authorizeMessage(ctx)
	x.relayRequest(ctx, granted, denied)
}

// relayRequest responds with denied, or with the server's response if denied is nil.
func (x *exchange) relayRequest(ctx context.Context, granted *grant, denied *response) {
	if denied != nil {
		x.out.finishResponse(denied)
		return
	}
	call := newUpstreamCall(ctx, x.adapter, &x.access, &x.request, granted)
	defer call.close()
	x.out.finishResponse(call.run(&x.out))
	if call.needsDrain {
		x.out.flushClosedResponse()
	}
}

// handleGet resumes a suspended call, or serves the legacy era's long-lived stream.
func (x *exchange) handleGet(ctx context.Context) {
	granted, denied := x.newAuthorizer().resumeCall(ctx)
	if granted == nil && denied == nil {
		x.serveStream(ctx, x.relayStandaloneStream)
		return
	}
	x.out.startStream()
	x.relayRequest(ctx, granted, denied)
}

// handleCancellation forwards notifications/cancelled with the user and the credential of the request that it names,
// and cancels that request, because the server need not respond to it.
func (x *exchange) handleCancellation(ctx context.Context) {
	server, session, id := x.access.server.Name, x.request.session, x.request.Members.Get("requestId")
	if id != nil && x.adapter.waiters.cancelWaiters(&x.access, session, id) {
		x.out.finishResponse(&response{status: http.StatusAccepted}) // The request was not forwarded.
		return
	}
	target, isActive := x.adapter.inFlight.lookupRequest(requestKey{server, session, mcp.ComputeIDKey(id)})
	var permission string
	if isActive && x.access.mayActFor(target.user) {
		permission = target.permission
		x.access.setCallerFromHeader(ctx, target.header)
		defer target.cancel(errCancelled)
	} else if session != "" {
		defer x.access.cancelPendingCall(buildStreamKey(session, id))
	}
	granted, denied := x.newAuthorizer().authorizeNonCall(ctx, permission)
	x.relayRequest(ctx, granted, denied)
}
