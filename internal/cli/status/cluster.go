package status

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// checkClusterPermissions reports whether those of the role's cluster permissions that can be read are ready. The
// role's own condition reports the others, which are missing, do not select the namespace, or are hidden by RBAC.
func (c *agentChecker) checkClusterPermissions(role *v1alpha1.AgentRole) (areReady bool) {
	areReady = true
	listed := c.SelectForRoles([]v1alpha1.AgentRole{*role})
	for i := range listed.ClusterPermissions {
		permission := &listed.ClusterPermissions[i]
		if now := time.Now(); !permission.Spec.Contains(now) {
			c.addError("NotInForce", "ClusterToolPermission/"+permission.Name,
				"the permission %s, so it grants nothing", permission.Spec.Describe(now))
			areReady = false
			continue
		}
		index := slices.IndexFunc(listed.ClusterServers, func(server v1alpha1.ClusterToolServer) bool {
			return server.Name == permission.Spec.Server
		})
		if index >= 0 {
			areReady = c.checkServer("ClusterToolServer", new(listed.ConvertServer(&listed.ClusterServers[index]))) &&
				areReady
		}
		areReady = c.checkReadiness("ClusterToolPermission", &permission.ObjectMeta, permission.Status.Status) &&
			areReady
	}
	return areReady
}
