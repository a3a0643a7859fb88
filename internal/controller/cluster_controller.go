package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// clusterKinds is the request name that reconciles only ClusterToolServers and ClusterToolPermissions. No namespace
// can have this name.
const clusterKinds = "/cluster"

// watchClusterKinds keeps the status of the cluster kinds, and their count of namespaces, current.
func (r *StatusReconciler) watchClusterKinds(ctx context.Context) (err error) {
	for _, kind := range []client.Object{
		&corev1.Namespace{}, &v1alpha1.ClusterToolServer{}, &v1alpha1.ClusterToolPermission{},
	} {
		err = errors.Join(err, r.PolicyCache.OnChange(ctx, kind, func(_, _ client.Object) {
			r.queue.enqueue(clusterKinds, podChangeDelay)
		}))
	}
	return err
}

// loadClusterObjects prepares the checks of the cluster objects in objects.
func (r *statusReconciliation) loadClusterObjects(objects policy.Objects) {
	converted := objects.ConvertAll()
	r.clusterIndex = snapshot.NewIndex(converted)
	r.clusterChecker = policy.NewClusterChecker(objects)
	r.checks.clusterVersion = fmt.Sprint(r.Builder.ComputeVersion(converted), objects.ListRelayedServers())
}

func (r *statusReconciliation) reconcileClusterKinds(ctx context.Context) error {
	cluster, err := r.PolicyCache.GetClusterObjects(ctx)
	if err != nil {
		return err
	}
	var namespaces corev1.NamespaceList
	if err := r.PolicyCache.Cache().List(ctx, &namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	r.loadClusterObjects(policy.Objects{ClusterObjects: cluster})
	r.objects = cluster.ConvertAll()
	r.index = r.clusterIndex
	for _, server := range cluster.ClusterServers {
		updated := server
		r.updateServerStatus(ctx, new(cluster.ConvertServer(&server)), &updated, &updated.Status,
			func() []policy.Problem { return r.clusterChecker.CheckServer(&server) })
	}
	for _, permission := range cluster.ClusterPermissions {
		updated := permission
		updated.Status = v1alpha1.ClusterToolPermissionStatus{Status: *permission.Status.Status.DeepCopy()}
		result := r.evaluateClusterPermission(&cluster, &permission)
		updated.Status.Tools = result.toolCount
		for i := range namespaces.Items {
			if policy.SelectsNamespace(&permission, namespaces.Items[i].Labels) {
				updated.Status.Namespaces++
			}
		}
		result.applyToStatus(&updated.Status.Status, permission.Generation)
		if !equality.Semantic.DeepEqual(updated.Status, permission.Status) {
			r.writes.Go(r.newStatusWriter(ctx, &updated, permission.Status.Status, result, nil))
		}
	}
	return r.writes.Wait()
}

// evaluateNamedClusterPermissions records the result of each cluster permission that a role of the namespace names.
func (r *statusReconciliation) evaluateNamedClusterPermissions() {
	named := r.objects.SelectForRoles(r.objects.Roles)
	for i := range named.ClusterPermissions {
		permission := &named.ClusterPermissions[i]
		name := policy.FormatClusterPermissionName(permission.Name)
		r.permissionResults[name] = r.evaluateClusterPermission(&named, permission)
	}
}

func (r *statusReconciliation) evaluateClusterPermission(
	cluster *policy.ClusterObjects, permission *v1alpha1.ClusterToolPermission,
) validationResult {
	converted := cluster.ConvertPermission(permission)
	// The converted spec lacks the selector and the user, which the generation covers.
	version := fmt.Sprint(permission.Generation, r.Builder.ComputeVersion(r.index.ForServer("")))
	return r.evaluatePermission(&converted, version, false, func() []policy.Problem {
		return r.clusterChecker.CheckPermission(permission)
	})
}

// getPermissionIndex returns the index that has the permission name, which may be a converted cluster permission.
func (r *statusReconciliation) getPermissionIndex(name string) *snapshot.Index {
	if _, isCluster := policy.ParseClusterPermissionName(name); isCluster {
		return r.clusterIndex
	}
	return r.index
}
