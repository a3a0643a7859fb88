package mcp

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// responseFilter decides what a client receives of a server's messages in response to one request.
type responseFilter struct {
	ctx     context.Context
	adapter *Adapter
	access  *serverAccess
	request *clientRequest
	grant   *grant
	// usesHiddenSession is true if the request went over a session other than the client's.
	usesHiddenSession bool
	// routeID is set once the server has made a request whose id is tagged.
	routeID string
}

func (f *responseFilter) getTransport() transport { return transport{f.adapter, f.access, f.request} }

// filterMessage filters m in place, and reports whether the client may receive it. m is from the server's stream,
// and is not the response to the request.
func (f *responseFilter) filterMessage(m *mcp.Message) bool {
	switch {
	case m.IsRequest():
		return f.filterServerRequest(m)
	case !m.IsResponse():
		return f.filterNotification(m)
	}
	*m = f.filterUnmatchedResponse(*m)
	return true
}

// filterNotification filters the notifications that a server may send, and returns false for any other.
func (f *responseFilter) filterNotification(m *mcp.Message) bool {
	switch m.Method {
	case "notifications/progress", "notifications/message":
		return f.filterTextNotification(m)
	case "notifications/cancelled":
		if id := m.Members.Get("requestId"); id != nil {
			m.Members.Set("requestId", f.tagID(id))
			m.SetMembers(m.Members)
		}
		return f.filterTextNotification(m)
	case "notifications/tools/list_changed":
		f.adapter.getDefinitionCache(f.access.server).expireDigests()
		f.retainParams(m)
		return true
	case "notifications/prompts/list_changed":
		f.retainParams(m)
		return f.access.getView() != nil && f.access.getView().GrantsKind(policy.KindPrompt)
	case "notifications/resources/list_changed":
		f.retainParams(m)
		return f.access.getView() != nil && f.access.getView().GrantsKind(policy.KindResource)
	case "notifications/resources/updated":
		f.retainParams(m, "uri")
		return f.access.isAllowed(policy.KindResource, m.Members.GetString("uri"))
	case "notifications/elicitation/complete":
		f.retainParams(m, "elicitationId")
		return f.access.isFeatureGranted(elicitation)
	case "notifications/subscriptions/acknowledged":
		f.retainParams(m, "notifications")
		if f.grant.subscription != nil {
			f.grant.subscription.extendAcknowledgement(m)
			return true
		}
	case "notifications/tasks", "notifications/tasks/status":
		return f.filterTaskNotification(m)
	}
	return false
}

// filterTextNotification filters a notification that may contain arbitrary text.
func (f *responseFilter) filterTextNotification(m *mcp.Message) bool {
	if view := f.access.getView(); view == nil || view.Permission() == "" {
		return false
	}
	return m.Params == nil || f.isNumericProgress(m) ||
		f.filterPayload(m, f.grant.origin, enforcer.ServerRedactions) == nil
}

// isNumericProgress reports whether m is a progress notification without text. Those can be too frequent to send
// to a classifier.
func (f *responseFilter) isNumericProgress(m *mcp.Message) bool {
	return !slices.ContainsFunc(m.Members, func(member strictjson.Member) bool {
		if member.Name == "progressToken" {
			return !bytes.Equal(member.Value, parseObject(f.request.Members.Get("_meta")).Get("progressToken"))
		}
		return member.Name != "progress" && member.Name != "total" || member.Value.Kind() != '0'
	})
}

// retainParams removes all params but names and the subscription id from m, which is not otherwise filtered.
func (f *responseFilter) retainParams(m *mcp.Message, names ...string) {
	var subscription strictjson.Raw
	if f.grant.subscription != nil {
		subscription = f.request.ID
	}
	stripped := newNotification(m.Method, subscription)
	for _, name := range names {
		if value := m.Members.Get(name); value != nil {
			stripped.SetMembers(append(stripped.Members, strictjson.Member{Name: name, Value: value}))
		}
	}
	m.Params, m.Members = stripped.Params, stripped.Members
}

// filterResponse returns the message that the client receives for m, the response to its request.
func (f *responseFilter) filterResponse(m mcp.Message) mcp.Message {
	m.ID = f.request.ID
	if m.ID == nil || f.request.IsResponse() {
		m.ID = strictjson.Raw("null")
	}
	if err := f.filterLists(&m); err != nil {
		return f.request.buildDenialMessage(f.grant.recordFailure(err))
	}
	denial := f.checkElicitationError(&m)
	switch method := f.request.Method; {
	case denial != nil:
	case f.grant.task != nil:
		denial = f.filterTaskResponse(&m)
	case f.grant.call != nil:
		denial = f.filterCallResult(&m)
	case f.grant.isRejected:
		denial = f.filterPayload(&m, f.grant.origin, enforcer.CallRedactions)
	case m.Error == nil && (method == "initialize" || method == "server/discover"):
		advertiseListChanges(&m)
		f.filterInstructions(&m)
	}
	if denial != nil {
		if f.grant.call != nil {
			// Fail records nothing if the call has ended.
			_ = f.grant.call.Fail(&abortError{denial.Reason, denial.Message})
		}
		return f.request.buildDenialMessage(denial)
	}
	return m
}

// filterInstructions filters the instructions in a server's handshake, which no pin covers. If they are
// withheld, the handshake succeeds without them.
func (f *responseFilter) filterInstructions(m *mcp.Message) {
	const name = "instructions"
	if m.Members.Get(name) == nil {
		return
	}
	part := mcp.NewResultResponse(nil, strictjson.Object{{Name: name, Value: m.Members.Get(name)}}, false)
	if f.filterPayload(&part, enforcer.Origin{}, enforcer.ServerRedactions) == nil {
		m.Members.Set(name, parseObject(part.Result).Get(name))
	} else {
		m.Members.Delete(name)
	}
	m.SetMembers(m.Members)
}

// filterUnmatchedResponse returns what the client gets for a response that is not known to belong to this request,
// as when a stream is replayed. It could be the result of any tool, any list or any resource.
func (f *responseFilter) filterUnmatchedResponse(m mcp.Message) mcp.Message {
	m.ID = f.adapter.getClientID(m.ID)
	call := f.access.takePendingCall(buildStreamKey(f.request.session, m.ID))
	denial := f.filterUnmatchedPayload(&m, call)
	if denial == nil {
		return m
	}
	if call != nil {
		_ = call.Fail(&abortError{denial.Reason, denial.Message}) // It records nothing if the call has ended.
	}
	return buildDenialError(m.ID, denial)
}

// filterUnmatchedPayload filters m in place. call, if not nil, is the pending call with the id of m.
func (f *responseFilter) filterUnmatchedPayload(m *mcp.Message, call *enforcer.Call) *enforcer.Denial {
	if err := errors.Join(f.filterLists(m), f.filterContents(m)); err != nil {
		return f.grant.upstream.DescribeFailure(err)
	}
	if denial := f.checkElicitationError(m); denial != nil {
		return denial
	}
	if denial := f.filterInputRequests(m, enforcer.Origin{}); denial != nil {
		return denial
	}
	switch {
	case call != nil:
		// An earlier call may have had the same id, and other redactions.
		return f.finishCall(m, call, enforcer.ServerRedactions)
	case isListOnlyResult(m):
		return nil
	}
	return f.filterPayload(m, enforcer.Origin{}, enforcer.ServerRedactions)
}

// filterCallResult completes the call with the response m, or stores it as pending for a later request.
func (f *responseFilter) filterCallResult(m *mcp.Message) *enforcer.Denial {
	if created := f.getCreatedTask(m); created != nil {
		return f.storeTask(m, created)
	}
	if denial := f.filterInputRequests(m, f.grant.origin); denial != nil {
		return denial
	}
	if f.request.Method == "resources/read" && m.Error == nil {
		if err := f.filterContents(m); err != nil {
			return f.grant.recordFailure(err)
		}
	}
	unfinished := m.Members.GetString("resultType") == "input_required"
	if denial := f.finishCall(m, f.grant.call, enforcer.CallRedactions); denial != nil {
		return denial
	}
	// If the call is not stored as pending, its next round is confirmed and counted as a new call.
	rounds := f.grant.round.previousCount + 1
	if unfinished && rounds < maxRounds && f.grant.round.reserveArguments(f.ctx) == nil {
		f.adapter.roundCounts.Add(f.grant.call.ID, rounds)
		f.grant.call.StorePending(f.grant.round.buildKey(f.request.Method, m.Members.Get("requestState")))
	}
	return nil
}
