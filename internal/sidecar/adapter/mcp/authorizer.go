package mcp

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// callParams are the params that the protocol defines for each call. A server might read any other
// in place of one that was checked, so none is forwarded.
var callParams = map[string][]string{
	"tools/call":          {"name", "arguments", "_meta", "requestState", "inputResponses", "task"},
	"prompts/get":         {"name", "arguments", "_meta", "requestState", "inputResponses"},
	"resources/read":      {"uri", "_meta", "requestState", "inputResponses"},
	"resources/subscribe": {"uri", "_meta"},
	"completion/complete": {"ref", "argument", "context", "_meta"},
}

// authorizer decides on a client's request, and rewrites it to what may be forwarded. Each method that returns a
// grant and a response returns exactly one of them.
type authorizer struct {
	adapter *Adapter
	access  *serverAccess
	request *clientRequest
	// sink receives keep-alives and prompts while a call is held. It is nil for a detached request.
	sink eventSink
	// promptedHoldID is the hold whose prompt the request answers.
	promptedHoldID string
}

// authorizeMessage grants the messages that a client may send, and denies any other.
func (a *authorizer) authorizeMessage(ctx context.Context) (*grant, *response) {
	switch {
	case a.request.httpMethod != http.MethodPost:
		return a.authorizeConnection(ctx)
	case a.request.IsResponse():
		return a.authorizeResponse(ctx)
	case !a.request.IsRequest():
		return a.authorizeNotification(ctx)
	case a.request.modern && a.request.IsLegacyOnly():
		return nil, a.denyMethod()
	}
	a.acceptModernAnswer(ctx)
	if denied := a.limitRequestToFeatures(); denied != nil {
		return nil, denied
	}
	switch a.request.Method {
	case "tools/call", "prompts/get", "resources/read", "resources/subscribe":
		return a.authorizeCall(ctx, a.request.buildEnforcerRequest(a.access.server.Name))
	case "completion/complete":
		return a.authorizeCompletion(ctx)
	case "tools/list", "prompts/list", "resources/list", "resources/templates/list":
		return a.authorizeList(ctx)
	case "tasks/get", "tasks/result", "tasks/update", "tasks/cancel":
		return a.authorizeTaskRequest(ctx)
	case "subscriptions/listen":
		return a.authorizeSubscription(ctx)
	case "initialize", "server/discover", "ping", "logging/setLevel", "resources/unsubscribe", "tasks/list":
		return a.authorizeConnection(ctx)
	}
	return nil, a.denyMethod()
}

func (a *authorizer) denyMethod() *response {
	status := http.StatusOK
	if a.request.modern {
		status = http.StatusNotFound
	}
	message := fmt.Sprintf("The method %.100q is not allowed.", a.request.Method)
	denied := a.access.recordDenial(a.request, denial.New(policy.ToolNotAllowed, message))
	return a.request.buildErrorResponse(status, mcp.CodeMethodNotFound, denied)
}

func (a *authorizer) authorizeNotification(ctx context.Context) (*grant, *response) {
	method := a.request.Method
	switch {
	case method == "notifications/initialized", method == "notifications/progress",
		method == "notifications/roots/list_changed" && a.access.isFeatureGranted(roots),
		method == "notifications/tasks/status" && a.access.mayRunTasksForServer():
		return a.authorizeConnection(ctx)
	case isNotification(method):
		message := fmt.Sprintf("The notification %.100q is not allowed.", method)
		return nil, a.access.denyRequest(a.request, policy.ToolNotAllowed, message)
	}
	message := fmt.Sprintf(`A %.100q request needs an "id".`, method)
	return nil, a.access.rejectMalformedRequest(a.request, http.StatusBadRequest, mcp.CodeInvalidRequest, message)
}

func (a *authorizer) getTransport() transport { return transport{a.adapter, a.access, a.request} }

// authorizeConnection grants a message that any permission on the server allows.
func (a *authorizer) authorizeConnection(ctx context.Context) (*grant, *response) {
	switch {
	case !a.access.isAwaitingUser():
	case a.request.isStartupTraffic():
		return a.authorizeStartup(ctx)
	case a.request.Method == "logging/setLevel":
		// A client without a user gets no log messages at any level.
		return nil, a.request.buildResultResponse(nil)
	}
	return a.authorizeNonCall(ctx, "")
}

// authorizeNonCall grants a message that is not a call. permission is as for transport.connectUpstream.
func (a *authorizer) authorizeNonCall(ctx context.Context, permission string) (*grant, *response) {
	upstream, denial := a.getTransport().connectUpstream(ctx, permission)
	if denial != nil {
		return nil, a.request.buildDenialResponse(denial)
	}
	return &grant{upstream: upstream}, nil
}

// authorizeCall authorizes the call of a tool, a prompt or a resource.
func (a *authorizer) authorizeCall(ctx context.Context, request enforcer.Request) (*grant, *response) {
	if request.Kind != policy.KindTool {
		return a.beginCall(ctx, request)
	}
	if denied, err := a.checkPin(ctx, a.access.server.Tool(request.Name)); denied != nil {
		return nil, a.buildPinResponse(a.access.recordDenial(a.request, denied), err)
	}
	if err := a.checkArgumentHeaders(request); err != nil {
		return nil, a.access.rejectHeaders(a.request, err)
	}
	granted, denied := a.beginCall(ctx, request)
	if granted != nil {
		granted.origin = a.access.enforcer.Results.SaveOrigin(granted.call)
		granted.argumentHeaders = a.getArgumentHeaders(request.Name)
	}
	return granted, denied
}

// getArgumentHeaders returns the arguments of the named tool that the request must repeat in headers.
func (a *authorizer) getArgumentHeaders(name string) []mcp.ArgumentHeader {
	tool := a.access.server.Tool(name)
	if tool == nil || !a.request.modern {
		return nil
	}
	return a.adapter.getDefinitionCache(a.access.server).getArgumentHeaders(tool)
}

// checkArgumentHeaders compares the headers that repeat arguments with those in request. A client cannot know
// of the header for an argument that is hidden from it.
func (a *authorizer) checkArgumentHeaders(request enforcer.Request) error {
	argumentHeaders := a.getArgumentHeaders(request.Name)
	if len(argumentHeaders) == 0 || a.request.isDetached || a.access.getView() == nil {
		return nil
	}
	offer, offered := a.access.getView().GetOffer(request.Name)
	arguments, err := strictjson.DecodeObject(request.Arguments)
	if !offered || err != nil {
		return nil //nolint:nilerr // The enforcer denies the call, and says why.
	}
	for _, argument := range argumentHeaders {
		if a.request.header[argument.Header] == nil && slices.Contains(offer.Hidden, argument.Path[0]) {
			continue
		}
		if err := argument.Check(a.request.header, arguments); err != nil {
			return err
		}
	}
	return nil
}

// authorizeCompletion authorizes completion/complete as a use of the prompt or the resource that it names.
func (a *authorizer) authorizeCompletion(ctx context.Context) (*grant, *response) {
	request := enforcer.Request{Server: a.access.server.Name}
	ref := parseObject(a.request.Members.Get("ref"))
	switch kind := ref.GetString("type"); {
	case ref.RejectCaseVariants("type", "name", "uri") != nil, kind != "ref/prompt" && kind != "ref/resource":
		return nil, a.access.denyRequest(a.request, policy.InvalidArguments, `"ref" must name one prompt or resource.`)
	case kind == "ref/prompt":
		request.Kind, request.Name = policy.KindPrompt, ref.GetString("name")
		ref.Delete("uri")
	default:
		request.Kind, request.Name = policy.KindResource, buildSampleURI(ref.GetString("uri"))
		ref.Delete("name")
	}
	a.request.Members.Set("ref", ref.Encode())
	return a.beginCall(ctx, request)
}

// beginCall has the enforcer decide on request, and leaves only the params that were checked.
func (a *authorizer) beginCall(ctx context.Context, request enforcer.Request) (*grant, *response) {
	method, params := a.request.Method, a.request.Members
	granted := &grant{round: round{original: request}}
	if a.request.isRetryWithInput() {
		key := granted.round.buildKey(method, params.Get("requestState"))
		if earlier := a.access.takePendingCall(key); earlier != nil {
			if count, known := a.adapter.roundCounts.Peek(earlier.ID); known {
				a.adapter.roundCounts.Remove(earlier.ID)
				request.PreviousRound, granted.round.previousCount = earlier, count
			}
		}
	}
	call, denied := a.admitCall(ctx, request)
	if denied != nil {
		return nil, denied
	}
	granted.call, granted.upstream = call, call.Upstream
	if method == "tools/call" {
		params.Set("arguments", call.Arguments)
	}
	isUndefined := func(m strictjson.Member) bool { return !slices.Contains(callParams[method], m.Name) }
	a.request.SetMembers(slices.DeleteFunc(params, isUndefined))
	return granted, nil
}
