package snapshot

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// Index looks up the objects that apply to each agent of one namespace.
type Index struct {
	servers     map[string]*v1alpha1.ToolServer
	permissions map[string]*v1alpha1.ToolPermission
	// roles is keyed by ServiceAccount name.
	roles                  map[string][]*v1alpha1.AgentRole
	guardrails             []v1alpha1.ToolGuardrail
	unreadableGuardrails   []string
	unknownFields          policy.UnknownFields
	unavailablePermissions []string
	// sharedRoles apply to every agent, because their serviceAccounts could not be decoded.
	sharedRoles []*v1alpha1.AgentRole
	cluster     policy.ClusterObjects
}

// NewIndex indexes objects, which must not change while it is in use.
func NewIndex(objects policy.Objects) *Index {
	objects = policy.RemoveShadowedServers(objects)
	index := &Index{
		cluster:                objects.ClusterObjects,
		servers:                indexByName(objects.Servers),
		permissions:            indexByName(objects.Permissions),
		roles:                  map[string][]*v1alpha1.AgentRole{},
		guardrails:             slices.Clone(objects.Guardrails),
		unreadableGuardrails:   slices.Sorted(slices.Values(objects.UnreadableGuardrails)),
		unknownFields:          objects.UnknownFields,
		unavailablePermissions: objects.UnavailablePermissions,
	}
	slices.SortFunc(index.guardrails, func(a, b v1alpha1.ToolGuardrail) int { return strings.Compare(a.Name, b.Name) })
	for i := range objects.Roles {
		role := &objects.Roles[i]
		if len(role.Spec.ServiceAccounts) == 0 &&
			policy.NamesAgent(&role.Spec, index.unknownFields.Roles[role.Name], "") {
			index.sharedRoles = append(index.sharedRoles, role)
		}
		for _, account := range role.Spec.ServiceAccounts {
			index.roles[account] = append(index.roles[account], role)
		}
	}
	return index
}

// ForServiceAccount returns the roles that name serviceAccount, and the objects that they depend on.
func (index *Index) ForServiceAccount(serviceAccount string) policy.Objects {
	return index.ForRoles(slices.Concat(index.roles[serviceAccount], index.sharedRoles)...)
}

// ForRoles returns roles, the objects that they refer to, and the guardrails, each sorted by name. The permissions
// of a suspended role are included, because they still restrict.
func (index *Index) ForRoles(roles ...*v1alpha1.AgentRole) policy.Objects {
	objects := policy.Objects{Guardrails: index.guardrails, UnreadableGuardrails: index.unreadableGuardrails}
	var permissions, servers []string
	for _, role := range roles {
		objects.Roles = append(objects.Roles, *role)
		permissions = append(permissions, role.Spec.Permissions...)
	}
	slices.SortFunc(objects.Roles, func(a, b v1alpha1.AgentRole) int { return strings.Compare(a.Name, b.Name) })
	objects.ClusterObjects = index.cluster.SelectForRoles(objects.Roles)
	objects.Permissions = selectByName(index.permissions, permissions)
	for i := range objects.Permissions {
		servers = append(servers, index.listServerAndDelegates(objects.Permissions[i].Spec.Server)...)
		if name := objects.Permissions[i].Name; slices.Contains(index.unavailablePermissions, name) {
			objects.UnavailablePermissions = append(objects.UnavailablePermissions, name)
		}
	}
	// An egress entry must not open any ToolServer, even one on which the agent has no permission, so the sidecar
	// needs all servers.
	if slices.ContainsFunc(objects.Roles, func(role v1alpha1.AgentRole) bool { return len(role.Spec.Egress) > 0 }) {
		objects.Servers = index.ListServers()
	} else {
		objects.Servers = selectByName(index.servers, servers)
	}
	objects.UnknownFields = policy.UnknownFields{
		Servers:     selectUnknownFields(index.unknownFields.Servers, objects.Servers),
		Permissions: selectUnknownFields(index.unknownFields.Permissions, objects.Permissions),
		Roles:       selectUnknownFields(index.unknownFields.Roles, objects.Roles),
	}
	return objects
}

// ForPermission returns a permission and what its server depends on.
func (index *Index) ForPermission(permission *v1alpha1.ToolPermission) policy.Objects {
	objects := index.ForServer(permission.Spec.Server)
	objects.Permissions = []v1alpha1.ToolPermission{*permission}
	return objects
}

// ForServer returns a server, those that it delegates to, and the guardrails.
func (index *Index) ForServer(name string) policy.Objects {
	return policy.Objects{
		Servers: selectByName(index.servers, index.listServerAndDelegates(name)), Guardrails: index.guardrails,
		UnreadableGuardrails: index.unreadableGuardrails,
	}
}

// ListServers returns all servers, sorted by name.
func (index *Index) ListServers() []v1alpha1.ToolServer {
	return selectByName(index.servers, slices.Collect(maps.Keys(index.servers)))
}

// Server returns the server with that name, or nil.
func (index *Index) Server(name string) *v1alpha1.ToolServer { return index.servers[name] }

// Permission returns the permission with that name, or nil.
func (index *Index) Permission(name string) *v1alpha1.ToolPermission { return index.permissions[name] }

func (index *Index) listServerAndDelegates(name string) []string {
	names := []string{name}
	if server := index.servers[name]; server != nil {
		for _, delegate := range server.Spec.Delegate {
			names = append(names, delegate.Server)
		}
	}
	return names
}

func indexByName[T any, P interface {
	*T
	metav1.Object
}](objects []T) map[string]*T {
	index := make(map[string]*T, len(objects))
	for i := range objects {
		index[P(&objects[i]).GetName()] = &objects[i]
	}
	return index
}

func selectUnknownFields[T any, P interface {
	*T
	metav1.Object
}](all map[string]policy.FieldPaths, objects []T) (selected map[string]policy.FieldPaths) {
	for i := range objects {
		name := P(&objects[i]).GetName()
		policy.AddUnknownFields(&selected, name, all[name])
	}
	return selected
}

func selectByName[T any](index map[string]*T, names []string) []T {
	slices.Sort(names)
	var selected []T
	for _, name := range slices.Compact(names) {
		if object := index[name]; object != nil {
			selected = append(selected, *object)
		}
	}
	return selected
}
