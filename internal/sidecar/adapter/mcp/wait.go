package mcp

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// progressStep is so small that the server's own progress, which must be greater, can follow a wait of any length.
const progressStep = 1e-6

// errInputRequired ends a wait that the modern era continues in a new request.
var errInputRequired = errors.New("the client must repeat the call with its user's answer")

// holdWaiter keeps a client's request open while its call is held.
type holdWaiter struct {
	authorizer *authorizer
	ctx        context.Context
	cancel     context.CancelCauseFunc
	// scope is the caller's, and is set once the waiter is in Adapter.waiters.
	scope          *ledgerapi.Scope
	keepAliveCount int
	// promptID is that of the legacy era's prompt, if one was sent.
	promptID string
	// inputRequired is the modern era's prompt.
	inputRequired *response
}

// beginCall has the enforcer decide on request, and waits if the call is held and the caller asks for that.
func (w *holdWaiter) beginCall(ctx context.Context, request enforcer.Request) (*enforcer.Call, *response) {
	a := w.authorizer
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	defer w.close()
	options := enforcer.WaitOptions{
		OnHold: w.handleHold, KeepAlive: w.sendKeepAlive, Rebind: w.rebindCaller,
		RetainedBytes: max(len(a.request.Params)-len(request.Arguments), 0),
	}
	call, denied := a.access.enforcer.Confirmations.BeginCallAndWait(w.ctx, a.access.caller, request, options)
	switch {
	case denied == nil && errors.Is(context.Cause(w.ctx), errCancelled):
		denied = call.CancelUnsent(errCancelled.reason, errCancelled.message)
	case denied == nil:
		return call, nil
	case w.inputRequired != nil:
		return nil, w.inputRequired
	}
	return nil, a.buildCallDenial(denied)
}

// admitCall has the enforcer decide on request. It prepares a wait only for a caller that can have one.
func (a *authorizer) admitCall(ctx context.Context, request enforcer.Request) (*enforcer.Call, *response) {
	if a.access.caller.MayWait() {
		return (&holdWaiter{authorizer: a}).beginCall(ctx, request)
	}
	call, denied := a.access.enforcer.Authorizer.BeginCall(ctx, a.access.caller, request)
	if denied != nil {
		return nil, a.buildCallDenial(denied)
	}
	return call, nil
}

func (a *authorizer) buildCallDenial(denied *enforcer.Denial) *response {
	a.adapter.saveHeldSession(denied.Confirmation, a.request)
	return a.request.buildDenialResponse(denied)
}

func (w *holdWaiter) close() {
	w.cancelPrompt()
	if w.scope != nil {
		w.authorizer.adapter.waiters.removeWaiter(w)
	}
	w.cancel(nil)
}

// handleHold implements enforcer.WaitOptions.OnHold.
func (w *holdWaiter) handleHold(held *enforcer.Denial) time.Duration {
	a := w.authorizer
	if w.scope == nil {
		w.scope = new(a.access.caller.Scope())
		a.adapter.waiters.addWaiter(w)
	}
	a.adapter.saveHeldSession(held.Confirmation, a.request)
	w.cancelPrompt()
	if !held.CanElicit || held.Confirmation == a.promptedHoldID {
		return 0
	}
	return w.promptUser(held.Confirmation)
}

// rebindCaller implements enforcer.WaitOptions.Rebind.
func (w *holdWaiter) rebindCaller(caller *enforcer.Caller) *enforcer.Denial {
	a := w.authorizer
	a.access.setCaller(caller)
	if a.access.server.Spec.Protocol != v1alpha1.ProtocolMCP {
		return denial.Newf(policy.ToolNotAllowed, "The server %q is no longer an MCP server.", a.access.server.Name)
	}
	if a.request.Method != "tools/call" {
		return nil
	}
	denied, _ := a.checkPin(w.ctx, a.access.server.Tool(a.request.Members.GetString("name")))
	return denied
}

// sendKeepAlive implements enforcer.WaitOptions.KeepAlive. It sends progress if the client asked for that, since
// only that extends a client's timeout.
func (w *holdWaiter) sendKeepAlive() error {
	if w.inputRequired != nil {
		return errInputRequired
	}
	var event sse.Event
	token := parseObject(w.authorizer.request.Members.Get("_meta")).Get("progressToken")
	if !strictjson.IsAbsent(token) {
		w.keepAliveCount++
		progress := mcp.Message{Method: "notifications/progress"}
		progress.SetMembers(strictjson.Object{
			{Name: "progressToken", Value: token},
			{Name: "progress", Value: strconv.AppendFloat(nil, float64(w.keepAliveCount)*progressStep, 'f', 6, 64)},
			{Name: "message", Value: strictjson.Quote("Waiting for confirmation.")},
		})
		event = newMessageEvent(progress)
	}
	w.sendEvent(event)
	return nil
}

// sendEvent makes the response a stream and sends event, if the client accepts a stream.
func (w *holdWaiter) sendEvent(event sse.Event) {
	if a := w.authorizer; a.request.acceptsStream() {
		a.sink.startStream()
		a.sink.queueEvent(event)
		a.sink.flush(true)
	}
}

// waiterRegistry has the waiting requests, so that their clients can cancel them.
type waiterRegistry struct {
	mu        sync.Mutex
	bySession map[sessionKey][]*holdWaiter
}

func (w *holdWaiter) getSessionKey() sessionKey {
	return sessionKey{w.authorizer.access.server.Name, w.authorizer.request.session}
}

func (r *waiterRegistry) addWaiter(w *holdWaiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bySession[w.getSessionKey()] = append(r.bySession[w.getSessionKey()], w)
}

func (r *waiterRegistry) removeWaiter(w *holdWaiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := w.getSessionKey()
	r.bySession[key] = slices.DeleteFunc(r.bySession[key], func(other *holdWaiter) bool { return other == w })
	if len(r.bySession[key]) == 0 {
		delete(r.bySession, key)
	}
}

// cancelWaiters cancels the caller's waiting requests in session that have requestID, or all if that is nil. It
// reports whether there were any.
func (r *waiterRegistry) cancelWaiters(access *serverAccess, session string, requestID strictjson.Raw) (found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.bySession[sessionKey{access.server.Name, session}] {
		isOwn := *w.scope == access.caller.Scope() || session != "" && access.mayActFor(w.scope.User)
		if isOwn && (requestID == nil || mcp.IsSameID(requestID, w.authorizer.request.ID)) {
			w.cancel(errCancelled)
			found = true
		}
	}
	return found
}
