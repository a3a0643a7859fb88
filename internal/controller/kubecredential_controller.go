package controller

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// EventAccountFailed is the reason of the Event for a failure to create the objects of a kubernetes credential.
const EventAccountFailed = "AccountFailed"

// KubeCredentialReconciler creates and deletes the ServiceAccounts and RBAC objects of kubernetes credentials.
type KubeCredentialReconciler struct {
	Dependencies

	queue namespaceQueue
}

// Reconcile makes the objects in the namespace request.Name match its roles and permissions.
func (r *KubeCredentialReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	switch {
	case !r.IsLeader():
		return ctrl.Result{}, nil
	case request.Name == AllNamespaces:
		return ctrl.Result{}, r.queue.enqueueEachNamespace(ctx, r.PolicyCache)
	}
	return ctrl.Result{}, r.reconcileNamespace(ctx, request.Name)
}

// SetupWithManager adds the controller to a manager that has not started, unless kubernetes credentials are off.
func (r *KubeCredentialReconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager) error {
	if r.Accounts == nil {
		return nil
	}
	enqueue := func(namespace string) { r.queue.enqueue(namespace, 0) }
	return errors.Join(
		r.queue.newControllerBuilder(mgr).Named("kubernetes-credentials").Complete(r),
		r.PolicyCache.OnPolicyChange(ctx, enqueue),
		r.Accounts.OnChange(ctx, enqueue),
	)
}

// Resync enqueues every namespace.
func (r *KubeCredentialReconciler) Resync() { r.queue.enqueue(AllNamespaces, 0) }

func (r *KubeCredentialReconciler) reconcileNamespace(ctx context.Context, namespace string) error {
	cached, err := r.PolicyCache.GetNamespaceObjects(ctx, namespace)
	if err != nil {
		return err
	}
	agentPermissions := r.listAgentPermissions(cached.Roles, snapshot.NewIndex(cached.Objects))
	failures := []error{r.Accounts.PruneObjects(ctx, namespace, agentPermissions)}
	for _, agentPermission := range agentPermissions {
		err := r.Accounts.EnsureObjects(ctx, agentPermission)
		if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			r.Events.Eventf(
				agentPermission.Permission, nil, corev1.EventTypeWarning, EventAccountFailed, "Provision", "%s",
				truncateMessage(err.Error()),
			)
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// listAgentPermissions returns the ServiceAccount and permission of each kubernetes credential that may be sent to
// its server.
func (d *Dependencies) listAgentPermissions(
	roles []v1alpha1.AgentRole, index *snapshot.Index,
) []kubecredential.AgentPermission {
	var agentPermissions []kubecredential.AgentPermission
	seen := map[kubecredential.AgentPermission]bool{}
	for _, role := range roles {
		for _, name := range role.Spec.Permissions {
			permission := index.Permission(name)
			if role.Spec.Suspend || permission == nil || !d.hasUsableKubernetesCredential(permission, index) ||
				role.Spec.HasExpired(time.Now()) || permission.Spec.HasExpired(time.Now()) {
				continue
			}
			for _, account := range role.Spec.ServiceAccounts {
				agentPermission := kubecredential.AgentPermission{ServiceAccount: account, Permission: permission}
				if !seen[agentPermission] {
					seen[agentPermission] = true
					agentPermissions = append(agentPermissions, agentPermission)
				}
			}
		}
	}
	return agentPermissions
}

func (d *Dependencies) hasUsableKubernetesCredential(
	permission *v1alpha1.ToolPermission, index *snapshot.Index,
) bool {
	return permission.Spec.Credential.Type() == v1alpha1.CredentialKubernetes &&
		d.Builder.GetGrant(permission, index) != nil &&
		d.Builder.CheckCredential(permission, index.Server(permission.Spec.Server)) == nil
}
