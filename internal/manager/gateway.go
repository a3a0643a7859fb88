package manager

import (
	"context"

	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// createGatewayHub creates the gateway's feed from the configuration of the sidecars' feed. It is a hub of its own,
// so no snapshot with a cluster permission's credential is ever in the hub that serves sidecars.
func (r *replica) createGatewayHub(ctx context.Context, config feed.Config, sidecars auth.Config) (err error) {
	sidecars.Audience = podconfig.LedgerAudience
	r.gatewayAuthenticator = &feed.GatewayAuthenticator{
		PolicyCache: r.policyCache,
		Gateway:     auth.NewGatewayAuthenticator(r.live, r.options.Namespace, podconfig.FeedAudience),
		Sidecars:    auth.NewAuthenticator(sidecars),
	}
	config.IsGateway = true
	config.GatewayURL = ""
	config.Accounts = nil
	config.Authenticator = r.gatewayAuthenticator
	config.Log = r.log.WithName("gateway-feed")
	if r.gatewayHub, err = feed.NewHub(ctx, config); err == nil {
		r.hubs = append(r.hubs, r.gatewayHub)
	}
	return err
}

// refreshNamespace queues the agents of namespace for a refresh in every hub, or all agents if namespace is "".
func (r *replica) refreshNamespace(namespace string) {
	for _, hub := range r.hubs {
		hub.RefreshNamespace(namespace)
	}
}
