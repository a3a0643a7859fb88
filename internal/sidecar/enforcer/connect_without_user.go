package enforcer

import (
	"cmp"
	"context"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
)

// ConnectWithoutUser returns an Upstream for the handshake and the tool list of a client that connects before there
// is a user. permission must be one that some user could have, and defaults to the least privileged. The denial is
// Unauthenticated if that permission's credential needs a user. It records nothing.
func (n *Connector) ConnectWithoutUser(ctx context.Context, c *Caller, server, permission string) (*Upstream, *Denial) {
	view, denied := c.View(server)
	if denied != nil {
		return nil, denied
	}
	anyUser := view.ForAnyUser()
	permission = cmp.Or(permission, anyUser.Permission())
	if !slices.Contains(anyUser.Permissions(), permission) {
		return nil, denial.New(policy.ToolNotAllowed, "No user of this agent has that permission on the server.")
	}
	upstream := new(Upstream)
	if denied := n.initUpstream(ctx, c, permission, upstream); denied != nil {
		return nil, denied
	}
	return upstream, nil
}
