package learn

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

type permissionKey struct{ namespace, name string }

// ruleSets has the new rules of each permission that is narrowed. The other permissions have no key.
type ruleSets map[permissionKey][]v1alpha1.Rule

// retainRestrictions copies to rules, one tool at a time, each rule of the agent that cannot be narrowed
// without widening another: one that redacts or limits the other's calls, or one that overrides its mode Audit.
func (l *Learner) retainRestrictions(r *Result, agent *simulate.Agent, rules ruleSets) (changed bool) {
	for _, permission := range agent.Permissions() {
		name := permissionKey{namespace: agent.ID.Namespace, name: permission.Name}
		if _, narrowed := rules[name]; !narrowed {
			continue
		}
		for _, grant := range permission.ListGrants() {
			key := usageKey{namespace: name.namespace, permission: name.name, rule: grant.Rule, tool: grant.Tool}
			if r.retained[key] {
				continue
			}
			reason := findRetentionReason(agent, permission, grant, rules)
			if reason == "" {
				continue
			}
			rule := *permission.Spec.Rules[grant.Rule].DeepCopy()
			rule.Tools = []string{grant.Tool}
			rule.Actions = grant.Actions
			rule.Confirm = l.chooseConfirmation(permission, key, grant.Actions)
			rules[name] = addRule(rules[name], rule)
			r.retained[key] = true
			changed = true
			r.addNote("%s/%s: rule %d is kept for %s, because %s",
				name.namespace, name.name, grant.Rule, grant.Tool, reason)
			r.addConfirmationNote(key, permission.Spec.Rules[grant.Rule].Confirm, &rule)
			for _, action := range grant.Actions {
				r.classified[key.newGrant(action)] = true
			}
		}
	}
	return changed
}

func findRetentionReason(agent *simulate.Agent, permission *policy.Permission, grant policy.Grant,
	rules ruleSets) string {
	redact := permission.Spec.Rules[grant.Rule].Redact
	enforces := permission.Spec.Mode != v1alpha1.ModeAudit
	for _, other := range agent.Permissions() {
		otherRules, narrowed := rules[permissionKey{namespace: agent.ID.Namespace, name: other.Name}]
		if !narrowed {
			otherRules = other.Spec.Rules
		}
		overridesAudit := enforces && !narrowed && other.Spec.Mode == v1alpha1.ModeAudit
		limitsOther := other != permission && slices.ContainsFunc(permission.Spec.Limits, func(l v1alpha1.Limit) bool {
			return l.Tokens == 0 && (len(l.Tools) == 0 || match.NewGlobs(l.Tools).Match(grant.Tool))
		})
		if other.Server.Name != permission.Server.Name || redact == nil && !overridesAudit && !limitsOther {
			continue
		}
		widened := slices.ContainsFunc(otherRules, func(rule v1alpha1.Rule) bool {
			sharesAction := slices.ContainsFunc(rule.Actions, func(a v1alpha1.Action) bool {
				return slices.Contains(grant.Actions, a)
			})
			return sharesAction && (overridesAudit || limitsOther || !includesRedaction(rule.Redact, redact)) &&
				match.NewGlobs(rule.Tools).Match(grant.Tool)
		})
		switch {
		case !widened || !canHaveBothPermissions(agent, permission.Name, other.Name):
		case overridesAudit:
			return "it keeps mode Audit of " + other.Name + " from letting calls through"
		case limitsOther:
			return "the permission's limits count calls that " + other.Name + " also allows"
		default:
			return "it redacts calls that " + other.Name + " also allows"
		}
	}
	return ""
}

func includesRedaction(outer, inner *v1alpha1.Redact) bool {
	if outer == nil {
		outer = new(v1alpha1.Redact)
	}
	return len(appendUnique(slices.Clip(outer.Fields), inner.Fields)) == len(outer.Fields) &&
		len(appendUnique(slices.Clip(outer.Patterns), inner.Patterns)) == len(outer.Patterns)
}

// canHaveBothPermissions reports whether one caller of agent may have both permissions, first and second.
func canHaveBothPermissions(agent *simulate.Agent, first, second string) bool {
	findRoles := func(permission string) []v1alpha1.AgentRole {
		return slices.DeleteFunc(slices.Clone(agent.Objects.Roles), func(role v1alpha1.AgentRole) bool {
			return !slices.Contains(role.Spec.ServiceAccounts, agent.ID.ServiceAccount) ||
				!slices.Contains(role.Spec.Permissions, permission)
		})
	}
	secondRoles := findRoles(second)
	return slices.ContainsFunc(findRoles(first), func(a v1alpha1.AgentRole) bool {
		return slices.ContainsFunc(secondRoles, func(b v1alpha1.AgentRole) bool { return !diff.AreExclusive(&a, &b) })
	})
}
