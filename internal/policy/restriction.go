package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

// A role or a permission that is suspended, expired, invalid, unreadable or without its credential is inactive.
// Its rules are evaluated like any other, so they redact, bind and keep mode Audit from allowing a call,
// but none of them is ever chosen. A condition that cannot be evaluated counts as true, and a
// restriction that cannot be understood becomes a denial.

func formatKindAndName(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

// newInactiveFailure returns the failure that an inactive object's rules report.
func newInactiveFailure(source, state string) *failure {
	cause := fmt.Errorf("the %s %s, so it only restricts", source, state)
	return &failure{level: LevelUser, reason: ToolNotAllowed, cause: cause}
}

// describeDefect returns the state of an object with these fields, or "" if there are none.
func describeDefect(invalid, unknown FieldPaths) string {
	switch {
	case len(unknown) > 0:
		return "has a field that cannot be read"
	case len(invalid) > 0:
		return "is invalid"
	}
	return ""
}

// getInactiveFailure returns why the permission grants nothing through the role, or nil.
func (binding roleBinding) getInactiveFailure() *failure {
	return cmp.Or(binding.role.inactiveFailure, binding.permission.inactiveFailure)
}

func (entry *ruleEntry) getBinding() roleBinding {
	return roleBinding{role: entry.role, permission: entry.permission}
}

func (entry *ruleEntry) getInactiveFailure() *failure { return entry.getBinding().getInactiveFailure() }

func (entry *ruleEntry) isActive() bool { return entry.getInactiveFailure() == nil }

// isApproximate reports whether the rule's conditions cannot be evaluated through the role.
func (entry *ruleEntry) isApproximate() bool {
	return entry.isApproximation || entry.role.attributes == nil
}

// NamesAgent reports whether a role with these unknown fields applies to a ServiceAccount.
func NamesAgent(spec *v1alpha1.AgentRoleSpec, unknown FieldPaths, serviceAccount string) bool {
	accountsLost := len(spec.ServiceAccounts) == 0 && slices.Contains(unknown, Undecodable)
	return accountsLost || slices.Contains(spec.ServiceAccounts, serviceAccount)
}

// loadServer returns nil for a server that is invalid, or has an unknown field outside its catalog.
func loadServer(object *v1alpha1.ToolServer, unknown FieldPaths) *Server {
	if unknown.hasPathOutside("tools") {
		return nil
	}
	return compileServer(object, new(problemReport))
}

// denyUnreadableTools denies the tools of a catalog that have an unknown field.
func (p *Policy) denyUnreadableTools(object *v1alpha1.ToolServer, unknown FieldPaths) {
	for i := 0; len(unknown) > 0 && i < len(object.Spec.Tools); i++ {
		if unknown.hasPathIn(formatIndex("tools", i)) {
			exactName := match.Globs{match.Glob{object.Spec.Tools[i].Name}}
			d := fallbackDenial{server: object.Name, kinds: []Kind{KindTool}, tools: exactName}
			p.addDenials(nil, formatKindAndName("ToolServer", object.Name), d)
		}
	}
}

// loadRole compiles a role. Of a defective one, it compiles a suspended copy that has only the valid parts.
func (p *Policy) loadRole(object *v1alpha1.AgentRole, unknown FieldPaths, now time.Time) *compiledRole {
	var r problemReport
	role := compileRole(object, p.guardrails, &r)
	invalid := r.listInvalidFields()
	defect := describeDefect(invalid, unknown)
	source := formatKindAndName("AgentRole", object.Name)
	if defect == "" {
		if expiry := newValidityFailure(source, object.Spec.Validity, now); expiry != nil && !object.Spec.Suspend {
			role.inactiveFailure, role.egress = expiry, nil
		}
		return role
	}
	spec, denials := reduceRole(role, invalid, unknown)
	spec.ServiceAccounts = []string{p.agent.ServiceAccount}
	role = compileRole(&v1alpha1.AgentRole{Name: object.Name, Spec: spec}, p.guardrails, new(problemReport))
	role.inactiveFailure = newInactiveFailure(source, defect)
	role.deniesPermissions = unknown.hasPathOutside("user", "limits", "egress")
	if invalid.hasPathIn("attributes") {
		role.attributes = nil
	}
	if spec.User != nil && spec.User.JWT != nil && (invalid.hasPathIn("user.jwt") || unknown.hasPathIn("user")) {
		role.isUnverifiable = true
	}
	p.addDenials(role, source, denials...)
	// Guardrails, limits and session labels all depend on the user, who cannot be identified now.
	if slices.Contains(invalid, "user") || slices.Contains(unknown, Undecodable) {
		p.addDenials(nil, source, fallbackDenial{})
	}
	return role
}

// reduceRole returns the parts of a role that can be enforced, and the denials that replace the others.
func reduceRole(
	role *compiledRole, invalid, unknown FieldPaths,
) (spec v1alpha1.AgentRoleSpec, denials []fallbackDenial) {
	spec = v1alpha1.AgentRoleSpec{Permissions: role.spec.Permissions, Suspend: true}
	attributesValid := !invalid.hasPathIn("attributes")
	if attributesValid {
		spec.Attributes = role.spec.Attributes
	}
	if role.spec.User != nil {
		spec.User = new(*role.spec.User)
		if invalid.hasPathIn("user.when") || !attributesValid && role.userWhen.readsVariable(varAttributes) {
			spec.User.When = ""
		}
	}
	unknownAtTop := unknown.hasPathOutside("user", "limits", "egress")
	if unknownAtTop && len(role.spec.Permissions)+len(role.spec.Limits)+len(role.spec.Egress) == 0 {
		denials = append(denials, fallbackDenial{})
	}
	for i, l := range role.limits {
		switch field := formatIndex("limits", i); {
		case unknown.hasPathIn(field) && len(l.tools) == 0:
			// It may count something that every kind of call has, such as a model's tokens.
			denials = append(denials, fallbackDenial{})
		case unknownAtTop, unknown.hasPathIn(field), invalid.hasPathIn(field),
			!attributesValid && l.readsVariable(varAttributes):
			denials = append(denials, l.listDenials()...)
		default:
			spec.Limits = append(spec.Limits, role.spec.Limits[i])
		}
	}
	return spec, denials
}

// loadPermission compiles a permission, and joins it with its server if that can be used.
func (p *Policy) loadPermission(object *v1alpha1.ToolPermission, objects *Objects) *Permission {
	var r problemReport
	permission := compilePermission(object, &r)
	invalid := r.listInvalidFields()
	unknown := objects.UnknownFields.Permissions[object.Name]
	source := formatKindAndName("ToolPermission", object.Name)
	if defect := describeDefect(invalid, unknown); defect != "" {
		permission.inactiveFailure = newInactiveFailure(source, defect)
		permission.reduceRules(invalid, unknown)
	} else if expiry := newValidityFailure(source, object.Spec.Validity, objects.Time); expiry != nil {
		permission.inactiveFailure = expiry
	} else if slices.Contains(objects.UnavailablePermissions, object.Name) {
		permission.inactiveFailure = newInactiveFailure(source, "has no credential")
	}
	if object.Spec.Server == "" || slices.Contains(unknown, Undecodable) {
		permission.denials = []fallbackDenial{{server: object.Spec.Server}}
	}
	server := p.Server(object.Spec.Server)
	if server == nil {
		return permission
	}
	permission.joinServer(server, p.guardrails)
	if unknown.hasPathOutside("rules", "credential", "mcp") || invalid.hasPathIn("limits") {
		permission.limits = nil
		permission.denials = append(permission.denials, permission.listDenials()...)
	}
	if unknown.hasPathIn("mcp") {
		d := fallbackDenial{server: server.Name, kinds: []Kind{KindResource, KindPrompt, KindFeature}}
		permission.denials = append(permission.denials, d)
	}
	return permission
}

// reduceRules replaces each defective rule with an approximation, and denies its tools if that loses a restriction.
func (p *Permission) reduceRules(invalid, unknown FieldPaths) {
	for i, original := range p.rules {
		field := formatIndex("rules", i)
		if !invalid.hasPathIn(field) && !unknown.hasPathIn(field) {
			continue
		}
		p.rules[i] = buildApproximateRule(original.spec, invalid.hasPathIn(field+".actions"))
		p.rules[i].permission = p
		p.rules[i].index = i
		if unknown.hasPathIn(field) || invalid.hasPathIn(field+".redact") {
			p.denials = append(p.denials, p.newRuleDenial(p.rules[i]))
		}
	}
}

// unknownBind replaces a bind that does not compile. Its value differs from that of every other bind.
const unknownBind = `"\u0000unknown"`

// buildApproximateRule returns a rule with the binds and the valid redactions of spec, and none of its conditions.
func buildApproximateRule(spec *v1alpha1.Rule, actionsInvalid bool) *compiledRule {
	reduced := &v1alpha1.Rule{Tools: spec.Tools, Actions: spec.Actions, Arguments: map[string]v1alpha1.Constraint{}}
	if len(spec.Tools) == 0 {
		reduced.Tools = []string{"*"}
	}
	if actionsInvalid {
		reduced.Actions = allActions
	}
	for key, c := range spec.Arguments {
		if c.Bind == "" {
			continue
		}
		if _, err := compileExpression(c.Bind, valueExpression); err != nil {
			c.Bind = unknownBind
		}
		reduced.Arguments[key] = v1alpha1.Constraint{Bind: c.Bind, Optional: true}
	}
	if spec.Redact != nil {
		reduced.Redact = &v1alpha1.Redact{
			Fields: slices.DeleteFunc(slices.Clone(spec.Redact.Fields), func(field string) bool {
				return !isValidRedaction(&v1alpha1.Redact{Fields: []string{field}})
			}),
			Patterns: slices.DeleteFunc(slices.Clone(spec.Redact.Patterns), func(pattern string) bool {
				return !isValidRedaction(&v1alpha1.Redact{Patterns: []string{pattern}})
			}),
		}
	}
	rule := compileRule(reduced, "", new(problemReport))
	rule.isApproximation = true
	return rule
}

func isValidRedaction(spec *v1alpha1.Redact) bool {
	var r problemReport
	compileRedactor(spec, "", &r)
	return !r.isInvalid
}

// evaluateApproximateRule passes every call that the rule could pass, and fills in its values.
func (e *evaluation) evaluateApproximateRule(entry *ruleEntry, sentArgs map[string]any) ruleResult {
	result := ruleResult{entry: entry}
	if !e.selectRole(entry.role) {
		result.failure = e.roleFailure
		return result
	}
	var err error
	// With an error, the action depends on a value that the rule may fill in.
	e.action, err = resolveAction(entry.tool, sentArgs)
	if err == nil && !slices.Contains(entry.spec.Actions, e.action) {
		result.failure = failure{level: LevelAction, reason: ActionNotAllowed, cause: actionError(e.action)}
		return result
	}
	e.args = sentArgs
	e.fillArguments(entry, new(fillFailures))
	result.action = e.action
	result.args = e.args
	return result
}

// Restriction is a permission that only restricts through a role.
type Restriction struct {
	Role       string
	RoleSpec   *v1alpha1.AgentRoleSpec
	Permission *Permission
}

// ListRestrictions returns the permissions that only restrict, by role name and permission name.
// Permission is nil for one that a role names and that does not exist.
func (p *Policy) ListRestrictions() (restrictions []Restriction) {
	for _, role := range p.roles {
		for _, name := range role.permissions {
			permission := p.permissions[name]
			binding := roleBinding{role: role, permission: permission}
			if permission == nil || permission.Server != nil && binding.getInactiveFailure() != nil {
				restrictions = append(restrictions, Restriction{
					Role:       role.name,
					RoleSpec:   role.spec,
					Permission: permission,
				})
			}
		}
	}
	return restrictions
}
