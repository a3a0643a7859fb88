package learn

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// maxConstraints is the maximum number of entries in a rule's arguments.
const maxConstraints = 64

// ruleDraft is a rule for one tool while it is being narrowed.
type ruleDraft struct {
	*ruleUsage
	key  usageKey
	tool *v1alpha1.Tool
	// objects are only the tool, the roles that allowed its calls, and the permission that the rule is for.
	objects policy.Objects
	rule    v1alpha1.Rule
	// original is the rule before it was narrowed.
	original *v1alpha1.Rule
	// declared has the catalog's argument names, and acceptsUndeclared is set if the tool's schema allows others.
	declared          []string
	acceptsUndeclared bool
	// conditioned has the selectors that a learned condition restricts.
	conditioned []string
}

func (l *Learner) narrowRule(key usageKey) *ruleDraft {
	usage := l.usages[key]
	agent := l.agents[usage.agent.ID]
	permission := usage.agent.Permission(key.permission)
	server := agent.Server(permission.Server.Name)
	d := &ruleDraft{ruleUsage: usage, key: key, tool: server.Tool(key.tool), original: &permission.Spec.Rules[key.rule]}
	d.declared, d.acceptsUndeclared = server.ListArgumentNames(key.tool)
	d.objects = policy.Objects{
		Servers: []v1alpha1.ToolServer{{Name: server.Name, Spec: server.Spec}},
		Permissions: []v1alpha1.ToolPermission{
			{Name: key.permission, Spec: v1alpha1.ToolPermissionSpec{Server: server.Name}},
		},
		Guardrails: agent.Objects.Guardrails,
	}
	d.objects.Servers[0].Spec.Tools = []v1alpha1.Tool{*d.tool}
	for name, spec := range usage.roles {
		role := v1alpha1.AgentRole{Name: name, Spec: *spec}
		role.Spec.Permissions = []string{key.permission}
		d.objects.Roles = append(d.objects.Roles, role)
	}
	d.initializeRule(l.isInitialPolicy(usage.agent))
	if d.rule.Confirm == v1alpha1.ConfirmNone {
		d.rule.Confirm = l.chooseConfirmation(permission, key, d.rule.Actions)
	}
	// Each constraint is tested with the real evaluator, so that none denies a call that it was inferred from.
	for _, inferred := range d.inferConstraints() {
		if narrowed := inferred.applyTo(d.rule); d.allowsSamples(narrowed) {
			d.rule = narrowed
			if inferred.when != "" {
				d.conditioned = append(d.conditioned, inferred.selector)
			}
		}
	}
	return d
}

// initializeRule copies the original rule, narrowed to the tool and the actions that were used.
func (d *ruleDraft) initializeRule(isInitialPolicy bool) {
	d.rule = *d.original.DeepCopy()
	d.rule.Tools = []string{d.key.tool}
	d.rule.Actions = slices.DeleteFunc(d.rule.Actions, func(action v1alpha1.Action) bool { return !d.actions[action] })
	if len(d.redact.Fields)+len(d.redact.Patterns) > 0 {
		d.rule.Redact = &d.redact
	}
	if isInitialPolicy && d.confirmed {
		d.rule.Confirm = v1alpha1.ConfirmApprover
	} else if isInitialPolicy && !d.isWrite() {
		d.rule.Confirm = ""
	}
	if d.rule.Arguments == nil {
		d.rule.Arguments = map[string]v1alpha1.Constraint{}
	}
	// With no schema, a tool accepts only the arguments that its rule names.
	if d.tool.InputSchema != nil || !isInitialPolicy && !d.allowedByAuditMode {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(d.arguments.members)) {
		if isPlainName(name) && !d.hasConstraintOn(name) && len(d.rule.Arguments) < maxConstraints {
			d.rule.Arguments[name] = v1alpha1.Constraint{
				Optional: d.arguments.members[name].presentCount < d.arguments.objects,
			}
		}
	}
}

func (d *ruleDraft) isWrite() bool { return hasWrite(d.rule.Actions) }

func (d *ruleDraft) hasConstraintOn(name string) bool {
	for key := range d.rule.Arguments {
		if key == name || strings.HasPrefix(key, name+".") || strings.HasPrefix(key, name+"[") {
			return true
		}
	}
	return false
}

func isRestrictive(c v1alpha1.Constraint) bool {
	return c.Bind != "" || c.Schema != nil || len(c.Paths)+len(c.URLs)+len(c.Emails) > 0
}

// inferConstraints returns the constraints that the calls support, beginning with those on arguments
// that determine whose data is accessed.
func (d *ruleDraft) inferConstraints() []inferredConstraint {
	inference := inferenceContext{isWrite: d.isWrite()}
	if d.tool.ActionFrom != nil {
		inference.actionSelector = d.tool.ActionFrom.Argument
	}
	for key, c := range d.rule.Arguments {
		inference.isOwnerFixed = inference.isOwnerFixed || c.Bind != "" || isRestrictive(c) && isTenantName(key)
	}
	arguments := d.arguments.flattenArguments(argumentProfile{})
	var ownerConstraints, otherConstraints []inferredConstraint
	for _, a := range arguments {
		inferred, ok := a.inferConstraint(inference)
		if ok && inferred.identifiesOwner() && inferred.canNarrow(d.rule.Arguments[a.selector]) {
			ownerConstraints = append(ownerConstraints, inferred)
		}
	}
	inference.isOwnerFixed = inference.isOwnerFixed || len(ownerConstraints) > 0
	for _, a := range arguments {
		inferred, ok := a.inferConstraint(inference)
		if ok && !inferred.identifiesOwner() && inferred.canNarrow(d.rule.Arguments[a.selector]) {
			otherConstraints = append(otherConstraints, inferred)
		}
	}
	return slices.Concat(ownerConstraints, otherConstraints, d.buildUnusedArgumentConstraints())
}

// canNarrow reports whether c can be combined with the hand-written constraint without weakening it.
// Patterns are replaced only by patterns that they contain and that depend on the user.
func (c *inferredConstraint) canNarrow(original v1alpha1.Constraint) bool {
	constraint := c.constraint
	switch {
	case original.Bind != "", constraint.Schema != nil && isRestrictive(original):
		return false
	case len(original.Paths)+len(original.URLs)+len(original.Emails) == 0, constraint.Bind != "", c.when != "":
		return true
	}
	kind := match.Paths
	learned := constraint.Paths
	existing := original.Paths
	if len(constraint.URLs) > 0 {
		kind = match.URLs
		learned = constraint.URLs
		existing = original.URLs
	}
	isOutside := func(inner string) bool {
		return !slices.ContainsFunc(existing, func(outer string) bool { return subsumesPattern(kind, outer, inner) })
	}
	return strings.Contains(strings.Join(learned, ""), "${") && !slices.ContainsFunc(learned, isOutside)
}

// buildUnusedArgumentConstraints returns constraints that forbid unused arguments that could modify or select other
// data. A read may still use a filter or a page that was not observed.
func (d *ruleDraft) buildUnusedArgumentConstraints() (constraints []inferredConstraint) {
	if d.tool.InputSchema == nil {
		return nil
	}
	for _, name := range d.declared {
		seen := d.arguments.members[name]
		wasGiven := seen != nil && seen.presentCount > 0
		isSensitive := d.isWrite() || isTenantName(name) || isRecordIDName(name) || isPathName(name)
		if wasGiven || !isSensitive || d.hasConstraintOn(name) {
			continue
		}
		schema := &runtime.RawExtension{Raw: []byte(`{"maxItems":0,"type":"array"}`)}
		if seen == nil {
			schema.Raw = []byte(`{"not":{}}`)
		}
		constraints = append(constraints, inferredConstraint{
			name:       name,
			selector:   name,
			constraint: v1alpha1.Constraint{Schema: schema, Optional: true},
		})
	}
	return constraints
}

func (c *inferredConstraint) applyTo(rule v1alpha1.Rule) v1alpha1.Rule {
	if c.when != "" {
		if rule.When != "" {
			// The line break ends any comment in the condition.
			rule.When = "(" + rule.When + "\n) && "
		}
		rule.When += c.when
		return rule
	}
	constraint := c.constraint
	if existing, named := rule.Arguments[c.selector]; named {
		constraint.Optional = constraint.Optional && existing.Optional
		constraint.Schema = cmp.Or(existing.Schema, constraint.Schema)
		constraint.Except = existing.Except
		if constraint.Bind == "" {
			constraint.Default = existing.Default
		} else {
			constraint.Paths = existing.Paths
			constraint.URLs = existing.URLs
			constraint.Emails = existing.Emails
		}
	}
	rule.Arguments = maps.Clone(rule.Arguments)
	rule.Arguments[c.selector] = constraint
	return rule
}

func (d *ruleDraft) allowsSamples(rule v1alpha1.Rule) bool {
	if len(rule.Arguments) > maxConstraints || len(rule.When) > 2*maxExpressionLength {
		return false
	}
	d.objects.Permissions[0].Spec.Rules = []v1alpha1.Rule{rule}
	policies := simulate.New(func(string) policy.Objects { return d.objects })
	return !slices.ContainsFunc(d.samples, func(sample sampleCall) bool {
		return !sample.explainDecision(policies.GetAgent(sample.Agent)).Allowed
	})
}
