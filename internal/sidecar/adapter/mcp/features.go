package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// feature is a client capability that a server may request.
type feature struct {
	name v1alpha1.Feature
	// capability is the key by which a client declares the feature, method the server's request for it, and
	// responseKey a key that only responses to that request have.
	capability, method, responseKey string
}

var (
	sampling    = feature{v1alpha1.FeatureSampling, "sampling", "sampling/createMessage", "model"}
	elicitation = feature{v1alpha1.FeatureElicitation, "elicitation", "elicitation/create", "action"}
	roots       = feature{v1alpha1.FeatureRoots, "roots", "roots/list", "roots"}
	features    = []feature{sampling, elicitation, roots}
)

// clientTaskMethods are how a server asks about a task that the client runs for it.
var clientTaskMethods = []string{"tasks/get", "tasks/result", "tasks/list", "tasks/cancel"}

// limitRequestToFeatures removes features that are not granted from the request's capabilities, so that the
// server does not use them. If the request has input for such a feature, it returns a denial.
func (a *authorizer) limitRequestToFeatures() *response {
	params := &a.request.Members
	if a.request.Method == "initialize" {
		a.request.capabilities = params.Get("capabilities")
		if a.access.removeDeniedCapabilities(params, "capabilities") {
			a.request.SetMembers(*params)
		}
	}
	if raw := params.Get("_meta"); mayOfferFeature(raw) {
		meta := parseObject(raw)
		if a.request.modern {
			a.request.capabilities = meta.Get(mcp.MetaCapabilities)
		}
		if a.access.removeDeniedCapabilities(&meta, mcp.MetaCapabilities) {
			params.Set("_meta", meta.Encode())
			a.request.SetMembers(*params)
		}
	}
	for _, input := range parseObject(params.Get("inputResponses")) {
		if denied := a.checkFeatureInput(parseObject(input.Value)); denied != nil {
			return denied
		}
	}
	return nil
}

// mayOfferFeature avoids parsing meta for most calls. A false negative is harmless, because the server's
// requests are authorized too.
func mayOfferFeature(meta strictjson.Raw) bool {
	return slices.ContainsFunc(features, func(f feature) bool { return bytes.Contains(meta, []byte(f.capability)) })
}

func (a *serverAccess) removeDeniedCapabilities(parent *strictjson.Object, name string) (changed bool) {
	capabilities := parseObject(parent.Get(name))
	for _, f := range features {
		if capabilities.Get(f.capability) != nil && !a.isFeatureGranted(f) {
			capabilities.Delete(f.capability)
			changed = true
		}
	}
	if changed {
		parent.Set(name, capabilities.Encode())
	}
	return changed
}

// checkFeatureInput denies input for a feature that is not granted. A client could send it unsolicited, and so
// give a server new roots.
func (a *authorizer) checkFeatureInput(input strictjson.Object) *response {
	for _, f := range features {
		marked := slices.ContainsFunc(input, func(m strictjson.Member) bool {
			return strings.EqualFold(m.Name, f.responseKey)
		})
		if marked && !a.access.isFeatureGranted(f) {
			return a.access.denyRequest(a.request, policy.ResourceNotAllowed,
				fmt.Sprintf("The feature %s is not granted on this server, so its input is not accepted.", f.name))
		}
	}
	return nil
}

// filterServerRequest reports whether the client may receive the request m. If not, it responds to the server.
func (f *responseFilter) filterServerRequest(m *mcp.Message) bool {
	var denial *enforcer.Denial
	switch {
	case m.Method == "ping":
		f.retainParams(m)
	case slices.Contains(clientTaskMethods, m.Method) && f.access.mayRunTasksForServer() && !f.request.isDetached:
		f.retainParams(m, "taskId", "cursor")
	default:
		denial = f.authorizeFeature(m, f.grant.origin, enforcer.ServerRedactions)
	}
	switch {
	case denial != nil:
		detail := encodeDenialDetail(denial)
		f.respondToServer(mcp.NewErrorResponse(m.ID, mcp.CodeMethodNotFound, denial.Message, detail))
	case f.request.isDetached:
		f.respondToServer(mcp.NewResultResponse(m.ID, nil, false)) // Only a ping is allowed without a client.
	default:
		m.ID = f.tagID(m.ID)
		return true
	}
	return false
}

func (f *responseFilter) respondToServer(message mcp.Message) {
	request := upstreamRequest{httpMethod: http.MethodPost, message: &message}
	if httpResponse, _, err := f.getTransport().sendMessage(f.ctx, f.grant.upstream, request); err == nil {
		_ = httpResponse.Body.Close()
	}
}

// authorizeFeature authorizes the server's request m, and filters its params like a result.
func (f *responseFilter) authorizeFeature(
	m *mcp.Message, origin enforcer.Origin, scope enforcer.RedactionScope,
) *enforcer.Denial {
	index := slices.IndexFunc(features, func(known feature) bool { return known.method == m.Method })
	if index < 0 {
		request := enforcer.Request{Server: f.access.server.Name, Name: m.Method}
		return f.access.enforcer.Authorizer.DenyCall(f.access.caller, request, policy.ToolNotAllowed,
			fmt.Sprintf("The server's request %.100q is not allowed.", m.Method))
	}
	name := string(features[index].name)
	if f.request.isDetached {
		request := enforcer.Request{Kind: policy.KindFeature, Server: f.access.server.Name, Name: name}
		return f.access.enforcer.Authorizer.DenyCall(f.access.caller, request, policy.Unavailable,
			fmt.Sprintf("The server asked for %s, which a call that is run by its id has no client for.", name))
	}
	if m.Params == nil {
		return f.access.authorizeOperation(f.ctx, policy.KindFeature, name, strictjson.Raw("{}"))
	}
	if denial := f.filterPayload(m, origin, scope); denial != nil {
		return denial
	}
	return f.access.authorizeOperation(f.ctx, policy.KindFeature, name, m.Params)
}

// filterInputRequests authorizes and filters the inputRequests of a result or a task in the modern era.
func (f *responseFilter) filterInputRequests(m *mcp.Message, origin enforcer.Origin) *enforcer.Denial {
	raw := m.Members.Get("inputRequests")
	if strictjson.IsAbsent(raw) {
		return nil
	}
	requests, err := strictjson.ParseObject(raw)
	for i := 0; i < len(requests) && err == nil; i++ {
		fields := parseObject(requests[i].Value)
		request := mcp.Message{Method: fields.GetString("method"), Params: fields.Get("params")}
		if request.Method == "" {
			err = errors.New("an input request has no method")
			break
		}
		if denial := f.authorizeFeature(&request, origin, enforcer.CallRedactions); denial != nil {
			return denial
		}
		fields = strictjson.Object{{Name: "method", Value: strictjson.Quote(request.Method)}}
		if request.Params != nil {
			fields.Set("params", request.Params)
		}
		requests[i].Value = fields.Encode()
	}
	if err != nil {
		return f.grant.upstream.DescribeFailure(fmt.Errorf("the server's inputRequests cannot be read: %w", err))
	}
	m.Members.Set("inputRequests", requests.Encode())
	m.SetMembers(m.Members)
	return nil
}

// checkElicitationError authorizes the error by which a server sends the user to a URL.
func (f *responseFilter) checkElicitationError(m *mcp.Message) *enforcer.Denial {
	if code, _ := m.DecodeError(); code != mcp.CodeElicitationRequired {
		return nil
	}
	return f.access.authorizeOperation(f.ctx, policy.KindFeature, string(elicitation.name), strictjson.Raw("{}"))
}
