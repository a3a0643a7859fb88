// Package endpoints finds the network addresses of ToolServers, which no egress entry may open. A sidecar can
// resolve a server's name, but only the manager can list the pods behind a Service.
package endpoints

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// +kubebuilder:rbac:groups="",resources=services,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=pods,verbs=get

const (
	// lookupTimeout bounds how long an address lookup delays an agent's snapshot.
	lookupTimeout = 5 * time.Second
	maxCachedPods = 16384
)

// Finder watches Services and EndpointSlices. The watches start when an agent first has an egress entry.
type Finder struct {
	cache    cache.Cache
	live     client.Reader
	onChange func(namespace string)
	podIPs   *lru.Cache[string, []corev1.PodIP]

	mu         sync.Mutex
	isWatching bool
	// subscribers maps a namespace of Services to the namespaces whose reserved addresses depend on it.
	subscribers map[string]map[string]bool
}

// New returns a Finder that calls onChange with each namespace whose reserved addresses may have changed. live must
// have no cache.
func New(informers cache.Cache, live client.Reader, onChange func(namespace string)) *Finder {
	podIPs, _ := lru.New[string, []corev1.PodIP](maxCachedPods) // It fails only on a size below one.
	return &Finder{
		cache: informers, live: live, onChange: onChange, podIPs: podIPs, subscribers: map[string]map[string]bool{},
	}
}

// AddCacheTransforms makes the cache keep only the fields that a Finder and an audience.Authorizer read.
func AddCacheTransforms(options *cache.Options) {
	options.ByObject[&corev1.Service{}] = cache.ByObject{Transform: func(object any) (any, error) {
		if service, ok := object.(*corev1.Service); ok {
			service.ManagedFields = nil
			service.Labels = nil
			maps.DeleteFunc(service.Annotations, func(key, _ string) bool {
				return key != v1alpha1.AnnotationAcceptTokensFrom
			})
		}
		return object, nil
	}}
	options.ByObject[&discoveryv1.EndpointSlice{}] = cache.ByObject{Transform: func(object any) (any, error) {
		if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
			slice.ManagedFields, slice.Annotations, slice.OwnerReferences = nil, nil, nil
			for i, endpoint := range slice.Endpoints {
				slice.Endpoints[i] = discoveryv1.Endpoint{Addresses: endpoint.Addresses, TargetRef: endpoint.TargetRef}
			}
		}
		return object, nil
	}}
}

// ListReservedAddresses returns the sorted HOST:PORT of the API server and of the servers in one agent's objects,
// if the agent has egress entries. An empty HOST means every address. With an error, it returns every port of those
// entries.
func (f *Finder) ListReservedAddresses(
	ctx context.Context, namespace string, objects policy.Objects,
) (reserved []string, err error) {
	var allEgressPorts []string
	for _, role := range objects.Roles {
		for _, entry := range role.Spec.Egress {
			allEgressPorts = append(allEgressPorts, formatAddress("", entry.Port))
		}
	}
	if len(allEgressPorts) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if reserved, err = f.getAPIServerAddresses(ctx, namespace, objects.Roles); err != nil {
		return allEgressPorts, err
	}
	var serverURLs []string
	for i := range objects.Servers {
		serverURLs = append(serverURLs, policy.ListServerURLs(&objects.Servers[i].Spec)...)
	}
	for _, serverURL := range serverURLs {
		host, port, err := match.ParseHostPort(serverURL)
		if err != nil {
			continue
		}
		serviceAddresses, err := f.listServiceAddresses(ctx, namespace, host, int32(port))
		if err != nil {
			return allEgressPorts, err
		}
		reserved = append(reserved, formatAddress(host, int32(port)))
		reserved = append(reserved, serviceAddresses...)
	}
	slices.Sort(reserved)
	return slices.Compact(reserved), nil
}

func formatAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// listServiceAddresses returns the pod addresses of the Service at host and port, and the addresses of every
// Service that routes to them. It returns nil if host is not a Service.
func (f *Finder) listServiceAddresses(ctx context.Context, subscriber, host string, port int32) ([]string, error) {
	name, namespace, isService := strings.Cut(policy.NormalizeServiceName(host, subscriber), ".")
	if !isService || strings.Contains(namespace, ".") {
		return nil, nil
	}
	if err := f.subscribe(ctx, namespace, subscriber); err != nil {
		return nil, err
	}
	var services corev1.ServiceList
	var endpoints discoveryv1.EndpointSliceList
	listOptions := []client.ListOption{client.InNamespace(namespace), client.UnsafeDisableDeepCopy}
	err := errors.Join(f.cache.List(ctx, &services, listOptions...), f.cache.List(ctx, &endpoints, listOptions...))
	if err != nil {
		return nil, err
	}
	routes := listRoutes(services.Items, endpoints.Items)
	podAddresses := map[string]bool{}
	for _, r := range routes {
		if r.service.Name != name || r.port.Port != port {
			continue
		}
		addresses, err := f.listEndpointAddresses(ctx, namespace, r.endpoint)
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			podAddresses[formatAddress(address, r.targetPort)] = true
		}
	}
	reserved := slices.Collect(maps.Keys(podAddresses))
	for _, r := range routes {
		if podAddresses[formatAddress(r.endpoint.Addresses[0], r.targetPort)] {
			reserved = append(reserved, r.listServiceAddresses()...)
		}
	}
	return reserved, nil
}

// listEndpointAddresses returns the addresses of endpoint and its pod's address of the other IP family, which a
// single-stack Service does not list.
func (f *Finder) listEndpointAddresses(
	ctx context.Context, namespace string, endpoint *discoveryv1.Endpoint,
) ([]string, error) {
	addresses := slices.Clone(endpoint.Addresses)
	if endpoint.TargetRef == nil || endpoint.TargetRef.Kind != "Pod" {
		return addresses, nil
	}
	key := namespace + "/" + string(endpoint.TargetRef.UID) + "/" + addresses[0]
	ips, isCached := f.podIPs.Get(key)
	if !isCached {
		var pod corev1.Pod
		podKey := client.ObjectKey{Namespace: namespace, Name: endpoint.TargetRef.Name}
		if err := f.live.Get(ctx, podKey, &pod); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		ips = pod.Status.PodIPs
		f.podIPs.Add(key, ips)
	}
	for _, ip := range ips {
		addresses = append(addresses, ip.IP)
	}
	return addresses, nil
}

// subscribe arranges one call of onChange(subscriber) for the next change of a Service or EndpointSlice in
// namespace.
func (f *Finder) subscribe(ctx context.Context, namespace, subscriber string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.subscribers[namespace] == nil {
		f.subscribers[namespace] = map[string]bool{}
	}
	f.subscribers[namespace][subscriber] = true
	if f.isWatching {
		return nil
	}
	err := errors.Join(
		policycache.OnChange(ctx, f.cache, &corev1.Service{}, f.notifySubscribers),
		policycache.OnChange(ctx, f.cache, &discoveryv1.EndpointSlice{}, f.notifySubscribers),
	)
	f.isWatching = err == nil
	return err
}

func (f *Finder) notifySubscribers(previous, current client.Object) {
	namespace := policycache.GetEventNamespace(previous, current)
	f.mu.Lock()
	subscribers := f.subscribers[namespace]
	delete(f.subscribers, namespace)
	f.mu.Unlock()
	for subscriber := range subscribers {
		f.onChange(subscriber)
	}
}
