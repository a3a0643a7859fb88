package controller

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
)

const (
	// maxGrantBytes keeps the largest role well below etcd's object size limit.
	maxGrantBytes = 256 << 10
	maxScopes     = 6144
)

func (r *statusReconciliation) reconcileRole(ctx context.Context, role *v1alpha1.AgentRole) error {
	result := newUnreadableResult(role, unreadableConsequence)
	updated := *role
	updated.Status = *role.Status.DeepCopy()
	updated.Status.Grants, updated.Status.DeniedServiceAccounts = nil, nil
	if policycache.GetUnreadableReason(role) == "" {
		result = r.checks.runCheck(role, r.computeRoleVersion(role), func() []policy.Problem {
			return r.checker.CheckRole(role)
		})
		switch {
		case result.isStalled():
		case role.Spec.Suspend:
			result.reason = v1alpha1.ReasonSuspended
			result.message = "Suspended: it grants nothing, and its restrictions still apply"
		case !role.Spec.Contains(time.Now()):
			result.reason = v1alpha1.ReasonAccepted
			result.applyValidity(role.Spec.Validity, time.Now())
		case !result.appliesToNoUser:
			updated.Status.Grants = r.listGrants(role, &result)
			denials := r.findGuardrailDenials(role, updated.Status.Grants)
			updated.Status.DeniedServiceAccounts = denials.serviceAccounts
			result.warnings = slices.Concat(result.warnings, denials.listWarnings())
			result.applyValidity(role.Spec.Validity, time.Now())
		}
	}
	problems, err := r.updatePodCounts(ctx, role, &updated.Status)
	if err != nil {
		return err
	}
	egressWarnings, err := r.listEgressWarnings(ctx, role, int(updated.Status.UnlockedPods))
	if err != nil {
		return err
	}
	result.warnings = slices.Concat(result.warnings, egressWarnings)
	result.applyToStatus(&updated.Status.Status, role.Generation)
	if !r.Sidecars.HasAllReports() && r.differsOnlyByReports(role, updated.DeepCopy(), result) {
		// Other replicas have not reported yet, and a change of leader should not rewrite every role twice.
		return nil
	}
	r.setAvailability(&updated, result, problems)
	if !equality.Semantic.DeepEqual(updated.Status, role.Status) {
		r.writes.Go(r.newStatusWriter(ctx, &updated, role.Status.Status, result, nil))
	}
	return nil
}

// differsOnlyByReports reports whether updated would equal role if more pods had reported. It changes updated.
func (r *statusReconciliation) differsOnlyByReports(role, updated *v1alpha1.AgentRole, result validationResult) bool {
	if updated.Status.EnforcingPods >= role.Status.EnforcingPods {
		return false
	}
	updated.Status.EnforcingPods = role.Status.EnforcingPods
	r.setAvailability(updated, result, sidecarProblems{})
	return equality.Semantic.DeepEqual(updated.Status, role.Status)
}

func (r *statusReconciliation) computeRoleVersion(role *v1alpha1.AgentRole) string {
	objects := r.index.ForRoles(role)
	if slices.ContainsFunc(role.Spec.Limits, func(limit v1alpha1.Limit) bool { return len(limit.Tools) > 0 }) {
		objects.Servers = r.index.ListServers()
	}
	return r.Builder.ComputeVersion(objects)
}

// listGrants returns the status of the role's ready permissions, and records the other permissions in result.
func (r *statusReconciliation) listGrants(role *v1alpha1.AgentRole, result *validationResult) []v1alpha1.GrantStatus {
	var grants []v1alpha1.GrantStatus
	var failures, omitted []string
	var sizeBytes int
	tools := map[[2]string]bool{}
	for _, name := range slices.Sorted(slices.Values(policy.ListPermissionNames(&role.Spec))) {
		index := r.getPermissionIndex(name)
		permissionResult, exists := r.permissionResults[name]
		if permissionResult.isOutsideValidity() {
			result.warnings = append(result.warnings, fmt.Sprintf("%s %s, so it grants nothing",
				formatPermission(name), index.Permission(name).Spec.Describe(time.Now())))
			continue
		}
		if !permissionResult.isReady() {
			if exists {
				failures = append(
					failures, fmt.Sprintf("%s grants nothing: %s", formatPermission(name), permissionResult.message),
				)
			}
			continue
		}
		permission := index.Permission(name)
		coverage := r.Builder.GetGrant(permission, index)
		grant := v1alpha1.GrantStatus{
			Permission: name, Server: permission.Spec.Server, Tools: coverage.Tools,
			Credential: permission.Spec.Credential.Type(),
		}
		if permissionResult.isTokenWithheld {
			grant.Credential = v1alpha1.CredentialNone
		}
		switch grant.Credential {
		case v1alpha1.CredentialIssued:
			grant.Scopes = coverage.Scopes
		case v1alpha1.CredentialOAuth2:
			grant.Scopes = permission.Spec.Credential.OAuth2.Scopes
		case v1alpha1.CredentialKubernetes:
			grant.Scopes = formatRuleScopes(permission.Spec.Credential.Kubernetes.Rules)
		}
		for _, tool := range grant.Tools {
			tools[[2]string{grant.Server, tool}] = true
		}
		sizeBytes += len(strings.Join(slices.Concat(grant.Tools, grant.Scopes), `","`))
		if sizeBytes > maxGrantBytes || len(grant.Scopes) > maxScopes {
			grant.Tools, grant.Scopes = nil, nil
			omitted = append(omitted, name)
		}
		grants = append(grants, grant)
	}
	if len(omitted) > 0 {
		result.warnings = append(
			result.warnings,
			"Status is too large to list the tools and scopes of these permissions, which `remit matrix` shows: "+
				strings.Join(omitted, ", "),
		)
	}
	if result.isReady() && len(failures) > 0 {
		result.reason, result.message = v1alpha1.ReasonPermissionNotReady, strings.Join(failures, "; ")
	} else if result.isReady() {
		result.message = "Grants " + formatCount(len(tools), "tool") + " through " +
			formatCount(len(grants), "permission")
	}
	return grants
}

// formatPermission returns the kind and the name of the stored object.
func formatPermission(name string) string {
	if name, isCluster := policy.ParseClusterPermissionName(name); isCluster {
		return "ClusterToolPermission " + name
	}
	return "ToolPermission " + name
}

// formatRuleScopes formats each rule as a scope, such as "get,list apps/deployments".
func formatRuleScopes(rules []v1alpha1.RBACRule) []string {
	var scopes []string
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			scope := strings.Join(rule.Verbs, ",") + " " + path.Join(group, strings.Join(rule.Resources, ","))
			if len(rule.ResourceNames) > 0 {
				scope += " named " + strings.Join(rule.ResourceNames, ",")
			}
			scopes = append(scopes, scope)
		}
	}
	return scopes
}
