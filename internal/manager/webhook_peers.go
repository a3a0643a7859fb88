package manager

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"toolremit.dev/toolremit/api/v1alpha1"
)

const (
	maxCachedPeers    = 4096
	peerCacheTTL      = 30 * time.Second
	peerLookupTimeout = 5 * time.Second
)

// peerFilter is a webhook server that denies requests from tenants' pods. The API server does not
// authenticate to a webhook, and a response would confirm a guess about a namespace, a Secret or RBAC.
// Its address is unknown, but it is never that of a pod outside the control plane's namespaces.
type peerFilter struct {
	webhook.Server
	// live has no cache: the manager caches only agent pods.
	live       client.Reader
	namespaces client.Reader

	lookups     singleflight.Group
	tenantPeers *expirable.LRU[string, bool]
}

func newPeerFilter(server webhook.Server, live, namespaces client.Reader) *peerFilter {
	return &peerFilter{
		Server: server, live: live, namespaces: namespaces,
		tenantPeers: expirable.NewLRU[string, bool](maxCachedPeers, nil, peerCacheTTL),
	}
}

// Register serves handler at path to every peer but a tenant's pod.
func (f *peerFilter) Register(path string, handler http.Handler) {
	f.Server.Register(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch isTenant, err := f.isTenantPeer(r.RemoteAddr); {
		case err != nil:
			http.Error(w, "cannot look up the caller's address: "+err.Error(), http.StatusServiceUnavailable)
		case isTenant:
			http.Error(w, fmt.Sprintf(`only the API server may call this webhook; if the pod at %s relays its `+
				`requests, label that pod's namespace %s: "true"`, r.RemoteAddr, v1alpha1.LabelControlPlane),
				http.StatusForbidden)
		default:
			handler.ServeHTTP(w, r)
		}
	}))
}

func (f *peerFilter) isTenantPeer(remoteAddress string) (bool, error) {
	peer, err := netip.ParseAddrPort(remoteAddress)
	if err != nil {
		return false, err
	}
	address := peer.Addr().Unmap().WithZone("").String()
	if isTenant, isCached := f.tenantPeers.Get(address); isCached {
		return isTenant, nil
	}
	result, err, _ := f.lookups.Do(address, func() (any, error) {
		isTenant, err := f.lookUpPeer(address)
		if err == nil {
			f.tenantPeers.Add(address, isTenant)
		}
		return isTenant, err
	})
	return result.(bool), err
}

func (f *peerFilter) lookUpPeer(address string) (isTenant bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), peerLookupTimeout)
	defer cancel()
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	err = f.live.List(ctx, &pods, &client.ListOptions{
		// A pod on the host network shares its address with the node, and a terminated pod has released it.
		FieldSelector: fields.AndSelectors(
			fields.SelectorFromSet(fields.Set{"status.podIP": address, "spec.hostNetwork": "false"}),
			fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
			fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)),
		),
		// Resource version 0 is served from the API server's watch cache, with no scan of etcd.
		Raw: &metav1.ListOptions{ResourceVersion: "0"},
	})
	if err != nil {
		return false, err
	}
	for i := range pods.Items {
		var namespace corev1.Namespace
		err := f.namespaces.Get(ctx, client.ObjectKey{Name: pods.Items[i].Namespace}, &namespace)
		if client.IgnoreNotFound(err) != nil {
			return false, err
		}
		// Hosted control planes tunnel through pods in kube-system, such as Konnectivity's agents.
		if namespace.Name == metav1.NamespaceSystem || namespace.Labels[v1alpha1.LabelControlPlane] == "true" {
			return false, nil
		}
	}
	return len(pods.Items) > 0, nil
}
