package llm

import (
	"context"
	"crypto/sha256"
	"errors"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// access is one caller's access to one LLM server. It implements provider.Grants, and records denials.
type access struct {
	enforcer *enforcer.Enforcer
	caller   *enforcer.Caller
	server   *policy.Server
	view     *policy.View
	// operation names the request in audit records.
	operation string
}

// loadView denies a caller that has no access to the server.
func (a *access) loadView() error {
	view, denied := a.caller.View(a.server.Name)
	if denied != nil {
		return denial.New(denied.Reason, denied.Message)
	}
	a.view = view
	return nil
}

// cacheKey identifies a cache entry of one session of one user on one server.
type cacheKey [sha256.Size]byte

func (a *access) newCacheKey(names ...string) cacheKey {
	scope := a.caller.Scope()
	return sha256.Sum256(jsontree.Encode(append(names, a.server.Name, scope.User, scope.Session)))
}

// toolTarget is the server that enforces a tool which the agent runs, and the tool's name on that server.
type toolTarget struct {
	server, tool string
	delegated    bool
}

func (t toolTarget) newRequest(call *provider.Part) enforcer.Request {
	return enforcer.Request{Server: t.server, Name: t.tool, Arguments: call.Arguments}
}

func (a *access) resolveTarget(name string) toolTarget {
	if other, tool := a.server.ResolveDelegate(name, a.caller.Server); other != nil {
		return toolTarget{server: other.Name, tool: tool, delegated: true}
	}
	return toolTarget{server: a.server.Name, tool: name}
}

func (a *access) FindOffer(name string) (policy.Offer, bool) {
	target := a.resolveTarget(name)
	if !target.delegated {
		return a.view.GetOffer(name)
	}
	view, denied := a.caller.View(target.server)
	if denied != nil {
		return policy.Offer{}, false
	}
	return view.GetOffer(target.tool)
}

func (a *access) ListOffers() []policy.Offer { return a.view.ListTools() }

func (a *access) IsGrantUnconditional(tool string) bool {
	return a.view.DecideUnconditional(tool).Allowed
}

func (a *access) IsCataloged(tool string) bool {
	return a.server.Tool(tool) != nil || a.resolveTarget(tool).delegated
}

func (a *access) IsFrameworkTool(tool string) bool {
	return !a.IsCataloged(tool) && a.view.Allows(policy.KindFrameworkTool, tool)
}

func (a *access) IsEndpointAllowed(endpoint v1alpha1.Endpoint) bool {
	return a.view.Allows(policy.KindEndpoint, string(endpoint))
}

func (a *access) IsModelAllowed(model string) bool { return a.view.Allows(policy.KindModel, model) }

// beginFunc authorizes a batch of calls as enforcer.Authorizer.BeginCalls does.
type beginFunc func(context.Context, []enforcer.Request) ([]*enforcer.Call, []*denial.Denial)

func (a *access) beginCalls(ctx context.Context, requests []enforcer.Request) ([]*enforcer.Call, []*denial.Denial) {
	return a.enforcer.Authorizer.BeginCalls(ctx, a.caller, requests)
}

// rebindCaller replaces every reference to the policy with one to that of caller.
func (a *access) rebindCaller(caller *enforcer.Caller) *denial.Denial {
	view, denied := caller.View(a.server.Name)
	server := caller.Server(a.server.Name)
	a.caller = caller
	switch {
	case denied != nil:
		return nil //nolint:nilerr // The enforcer decides whether an outage ends the wait.
	case server == nil || server.Spec.Protocol != a.server.Spec.Protocol:
		return denial.Newf(policy.ToolNotAllowed, "The server %q is no longer available to you.", a.server.Name)
	}
	a.server = server
	a.view = view
	return nil
}

// recordDenial records err if it is a denial that the adapter decided, and returns the error that ends the turn.
func (a *access) recordDenial(err error) error {
	request := enforcer.Request{Server: a.server.Name, Name: a.operation}
	denied, ok := errors.AsType[*denial.Denial](err)
	if toolDenial, isTool := errors.AsType[*provider.ToolDenial](err); isTool {
		request.Name = toolDenial.Tool
		denied = denial.New(policy.ToolNotAllowed, toolDenial.Message)
	} else if !ok {
		return err
	}
	return newDenialError(a.enforcer.Authorizer.RecordDenial(a.caller, request, denied))
}
