package enforcer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/secretmask"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
	"toolremit.dev/toolremit/internal/sidecar/enforcer/internal/credential"
)

// Connector obtains credentials, and creates the Upstreams that send them.
type Connector struct {
	credentials *credential.Store
	recorder    *recorder
	now         func() time.Time
}

// Connect returns an Upstream for requests that are not calls, such as a handshake or a list. It uses the
// caller's least privileged permission. Only a denial is recorded.
func (n *Connector) Connect(ctx context.Context, c *Caller, server string) (*Upstream, *Denial) {
	view, denied := c.View(server)
	var permission string
	if denied == nil {
		if permission = view.Permission(); permission == "" {
			denied = denial.New(view.GetDenial())
		}
	}
	return n.connectOrRecordDenial(ctx, c, Request{Server: server}, permission, denied)
}

// ConnectModel is Connect for a model of an LLM server.
func (n *Connector) ConnectModel(ctx context.Context, c *Caller, server, model string) (*Upstream, *Denial) {
	decision, denial := c.decideModel(server, model)
	request := Request{Kind: policy.KindModel, Server: server, Name: model}
	return n.connectOrRecordDenial(ctx, c, request, decision.Permission, denial)
}

// ConnectEndpoint is Connect for an endpoint of an LLM server. model is nil for a request that takes none.
func (n *Connector) ConnectEndpoint(
	ctx context.Context, c *Caller, server string, endpoint v1alpha1.Endpoint, model *string,
) (*Upstream, *Denial) {
	call := policy.Call{Kind: policy.KindEndpoint, Server: server, Name: string(endpoint)}
	request := Request{Kind: call.Kind, Server: server, Name: call.Name}
	if c.denial != nil {
		return nil, n.recorder.recordRequestDenial(c, request, c.Denial())
	}
	hint := "no permission lists it in spec.endpoints"
	if model != nil {
		call.Arguments = map[string]any{"model": *model}
		request.Arguments = strictjson.Encode(call.Arguments)
		hint += fmt.Sprintf(" and grants the model %q", textutil.Truncate(*model, 256))
	}
	decision := c.state.policy.Decide(&c.identity.policyCaller, call)
	denied := denial.FromDecision(&decision)
	if decision.Reason == policy.ToolNotAllowed || decision.Reason == policy.ResourceNotAllowed {
		denied = denial.Newf(decision.Reason, "The endpoint %s is not available through Toolremit: %s.", endpoint, hint)
	}
	return n.connectOrRecordDenial(ctx, c, request, decision.Permission, denied)
}

// ConnectWithPermission is Connect with a named permission, for follow-up requests of a call that used that
// permission's credential. It fails if the caller no longer has permission, and records nothing.
func (n *Connector) ConnectWithPermission(
	ctx context.Context, c *Caller, server, permission string,
) (*Upstream, *Denial) {
	view, denied := c.View(server)
	if denied != nil {
		return nil, denied
	}
	if !slices.Contains(view.Permissions(), permission) {
		return nil, denial.New(policy.ToolNotAllowed, "The permission that this call began under has been withdrawn.")
	}
	upstream := new(Upstream)
	if denial := n.initUpstream(ctx, c, permission, upstream); denial != nil {
		return nil, denial
	}
	return upstream, nil
}

func (n *Connector) connectOrRecordDenial(
	ctx context.Context, c *Caller, request Request, permission string, denial *Denial,
) (*Upstream, *Denial) {
	upstream := new(Upstream)
	if denial == nil {
		denial = n.initUpstream(ctx, c, permission, upstream)
	}
	if denial != nil {
		return nil, n.recorder.recordRequestDenial(c, request, denial)
	}
	return upstream, nil
}

// connectCall sets the Upstream of an allowed call, unless the agent runs it.
func (n *Connector) connectCall(ctx context.Context, call *Call) *Denial {
	if RunsInAgent(call.server.Spec.Protocol) {
		return nil
	}
	call.Upstream = &call.upstream
	denial := n.initUpstream(ctx, call.caller, call.decision.Permission, call.Upstream)
	call.upstream.hasSideEffects = call.decision.Action != v1alpha1.ActionRead
	return denial
}

// initUpstream obtains the credential of the named permission, and makes upstream send it to that permission's server.
func (n *Connector) initUpstream(ctx context.Context, c *Caller, permissionName string, upstream *Upstream) *Denial {
	now, id := n.now(), &c.identity
	permission := c.state.policy.Permission(permissionName)
	var signer credential.Signer
	provider, err := n.credentials.GetProvider(permission, c.state.snapshot.Credentials[permissionName], now)
	if err == nil {
		signer, err = provider.GetSigner(ctx, id.verifiedUser, now)
	}
	if err == nil && signer.Obtained && len(signer.Token) < secretmask.MinSecretLength {
		err = errors.New("the access token is too short to be masked in responses")
	}
	if err != nil {
		return newCredentialDenial(permission.Server, id.masker, err)
	}
	*upstream = Upstream{
		Permission:  permissionName,
		watcher:     blockWatcher{policies: c.identifier.policies, caller: &id.policyCaller},
		server:      permission.Server,
		provider:    provider,
		signer:      signer,
		isIssued:    permission.Spec.Credential.Type() == v1alpha1.CredentialIssued,
		user:        id.verifiedUser,
		now:         n.now,
		traceparent: id.trace,
		tracestate:  c.header["Tracestate"],
	}
	if signer.Obtained {
		upstream.masker = id.masker.WithSecrets(signer.Token).Merge(secretmask.NewBase64TokenMasker(signer.Token))
	} else {
		upstream.masker = id.masker.Merge(c.state.secrets.base64Maskers[permissionName])
	}
	return nil
}

func newCredentialDenial(server *policy.Server, masker secretmask.Masker, err error) *Denial {
	denial := newUnavailableDenial("The credential for %s cannot be had: %s.",
		server.Name, masker.MaskString(err.Error()))
	if backoff, ok := errors.AsType[*credential.BackoffError](err); ok {
		denial.RetryAfter = backoff.RetryAfter
	}
	if errors.Is(err, credential.ErrNoUser) {
		denial.Reason = policy.Unauthenticated
	}
	return denial
}
