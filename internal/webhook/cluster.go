package webhook

import (
	"context"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// getOtherObjects returns the objects that an object of namespace, or a cluster-scoped one if it is "", may refer to.
func (p *Policy) getOtherObjects(ctx context.Context, namespace string) (policy.Objects, error) {
	if namespace == "" {
		cluster, err := p.PolicyCache.GetClusterObjects(ctx)
		return policy.Objects{ClusterObjects: cluster}, err
	}
	cached, err := p.PolicyCache.GetNamespaceObjects(ctx, namespace)
	return cached.Objects, err
}

// listCredentialProblems returns why the credential of permission may not be sent to its server, if others has it.
func (p *Policy) listCredentialProblems(permission *v1alpha1.ToolPermission, others policy.Objects) []policy.Problem {
	server := snapshot.NewIndex(others).Server(permission.Spec.Server)
	if server == nil {
		return nil
	}
	if err := p.Builder.CheckCredential(permission, server); err != nil {
		return []policy.Problem{{Field: "spec.credential", Message: err.Error(), Severity: policy.Unresolved}}
	}
	return nil
}
