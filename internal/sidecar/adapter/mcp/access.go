package mcp

import (
	"context"
	"fmt"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// serverAccess is what one caller may do on one server. It is not safe for concurrent use, but may be copied.
type serverAccess struct {
	enforcer *enforcer.Enforcer
	caller   *enforcer.Caller
	server   *policy.Server
	// user is the caller's user at the start of the request. It is kept when the token expires.
	user                          string
	cachedView, cachedListingView *policy.View
}

func (a *Adapter) newServerAccess(caller *enforcer.Caller, server *policy.Server) serverAccess {
	return serverAccess{enforcer: a.enforcer, caller: caller, server: server, user: caller.Scope().User}
}

// getView returns the caller's grants on the server, or nil if the enforcer denies the caller altogether.
func (a *serverAccess) getView() *policy.View {
	if a.cachedView == nil {
		a.cachedView, _ = a.caller.View(a.server.Name)
	}
	return a.cachedView
}

// refreshCallerIfPolicyChanged calls refreshCaller if the policy has changed.
func (a *serverAccess) refreshCallerIfPolicyChanged() {
	select {
	case <-a.caller.Changed():
		a.refreshCaller()
	default:
	}
}

// refreshCaller identifies the caller again, under the current policy.
func (a *serverAccess) refreshCaller() { a.setCaller(a.caller.Refresh()) }

func (a *serverAccess) setCaller(caller *enforcer.Caller) {
	a.caller, a.cachedView, a.cachedListingView = caller, nil, nil
	if server := a.caller.Server(a.server.Name); server != nil {
		a.server = server
	}
}

func (a *serverAccess) isAllowed(kind policy.Kind, name string) bool {
	view := a.getView()
	return view != nil && view.Allows(kind, name)
}

func (a *serverAccess) isToolAllowed(tool string) bool { return a.isAllowed(policy.KindTool, tool) }

func (a *serverAccess) isFeatureGranted(f feature) bool {
	return a.isAllowed(policy.KindFeature, string(f.name))
}

// mayRunTasksForServer reports whether the server may ask for anything that a client runs as a task.
func (a *serverAccess) mayRunTasksForServer() bool {
	return a.isFeatureGranted(sampling) || a.isFeatureGranted(elicitation)
}

func (a *serverAccess) getPermissions() []string {
	if a.getView() == nil {
		return nil
	}
	return a.getView().Permissions()
}

func (a *serverAccess) getMaxMessageBytes() int {
	if limit := a.server.Spec.MaxMessageBytes; limit > 0 {
		return int(limit)
	}
	return mcp.MaxResponseBytes
}

// connectUpstream returns the upstream for traffic other than calls. It uses the credential of permission, or of the
// least privileged permission if that is empty.
func (a *serverAccess) connectUpstream(ctx context.Context, permission string) (*enforcer.Upstream, *enforcer.Denial) {
	if permission == "" {
		return a.enforcer.Connector.Connect(ctx, a.caller, a.server.Name)
	}
	return a.enforcer.Connector.ConnectWithPermission(ctx, a.caller, a.server.Name, permission)
}

// recordDenial records denied as the decision on request.
func (a *serverAccess) recordDenial(request *clientRequest, denied *enforcer.Denial) *enforcer.Denial {
	return a.enforcer.Authorizer.RecordDenial(a.caller, request.buildEnforcerRequest(a.server.Name), denied)
}

// takePendingCall removes and returns the caller's pending call with key, or nil.
func (a *serverAccess) takePendingCall(key string) *enforcer.Call {
	return a.enforcer.Pending.ResumeCall(a.caller, a.server.Name, key)
}

func (a *serverAccess) cancelPendingCall(key string) {
	if call := a.takePendingCall(key); call != nil {
		_ = call.Fail(context.Canceled)
	}
}

// denyRequest records a denial of request, and returns the response to it.
func (a *serverAccess) denyRequest(request *clientRequest, reason policy.Reason, message string) *response {
	return request.buildDenialResponse(a.recordDenial(request, denial.New(reason, message)))
}

// rejectMalformedRequest is denyRequest for a request that breaks the protocol.
func (a *serverAccess) rejectMalformedRequest(request *clientRequest, status, code int, message string) *response {
	recorded := a.recordDenial(request, denial.New(policy.InvalidArguments, message))
	return request.buildErrorResponse(status, code, recorded)
}

func (a *serverAccess) rejectHeaders(request *clientRequest, err error) *response {
	message := fmt.Sprintf("Header mismatch: %v.", err)
	return a.rejectMalformedRequest(request, http.StatusBadRequest, mcp.CodeHeaderMismatch, message)
}

// authorizeOperation authorizes and records an operation that has no result of its own.
func (a *serverAccess) authorizeOperation(
	ctx context.Context, kind policy.Kind, name string, content strictjson.Raw,
) *enforcer.Denial {
	request := enforcer.Request{Kind: kind, Server: a.server.Name, Name: name}
	call, denied := a.enforcer.Authorizer.BeginCall(ctx, a.caller, request)
	if denied == nil {
		_, denied = call.Finish(ctx, enforcer.Result{Outcome: audit.OutcomeOK, Body: content, Parsed: true})
	}
	return denied
}
