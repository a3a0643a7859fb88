package webhook

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// listTokenWarnings returns the warnings about the issued token of object, if it is a permission.
func (p *Policy) listTokenWarnings(object client.Object, others policy.Objects) []string {
	if permission, isCluster := object.(*v1alpha1.ClusterToolPermission); isCluster {
		return p.listTokenWarnings(new(others.ConvertPermission(permission)), others.ConvertAll())
	}
	permission, isPermission := object.(*v1alpha1.ToolPermission)
	if !isPermission {
		return nil
	}
	return p.Builder.CheckIssuedToken(permission, snapshot.NewIndex(others).Server(permission.Spec.Server)).Warnings
}
