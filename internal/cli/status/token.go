package status

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// isTokenWithheld reports whether the object of kind is a permission whose credential is an issued token, and a role's
// status.grants lists it with no credential. The permission's first warning is then the reason.
func (n *Namespace) isTokenWithheld(kind, name string) bool {
	var isIssued bool
	switch kind {
	case "ToolPermission":
		isIssued = slices.ContainsFunc(n.Permissions, func(p v1alpha1.ToolPermission) bool {
			return p.Name == name && p.Spec.Credential.Type() == v1alpha1.CredentialIssued
		})
	case "ClusterToolPermission":
		isIssued = slices.ContainsFunc(n.ClusterPermissions, func(p v1alpha1.ClusterToolPermission) bool {
			return p.Name == name && p.Spec.Credential.Type() == v1alpha1.CredentialIssued
		})
		name = policy.FormatClusterPermissionName(name)
	}
	return isIssued && slices.ContainsFunc(n.Roles, func(role v1alpha1.AgentRole) bool {
		return slices.ContainsFunc(role.Status.Grants, func(grant v1alpha1.GrantStatus) bool {
			return grant.Permission == name && grant.Credential == v1alpha1.CredentialNone
		})
	})
}
