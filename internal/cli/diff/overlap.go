package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// Rules that allow the same call affect each other: all of them redact, one provides the credential and
// fills in the arguments, and an enforcing one overrides mode Audit. Removing a rule can therefore widen
// the effect of another that has not changed.

// findWideningReason explains why path may allow more than before although the old paths in covering
// cover it, or returns "".
func (c *agentComparison) findWideningReason(t target, path *accessPath, covering []*accessPath) (reason string) {
	if path.isAuditMode() && (c.hasNewRuleDependentGuardrail() ||
		!isEqual(c.before.listRulesNamingTool(t), c.after.listRulesNamingTool(t))) {
		return "the rules around it changed, so mode Audit may let more through"
	}
	for _, base := range covering {
		reason = ""
		for _, other := range c.before.paths[t] {
			if reason == "" && c.canOverlap(t, other, path) {
				reason = c.findLostEffect(t, path, base, other)
			}
		}
		if reason == "" {
			break
		}
	}
	return reason
}

// canOverlap reports whether one call might be allowed by both a and b.
func (c *agentComparison) canOverlap(t target, a, b *accessPath) bool {
	if a.binding.isExclusiveWith(b.binding) {
		return false
	}
	if t.kind != policy.KindTool {
		return t.kind == policy.KindResource || a.pattern == b.pattern || strings.Contains(a.pattern+b.pattern, "*")
	}
	from := c.before.Server(t.server).Tool(t.tool).ActionFrom
	return a.action == b.action || from != nil && a.fills[from.Argument]+b.fills[from.Argument] != ""
}

// findLostEffect describes an effect of other on the calls of base that may not apply to those of path, or returns "".
func (c *agentComparison) findLostEffect(t target, path, base, other *accessPath) string {
	// If path fills in more arguments than base did, its calls are compared as they are forwarded, and it
	// is unknown which other rules allow them as the agent sends them.
	var equivalents []*accessPath
	stillRestricts := false
	hasSameFills := path.hasSameFills(base)
	if hasSameFills {
		equivalents = c.findNewEquivalents(t, other)
		stillRestricts = len(equivalents) > 0 || len(c.findEquivalentPaths(t, other, c.after.inactivePaths[t])) > 0
	}
	if lost := subtractItems(other.listRedactions(), path.listRedactions()); len(lost) > 0 && !stillRestricts {
		return fmt.Sprintf("%s redacted %s, and may no longer apply to the same calls",
			other.formatSource(), strings.Join(lost, ", "))
	}
	fillsNoMore := other.hasSameFills(path)
	if !hasSameFills {
		fillsNoMore = !strings.Contains(other.joinFillExpressions(), "args") &&
			isSubset(slices.Collect(maps.Keys(other.fills)), slices.Collect(maps.Keys(path.fills)))
	}
	if hasSameFills && !stillRestricts && c.hasAmbiguousBinding(t, other) {
		return fmt.Sprintf("a call that %s made ambiguous may now run", other.formatSource())
	}
	if fillsNoMore && isCredentialWithin(path.permission.Spec.Credential, other.permission.Spec.Credential) {
		return ""
	}
	wasAfterBase := other.index > base.index
	neverChosen := wasAfterBase &&
		policy.RankConfirmation(other.getConfirmation()) >= policy.RankConfirmation(base.getConfirmation()) &&
		!dependsOnRule(c.before.guardrails)
	stillChosen := !c.hasNewRuleDependentGuardrail() &&
		slices.ContainsFunc(equivalents, func(equivalent *accessPath) bool {
			return equivalent.index < path.index ||
				wasAfterBase && (!c.hasNewConfirmGuardrail() || equivalent.getConfirmation() == path.getConfirmation())
		})
	if hasSameFills && (neverChosen || stillChosen) {
		return ""
	}
	return fmt.Sprintf("it may now decide calls that %s did, which has another credential or fills in other arguments",
		other.formatSource())
}

// findNewEquivalents returns the new paths that are equivalent to old.
func (c *agentComparison) findNewEquivalents(t target, old *accessPath) []*accessPath {
	if _, isCached := c.equivalentCache[old]; !isCached {
		c.equivalentCache[old] = c.findEquivalentPaths(t, old, c.after.paths[t])
	}
	return c.equivalentCache[old]
}

func (c *agentComparison) hasAmbiguousBinding(t target, path *accessPath) bool {
	for key, constraint := range path.rule.Arguments {
		conflicts := func(other *accessPath) bool {
			otherBind := other.rule.Arguments[key].Bind
			return otherBind != "" && c.canOverlap(t, path, other) &&
				(!isSameExpression(otherBind, constraint.Bind) ||
					!path.binding.hasSameCELInputs(other.binding, otherBind))
		}
		if constraint.Bind != "" && slices.ContainsFunc(c.before.listRestrictingPaths(t), conflicts) {
			return true
		}
	}
	return false
}

// dependsOnRule reports whether guardrail rules can decide one call differently depending on the rule that allows it.
func dependsOnRule(rules []v1alpha1.GuardrailRule) bool {
	return slices.ContainsFunc(rules, func(rule v1alpha1.GuardrailRule) bool {
		return slices.ContainsFunc([]string{"args", "action", "role", "user"}, func(name string) bool {
			return strings.Contains(rule.When, name)
		})
	})
}

func (c *agentComparison) hasNewRuleDependentGuardrail() bool {
	return dependsOnRule(subtractItems(c.after.guardrails, c.before.guardrails))
}

func (c *agentComparison) hasNewConfirmGuardrail() bool {
	return slices.ContainsFunc(subtractItems(c.after.guardrails, c.before.guardrails),
		func(rule v1alpha1.GuardrailRule) bool { return rule.Effect == v1alpha1.EffectConfirm })
}

// listRulesNamingTool serializes each rule that names the tool, with its role and mode, whether or not
// the rule covers the tool or grants it. A missing permission is included, as it might name the tool.
func (s *agentAccess) listRulesNamingTool(t target) (rules []string) {
	entries := s.ListRestrictions()
	for _, entry := range s.bindings {
		for _, name := range mergeSorted(entry.Permissions) {
			if p := s.Permission(name); p != nil {
				entries = append(entries, policy.Restriction{
					Role:       entry.name,
					RoleSpec:   entry.AgentRoleSpec,
					Permission: p,
				})
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b policy.Restriction) int { return strings.Compare(a.Role, b.Role) })
	for _, entry := range entries {
		p := entry.Permission
		role := []any{entry.Role, entry.RoleSpec.User, entry.RoleSpec.Attributes}
		if p == nil {
			rules = append(rules, formatJSON(role))
		}
		for i := 0; p != nil && p.Server.Name == t.server && i < len(p.Spec.Rules); i++ {
			if rule := p.Spec.Rules[i]; match.NewGlobs(rule.Tools).Match(t.tool) {
				rule.Tools = nil
				rule.Message = ""
				rules = append(rules, formatJSON([]any{role, p.Spec.Mode, p.Spec.Credential, rule}))
			}
		}
	}
	return rules
}
