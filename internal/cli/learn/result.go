package learn

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/cli/testsuite"
	"toolremit.dev/toolremit/internal/policy"
)

// Result is the narrowed policy.
type Result struct {
	Counts
	// Namespaces holds all objects of each namespace that had calls, changed or not.
	Namespaces map[string]policy.Objects
	// Narrowed counts the permissions that were rewritten or created from calls.
	Narrowed int
	// Unused are the grants that no call used, and that were removed.
	Unused []Grant
	// Cases pass against the new policy.
	Cases []testsuite.Case
	// Notes list the findings that need manual review.
	Notes []string

	noteSet map[string]bool
	// retained has the rules that are kept unchanged for a tool.
	retained map[usageKey]bool
	// classified has the grants that were used, or are in Unused.
	classified map[Grant]bool
}

// Grant is one action of one tool, through one permission.
type Grant struct {
	Namespace, Permission, Tool string
	Action                      v1alpha1.Action
}

func (k usageKey) newGrant(action v1alpha1.Action) Grant {
	return Grant{Namespace: k.namespace, Permission: k.permission, Tool: k.tool, Action: action}
}

// BuildResult narrows each permission that is granted only to observed agents, and leaves the others unchanged.
func (l *Learner) BuildResult() *Result {
	r := &Result{
		Counts: l.counts, Namespaces: map[string]policy.Objects{},
		noteSet: map[string]bool{}, retained: map[usageKey]bool{}, classified: map[Grant]bool{},
	}
	agents := slices.SortedFunc(maps.Values(l.agents), func(a, b *simulate.Agent) int {
		return cmp.Compare(a.ID.String(), b.ID.String())
	})
	initialPolicies := slices.SortedFunc(maps.Values(l.initialPolicies), func(a, b *simulate.Agent) int {
		return cmp.Or(cmp.Compare(a.ID.Namespace, b.ID.Namespace),
			cmp.Compare(a.Objects.Roles[0].Name, b.Objects.Roles[0].Name))
	})
	rules := l.selectPermissions(r, agents)
	var drafts []*ruleDraft
	for _, key := range l.listUsageKeys() {
		d := l.narrowRule(key)
		drafts = append(drafts, d)
		name := permissionKey{namespace: key.namespace, name: key.permission}
		existing, narrowed := rules[name]
		if !narrowed && !l.isInitialPolicy(d.agent) {
			continue
		}
		if existing == nil {
			r.Narrowed++
		}
		rules[name] = addRule(existing, d.rule)
		r.recordDraft(d)
	}
	// A retained rule is itself a grant, which may depend on the redactions of another.
	for changed := true; changed; {
		changed = false
		for _, agent := range agents {
			changed = l.retainRestrictions(r, agent, rules) || changed
		}
	}
	for _, agent := range agents {
		r.applyRules(agent, rules)
	}
	for _, initialPolicy := range initialPolicies {
		r.addInitialPolicy(initialPolicy, rules)
	}
	for _, text := range slices.Sorted(maps.Values(l.skipNotes)) {
		r.addNote("%s", text)
	}
	r.addCases(drafts, slices.Concat(agents, initialPolicies))
	return r
}

func (r *Result) recordDraft(d *ruleDraft) {
	key := d.key
	for action := range d.actions {
		r.classified[key.newGrant(action)] = true
	}
	if open := d.listOpenArguments(); len(open) > 0 {
		qualifier := ""
		if d.original.When != "" {
			qualifier = ", apart from its when"
		}
		r.addNote("%s/%s: the rule for %s leaves open%s: %s", key.namespace, key.permission, key.tool, qualifier,
			strings.Join(open, ", "))
	}
	if d.allowedByAuditMode {
		r.addNote("%s/%s: %s has no inputSchema, so its rule now names the arguments that mode Audit let through",
			key.namespace, key.permission, key.tool)
	}
	r.addConfirmationNote(key, d.original.Confirm, &d.rule)
}

func (r *Result) addNote(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !r.noteSet[text] {
		r.noteSet[text] = true
		r.Notes = append(r.Notes, text)
	}
}

// addRule appends rule to rules, or adds its tools to a rule that is otherwise equal.
func addRule(rules []v1alpha1.Rule, rule v1alpha1.Rule) []v1alpha1.Rule {
	const maxTools = 256
	for i := range rules {
		merged := rule
		merged.Tools = rules[i].Tools
		if len(merged.Tools) < maxTools && reflect.DeepEqual(merged, rules[i]) {
			rules[i].Tools = appendUnique(slices.Clone(merged.Tools), rule.Tools)
			return rules
		}
	}
	return append(rules, rule)
}

// selectPermissions returns an empty rule set for each permission that is granted only to observed agents.
func (l *Learner) selectPermissions(r *Result, agents []*simulate.Agent) ruleSets {
	rules := ruleSets{}
	visited := map[permissionKey]bool{}
	for _, agent := range agents {
		for _, permission := range agent.Permissions() {
			name := permissionKey{namespace: agent.ID.Namespace, name: permission.Name}
			if visited[name] {
				continue
			}
			visited[name] = true
			if unobserved := l.listUnobservedAgents(agent.Objects.Roles, permission.Name); len(unobserved) > 0 {
				r.addNote("%s/%s is unchanged, because it is held by %s, with no tool call to learn from",
					name.namespace, name.name, strings.Join(unobserved, ", "))
				continue
			}
			rules[name] = nil
		}
	}
	return rules
}

func (l *Learner) listUnobservedAgents(roles []v1alpha1.AgentRole, permission string) (unobserved []string) {
	var grantingRoles []v1alpha1.AgentRole
	for i := range roles {
		if slices.Contains(roles[i].Spec.Permissions, permission) {
			grantingRoles = append(grantingRoles, roles[i])
		}
	}
	for _, id := range simulate.ListAgents(grantingRoles) {
		if !l.observedAgents[id] {
			unobserved = append(unobserved, id.String())
		}
	}
	return unobserved
}

// applyRules replaces the rules of the agent's narrowed permissions in r.Namespaces.
func (r *Result) applyRules(agent *simulate.Agent, rules ruleSets) {
	namespace := agent.ID.Namespace
	objects, copied := r.Namespaces[namespace]
	if !copied {
		objects = agent.Objects
		objects.Permissions = slices.Clone(objects.Permissions)
		r.Namespaces[namespace] = objects
	}
	for i := range objects.Permissions {
		permission := &objects.Permissions[i]
		learned, narrowed := rules[permissionKey{namespace: namespace, name: permission.Name}]
		if compiled := agent.Permission(permission.Name); narrowed && compiled != nil {
			r.addUnusedGrants(namespace, compiled)
			permission.Spec.Rules = learned
			permission.Spec.Mode = ""
		}
	}
}

// addInitialPolicy adds the role of initialPolicy and its narrowed permission to r.Namespaces.
func (r *Result) addInitialPolicy(initialPolicy *simulate.Agent, rules ruleSets) {
	namespace := initialPolicy.ID.Namespace
	permission := initialPolicy.Objects.Permissions[0]
	role := initialPolicy.Objects.Roles[0]
	permission.Spec.Rules = rules[permissionKey{namespace: namespace, name: permission.Name}]
	if permission.Spec.Rules == nil {
		return
	}
	// The namespace had no role, and applyRules has already copied its permissions.
	objects := r.Namespaces[namespace]
	objects.Permissions = append(objects.Permissions, permission)
	objects.Roles = append(objects.Roles, role)
	r.Namespaces[namespace] = objects
	r.addNote("%s/%s is new and has an issued credential; set spec.credential if the server needs another",
		namespace, permission.Name)
	if role.Spec.User != nil {
		r.addNote("%s/%s is new and trusts the Remit-User header; use user.jwt if users have tokens",
			namespace, role.Name)
	}
}

func (r *Result) addUnusedGrants(namespace string, permission *policy.Permission) {
	for _, granted := range permission.ListGrants() {
		for _, action := range granted.Actions {
			grant := Grant{Namespace: namespace, Permission: permission.Name, Tool: granted.Tool, Action: action}
			if !r.classified[grant] {
				r.classified[grant] = true
				r.Unused = append(r.Unused, grant)
			}
		}
	}
}
