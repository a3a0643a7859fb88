package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,verbs=list;watch;create
// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,resourceNames=toolremit-agents,verbs=update;delete

// NetworkPolicyReconciler maintains the NetworkPolicy of each namespace that is labelled inject.EgressNetworkPolicy.
type NetworkPolicyReconciler struct {
	Dependencies
	// Client has no cache.
	Client client.Client
	// OnChange is called with each namespace whose NetworkPolicies, or the Services that they open, have changed.
	OnChange func(namespace string)

	queue namespaceQueue
	// watchAPIServer starts the watch of EndpointSlices, which a cluster without the label does not need.
	watchAPIServer func() error
}

// Reconcile creates, restores or deletes the NetworkPolicy of the namespace request.Name.
func (r *NetworkPolicyReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	switch {
	case !r.IsLeader():
		return ctrl.Result{}, nil
	case request.Name == AllNamespaces:
		return ctrl.Result{}, r.queue.enqueueEachNamespace(ctx, r.PolicyCache)
	}
	err := r.reconcileNamespace(ctx, request.Name)
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || apierrors.IsNotFound(err) {
		err = nil
	}
	return ctrl.Result{}, err
}

// SetupWithManager adds the controller to a manager that has not started.
func (r *NetworkPolicyReconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager) error {
	enqueue := func(namespace string) { r.queue.enqueue(namespace, 0) }
	// A server's Service may be in any namespace.
	enqueueLabelled := func(_, _ client.Object) { r.enqueueLabelledNamespaces(ctx) }
	r.watchAPIServer = sync.OnceValue(func() error {
		return r.PolicyCache.OnChange(ctx, &discoveryv1.EndpointSlice{}, func(previous, current client.Object) {
			if policycache.GetEventNamespace(previous, current) == corev1.NamespaceDefault {
				r.enqueueLabelledNamespaces(ctx)
			}
		})
	})
	return errors.Join(
		r.queue.newControllerBuilder(mgr).Named("network-policies").Complete(r),
		r.PolicyCache.OnPolicyChange(ctx, enqueue),
		r.PolicyCache.OnChange(ctx, &networkingv1.NetworkPolicy{}, func(previous, current client.Object) {
			enqueue(policycache.GetEventNamespace(previous, current))
			r.OnChange(policycache.GetEventNamespace(previous, current))
		}),
		r.PolicyCache.OnChange(ctx, &corev1.Pod{}, func(previous, current client.Object) {
			r.queue.enqueue(policycache.GetEventNamespace(previous, current), podChangeDelay)
		}),
		r.PolicyCache.OnChange(ctx, &corev1.Service{}, enqueueLabelled),
	)
}

// Resync enqueues every namespace.
func (r *NetworkPolicyReconciler) Resync() { r.queue.enqueue(AllNamespaces, 0) }

func (r *NetworkPolicyReconciler) enqueueLabelledNamespaces(ctx context.Context) {
	if !r.IsLeader() {
		return
	}
	var namespaces corev1.NamespaceList
	selector := client.MatchingLabels{v1alpha1.LabelEgress: inject.EgressNetworkPolicy}
	if err := r.PolicyCache.Cache().List(ctx, &namespaces, selector, client.UnsafeDisableDeepCopy); err != nil {
		r.Resync()
	}
	for i := range namespaces.Items {
		r.queue.enqueue(namespaces.Items[i].Name, specChangeDelay)
		r.OnChange(namespaces.Items[i].Name)
	}
}

func (r *NetworkPolicyReconciler) reconcileNamespace(ctx context.Context, name string) error {
	actual := &networkingv1.NetworkPolicy{Namespace: name, Name: egresspolicy.Name}
	err := r.PolicyCache.Cache().Get(ctx, client.ObjectKeyFromObject(actual), actual)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	exists := err == nil
	isRequired, err := r.requiresPolicy(ctx, name, exists)
	switch {
	case err != nil, !isRequired && !exists:
		return err
	case !isRequired:
		return r.Client.Delete(ctx, actual)
	}
	if err := r.watchAPIServer(); err != nil {
		return err
	}
	cached, err := r.PolicyCache.GetNamespaceObjects(ctx, name)
	if err != nil {
		return err
	}
	urls := r.listRoleURLs(snapshot.NewIndex(cached.Objects), cached.Roles...)
	spec, _, err := r.EgressPolicies.BuildSpec(ctx, name, urls)
	if err != nil || equality.Semantic.DeepEqual(actual.Spec, spec) {
		return err
	}
	actual.Spec = spec
	if exists {
		return r.Client.Update(ctx, actual)
	}
	actual.Labels = map[string]string{"app.kubernetes.io/managed-by": "toolremit-manager"}
	return r.Client.Create(ctx, actual)
}

// requiresPolicy reports whether the namespace needs the NetworkPolicy. After the label is removed, an existing
// policy stays until the last agent without a lock has ended.
func (r *NetworkPolicyReconciler) requiresPolicy(ctx context.Context, name string, exists bool) (bool, error) {
	label, err := r.getEgressLabel(ctx, name)
	if err != nil || label == inject.EgressNetworkPolicy || label == v1alpha1.EgressOpen || !exists {
		return label == inject.EgressNetworkPolicy, err
	}
	var pods corev1.PodList
	err = r.PolicyCache.Cache().List(ctx, &pods, client.InNamespace(name), client.UnsafeDisableDeepCopy)
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return !inject.IsLocked(&pod) && !auth.IsPodFinished(&pod)
	}), err
}

func (d *Dependencies) getEgressLabel(ctx context.Context, name string) (string, error) {
	var namespace corev1.Namespace
	err := d.PolicyCache.Cache().Get(ctx, client.ObjectKey{Name: name}, &namespace)
	return namespace.Labels[v1alpha1.LabelEgress], client.IgnoreNotFound(err)
}

// listRoleURLs returns the sorted URLs that the sidecars of roles call: servers, classifiers, token endpoints and
// key sets.
func (d *Dependencies) listRoleURLs(index *snapshot.Index, roles ...v1alpha1.AgentRole) []string {
	var urls []string
	for i := range roles {
		role := &roles[i].Spec
		if role.Suspend {
			continue
		}
		if role.User != nil && role.User.JWT != nil && role.User.JWT.JWKS == "" {
			urls = append(urls, cmp.Or(role.User.JWT.JWKSURL, role.User.JWT.Issuer))
		}
		for _, name := range role.Permissions {
			permission := index.Permission(name)
			if permission == nil || d.Builder.GetGrant(permission, index) == nil {
				continue
			}
			server := &index.Server(permission.Spec.Server).Spec
			urls = append(urls, policy.ListGrantedURLs(&permission.Spec, server)...)
			if server.Inspect != nil {
				urls = append(urls, server.Inspect.URL)
			}
			if permission.Spec.Credential.Type() == v1alpha1.CredentialOAuth2 {
				urls = append(urls, permission.Spec.Credential.OAuth2.TokenURL)
			}
		}
	}
	slices.Sort(urls)
	return slices.DeleteFunc(slices.Compact(urls), func(url string) bool { return url == "" })
}
