package controller

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
)

func (r *statusReconciliation) reconcilePermission(
	ctx context.Context, permission *v1alpha1.ToolPermission, isAccountPending bool,
) {
	version := r.Builder.ComputeVersion(r.index.ForPermission(permission))
	result := r.evaluatePermission(permission, version, isAccountPending, func() []policy.Problem {
		return r.checker.CheckPermission(permission)
	})
	updated := *permission
	updated.Status = *permission.Status.DeepCopy()
	updated.Status.Tools = result.toolCount
	r.permissionResults[permission.Name] = result
	result.applyToStatus(&updated.Status.Status, permission.Generation)
	if !equality.Semantic.DeepEqual(updated.Status, permission.Status) {
		r.writes.Go(r.newStatusWriter(ctx, &updated, permission.Status.Status, result, nil))
	}
}

// evaluatePermission returns the state of a ToolPermission or of a converted ClusterToolPermission. version identifies
// the inputs of check.
func (r *statusReconciliation) evaluatePermission(
	permission *v1alpha1.ToolPermission, version string, isAccountPending bool, check func() []policy.Problem,
) validationResult {
	index := r.getPermissionIndex(permission.Name)
	result := newUnreadableResult(permission, unreadableConsequence)
	if policycache.GetUnreadableReason(permission) == "" {
		result = r.checks.runCheck(permission, version, check)
	}
	if now := time.Now(); !permission.Spec.Contains(now) {
		result.applyValidity(permission.Spec.Validity, now)
	} else if result.isReady() {
		grant := r.Builder.GetGrant(permission, index)
		if grant == nil {
			result.reason = v1alpha1.ReasonUnresolved
			result.message = "ToolServer " + permission.Spec.Server + " is not ready"
		} else if err := r.Builder.CheckCredential(permission, index.Server(permission.Spec.Server)); err != nil {
			result.reason = v1alpha1.ReasonCredentialUnavailable
			result.message = "spec.credential: " + err.Error()
		} else if isAccountPending {
			result.reason = v1alpha1.ReasonCredentialUnavailable
			result.message = "spec.credential: " + kubecredential.ErrPending.Error()
		} else {
			result.toolCount = int32(len(grant.Tools))
			result.message = "Grants " + formatCount(len(grant.Tools), "tool") + " of " + permission.Spec.Server
			r.addTokenWarnings(permission, &result)
			result.applyValidity(permission.Spec.Validity, now)
		}
	}
	return result
}

// findPendingPermissions returns the names of the permissions for which some agent's ServiceAccount does not exist
// yet.
func (r *statusReconciliation) findPendingPermissions(ctx context.Context) map[string]bool {
	pending := map[string]bool{}
	for _, agentPermission := range r.listAgentPermissions(r.objects.Roles, r.index) {
		if r.Accounts.GetServiceAccount(ctx, agentPermission.ServiceAccount, agentPermission.Permission) == nil {
			pending[agentPermission.Permission.Name] = true
		}
	}
	return pending
}

// addTokenWarnings records in result whether the permission's issued token is withheld, and why.
func (r *statusReconciliation) addTokenWarnings(permission *v1alpha1.ToolPermission, result *validationResult) {
	server := r.getPermissionIndex(permission.Name).Server(permission.Spec.Server)
	check := r.Builder.CheckIssuedToken(permission, server)
	result.warnings = slices.Concat(check.Warnings, result.warnings)
	if check.IsWithheld {
		result.isTokenWithheld = true
		result.message += "; " + check.Warnings[0]
	}
}
