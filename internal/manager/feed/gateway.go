package feed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// maxGatewayStreamsPerPod lets every replica of the gateway have a stream for the same pod.
const maxGatewayStreamsPerPod = 128

// GatewayAuthenticator identifies the pods for which the gateway acts. The gateway has no access to the API server.
type GatewayAuthenticator struct {
	PolicyCache *policycache.PolicyCache
	Gateway     *auth.GatewayAuthenticator
	// Sidecars reviews the tokens that sidecars present to the gateway.
	Sidecars *auth.Authenticator
}

// AuthenticateRequest returns the pod whose stream the gateway requests, unless that pod has ended.
func (g *GatewayAuthenticator) AuthenticateRequest(r *http.Request) (auth.Sidecar, error) {
	sidecar, _, err := g.Gateway.AuthenticatePod(r)
	if err == nil && !IsSidecarActive(r.Context(), g.PolicyCache, sidecar) {
		err = g.checkLivePod(r.Context(), sidecar)
	}
	return sidecar, err
}

func (g *GatewayAuthenticator) checkLivePod(ctx context.Context, sidecar auth.Sidecar) error {
	var pod corev1.Pod
	err := g.PolicyCache.Live().Get(ctx, client.ObjectKey{Namespace: sidecar.Agent.Namespace, Name: sidecar.Pod}, &pod)
	if apierrors.IsNotFound(err) || err == nil && (pod.UID != sidecar.PodUID || auth.IsPodFinished(&pod)) {
		return fmt.Errorf("%w: pod %s has ended", auth.ErrUnauthenticated, sidecar.Pod)
	}
	return err
}

// ServeHTTP serves gatewayapi.PathReview.
func (g *GatewayAuthenticator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := g.Gateway.AuthenticateRequest(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	pod, err := g.reviewToken(w, r)
	if err != nil {
		http.Error(w, err.Error(), auth.GetHTTPStatus(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, pod.Encode())
}

func (g *GatewayAuthenticator) reviewToken(w http.ResponseWriter, r *http.Request) (gatewayapi.Pod, error) {
	token, err := io.ReadAll(http.MaxBytesReader(w, r.Body, gatewayapi.MaxTokenBytes))
	if err != nil {
		return gatewayapi.Pod{}, err
	}
	relayed := r.Clone(r.Context())
	relayed.Header = http.Header{"Authorization": {"Bearer " + string(token)}}
	sidecar, err := g.Sidecars.AuthenticateRequest(relayed)
	if err != nil {
		return gatewayapi.Pod{}, err
	}
	// The pod is read after the namespace: if it still exists, that namespace is its own.
	var namespace corev1.Namespace
	err = g.PolicyCache.Live().Get(r.Context(), client.ObjectKey{Name: sidecar.Agent.Namespace}, &namespace)
	if err == nil {
		err = g.checkLivePod(r.Context(), sidecar)
	}
	return gatewayapi.Pod{
		Agent: sidecar.Agent, Name: sidecar.Pod, UID: string(sidecar.PodUID), AccountUID: string(sidecar.AccountUID),
		NamespaceUID: string(namespace.UID),
	}, err
}

// testAndClearReportStale reports whether the result of buildReport may have changed since the last call.
func (a *SidecarStatusAggregator) testAndClearReportStale() bool {
	isStale := a.Hub.isReportStale.Swap(false)
	return a.GatewayHub != nil && a.GatewayHub.isReportStale.Swap(false) || isStale
}

// buildReport returns the report of this replica. The gateway's reports of cluster servers' tools are listed under
// the operator's namespace.
func (a *SidecarStatusAggregator) buildReport() Report {
	report := a.Hub.buildReport()
	if a.GatewayHub == nil {
		return report
	}
	namespace := a.Hub.PolicyCache.OperatorNamespace
	merged := report[namespace]
	for _, tenant := range a.GatewayHub.buildReport() {
		merged.Changed = mergeToolLists(merged.Changed, tenant.Changed)
		merged.Uncataloged = mergeToolLists(merged.Uncataloged, tenant.Uncataloged)
	}
	report[namespace] = merged
	return report
}

// mergeToolLists adds the tools of each server in added to those in lists, which it returns.
func mergeToolLists(lists, added map[string][]string) map[string][]string {
	if lists == nil {
		lists = map[string][]string{}
	}
	for server, tools := range added {
		union := slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists[server], tools))))
		lists[server] = union[:min(len(union), feedapi.MaxUncatalogedTools)]
	}
	return lists
}
