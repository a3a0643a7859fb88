package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
)

// policyReader fills a set from a cluster. It lists raw JSON, because a typed list drops unknown fields.
type policyReader struct {
	app     *app
	cluster client.Reader
	set     *manifest.Set
}

// readCluster reads the policy of namespace, or of all namespaces if it is "". It warns if listing
// guardrails is forbidden.
func (a *app) readCluster(ctx context.Context, cluster client.Reader, namespace string) (*manifest.Set, error) {
	set := &manifest.Set{
		UnknownFields:          map[string]policy.UnknownFields{},
		UnavailablePermissions: map[string][]string{},
	}
	r := policyReader{app: a, cluster: cluster, set: set}
	err := listPolicy(ctx, r, manifest.KindServer, namespace, &set.Servers)
	if err == nil {
		err = listPolicy(ctx, r, manifest.KindPermission, namespace, &set.Permissions)
	}
	if err == nil {
		err = listPolicy(ctx, r, manifest.KindRole, namespace, &set.Roles)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the cluster does not have Toolremit installed: %w", err)
	} else if err != nil {
		return nil, err
	}
	if err := r.readClusterObjects(ctx, namespace); apierrors.IsForbidden(err) {
		a.printWarning("ClusterToolPermissions are left out, and may allow more than is shown: %v", err)
	} else if err != nil {
		return nil, err
	}
	for _, p := range set.ListAllPermissions() {
		ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
		if _, isCluster := policy.ParseClusterPermissionName(p.Name); isCluster {
			p.Namespace = ""
		}
		if ready != nil && ready.Reason == v1alpha1.ReasonCredentialUnavailable &&
			ready.ObservedGeneration == p.Generation {
			set.UnavailablePermissions[p.Namespace] = append(set.UnavailablePermissions[p.Namespace], p.Name)
		}
	}
	err = r.readGuardrails(ctx, namespace)
	if apierrors.IsForbidden(err) {
		// Guardrails are cluster-scoped, so a tenant often has no permission to list them.
		a.printWarning("ToolGuardrails are left out, and may deny more than is shown: %v", err)
		set.GuardrailsHidden = true
		return set, nil
	}
	return set, err
}

func listPolicy[T any](ctx context.Context, r policyReader, kind, namespace string, objects *[]T) error {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
	if err := r.cluster.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return err
	}
	*objects = make([]T, len(list.Items))
	for i, item := range list.Items {
		data, err := item.MarshalJSON()
		if err != nil {
			return err
		}
		paths := policy.DecodeObject(data, &(*objects)[i])
		r.addUnknownFields(kind, item.GetNamespace(), item.GetName(), paths)
	}
	return nil
}

func (r policyReader) addUnknownFields(kind, namespace, name string, paths policy.FieldPaths) {
	if len(paths) == 0 {
		return
	}
	r.app.printWarning("this remit cannot read %s in the %s %s, so the calls that those fields could restrict are "+
		"shown as denied; upgrade remit",
		strings.Join(paths, ", "), kind, name)
	unknown := r.set.UnknownFields[namespace]
	switch kind {
	case manifest.KindServer:
		policy.AddUnknownFields(&unknown.Servers, name, paths)
	case manifest.KindPermission:
		policy.AddUnknownFields(&unknown.Permissions, name, paths)
	case manifest.KindRole:
		policy.AddUnknownFields(&unknown.Roles, name, paths)
	case manifest.KindClusterServer:
		policy.AddUnknownFields(&r.set.ClusterUnknownFields.Servers, name, paths)
	case manifest.KindClusterPermission:
		policy.AddUnknownFields(&r.set.ClusterUnknownFields.Permissions, name, paths)
	default:
		r.set.UnreadableGuardrails = append(r.set.UnreadableGuardrails, name)
	}
	r.set.UnknownFields[namespace] = unknown
}

// readGuardrails adds the guardrails, and the namespaces, whose labels selectors and expressions read.
func (r policyReader) readGuardrails(ctx context.Context, namespace string) error {
	var guardrails []v1alpha1.ToolGuardrail
	if err := listPolicy(ctx, r, manifest.KindGuardrail, "", &guardrails); err != nil {
		return err
	}
	hasSelector := func(g v1alpha1.ToolGuardrail) bool { return g.Spec.NamespaceSelector != nil }
	err := r.readNamespaces(ctx, namespace)
	if err != nil && (!apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) ||
		slices.ContainsFunc(guardrails, hasSelector)) {
		return err
	}
	r.set.Guardrails = guardrails
	return nil
}

// readClusterObjects adds the cluster kinds, if a role names one, and the namespaces whose labels they select by.
func (r policyReader) readClusterObjects(ctx context.Context, namespace string) error {
	namesClusterPermission := func(role v1alpha1.AgentRole) bool { return len(role.Spec.ClusterPermissions) > 0 }
	if !slices.ContainsFunc(r.set.Roles, namesClusterPermission) {
		return nil
	}
	if err := r.readNamespaces(ctx, namespace); err != nil {
		return err
	}
	if err := listPolicy(ctx, r, manifest.KindClusterServer, "", &r.set.ClusterServers); err != nil {
		return err
	}
	return listPolicy(ctx, r, manifest.KindClusterPermission, "", &r.set.ClusterPermissions)
}

// readNamespaces adds namespace, or all namespaces if it is "", unless they have been read.
func (r policyReader) readNamespaces(ctx context.Context, namespace string) (err error) {
	var namespaces corev1.NamespaceList
	switch {
	case r.set.Namespaces != nil:
		return nil
	case namespace == "":
		err = r.cluster.List(ctx, &namespaces)
	default:
		namespaces.Items = make([]corev1.Namespace, 1)
		err = r.cluster.Get(ctx, client.ObjectKey{Name: namespace}, &namespaces.Items[0])
	}
	if err == nil {
		r.set.Namespaces = namespaces.Items
	}
	return err
}
