package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// ClusterObjects are the platform's objects as they apply to one namespace. Compile does not enforce them until
// BuildGatewayObjects or MergeClusterObjects has converted them.
type ClusterObjects struct {
	ClusterServers []v1alpha1.ClusterToolServer
	// ClusterPermissions are those whose namespaceSelector matches NamespaceLabels.
	ClusterPermissions []v1alpha1.ClusterToolPermission
	// UnselectedPermissions names the other ClusterToolPermissions.
	UnselectedPermissions []string
	// ClusterUnknownFields are the fields that ClusterServers and ClusterPermissions lost when they were decoded.
	ClusterUnknownFields UnknownFields
	NamespaceLabels      map[string]string
	// OperatorNamespace is the namespace of the Secrets that ClusterPermissions name.
	OperatorNamespace string
	// IsGatewayDisabled is set if the cluster is known to have no gateway.
	IsGatewayDisabled bool
	// RelayedServers is all that a sidecar receives of ClusterServers and ClusterPermissions.
	RelayedServers []RelayedServer
}

// RelayedServer is a ClusterToolServer whose requests a sidecar relays to the gateway.
type RelayedServer struct {
	Name     string            `json:"name"`
	Protocol v1alpha1.Protocol `json:"protocol"`
}

// SelectsNamespace reports whether permission is offered to a namespace with namespaceLabels. A missing or invalid
// selector selects nothing.
func SelectsNamespace(permission *v1alpha1.ClusterToolPermission, namespaceLabels map[string]string) bool {
	selector, err := metav1.LabelSelectorAsSelector(permission.Spec.NamespaceSelector)
	return err == nil && selector.Matches(labels.Set(namespaceLabels))
}

// SelectPermissions sets ClusterPermissions and UnselectedPermissions from all, by NamespaceLabels.
func (c *ClusterObjects) SelectPermissions(all []v1alpha1.ClusterToolPermission) {
	c.ClusterPermissions, c.UnselectedPermissions = nil, nil
	for i := range all {
		if SelectsNamespace(&all[i], c.NamespaceLabels) {
			c.ClusterPermissions = append(c.ClusterPermissions, all[i])
		} else {
			c.UnselectedPermissions = append(c.UnselectedPermissions, all[i].Name)
		}
	}
}

// SelectForRoles returns c with only the permissions that roles name, their servers, and those servers' delegates,
// each sorted by name.
func (c ClusterObjects) SelectForRoles(roles []v1alpha1.AgentRole) ClusterObjects {
	allServers, allPermissions := c.ClusterServers, c.ClusterPermissions
	c.ClusterServers, c.ClusterPermissions, c.UnselectedPermissions = nil, nil, nil
	isNamed := map[string]bool{}
	for i := range roles {
		for _, name := range roles[i].Spec.ClusterPermissions {
			isNamed[name] = true
		}
	}
	if len(isNamed) == 0 {
		return c
	}
	isGranted := map[string]bool{}
	for i := range allPermissions {
		if isNamed[allPermissions[i].Name] {
			c.ClusterPermissions = append(c.ClusterPermissions, allPermissions[i])
			isGranted[allPermissions[i].Spec.Server] = true
		}
	}
	isNeeded := maps.Clone(isGranted)
	for i := range allServers {
		for _, delegate := range allServers[i].Spec.Delegate {
			isNeeded[delegate.Server] = isNeeded[delegate.Server] || isGranted[allServers[i].Name]
		}
	}
	for i := range allServers {
		if isNeeded[allServers[i].Name] && allServers[i].Spec.Protocol != v1alpha1.ProtocolLocal {
			c.ClusterServers = append(c.ClusterServers, allServers[i])
		}
	}
	slices.SortFunc(c.ClusterServers, func(a, b v1alpha1.ClusterToolServer) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(c.ClusterPermissions, func(a, b v1alpha1.ClusterToolPermission) int {
		return cmp.Compare(a.Name, b.Name)
	})
	return c
}

// ListRelayedServers returns the ClusterToolServers on which one of the roles names a permission, sorted by name.
func (o *Objects) ListRelayedServers() []RelayedServer {
	relayed := slices.Clip(o.RelayedServers)
	granted := o.SelectForRoles(o.Roles)
	for i := range granted.ClusterServers {
		if server := &granted.ClusterServers[i]; granted.hasPermissionOn(server.Name) {
			relayed = append(relayed, RelayedServer{Name: server.Name, Protocol: server.Spec.Protocol})
		}
	}
	return relayed
}

func (c *ClusterObjects) hasPermissionOn(server string) bool {
	return slices.ContainsFunc(c.ClusterPermissions, func(permission v1alpha1.ClusterToolPermission) bool {
		return permission.Spec.Server == server
	})
}

// RemoveShadowedServers returns objects without the ToolServers whose name refers to a ClusterToolServer, because a
// role uses that server, and without the ToolPermissions on those names.
func RemoveShadowedServers(objects Objects) Objects {
	for _, relayed := range objects.ListRelayedServers() {
		objects.Servers = removeMatching(objects.Servers, func(server v1alpha1.ToolServer) bool {
			return server.Name == relayed.Name
		})
		objects.Permissions = removeMatching(objects.Permissions, func(permission v1alpha1.ToolPermission) bool {
			return permission.Spec.Server == relayed.Name
		})
	}
	return objects
}

// removeMatching is slices.DeleteFunc that does not change items.
func removeMatching[T any](items []T, isMatch func(T) bool) []T {
	if !slices.ContainsFunc(items, isMatch) {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), isMatch)
}

// The names of converted objects have characters that Kubernetes forbids, so no tenant can create one.
const (
	// clusterPermissionPrefix begins the name of a converted ClusterToolPermission.
	clusterPermissionPrefix = "cluster:"
	// grantSeparator is in the name ROLE:PERMISSION of the role that grants a converted permission.
	grantSeparator = ":"
	// relayedRoleSuffix ends the name of the gateway's copy of a tenant's role.
	relayedRoleSuffix = "@tenant"
)

// ParseClusterPermissionName returns the name of the ClusterToolPermission that a converted permission represents.
// It returns name and false for a ToolPermission.
func ParseClusterPermissionName(name string) (string, bool) {
	return strings.CutPrefix(name, clusterPermissionPrefix)
}

// FormatClusterPermissionName returns the name of the permission that is converted from a ClusterToolPermission.
func FormatClusterPermissionName(name string) string { return clusterPermissionPrefix + name }

// ListPermissionNames returns the names of the permissions that spec lists, with those of converted ones.
func ListPermissionNames(spec *v1alpha1.AgentRoleSpec) []string {
	names := slices.Clone(spec.Permissions)
	for _, name := range spec.ClusterPermissions {
		names = append(names, FormatClusterPermissionName(name))
	}
	return names
}

// GetGrantingRoleName returns the name of the role through which an AgentRole grants permission, which may be a
// converted one.
func GetGrantingRoleName(agentRole, permission string) string {
	if name, isCluster := ParseClusterPermissionName(permission); isCluster {
		return agentRole + grantSeparator + name
	}
	return agentRole
}

// GetAgentRoleName returns the name of the AgentRole from which a role was converted, or else name.
func GetAgentRoleName(name string) string {
	name, _, _ = strings.Cut(name, grantSeparator)
	return strings.TrimSuffix(name, relayedRoleSuffix)
}

// ConvertServer returns server as a ToolServer of the operator's namespace.
func (c *ClusterObjects) ConvertServer(server *v1alpha1.ClusterToolServer) v1alpha1.ToolServer {
	converted := v1alpha1.ToolServer{ObjectMeta: server.ObjectMeta, Spec: server.Spec, Status: server.Status}
	converted.Namespace = c.OperatorNamespace
	return converted
}

// ConvertPermission returns permission as a ToolPermission of the operator's namespace, named cluster:NAME.
func (c *ClusterObjects) ConvertPermission(permission *v1alpha1.ClusterToolPermission) v1alpha1.ToolPermission {
	converted := v1alpha1.ToolPermission{
		ObjectMeta: permission.ObjectMeta,
		Spec:       permission.Spec.ToolPermissionSpec,
		Status:     permission.Status.ToolPermissionStatus,
	}
	converted.Namespace = c.OperatorNamespace
	converted.Name = clusterPermissionPrefix + permission.Name
	return converted
}

// BuildGatewayObjects returns what the gateway enforces for agent: the cluster objects that its roles name, as
// ordinary objects, and the guardrails. Of the tenant's objects it has only the roles' restrictions, with no URL.
func BuildGatewayObjects(agent Agent, objects Objects) Objects {
	gateway := Objects{
		Guardrails:           objects.Guardrails,
		UnreadableGuardrails: objects.UnreadableGuardrails,
		Time:                 objects.Time,
	}
	var roles []v1alpha1.AgentRole
	for _, role := range objects.Roles {
		unknown := objects.UnknownFields.Roles[role.Name]
		if !NamesAgent(&role.Spec, unknown, agent.ServiceAccount) {
			continue
		}
		role.Spec.ServiceAccounts = []string{agent.ServiceAccount}
		roles = append(roles, role)
		if len(role.Spec.ClusterPermissions)+len(role.Spec.Limits)+len(unknown) > 0 {
			gateway.Roles = append(gateway.Roles, buildRelayedRole(&role))
			AddUnknownFields(&gateway.UnknownFields.Roles, role.Name+relayedRoleSuffix, unknown)
		}
	}
	gateway.addConverted(objects.SelectForRoles(roles), roles)
	return gateway
}

// buildRelayedRole returns a copy of role that grants nothing. Its user comes from Caller.RoleUsers.
func buildRelayedRole(role *v1alpha1.AgentRole) v1alpha1.AgentRole {
	spec := role.Spec
	spec.Permissions, spec.ClusterPermissions, spec.Egress = nil, nil, nil
	if spec.User != nil {
		spec.User = &v1alpha1.User{TrustHeader: true, When: spec.User.When}
	}
	return v1alpha1.AgentRole{Namespace: role.Namespace, Name: role.Name + relayedRoleSuffix, Spec: spec}
}

// MergeClusterObjects returns a namespace's objects together with the converted cluster objects that its roles name.
// One policy that is compiled from them decides as a sidecar and the gateway do together.
func MergeClusterObjects(objects Objects) Objects {
	granted := objects.SelectForRoles(objects.Roles)
	if len(granted.ClusterPermissions) == 0 {
		return objects
	}
	merged := RemoveShadowedServers(objects)
	merged.Servers, merged.Permissions = slices.Clip(merged.Servers), slices.Clip(merged.Permissions)
	merged.Roles = slices.Clip(merged.Roles)
	merged.UnknownFields = merged.UnknownFields.Clone()
	// A ToolPermission must never be joined with a ClusterToolServer, nor a cluster permission with a ToolServer.
	isTenantServer := map[string]bool{}
	for i := range merged.Servers {
		isTenantServer[merged.Servers[i].Name] = true
	}
	for i := range merged.Permissions {
		isTenantServer[merged.Permissions[i].Spec.Server] = true
	}
	granted.ClusterServers = removeMatching(granted.ClusterServers, func(server v1alpha1.ClusterToolServer) bool {
		return isTenantServer[server.Name]
	})
	granted.ClusterPermissions = removeMatching(granted.ClusterPermissions,
		func(permission v1alpha1.ClusterToolPermission) bool { return isTenantServer[permission.Spec.Server] })
	for i := range granted.ClusterServers {
		delete(merged.UnknownFields.Servers, granted.ClusterServers[i].Name)
	}
	ownCount := len(merged.Servers)
	merged.addConverted(granted, objects.Roles)
	merged.Servers = slices.Clone(merged.Servers)
	removeDelegates(merged.Servers[:ownCount], merged.Servers[ownCount:])
	removeDelegates(merged.Servers[ownCount:], merged.Servers[:ownCount])
	return merged
}

// removeDelegates removes from servers the delegates that are among others, since a sidecar and the gateway do not
// have each other's catalogs.
func removeDelegates(servers, others []v1alpha1.ToolServer) {
	for i := range servers {
		kept := removeMatching(servers[i].Spec.Delegate, func(delegate v1alpha1.Delegate) bool {
			return slices.ContainsFunc(others, func(other v1alpha1.ToolServer) bool {
				return other.Name == delegate.Server
			})
		})
		if len(kept) < len(servers[i].Spec.Delegate) {
			// Encoded specs are cached by UID.
			servers[i].UID, servers[i].Spec.Delegate = "", kept
		}
	}
}

// addConverted adds the objects of granted to o, with a role for each permission that one of roles names.
func (o *Objects) addConverted(granted ClusterObjects, roles []v1alpha1.AgentRole) {
	o.ClusterObjects = ClusterObjects{
		NamespaceLabels: granted.NamespaceLabels, OperatorNamespace: granted.OperatorNamespace,
	}
	for i := range granted.ClusterServers {
		server := &granted.ClusterServers[i]
		o.Servers = append(o.Servers, granted.ConvertServer(server))
		AddUnknownFields(&o.UnknownFields.Servers, server.Name, granted.ClusterUnknownFields.Servers[server.Name])
	}
	for i := range granted.ClusterPermissions {
		permission := &granted.ClusterPermissions[i]
		o.Permissions = append(o.Permissions, granted.ConvertPermission(permission))
		AddUnknownFields(&o.UnknownFields.Permissions, clusterPermissionPrefix+permission.Name,
			granted.ClusterUnknownFields.Permissions[permission.Name])
		for j := range roles {
			if slices.Contains(roles[j].Spec.ClusterPermissions, permission.Name) {
				o.Roles = append(o.Roles, buildGrantRole(&roles[j], permission))
			}
		}
	}
}

// buildGrantRole returns the role through which the tenant's role grants permission. Its user is the permission's,
// and it has only those fields of the tenant's role that cannot loosen a rule.
func buildGrantRole(role *v1alpha1.AgentRole, permission *v1alpha1.ClusterToolPermission) v1alpha1.AgentRole {
	spec := v1alpha1.AgentRoleSpec{
		ServiceAccounts: role.Spec.ServiceAccounts,
		Permissions:     []string{clusterPermissionPrefix + permission.Name},
		Confirmation:    role.Spec.Confirmation.DeepCopy(),
		Suspend:         role.Spec.Suspend,
		Validity:        role.Spec.Validity,
	}
	if NewHoldSettings(spec.Confirmation).TTL > DefaultHoldTTL {
		spec.Confirmation.TTL = nil
	}
	if permission.Spec.User != nil {
		spec.User = &v1alpha1.User{JWT: &permission.Spec.User.JWT}
	}
	return v1alpha1.AgentRole{Namespace: role.Namespace, Name: role.Name + grantSeparator + permission.Name, Spec: spec}
}
