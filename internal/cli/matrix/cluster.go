package matrix

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

// listClusterServers returns the ClusterToolServers on which agent has a permission, as servers of its namespace.
func listClusterServers(agent *simulate.Agent) (servers []v1alpha1.ToolServer) {
	for _, permission := range agent.Permissions() {
		if _, isCluster := policy.ParseClusterPermissionName(permission.Name); isCluster {
			server := permission.Server
			servers = append(servers,
				v1alpha1.ToolServer{Namespace: agent.ID.Namespace, Name: server.Name, Spec: server.Spec})
		}
	}
	return servers
}

// listRoleGrants returns the grants of subject's role. roles are those of agent.Roles.
func listRoleGrants(agent *simulate.Agent, subject Subject, roles map[string]*v1alpha1.AgentRoleSpec) (all []Grant) {
	for _, name := range policy.ListPermissionNames(roles[subject.Role]) {
		grantingName := policy.GetGrantingRoleName(subject.Role, name)
		permission, grantingRole := agent.Permission(name), roles[grantingName]
		if permission == nil || grantingRole == nil {
			continue
		}
		grants := listGrants(agent.Policy, subject, permission)
		if grantingName != subject.Role && grantingRole.User != nil {
			condition := []string{"user has a " + describeUser(grantingRole.User)}
			for i := range grants {
				grants[i].Conditions = slices.Concat(grants[i].Conditions, condition)
			}
		}
		all = append(all, grants...)
	}
	return all
}
