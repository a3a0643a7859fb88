package policy

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// AppliedLimit is a limit of a role, a permission or a guardrail that applies to the agent with some user.
type AppliedLimit struct {
	v1alpha1.Limit
	// Source is the kind and name of the permission or guardrail that has the limit. It is empty for a role.
	Source string
	// Roles has the roles whose callers are counted, by name. It is nil for a guardrail, which counts all.
	Roles map[string]*v1alpha1.AgentRoleSpec
	// Permission is set if only the calls that it covers are counted.
	Permission *Permission

	policy   *Policy
	compiled *limit
}

// ListLimits returns the limits of the roles, then of the permissions, then of the guardrails.
func (p *Policy) ListLimits() (applied []AppliedLimit) {
	add := func(limits []limit, roles []*compiledRole, permission *Permission) {
		var specs map[string]*v1alpha1.AgentRoleSpec
		if roles != nil {
			if specs = p.getEnabledRoleSpecs(roles); len(specs) == 0 {
				return
			}
		}
		for i, l := range limits {
			applied = append(applied, AppliedLimit{
				Limit: *l.spec, Source: l.source, Roles: specs, Permission: permission, policy: p, compiled: &limits[i],
			})
		}
	}
	for _, role := range p.rolesWithLimits {
		add(role.limits, []*compiledRole{role}, nil)
	}
	var permissions []*Permission
	rolesByPermission := map[*Permission][]*compiledRole{}
	for _, binding := range p.bindingsWithLimits {
		if !slices.Contains(permissions, binding.permission) {
			permissions = append(permissions, binding.permission)
		}
		rolesByPermission[binding.permission] = append(rolesByPermission[binding.permission], binding.role)
	}
	for _, permission := range permissions {
		add(permission.limits, rolesByPermission[permission], permission)
	}
	add(p.guardrails.limits, nil, nil)
	return applied
}

// MayCount reports whether the limit counts calls to server with this kind and action. It reads call.Name only
// for a tool, so the permission may still not name a given model, resource or prompt.
func (l AppliedLimit) MayCount(call Call, action v1alpha1.Action) bool {
	switch {
	case !l.compiled.countsCall(call.Kind, call.Tool()):
		return false
	case l.Permission == nil:
		return true
	case l.Permission.Server.Name != call.Server:
		return false
	case call.Kind == KindTool:
		return l.policy.coversTool(l.Permission, call.Name, action)
	}
	return call.Kind == KindEndpoint || l.Permission.grantsKind(call.Kind)
}

// FormatCapacity describes the limit's calls, tokens or sum.
func (l AppliedLimit) FormatCapacity() string { return l.compiled.counter.FormatCapacity() }
