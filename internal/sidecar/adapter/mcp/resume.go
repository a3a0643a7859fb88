package mcp

import (
	"bytes"
	"context"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// resumeTimeout is how long a client has to resume an interrupted stream. A test shortens it.
var resumeTimeout = 5 * time.Minute

// buildStreamKey returns the key under which a call is pending while its stream is interrupted.
func buildStreamKey(session string, id strictjson.Raw) string {
	return "stream " + session + " " + mcp.ComputeIDKey(id)
}

// eventKey identifies the event from which a client resumes a stream.
type eventKey struct {
	server, session string
	scope           ledgerapi.Scope
	event           string
}

// suspendedCall is a request whose stream was interrupted before the response.
type suspendedCall struct {
	access serverAccess
	// request has only the id, the method, and whether it asked for a task.
	request    mcp.Message
	origin     enforcer.Origin
	permission string
	// uri is that of a resource that is being read.
	uri     string
	task    *task
	hasCall bool
	expiry  *time.Timer
}

// cancelSuspendedCall records the cancellation of a call that the client did not resume.
func cancelSuspendedCall(key eventKey, s *suspendedCall) {
	s.expiry.Stop()
	if s.hasCall {
		s.access.cancelPendingCall(buildStreamKey(key.session, s.request.ID))
	}
}

// suspendCall stores the call for the client to resume, and reports whether it could. In the legacy era
// the end of a stream is not a cancellation, and a server may close one deliberately.
func (c *upstreamCall) suspendCall() bool {
	request, granted := c.request, c.grant
	if request.modern || request.isDetached || c.lastEventID == "" || len(c.lastEventID) > maxKeyBytes {
		return false
	}
	s := &suspendedCall{
		access:     *c.access,
		request:    mcp.Message{ID: bytes.Clone(request.ID), Method: request.Method},
		origin:     granted.origin,
		permission: granted.upstream.Permission,
		uri:        granted.round.original.Name,
		task:       granted.task,
		hasCall:    granted.call != nil,
	}
	if request.isTaskRequested() {
		s.request.Members.Set("task", strictjson.Raw("{}"))
	}
	if s.hasCall {
		granted.call.StorePending(buildStreamKey(request.session, request.ID))
	}
	key := eventKey{c.access.server.Name, request.session, c.access.caller.Scope(), c.lastEventID}
	table := c.adapter.suspended
	s.expiry = time.AfterFunc(resumeTimeout, func() {
		if current, _ := table.Peek(key); current == s {
			table.Remove(key)
		}
	})
	table.Add(key, s)
	return true
}

// resumeCall restores the request of a suspended call if Last-Event-Id is exactly that call's last event. Otherwise
// it returns neither a grant nor a response, and the server's responses go through filterUnmatchedResponse.
func (a *authorizer) resumeCall(ctx context.Context) (*grant, *response) {
	server, session := a.access.server.Name, a.request.session
	key := eventKey{server, session, a.access.caller.Scope(), a.request.header.Get(mcp.HeaderLastEvent)}
	s, ok := a.adapter.suspended.Peek(key)
	if !ok {
		return nil, nil
	}
	defer a.adapter.suspended.Remove(key)
	upstream, denial := a.access.connectUpstream(ctx, s.permission)
	if denial != nil {
		a.request.Message = s.request
		return nil, a.request.buildDenialResponse(denial)
	}
	granted := &grant{upstream: upstream, origin: s.origin, task: s.task}
	granted.round.original.Name = s.uri
	if s.hasCall {
		granted.call = a.access.takePendingCall(buildStreamKey(session, s.request.ID))
		if granted.call == nil {
			return nil, nil
		}
	}
	a.request.Message = s.request
	return granted, nil
}
