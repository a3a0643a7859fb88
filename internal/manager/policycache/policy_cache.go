// Package policycache is the manager's policy cache: it selects what is cached, reads policy objects from the cache,
// and confirms that the cache is not behind the API server.
package policycache

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

const serviceAccountIndex = "spec.serviceAccountName"

// PolicyCache reads the cache. What it returns is shared, and must not be changed.
type PolicyCache struct {
	// OperatorNamespace and IsGatewayDisabled are those of policy.ClusterObjects. They must be set before first use.
	OperatorNamespace string
	IsGatewayDisabled bool

	cache cache.Cache
	live  client.Reader
}

// New prepares a cache that was created with NewCacheOptions and has not started. live has no cache.
func New(ctx context.Context, informers cache.Cache, live client.Reader) (*PolicyCache, error) {
	err := informers.IndexField(ctx, &corev1.Pod{}, serviceAccountIndex, func(pod client.Object) []string {
		return []string{pod.(*corev1.Pod).Spec.ServiceAccountName}
	})
	return &PolicyCache{cache: informers, live: live}, err
}

// Cache returns the cache, for kinds that the PolicyCache does not read.
func (c *PolicyCache) Cache() cache.Cache { return c.cache }

// Live returns the reader that has no cache.
func (c *PolicyCache) Live() client.Reader { return c.live }

// NamespaceObjects are the policy objects of one namespace.
type NamespaceObjects struct {
	// Objects are those that the manager can read.
	policy.Objects
	// Unreadable are the others, as far as they could be decoded.
	Unreadable policy.Objects
}

// MergeUnreadable returns Objects with the unreadable ones too, which grant nothing and still restrict.
func (c NamespaceObjects) MergeUnreadable() policy.Objects {
	objects := c.Objects
	objects.Servers = slices.Concat(c.Servers, c.Unreadable.Servers)
	objects.Permissions = slices.Concat(c.Permissions, c.Unreadable.Permissions)
	objects.Roles = slices.Concat(c.Roles, c.Unreadable.Roles)
	unknown := &objects.UnknownFields
	for _, server := range c.Unreadable.Servers {
		// The manager issues no credential for the server, so none of its tools can be called.
		policy.AddUnknownFields(&unknown.Servers, server.Name, policy.FieldPaths{policy.Undecodable})
	}
	for _, permission := range c.Unreadable.Permissions {
		policy.AddUnknownFields(&unknown.Permissions, permission.Name, getUnknownFields(&permission))
	}
	for _, role := range c.Unreadable.Roles {
		policy.AddUnknownFields(&unknown.Roles, role.Name, getUnknownFields(&role))
	}
	return objects
}

// GetNamespaceObjects returns a namespace's objects, and the guardrails and cluster objects that select it.
func (c *PolicyCache) GetNamespaceObjects(ctx context.Context, name string) (NamespaceObjects, error) {
	var (
		namespace   corev1.Namespace
		servers     v1alpha1.ToolServerList
		permissions v1alpha1.ToolPermissionList
		roles       v1alpha1.AgentRoleList
		guardrails  v1alpha1.ToolGuardrailList
		objects     NamespaceObjects
	)
	if err := c.cache.Get(ctx, types.NamespacedName{Name: name}, &namespace); err != nil {
		// The guardrails depend on the namespace's labels, so nothing may be granted until it is cached.
		return objects, client.IgnoreNotFound(err)
	}
	err := errors.Join(
		c.listCached(ctx, name, &servers), c.listCached(ctx, name, &permissions), c.listCached(ctx, name, &roles),
		c.listCached(ctx, "", &guardrails),
	)
	if err != nil {
		return objects, err
	}
	if objects.ClusterObjects, err = c.GetClusterObjects(ctx); err != nil {
		return objects, err
	}
	objects.NamespaceLabels = namespace.Labels
	objects.SelectPermissions(objects.ClusterPermissions)
	objects.Servers, objects.Unreadable.Servers = partitionByReadability(servers.Items)
	objects.Permissions, objects.Unreadable.Permissions = partitionByReadability(permissions.Items)
	objects.Roles, objects.Unreadable.Roles = partitionByReadability(roles.Items)
	selected := policy.SelectGuardrails(guardrails.Items, namespace.Labels)
	objects.Guardrails, objects.Unreadable.Guardrails = partitionByReadability(selected)
	// A sidecar that does not know expiresAt would deny everything for as long as it is sent such a guardrail.
	objects.Guardrails = slices.DeleteFunc(objects.Guardrails, func(guardrail v1alpha1.ToolGuardrail) bool {
		return guardrail.Spec.HasExpired(time.Now()) && policy.IsOutOfForce(guardrail.Spec.Validity, time.Now())
	})
	for _, guardrail := range objects.Unreadable.Guardrails {
		objects.UnreadableGuardrails = append(objects.UnreadableGuardrails, guardrail.Name)
	}
	return objects, nil
}

func partitionByReadability[T any, P interface {
	*T
	client.Object
}](objects []T) (readable, unreadable []T) {
	readable = make([]T, 0, len(objects))
	for i := range objects {
		if GetUnreadableReason(P(&objects[i])) == "" {
			readable = append(readable, objects[i])
		} else {
			unreadable = append(unreadable, objects[i])
		}
	}
	return readable, unreadable
}

func (c *PolicyCache) listCached(
	ctx context.Context, namespace string, into client.ObjectList, options ...client.ListOption,
) error {
	commonOptions := []client.ListOption{client.InNamespace(namespace), client.UnsafeDisableDeepCopy}
	return c.cache.List(ctx, into, slices.Concat(options, commonOptions)...)
}

// ListGuardrails returns all the guardrails, readable or not.
func (c *PolicyCache) ListGuardrails(ctx context.Context) ([]v1alpha1.ToolGuardrail, error) {
	var guardrails v1alpha1.ToolGuardrailList
	err := c.listCached(ctx, "", &guardrails)
	return guardrails.Items, err
}

// ListNamespaces returns the names of all namespaces.
func (c *PolicyCache) ListNamespaces(ctx context.Context) ([]string, error) {
	var namespaces corev1.NamespaceList
	err := c.listCached(ctx, "", &namespaces)
	names := make([]string, len(namespaces.Items))
	for i := range names {
		names[i] = namespaces.Items[i].Name
	}
	return names, err
}

// GetSecret returns a Secret that is labelled as a credential, or nil.
func (c *PolicyCache) GetSecret(namespace, name string) *corev1.Secret {
	return getCached[corev1.Secret](context.Background(), c, namespace, name)
}

// GetPod returns a trimmed agent pod, or nil.
func (c *PolicyCache) GetPod(ctx context.Context, namespace, name string) *corev1.Pod {
	return getCached[corev1.Pod](ctx, c, namespace, name)
}

// GetServiceAccount returns the trimmed ServiceAccount of agent, or nil.
func (c *PolicyCache) GetServiceAccount(ctx context.Context, agent policy.Agent) *corev1.ServiceAccount {
	return getCached[corev1.ServiceAccount](ctx, c, agent.Namespace, agent.ServiceAccount)
}

func getCached[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c *PolicyCache, namespace, name string) *T {
	object := new(T)
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if c.cache.Get(ctx, key, P(object), client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return object
}

// ListPods returns the trimmed pods of agent.
func (c *PolicyCache) ListPods(ctx context.Context, agent policy.Agent) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.listCached(ctx, agent.Namespace, &pods, client.MatchingFields{serviceAccountIndex: agent.ServiceAccount})
	return pods.Items, err
}

// OnPolicyChange calls onChange with the namespace whose specs, credential Secrets, Services or labels have
// changed, and with "" for an object that is cluster-scoped or in the operator's namespace. It does so too when an
// object comes into force or expires. Status changes of policy objects are ignored. onChange must not block.
func (c *PolicyCache) OnPolicyChange(ctx context.Context, onChange func(namespace string)) error {
	for _, watched := range watchedKinds {
		timers := validityTimers{onChange: onChange, timers: map[types.UID][]*time.Timer{}}
		err := OnChange(ctx, c.cache, watched.object, func(previous, current client.Object) {
			timers.handleEvent(previous, current)
			if previous == nil || current == nil || watched.getVersion(previous) != watched.getVersion(current) ||
				GetUnreadableReason(previous) != GetUnreadableReason(current) {
				namespace := GetEventNamespace(previous, current)
				if namespace == c.OperatorNamespace && !c.IsGatewayDisabled {
					namespace = ""
				}
				onChange(namespace)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// OnChange calls onChange for each event of kind. previous is nil for a created object, and current for a deleted
// one.
func (c *PolicyCache) OnChange(
	ctx context.Context, kind client.Object, onChange func(previous, current client.Object),
) error {
	return OnChange(ctx, c.cache, kind, onChange)
}

// OnChange is PolicyCache.OnChange for any cache.
func OnChange(
	ctx context.Context, informers cache.Informers, kind client.Object, onChange func(previous, current client.Object),
) error {
	informer, err := informers.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(current any) { onChange(nil, current.(client.Object)) },
		UpdateFunc: func(previous, current any) { onChange(previous.(client.Object), current.(client.Object)) },
		DeleteFunc: func(previous any) {
			if tombstone, ok := previous.(toolscache.DeletedFinalStateUnknown); ok {
				previous = tombstone.Obj
			}
			if object, ok := previous.(client.Object); ok {
				onChange(object, nil)
			}
		},
	})
	return err
}

// GetEventNamespace returns the namespace of an event's object, or the object's name if it is a Namespace.
func GetEventNamespace(previous, current client.Object) string {
	if current == nil {
		current = previous
	}
	if _, ok := current.(*corev1.Namespace); ok {
		return current.GetName()
	}
	return current.GetNamespace()
}
