package kubecredential

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// AgentPermission pairs an agent's ServiceAccount with one of its permissions that has a kubernetes credential.
type AgentPermission struct {
	ServiceAccount string
	Permission     *v1alpha1.ToolPermission
}

// PruneObjects deletes the objects in namespace that belong to none of bindings, which revokes their tokens.
func (a *Accounts) PruneObjects(ctx context.Context, namespace string, bindings []AgentPermission) error {
	desiredNames := map[string]bool{}
	for _, binding := range bindings {
		desiredNames[GetObjectName(binding.ServiceAccount, binding.Permission)] = true
	}
	var failures []error
	// The RoleBinding is deleted first: the API server accepts a deleted account's token for some more seconds.
	lists := []client.ObjectList{&rbacv1.RoleBindingList{}, &corev1.ServiceAccountList{}, &rbacv1.RoleList{}}
	for _, list := range lists {
		if err := a.cache.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return err
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			// The name is checked too, so that a label alone cannot make the manager delete someone else's object.
			isManaged := hasCredentialLabel(object) && generatedNamePattern.MatchString(object.GetName())
			if isManaged && !desiredNames[object.GetName()] {
				err := a.apiClient.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
				failures = append(failures, client.IgnoreNotFound(err))
			}
			return nil
		})
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// EnsureObjects creates the objects of binding, or reverts any change to them.
func (a *Accounts) EnsureObjects(ctx context.Context, binding AgentPermission) error {
	for _, object := range newManagedObjects() {
		object.SetNamespace(binding.Permission.Namespace)
		object.SetName(GetObjectName(binding.ServiceAccount, binding.Permission))
		cached := object.DeepCopyObject().(client.Object)
		if a.cache.Get(ctx, client.ObjectKeyFromObject(object), cached) == nil {
			desired := cached.DeepCopyObject().(client.Object)
			binding.applyDesiredState(desired)
			if equality.Semantic.DeepEqual(cached, desired) {
				continue
			}
		}
		_, err := controllerutil.CreateOrUpdate(ctx, a.apiClient, object, func() error {
			binding.applyDesiredState(object)
			return nil
		})
		if _, isBinding := object.(*rbacv1.RoleBinding); isBinding && apierrors.IsInvalid(err) {
			// roleRef is immutable, so the RoleBinding is recreated.
			if err = a.apiClient.Delete(ctx, object); err == nil {
				object.SetResourceVersion("")
				object.SetUID("")
				err = a.apiClient.Create(ctx, object)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h AgentPermission) applyDesiredState(object client.Object) {
	var metadata *metav1.ObjectMeta
	switch object := object.(type) {
	case *corev1.ServiceAccount:
		metadata = &object.ObjectMeta
		object.AutomountServiceAccountToken = new(false)
	case *rbacv1.Role:
		metadata = &object.ObjectMeta
		object.Rules = nil
		for _, rule := range h.Permission.Spec.Credential.Kubernetes.DeepCopy().Rules {
			object.Rules = append(object.Rules, rbacv1.PolicyRule{
				APIGroups:     rule.APIGroups,
				Resources:     rule.Resources,
				ResourceNames: rule.ResourceNames,
				Verbs:         rule.Verbs,
			})
		}
	case *rbacv1.RoleBinding:
		metadata = &object.ObjectMeta
		object.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: object.Name}
		object.Subjects = []rbacv1.Subject{
			{Kind: rbacv1.ServiceAccountKind, Namespace: object.Namespace, Name: object.Name},
		}
	}
	metav1.SetMetaDataLabel(metadata, v1alpha1.LabelKubernetesCredential, "true")
	metav1.SetMetaDataAnnotation(metadata, AnnotationAgent, h.ServiceAccount)
	metav1.SetMetaDataAnnotation(metadata, AnnotationPermission, h.Permission.Name)
	// With an owner reference the objects are garbage-collected even if no manager runs, and need no finalizer.
	metadata.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: "ToolPermission",
		Name: h.Permission.Name, UID: h.Permission.UID, Controller: new(true),
	}}
}
