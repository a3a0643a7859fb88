package feed

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// A stream is authenticated only once. This file ends it when its pod or ServiceAccount is no longer valid.

// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=get;list;watch

var errAccountDeleted = fmt.Errorf("%w: the pod's ServiceAccount has been deleted", auth.ErrUnauthenticated)

// isTokenAccount reports whether the ServiceAccount, which may be nil, is still the one in the sidecar's token.
func isTokenAccount(sidecar auth.Sidecar, account *corev1.ServiceAccount) bool {
	return account != nil && account.UID == sidecar.AccountUID && account.DeletionTimestamp == nil
}

// IsSidecarActive reports whether the cache has the ServiceAccount of sidecar, and its pod has not finished.
func IsSidecarActive(ctx context.Context, m *policycache.PolicyCache, sidecar auth.Sidecar) bool {
	pod := m.GetPod(ctx, sidecar.Agent.Namespace, sidecar.Pod)
	return pod != nil && pod.UID == sidecar.PodUID && !auth.IsPodFinished(pod) &&
		isTokenAccount(sidecar, m.GetServiceAccount(ctx, sidecar.Agent))
}

// checkAccount is called for a newly registered session. The API server caches a successful token review for some
// seconds, so a revoked sidecar could otherwise reconnect immediately.
func (h *Hub) checkAccount(ctx context.Context, s *session) error {
	if isTokenAccount(s.Sidecar, h.PolicyCache.GetServiceAccount(ctx, s.Agent)) {
		return nil
	}
	var account corev1.ServiceAccount
	key := client.ObjectKey{Namespace: s.Agent.Namespace, Name: s.Agent.ServiceAccount}
	if err := h.PolicyCache.Live().Get(ctx, key, &account); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the token's ServiceAccount: %w", err)
	}
	if !isTokenAccount(s.Sidecar, &account) {
		return errAccountDeleted
	}
	return nil
}

func (h *Hub) handleAccountChange(previous, current client.Object) {
	if previous == nil {
		return
	}
	account, _ := current.(*corev1.ServiceAccount)
	h.mu.Lock()
	defer h.mu.Unlock()
	namespace := h.namespaces[previous.GetNamespace()]
	if namespace != nil && namespace.agents[previous.GetName()] != nil {
		for s := range namespace.agents[previous.GetName()].sessions {
			if s.AccountUID == previous.GetUID() && !isTokenAccount(s.Sidecar, account) {
				s.revoke(errAccountDeleted.Error())
			}
		}
	}
}

func (h *Hub) handlePodChange(previous, current client.Object) {
	if previous == nil ||
		current != nil && current.GetUID() == previous.GetUID() && !auth.IsPodFinished(current.(*corev1.Pod)) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sessions[previous.GetUID()] {
		s.revoke("this pod has been deleted, or has ended")
	}
}

// revokeCredentialSecretUsers revokes the agent's sidecars whose pods use a Secret that has become a credential.
func (h *Hub) revokeCredentialSecretUsers(ctx context.Context, a *agentState) {
	for _, s := range h.listAgentSessions(a) {
		pod := h.PolicyCache.GetPod(ctx, a.Namespace, s.Pod)
		if pod == nil || pod.UID != s.PodUID {
			continue
		}
		for _, name := range inject.ListSecrets(pod) {
			if h.PolicyCache.GetSecret(a.Namespace, name) != nil {
				s.revoke(fmt.Sprintf(
					"this pod uses the Secret %q, which is now labelled %s", name, v1alpha1.LabelCredential,
				))
			}
		}
	}
}

// endSessionIfExpired ends a session whose pod or ServiceAccount was deleted without an event, and makes a session
// that has exceeded its lifetime authenticate again.
func (h *Hub) endSessionIfExpired(ctx context.Context, s *session) {
	switch age := time.Since(s.startTime); {
	case age > s.lifetime+reconnectTimeout:
		s.close()
	case age > s.lifetime:
		s.requestReconnect()
	case age > time.Minute && !IsSidecarActive(ctx, h.PolicyCache, s.Sidecar):
		// The objects may be missing only from this cache, so the session is closed and not revoked: the next
		// connection is checked with the API server.
		s.close()
	}
}
