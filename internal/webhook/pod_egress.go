package webhook

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// +kubebuilder:rbac:groups=node.k8s.io,resources=runtimeclasses,verbs=get

// checkConfinement returns a forbiddenError if the lock cannot work under the runtime of a new pod, or if the
// NetworkPolicy that replaces the lock does not exist yet.
func (p *Pods) checkConfinement(ctx context.Context, namespaceName string, pod *corev1.Pod) error {
	namespace, err := p.getNamespace(ctx, namespaceName)
	if err != nil {
		return err
	}
	if namespace.Labels[v1alpha1.LabelEgress] == inject.EgressNetworkPolicy {
		key := client.ObjectKey{Namespace: namespaceName, Name: egresspolicy.Name}
		err := p.Cache.Get(ctx, key, &networkingv1.NetworkPolicy{})
		if apierrors.IsNotFound(err) {
			return forbiddenError("the manager has not yet created the NetworkPolicy " + egresspolicy.Name +
				", which confines this namespace's agents; try again")
		}
		return err
	}
	if pod.Spec.RuntimeClassName == nil || !inject.IsLocked(pod) {
		return nil
	}
	var class nodev1.RuntimeClass
	if err := p.Live.Get(ctx, client.ObjectKey{Name: *pod.Spec.RuntimeClassName}, &class); err != nil {
		return fmt.Errorf("reading the RuntimeClass %q: %w", *pod.Spec.RuntimeClassName, err)
	}
	if err := inject.CheckRuntimeHandler(class.Handler, namespace); err != nil {
		return forbiddenError(err.Error())
	}
	return nil
}
