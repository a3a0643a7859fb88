package endpoints

import (
	"context"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

const apiServerService = "kubernetes.default"

// getAPIServerAddresses returns the API server's addresses, unless an egress entry of roles names its Service. With
// the pod's own token they can bypass the sidecar, so a range such as 0.0.0.0/0 must not open them.
func (f *Finder) getAPIServerAddresses(
	ctx context.Context, namespace string, roles []v1alpha1.AgentRole,
) ([]string, error) {
	for _, role := range roles {
		isActive := !role.Spec.Suspend && role.Spec.Contains(time.Now())
		if isActive && slices.ContainsFunc(role.Spec.Egress, func(entry v1alpha1.Egress) bool {
			host, err := match.NormalizeHost(entry.Host)
			return err == nil && policy.NormalizeServiceName(host, namespace) == apiServerService
		}) {
			return nil, nil
		}
	}
	return f.listServiceAddresses(ctx, namespace, apiServerService, 443)
}
