package enforcer

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// rejectedUser is the value of gatewayapi.HeaderSidecarUsers if the sidecar has rejected the identity headers.
const rejectedUser = "!rejected"

// RelayedServer returns the named server if the gateway enforces it, or nil.
func (c *Caller) RelayedServer(name string) *policy.Server {
	return c.state.policy.GetRelayedServer(name)
}

// HasRelayedServers reports whether the gateway enforces any of the agent's servers.
func (g *Enforcer) HasRelayedServers() bool {
	return g.policies.getCurrent().policy.HasRelayedServers()
}

// GetRelayDenial returns why the caller's requests must not be relayed to the gateway, or nil. A user's token that
// the sidecar rejects is no reason, since a cluster permission may accept it.
func (c *Caller) GetRelayDenial() *Denial {
	if c.denial != nil && c.denial.Reason == policy.Unauthenticated {
		return nil
	}
	return c.Denial()
}

// WithDenial returns a copy of the caller whose every operation is denied with cause.
func (c *Caller) WithDenial(cause *Denial) *Caller {
	denied := *c
	denied.denial = cause
	return &denied
}

// WatchBlock returns a context that is cancelled if the caller is blocked before stop is called.
func (c *Caller) WatchBlock(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	watcher := blockWatcher{policies: c.identifier.policies, caller: &c.identity.policyCaller}
	stopWatcher := watcher.WatchRequest(cancel)
	return ctx, func() {
		stopWatcher()
		cancel(nil)
	}
}

// EncodeSidecarUsers returns the value of gatewayapi.HeaderSidecarUsers, or "" if the caller has no user.
func (c *Caller) EncodeSidecarUsers() string {
	if c.denial != nil {
		return rejectedUser
	}
	if c.identity.scope.User == "" {
		return ""
	}
	roles := map[string]any{}
	for role, claims := range c.state.policy.ListRoleUsers(&c.identity.policyCaller) {
		roles[role] = claims
	}
	users := map[string]any{"scope": strictjson.ComputeDigest([]byte(c.identity.scope.User)), "roles": roles}
	return base64.RawURLEncoding.EncodeToString(strictjson.Encode(users))
}

// readSidecarUsers applies gatewayapi.HeaderSidecarUsers, which a tenant can forge. So it reaches only the tenant's
// own roles, and separates the holds and sessions of users whom no cluster permission identifies.
func (id *identity) readSidecarUsers(header http.Header) error {
	text := getFirstHeader(header, gatewayapi.HeaderSidecarUsers)
	switch {
	case text == "", text == rejectedUser && id.verifiedUser != nil:
		return nil
	case text == rejectedUser:
		// An invalid token never falls back to an anonymous call.
		return errors.New("neither the agent's roles nor its cluster permissions accept the request's user or session")
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	var users map[string]any
	if err == nil {
		users, err = strictjson.DecodeObject(raw)
	}
	scope, _ := users["scope"].(string)
	if err == nil && (scope == "" || len(scope) > maxNameBytes) {
		err = errors.New(`the member "scope" is missing or too long`)
	}
	if err != nil {
		return fmt.Errorf("the %s header is invalid: %w", gatewayapi.HeaderSidecarUsers, err)
	}
	roles, _ := users["roles"].(map[string]any)
	id.policyCaller.RoleUsers = make(map[string]policy.Claims, len(roles))
	for role, value := range roles {
		if claims, ok := value.(map[string]any); ok {
			id.policyCaller.RoleUsers[role] = claims
		}
	}
	if id.scope.User == "" {
		id.scope.User = "sidecar:" + scope
	}
	return nil
}
