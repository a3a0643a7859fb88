package mcp

import (
	"bytes"
	"context"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

const maxHeldSessions = 4096

// heldSession is the session and the revision in which a call was held.
type heldSession struct{ id, version string }

// saveHeldSession stores the session and the version of request under holdID, unless holdID is empty.
func (a *Adapter) saveHeldSession(holdID string, request *clientRequest) {
	version := request.header.Get(mcp.HeaderVersion)
	if holdID != "" && !request.isDetached && len(version) <= len(mcp.ModernVersion) {
		a.heldSessions.Add(holdID, heldSession{request.session, version})
	}
}

// RunHeldCall implements enforcer.Runner. The call runs in the session that it was held in, if this sidecar knows
// that, and otherwise in a session of its own.
func (a *Adapter) RunHeldCall(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, held enforcer.Request,
) {
	ctx, access := r.Context(), a.newServerAccess(caller, server)
	session, _ := a.heldSessions.Get(held.HoldID())
	request := buildDetachedRequest(held, session)
	if !request.modern && a.sessions.lookupClient(&access, request) == nil {
		request = buildDetachedRequest(held, heldSession{version: mcp.ModernVersion})
		if !(transport{a, &access, request}).isServerModern(ctx) {
			request = buildDetachedRequest(held, heldSession{id: generateID()})
			defer transport{a, &access, request}.endSessions(ctx, nil)
		}
	}
	out := responseWriter{w: w}
	granted, denied := (&authorizer{adapter: a, access: &access, request: request}).authorizeCall(ctx, held)
	if denied != nil {
		out.finishResponse(denied)
		return
	}
	call := newUpstreamCall(ctx, a, &access, request, granted)
	defer call.close()
	out.finishResponse(call.run(discardSink{}))
	out.flushClosedResponse()
}

// buildDetachedRequest returns the request that a client would send for held in session.
func buildDetachedRequest(held enforcer.Request, session heldSession) *clientRequest {
	message := mcp.Message{ID: strictjson.Quote(held.HoldID()), Method: "tools/call"}
	params := strictjson.Object{
		{Name: "name", Value: strictjson.Quote(held.Name)}, {Name: "arguments", Value: held.Arguments},
	}
	switch held.Kind {
	case policy.KindPrompt:
		message.Method = "prompts/get"
	case policy.KindResource:
		message.Method, params = "resources/read", strictjson.Object{{Name: "uri", Value: strictjson.Quote(held.Name)}}
	}
	header := http.Header{mcp.HeaderSession: {session.id}}
	if session.version != "" {
		header.Set(mcp.HeaderVersion, session.version)
	}
	if mcp.IsModern(header) {
		header.Set(mcp.HeaderName, mcp.EncodeHeaderValue(held.Name))
		params.Set("_meta", strictjson.Object{
			{Name: mcp.MetaVersion, Value: strictjson.Quote(session.version)},
			{Name: mcp.MetaCapabilities, Value: strictjson.Raw("{}")},
			{Name: mcp.MetaClient, Value: sidecarInfo},
		}.Encode())
	}
	message.SetMembers(params)
	request := newClientRequest(http.MethodPost, header)
	request.Message, request.isDetached = message, true
	return &request
}

// isServerModern reports whether the server supports the revision of the request, which is of the modern era.
func (t transport) isServerModern(ctx context.Context) bool {
	permissions := t.access.getPermissions()
	if len(permissions) == 0 {
		return false
	}
	upstream, denied := t.access.connectUpstream(ctx, permissions[0])
	if denied != nil {
		return false
	}
	params := strictjson.Object{{Name: "_meta", Value: t.request.Members.Get("_meta")}}
	//nolint:bodyclose // ReadResultContext closes the body.
	httpResponse, _, err := t.sendMessage(ctx, upstream, newSidecarRequest("server/discover", params.Encode()))
	if err != nil {
		return false
	}
	result, _ := mcp.ReadResultContext(ctx, httpResponse)
	return bytes.Contains(result.Get("supportedVersions"), strictjson.Quote(mcp.ModernVersion))
}

// discardSink is the eventSink of a call whose caller receives only the response.
type discardSink struct{}

func (discardSink) setHeader(string, []string) {}
func (discardSink) startStream()               {}
func (discardSink) flushHeaders()              {}
func (discardSink) queueEvent(sse.Event)       {}
func (discardSink) flush(bool)                 {}
