package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
)

// Policy is the compiled authorization of one agent. It is immutable, and safe for concurrent use.
type Policy struct {
	agent Agent
	// namespaceLabels has strings as values, in the type that CEL reads without conversion.
	namespaceLabels map[string]any
	relayedServers  map[string]*Server
	// clusterServers has the names of the converted ClusterToolServers on which the agent has a permission.
	clusterServers []string
	guardrails     *guardrailSet
	servers        map[string]func() *Server
	// permissions has a nil value for a permission that a role names and that does not exist.
	permissions map[string]*Permission
	// roles are sorted by name, and rolesWithLimits is the subset that has limits. Both include suspended roles.
	roles, rolesWithLimits []*compiledRole
	// bindingsWithLimits are the bindings whose permission has limits, active or not.
	bindingsWithLimits []roleBinding
	// incompleteRoles are the roles that name a missing permission.
	incompleteRoles []*compiledRole
	denials         []fallbackDenial
	access          map[string]*serverAccess
	egress          []Destination
	trustsHeader    bool
	// readsLabels is set if a guardrail or a limit reads session.labels, which affects every call.
	readsLabels bool
	// No object comes into force or expires between startTime and endTime, either of which may be zero.
	startTime, endTime time.Time
}

// serverAccess is what the agent's roles grant on one server.
type serverAccess struct {
	server *Server
	// bindings are sorted by ComparePrivilege.
	bindings []roleBinding
	tools    map[string]*toolAccess
}

// roleBinding is a permission together with one role that names it.
type roleBinding struct {
	role       *compiledRole
	permission *Permission
}

// toolAccess has the rules that name one tool, by role name, permission name and position.
type toolAccess struct {
	tool    *compiledTool
	entries []ruleEntry
	// catalogArguments and shapes are the arguments that the catalog entry itself names and reads.
	catalogArguments []string
	shapes           []*keypath.Shape
	readsLabels      bool
	hasAuditRule     bool
	// isGranted is set if some entry is active, or reports that a guardrail forbids its role or that it has expired.
	isGranted bool
}

// ruleEntry is a rule as it applies to one tool through one role.
type ruleEntry struct {
	*coverage
	role *compiledRole
	// id is ROLE/PERMISSION/INDEX.
	id string
}

// Compile computes what the objects grant the agent. Invalid objects only restrict. The policy
// shares memory with the objects, which must not change afterwards.
func Compile(agent Agent, objects Objects) *Policy {
	objects.Time = objects.GetTime()
	p := &Policy{
		agent:       agent,
		guardrails:  compileGuardrails(&objects),
		servers:     make(map[string]func() *Server, len(objects.Servers)),
		permissions: map[string]*Permission{},
		access:      map[string]*serverAccess{},
	}
	p.startTime, p.endTime = objects.findPeriod()
	p.guardrails.applyAgentBlock(agent)
	p.readsLabels = p.guardrails.readsVariable(varLabels) || hasLimitReadingLabels(p.guardrails.limits)
	for i := range objects.Servers {
		object := &objects.Servers[i]
		unknown := objects.UnknownFields.Servers[object.Name]
		p.servers[object.Name] = sync.OnceValue(func() *Server { return loadServer(object, unknown) })
		p.denyUnreadableTools(object, unknown)
	}
	for i := range objects.Roles {
		object := &objects.Roles[i]
		unknown := objects.UnknownFields.Roles[object.Name]
		if NamesAgent(&object.Spec, unknown, agent.ServiceAccount) {
			p.roles = append(p.roles, p.loadRole(object, unknown, objects.Time))
		}
	}
	slices.SortFunc(p.roles, func(a, b *compiledRole) int { return cmp.Compare(a.name, b.name) })
	p.compilePermissions(&objects)
	p.loadClusterObjects(&objects)
	for _, role := range p.roles {
		p.addRole(role, objects.Servers)
	}
	for _, a := range p.access {
		slices.SortStableFunc(a.bindings, func(x, y roleBinding) int {
			return ComparePrivilege(x.permission, y.permission)
		})
	}
	p.egress = sortDestinations(p.egress)
	return p
}

func (p *Policy) compilePermissions(objects *Objects) {
	for _, role := range p.roles {
		for _, name := range role.permissions {
			p.permissions[name] = nil
		}
	}
	for i := range objects.Permissions {
		object := &objects.Permissions[i]
		if _, named := p.permissions[object.Name]; named {
			p.permissions[object.Name] = p.loadPermission(object, objects)
		}
	}
}

func (p *Policy) addRole(role *compiledRole, servers []v1alpha1.ToolServer) {
	p.trustsHeader = p.trustsHeader || role.spec.User != nil && role.spec.User.TrustHeader && !role.isRelayed
	if len(role.limits) > 0 {
		p.rolesWithLimits = append(p.rolesWithLimits, role)
	}
	p.readsLabels = p.readsLabels || hasLimitReadingLabels(role.limits)
	for _, destination := range role.egress {
		if describeBlockedEgress(destination, p.agent.Namespace, servers, p.guardrails) == "" {
			p.egress = append(p.egress, destination)
		}
	}
	for _, name := range role.permissions {
		permission := p.permissions[name]
		if permission == nil {
			p.incompleteRoles = sliceset.Union(p.incompleteRoles, []*compiledRole{role})
			continue
		}
		if len(permission.denials) > 0 {
			p.addDenials(role, formatKindAndName("ToolPermission", name), permission.denials...)
		}
		if permission.Server == nil {
			continue
		}
		if role.deniesPermissions {
			p.addDenials(role, formatKindAndName("AgentRole", role.name), permission.listDenials()...)
		}
		binding := roleBinding{role: role, permission: permission}
		if len(permission.limits) > 0 {
			p.bindingsWithLimits = append(p.bindingsWithLimits, binding)
			p.readsLabels = p.readsLabels || hasLimitReadingLabels(permission.limits)
		}
		permission.isEffective = permission.isEffective ||
			permission.forbiddenReason == "" && binding.getInactiveFailure() == nil
		a := p.access[permission.Server.Name]
		if a == nil {
			a = &serverAccess{server: permission.Server, tools: map[string]*toolAccess{}}
			p.access[permission.Server.Name] = a
		}
		a.addBinding(binding)
	}
}

func (a *serverAccess) addBinding(binding roleBinding) {
	a.bindings = append(a.bindings, binding)
	var last *compiledRule
	var id string
	inactive := binding.getInactiveFailure()
	for i := range binding.permission.coverages {
		c := &binding.permission.coverages[i]
		if c.compiledRule != last {
			last = c.compiledRule
			id = GetAgentRoleName(binding.role.name) + "/" + binding.permission.Name + "/" + strconv.Itoa(c.index)
		}
		t := a.tools[c.tool.Name]
		if t == nil {
			t = newToolAccess(c.tool)
			a.tools[c.tool.Name] = t
		}
		t.entries = append(t.entries, ruleEntry{coverage: c, role: binding.role, id: id})
		t.readsLabels = t.readsLabels || c.readsVariable(varLabels)
		t.isGranted = t.isGranted || inactive == nil || inactive.reason != ToolNotAllowed || inactive.isOutsideValidity
		t.hasAuditRule = t.hasAuditRule || binding.permission.Spec.Mode == v1alpha1.ModeAudit
	}
}

func newToolAccess(t *compiledTool) *toolAccess {
	a := &toolAccess{tool: t, catalogArguments: t.listCatalogArguments()}
	if t.schema != nil {
		a.shapes = append(a.shapes, t.schema.Shape)
	}
	for _, name := range a.catalogArguments {
		a.shapes = append(a.shapes, keypath.Selector{name}.BuildShape())
	}
	return a
}

// Server returns a server of the namespace, or nil if it is unknown or invalid.
func (p *Policy) Server(name string) *Server {
	if compile := p.servers[name]; compile != nil {
		return compile()
	}
	return nil
}

// Permission returns the permission name if it is effective for the agent with some user, or nil.
func (p *Policy) Permission(name string) *Permission {
	if permission := p.permissions[name]; permission != nil && permission.isEffective {
		return permission
	}
	return nil
}

// Permissions returns the permissions that are effective for the agent with some user, sorted by name.
func (p *Policy) Permissions() (permissions []*Permission) {
	for _, name := range slices.Sorted(maps.Keys(p.permissions)) {
		if permission := p.Permission(name); permission != nil {
			permissions = append(permissions, permission)
		}
	}
	return permissions
}

// Roles returns the specs of the roles that grant to the agent with some user, by name.
func (p *Policy) Roles() map[string]*v1alpha1.AgentRoleSpec {
	isInactive := func(role *compiledRole) bool { return role.inactiveFailure != nil }
	return p.getEnabledRoleSpecs(slices.DeleteFunc(slices.Clone(p.roles), isInactive))
}

// getEnabledRoleSpecs returns the specs of roles by name, except those that the guardrails disable for every caller.
func (p *Policy) getEnabledRoleSpecs(roles []*compiledRole) map[string]*v1alpha1.AgentRoleSpec {
	specs := map[string]*v1alpha1.AgentRoleSpec{}
	for _, role := range roles {
		if role.forbiddenReason == "" && p.guardrails.denyAllReason == "" {
			specs[role.name] = role.spec
		}
	}
	return specs
}

// ReadsLabels reports whether deciding the call could read session.labels.
func (p *Policy) ReadsLabels(call Call) bool {
	a := p.access[call.Server]
	if a == nil || call.Kind.IsModelRequest() {
		return false
	}
	if call.Kind != KindTool || p.readsLabels && a.isFrameworkTool(call.Name) {
		return p.readsLabels
	}
	t := a.tools[call.Name]
	return t != nil && (t.readsLabels || p.readsLabels)
}

// TrustsHeader reports whether some role trusts the Remit-User header.
func (p *Policy) TrustsHeader() bool { return p.trustsHeader }

// ExpectsUserToken reports whether some role has user.jwt. A token that no role verifies must then be
// denied, even if Verifiers is empty: without its user, the call would escape that role's restrictions.
func (p *Policy) ExpectsUserToken() bool {
	return slices.ContainsFunc(p.roles, func(role *compiledRole) bool {
		return role.spec.User != nil && role.spec.User.JWT != nil
	})
}

// Verifiers returns how each role verifies users, by role name. Roles whose user.jwt is defective, or
// whose key URL a guardrail forbids, are omitted.
func (p *Policy) Verifiers() map[string]v1alpha1.JWT {
	verifiers := map[string]v1alpha1.JWT{}
	for _, role := range p.roles {
		user := role.spec.User
		if user != nil && user.JWT != nil && !role.isUnverifiable && p.guardrails.denyAllReason == "" {
			verifiers[role.name] = *user.JWT
		}
	}
	return verifiers
}

// AllowsURL reports whether the guardrails let the sidecar call a URL that no object names, such as
// the jwks_uri of a discovery document.
func (p *Policy) AllowsURL(rawURL string) bool {
	return rawURL != "" && p.guardrails.denyAllReason == "" && p.guardrails.describeForbiddenURL(rawURL) == ""
}

// Egress returns the destinations that the egress lock allows.
func (p *Policy) Egress() []Destination { return p.egress }
