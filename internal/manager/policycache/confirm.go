package policycache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// ErrBehind means that the API server is reachable, but the cache lacks some of its changes.
var ErrBehind = errors.New("this replica is behind the API server")

// watchedKind is a kind from which snapshots are built.
type watchedKind struct {
	object client.Object
	list   client.ObjectList
	kind   schema.GroupVersionKind
	// resource is set for policy objects.
	resource        string
	selector        labels.Selector
	isClusterScoped bool
	// getVersion returns a string that changes whenever a part of the object that affects snapshots does.
	getVersion func(client.Object) string
}

var watchedKinds = []watchedKind{
	{
		object: &v1alpha1.ToolServer{}, list: &v1alpha1.ToolServerList{},
		kind: v1alpha1.GroupVersion.WithKind("ToolServer"), resource: "toolservers", getVersion: GetSpecVersion,
	},
	{
		object: &v1alpha1.ToolPermission{}, list: &v1alpha1.ToolPermissionList{},
		kind: v1alpha1.GroupVersion.WithKind("ToolPermission"), resource: "toolpermissions",
		getVersion: GetSpecVersion,
	},
	{
		object: &v1alpha1.AgentRole{}, list: &v1alpha1.AgentRoleList{},
		kind: v1alpha1.GroupVersion.WithKind("AgentRole"), resource: "agentroles", getVersion: GetSpecVersion,
	},
	{
		object: &v1alpha1.ToolGuardrail{}, list: &v1alpha1.ToolGuardrailList{},
		kind: v1alpha1.GroupVersion.WithKind("ToolGuardrail"), resource: "toolguardrails", isClusterScoped: true,
		getVersion: GetSpecVersion,
	},
	{
		object: &v1alpha1.ClusterToolServer{}, list: &v1alpha1.ClusterToolServerList{},
		kind: v1alpha1.GroupVersion.WithKind("ClusterToolServer"), resource: "clustertoolservers",
		isClusterScoped: true, getVersion: GetSpecVersion,
	},
	{
		object: &v1alpha1.ClusterToolPermission{}, list: &v1alpha1.ClusterToolPermissionList{},
		kind: v1alpha1.GroupVersion.WithKind("ClusterToolPermission"), resource: "clustertoolpermissions",
		isClusterScoped: true, getVersion: GetSpecVersion,
	},
	{
		object: &corev1.Secret{}, list: &corev1.SecretList{}, kind: corev1.SchemeGroupVersion.WithKind("Secret"),
		selector: credentialSelector, getVersion: client.Object.GetResourceVersion,
	},
	{
		object: &corev1.Service{}, list: &corev1.ServiceList{}, kind: corev1.SchemeGroupVersion.WithKind("Service"),
		getVersion: client.Object.GetResourceVersion,
	},
	{
		object: &corev1.Namespace{}, list: &corev1.NamespaceList{},
		kind: corev1.SchemeGroupVersion.WithKind("Namespace"), isClusterScoped: true, getVersion: getLabelsVersion,
	},
}

// GetSpecVersion identifies one version of one object's spec.
func GetSpecVersion(object client.Object) string {
	return string(object.GetUID()) + "/" + strconv.FormatInt(object.GetGeneration(), 10)
}

func getLabelsVersion(object client.Object) string {
	return string(object.GetUID()) + "/" + labels.Set(object.GetLabels()).String()
}

// Confirm returns nil once the cache is known to have every change, made before the call, that affects namespace,
// or any namespace if it is "". An open watch does not prove that, because it can stall silently.
func (c *PolicyCache) Confirm(ctx context.Context, namespace string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, watched := range watchedKinds {
		group.Go(func() error { return c.confirmKind(ctx, watched, namespace) })
	}
	return group.Wait()
}

// comparison is the result of listing one kind from the API server, and then from the cache.
type comparison struct {
	differing map[types.NamespacedName]bool
	// listVersion is the resource version of the API server's list, and newestCachedVersion that of the newest
	// cached object.
	listVersion, newestCachedVersion string
}

// confirmKind requires each object to match in some comparison, not all in the same one, which might never happen
// in a busy cluster.
func (c *PolicyCache) confirmKind(ctx context.Context, watched watchedKind, namespace string) error {
	first, err := c.compareWithAPIServer(ctx, watched, namespace)
	staleObjects := first.differing
	last := first
	for retryDelay := 20 * time.Millisecond; err == nil && len(staleObjects) > 0; retryDelay *= 3 {
		if retryDelay > 2*time.Second {
			return fmt.Errorf("%w on %d %s objects", ErrBehind, len(staleObjects), watched.kind.Kind)
		}
		time.Sleep(retryDelay)
		newest := last.newestCachedVersion
		last, err = c.compareWithAPIServer(ctx, watched, namespace)
		// An object that is updated continuously never matches. But watch events are ordered, so a cache that has a
		// later write has all earlier ones. The upper bound is needed because after a restore of etcd the cache has
		// versions that the API server does not.
		if isVersionAtMost(first.listVersion, newest) && isVersionAtMost(newest, last.listVersion) {
			return err
		}
		maps.DeleteFunc(staleObjects, func(key types.NamespacedName, _ bool) bool { return !last.differing[key] })
	}
	return err
}

// isVersionAtMost reports whether resource version a <= b. It is false if they cannot be compared.
func isVersionAtMost(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order <= 0
}

func (c *PolicyCache) compareWithAPIServer(
	ctx context.Context, watched watchedKind, namespace string,
) (comparison, error) {
	options := &client.ListOptions{LabelSelector: watched.selector}
	_, isNamespace := watched.object.(*corev1.Namespace)
	isSingleNamespace := isNamespace && namespace != ""
	if !watched.isClusterScoped {
		options.Namespace = namespace
	} else if isSingleNamespace {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", namespace)
	}
	live := &metav1.PartialObjectMetadataList{}
	live.SetGroupVersionKind(watched.kind.GroupVersion().WithKind(watched.kind.Kind + "List"))
	if err := c.live.List(ctx, live, options); err != nil {
		return comparison{}, err
	}
	cached := watched.list.DeepCopyObject().(client.ObjectList)
	if err := c.listCached(ctx, options.Namespace, cached); err != nil {
		return comparison{}, err
	}
	versions := map[types.NamespacedName]string{}
	differing := map[types.NamespacedName]bool{}
	for i := range live.Items {
		key := client.ObjectKeyFromObject(&live.Items[i])
		versions[key] = watched.getVersion(&live.Items[i])
		differing[key] = true
	}
	result := comparison{differing: differing, listVersion: live.ResourceVersion}
	err := meta.EachListItem(cached, func(item runtime.Object) error {
		object := item.(client.Object)
		if !isVersionAtMost(object.GetResourceVersion(), result.newestCachedVersion) {
			result.newestCachedVersion = object.GetResourceVersion()
		}
		switch key := client.ObjectKeyFromObject(object); {
		case isSingleNamespace && key.Name != namespace:
		case versions[key] == watched.getVersion(object):
			delete(differing, key)
		default:
			differing[key] = true
		}
		return nil
	})
	return result, err
}
