package auth

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
)

// GatewayAuthenticator accepts only tokens of the gateway's ServiceAccount.
type GatewayAuthenticator struct{ tokens *Authenticator }

// NewGatewayAuthenticator returns the authenticator of the gateway in namespace, whose tokens must have audience.
func NewGatewayAuthenticator(api client.Client, namespace, audience string) *GatewayAuthenticator {
	tokens := NewAuthenticator(Config{Client: api, Audience: audience, CacheTTL: feedapi.StaleAfter})
	tokens.onlyAccount = &policy.Agent{Namespace: namespace, ServiceAccount: gatewayapi.Name}
	return &GatewayAuthenticator{tokens: tokens}
}

// AuthenticateRequest returns nil if the gateway sent r.
func (g *GatewayAuthenticator) AuthenticateRequest(r *http.Request) error {
	_, err := g.tokens.AuthenticateRequest(r)
	return err
}

// AuthenticatePod returns the sidecar for which the gateway sent r, and the UID of its namespace.
func (g *GatewayAuthenticator) AuthenticatePod(r *http.Request) (_ Sidecar, namespaceUID string, _ error) {
	if err := g.AuthenticateRequest(r); err != nil {
		return Sidecar{}, "", err
	}
	pod, err := gatewayapi.ParsePod(r.Header.Get(gatewayapi.HeaderPod))
	if err != nil {
		return Sidecar{}, "", fmt.Errorf("%w: the %s header: %w", ErrUnauthenticated, gatewayapi.HeaderPod, err)
	}
	return Sidecar{
		Agent: pod.Agent, Pod: pod.Name, PodUID: types.UID(pod.UID), AccountUID: types.UID(pod.AccountUID),
	}, pod.NamespaceUID, nil
}

// checkCaller checks the owner of a token that the API server has accepted.
func (a *Authenticator) checkCaller(ctx context.Context, caller Sidecar) error {
	switch {
	case a.onlyAccount == nil:
		return a.checkPod(ctx, caller)
	case caller.Agent != *a.onlyAccount:
		return fmt.Errorf("%w: only the ServiceAccount %s may act for another pod", ErrUnauthenticated, a.onlyAccount)
	}
	return nil
}
