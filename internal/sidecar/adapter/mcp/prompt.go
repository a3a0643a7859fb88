package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	// promptTimeout is how long a legacy client's call waits for its user's answer, unless it may wait longer anyway.
	promptTimeout = 5 * time.Minute
	// maxPromptBytes bounds the arguments in a prompt, which shows them completely or is not sent.
	maxPromptBytes = 64 << 10
	maxPrompts     = 4096
	// promptIDPrefix starts the id of a prompt: its request's id, or in the modern era its requestState.
	promptIDPrefix = ownIDPrefix + "confirm-"
	// promptKey marks the prompt in its _meta, and names it in inputRequests and inputResponses.
	promptKey = "toolremit.dev/confirmation"
)

// prompt is an elicitation by which the sidecar asks a user to confirm a held call. Its id is random, is sent only in
// the response to that call, and is valid once. So a server cannot answer it, and no other call can use it.
type prompt struct {
	holdID  string
	session sessionKey
	scope   ledgerapi.Scope
	// callKey is set in the modern era, and identifies the call that the client must repeat with the answer.
	callKey string
	// identityHeader and endWait are set in the legacy era, where the answer is a request of its own.
	identityHeader http.Header
	endWait        context.CancelCauseFunc
}

// canPrompt reports whether the client can show a form during the request.
func (a *authorizer) canPrompt() bool {
	request, capabilities := a.request, a.request.capabilities
	switch {
	case request.isDetached:
		return false
	case request.modern:
		// A prompt would replace the server's own requestState.
		if !slices.Contains(callParams[request.Method], "requestState") || request.isRetryWithInput() {
			return false
		}
	default:
		session := a.adapter.sessions.lookupClient(a.access, request)
		if session == nil || !request.acceptsStream() {
			return false
		}
		capabilities = parseObject(session.handshake).Get("capabilities")
	}
	modes := parseObject(capabilities).Get(elicitation.capability)
	return modes.Kind() == '{' && (parseObject(modes).Get("form") != nil || parseObject(modes).Get("url") == nil)
}

// buildPromptParams returns the params of elicitation/create for hold. The form has no fields: accepting it approves.
func buildPromptParams(hold *ledgerapi.Hold) strictjson.Raw {
	message := fmt.Sprintf("Allow %s on %s to run with these arguments?\n\n%s",
		textutil.EscapeLine(hold.Tool), hold.Server, textutil.FormatJSON(hold.Arguments))
	if hold.Why.Message != "" {
		message = hold.Why.Message + "\n\n" + message
	}
	// A client that users share finds the conversation to ask in by its session.
	subject := strictjson.Encode(map[string]any{"id": hold.ID, "session": hold.Session})
	return strictjson.Object{
		{Name: "_meta", Value: strictjson.Object{{Name: promptKey, Value: subject}}.Encode()},
		{Name: "message", Value: strictjson.Quote(message)},
		{Name: "requestedSchema", Value: strictjson.Raw(`{"type":"object","properties":{}}`)},
	}.Encode()
}

// promptUser asks the client's user to answer the hold with holdID, if it can. It returns how long to wait for that.
func (w *holdWaiter) promptUser(holdID string) time.Duration {
	a := w.authorizer
	if !a.canPrompt() {
		return 0
	}
	hold, denied := a.access.enforcer.Confirmations.GetHold(w.ctx, a.access.caller, holdID)
	if denied != nil || len(hold.Arguments) > maxPromptBytes {
		return 0
	}
	id, params := promptIDPrefix+rand.Text(), buildPromptParams(&hold)
	pending := &prompt{holdID: holdID, session: w.getSessionKey(), scope: *w.scope}
	if a.request.modern {
		pending.callKey = a.buildCallKey()
		a.adapter.prompts.Add(id, pending)
		w.inputRequired = buildInputRequired(a.request, id, params)
		return 0
	}
	pending.identityHeader, pending.endWait = a.request.copyIdentityHeaders(), w.cancel
	a.adapter.prompts.Add(id, pending)
	w.promptID = id
	w.sendEvent(newMessageEvent(mcp.Message{ID: strictjson.Quote(id), Method: elicitation.method, Params: params}))
	return promptTimeout
}

func (a *authorizer) buildCallKey() string {
	first := round{original: a.request.buildEnforcerRequest(a.access.server.Name)}
	return first.buildKey(a.request.Method, nil)
}

func buildInputRequired(request *clientRequest, promptID string, params strictjson.Raw) *response {
	input := strictjson.Object{
		{Name: "method", Value: strictjson.Quote(elicitation.method)}, {Name: "params", Value: params},
	}
	result := strictjson.Object{
		{Name: "resultType", Value: strictjson.Quote("input_required")},
		{Name: "requestState", Value: strictjson.Quote(promptID)},
		{Name: "inputRequests", Value: strictjson.Object{{Name: promptKey, Value: input.Encode()}}.Encode()},
	}
	return newMessageResponse(http.StatusOK, mcp.Message{ID: request.ID, Result: result.Encode()})
}

// cancelPrompt invalidates the legacy era's prompt, and tells the client to close it, unless it was answered.
func (w *holdWaiter) cancelPrompt() {
	if w.promptID != "" && w.authorizer.adapter.prompts.Remove(w.promptID) {
		params := strictjson.Object{{Name: "requestId", Value: strictjson.Quote(w.promptID)}}
		w.sendEvent(newMessageEvent(mcp.Message{Method: "notifications/cancelled", Params: params.Encode()}))
	}
	w.promptID = ""
}

// takePrompt removes and returns the prompt with id, if it is of the request's session and isAnswerable accepts it.
func (a *authorizer) takePrompt(id string, isAnswerable func(*prompt) bool) *prompt {
	pending, ok := a.adapter.prompts.Peek(id)
	session := sessionKey{a.access.server.Name, a.request.session}
	if !ok || pending.session != session || !isAnswerable(pending) || !a.adapter.prompts.Remove(id) {
		return nil
	}
	return pending
}

// resolveHold stores the user's answer in result, and reports whether it did. A dismissal is not stored.
func (a *authorizer) resolveHold(ctx context.Context, holdID string, result strictjson.Object) bool {
	action := result.GetString("action")
	if action != "accept" && action != "decline" || result.RejectCaseVariants("action") != nil {
		return false
	}
	return a.access.enforcer.Confirmations.ResolveHold(ctx, a.access.caller, holdID, action == "accept", "") == nil
}

// acceptLegacyAnswer handles a client's response to the prompt with id. It is never forwarded.
func (a *authorizer) acceptLegacyAnswer(ctx context.Context, id string) *response {
	pending := a.takePrompt(id, func(p *prompt) bool { return p.endWait != nil && a.access.mayActFor(p.scope.User) })
	if pending == nil {
		return a.access.denyRequest(a.request, policy.InvalidArguments,
			"No confirmation prompt with the response's id is open for this user in this session.")
	}
	a.access.setCallerFromHeader(ctx, pending.identityHeader)
	if !a.resolveHold(ctx, pending.holdID, a.request.Members) {
		pending.endWait(nil)
	}
	return &response{status: http.StatusAccepted}
}

// acceptModernAnswer handles the answer to a prompt in a repeated call, and removes it from the request. With an
// invalid answer, the request is decided as if it had none.
func (a *authorizer) acceptModernAnswer(ctx context.Context) {
	params := a.request.Members
	id := params.GetString("requestState")
	if !strings.HasPrefix(id, promptIDPrefix) {
		return
	}
	answer := parseObject(parseObject(params.Get("inputResponses")).Get(promptKey))
	params.Delete("requestState")
	params.Delete("inputResponses")
	a.request.SetMembers(params)
	isSameCall := func(p *prompt) bool { return p.scope == a.access.caller.Scope() && p.callKey == a.buildCallKey() }
	if pending := a.takePrompt(id, isSameCall); pending != nil {
		a.promptedHoldID = pending.holdID
		a.resolveHold(ctx, pending.holdID, answer)
	}
}
