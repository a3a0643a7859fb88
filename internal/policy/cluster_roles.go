package policy

import (
	"slices"
	"strings"
)

// isClusterGrant reports whether the role with this name was built by buildGrantRole.
func isClusterGrant(roleName string) bool { return strings.Contains(roleName, grantSeparator) }

// getVisibleName returns the value of the CEL variable role.name. A cluster permission's call has none, because a
// tenant chooses it.
func (role *compiledRole) getVisibleName() string {
	if role.tenantRole != nil {
		return ""
	}
	return role.name
}

// loadClusterObjects must be called after the roles and the permissions are compiled.
func (p *Policy) loadClusterObjects(objects *Objects) {
	p.namespaceLabels = make(map[string]any, len(objects.NamespaceLabels))
	for key, value := range objects.NamespaceLabels {
		p.namespaceLabels[key] = value
	}
	p.relayedServers = map[string]*Server{}
	for _, relayed := range objects.ListRelayedServers() {
		server := &Server{Name: relayed.Name}
		server.Spec.Protocol = relayed.Protocol
		p.relayedServers[relayed.Name] = server
	}
	for name, permission := range p.permissions {
		if _, isCluster := ParseClusterPermissionName(name); isCluster && permission != nil {
			p.clusterServers = append(p.clusterServers, permission.Spec.Server)
		}
	}
	p.linkTenantRoles()
}

// linkTenantRoles makes each role that grants a cluster permission depend on the tenant's role that names it.
func (p *Policy) linkTenantRoles() {
	for _, role := range p.roles {
		if !isClusterGrant(role.name) {
			continue
		}
		name := GetAgentRoleName(role.name)
		index := slices.IndexFunc(p.roles, func(other *compiledRole) bool { return other.name == name })
		if index < 0 {
			role.inactiveFailure = newInactiveFailure(formatKindAndName("AgentRole", name), "is missing")
			continue
		}
		role.tenantRole = p.roles[index]
		if role.tenantRole.inactiveFailure != nil {
			role.inactiveFailure = role.tenantRole.inactiveFailure
		}
	}
}

// findTenantFailure returns why role.tenantRole does not apply to the caller, or the zero failure.
func (e *evaluation) findTenantFailure(role *compiledRole) failure {
	if role.tenantRole == nil || e.selectRole(role.tenantRole) {
		return failure{}
	}
	return e.roleFailure
}

// getPlatformUser returns the claims that a cluster permission's user.jwt has verified, or nil.
func (c *Caller) getPlatformUser() Claims {
	for name, claims := range c.Verified {
		if isClusterGrant(name) {
			return claims
		}
	}
	return nil
}

// ListRoleUsers returns the claims that each role with spec.user accepts from caller, by role name. A sidecar sends
// them to the gateway, as Caller.RoleUsers.
func (p *Policy) ListRoleUsers(caller *Caller) (users map[string]Claims) {
	for _, role := range p.roles {
		if claims := role.getClaims(caller); claims != nil && !role.isUnverifiable {
			if users == nil {
				users = map[string]Claims{}
			}
			users[role.name] = claims
		}
	}
	return users
}

// GetRelayedServer returns a server whose requests the sidecar relays to the gateway, or nil. Only its Name and
// Spec.Protocol are set.
func (p *Policy) GetRelayedServer(name string) *Server { return p.relayedServers[name] }

// HasRelayedServers reports whether the sidecar relays any server.
func (p *Policy) HasRelayedServers() bool { return len(p.relayedServers) > 0 }
