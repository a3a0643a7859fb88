package enforcer

import (
	"context"
	"errors"
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/jwtverify"
)

// Caller is the identity of one request, with the policy that was active when the request arrived.
type Caller struct {
	identity   identity
	state      *policyState
	header     http.Header
	identifier *identifier
	// denial, if set, is returned for every operation. IdentifyCaller does not fail, so that each adapter can
	// encode the denial in its protocol and the record can name the tool.
	denial *Denial
	// isSessionFromHold is true if the session is that of a hold, and not the one in header.
	isSessionFromHold bool
}

// identifier creates the Caller of each request.
type identifier struct {
	policies       *policyStore
	defaultSession string
	now            func() time.Time
	isGateway      bool
}

func (i *identifier) identifyCaller(ctx context.Context, header http.Header) *Caller {
	state := i.policies.getCurrent()
	c := &Caller{identifier: i, state: state, header: header}
	c.identity.masker = state.secrets.masker
	c.identity.scope.Session = i.defaultSession
	if trace := getFirstHeader(header, "Traceparent"); isTraceparent(trace) {
		c.identity.trace = trace
	}
	if c.denial = i.policies.checkAvailable(state); c.denial != nil {
		return c
	}
	err := c.identity.readHeaders(ctx, header, state, i.now)
	if err == nil && i.isGateway {
		err = c.identity.readSidecarUsers(header)
	}
	switch {
	case errors.Is(err, jwtverify.ErrKeysUnavailable):
		c.denial = newUnavailableDenial("The user cannot be identified just now: %v.", err)
	case err != nil:
		c.denial = denial.Newf(policy.Unauthenticated, "The user cannot be identified: %v.", err)
	}
	c.identity.policyCaller.Session = c.identity.scope.Session
	if message := state.policy.DescribeBlock(&c.identity.policyCaller); message != "" {
		c.denial = denial.New(policy.GuardrailDenied, message)
	}
	return c
}

// Denial returns why every operation of the caller is denied, or nil. It is a copy, and is not recorded.
func (c *Caller) Denial() *Denial {
	if c.denial == nil {
		return nil
	}
	return new(*c.denial)
}

// Refresh identifies the caller again, under the current policy.
func (c *Caller) Refresh() *Caller {
	refreshed := c.identifier.identifyCaller(context.Background(), c.header)
	if c.isSessionFromHold {
		return refreshed.withHoldSession(c.identity.scope.Session)
	}
	return refreshed
}

// withHoldSession returns a copy of the caller that acts in session.
func (c *Caller) withHoldSession(session string) *Caller {
	moved := *c
	moved.isSessionFromHold = true
	moved.identity.scope.Session = session
	moved.identity.policyCaller.Session = session
	return &moved
}

// Changed returns a channel that is closed once the caller's policy has been replaced.
func (c *Caller) Changed() <-chan struct{} { return c.state.replaced }

// Scope returns the caller's user and session.
func (c *Caller) Scope() ledgerapi.Scope { return c.identity.scope }

// Server returns the named ToolServer of the agent's policy, or nil.
func (c *Caller) Server(name string) *policy.Server { return c.state.policy.Server(name) }

// View returns the caller's access to server. Its denial is not recorded.
func (c *Caller) View(server string) (*policy.View, *Denial) {
	if c.denial != nil {
		return nil, c.Denial()
	}
	return c.state.policy.NewView(&c.identity.policyCaller, server), nil
}

// decideModel decides whether the caller may use model.
func (c *Caller) decideModel(server, model string) (policy.Decision, *Denial) {
	if c.denial != nil {
		return policy.Decision{}, c.Denial()
	}
	call := policy.Call{Kind: policy.KindModel, Server: server, Name: model}
	decision := c.state.policy.Decide(&c.identity.policyCaller, call)
	return decision, denial.FromDecision(&decision)
}
