package diff

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// compareHoldSettings compares spec.confirmation of every two roles through which the same call may be held before
// and after the change. It ignores wait, which any caller can set with a header.
func (c *agentComparison) compareHoldSettings(t target) {
	old, current := c.before.paths[t], c.after.paths[t]
	hasSettings := func(path *accessPath) bool { return path.binding.Confirmation != nil }
	if !slices.ContainsFunc(old, hasSettings) && !slices.ContainsFunc(current, hasSettings) {
		return
	}
	for _, path := range current {
		isPathUnchanged := c.hasIdenticalPath(t, path, old)
		for _, base := range old {
			mayShareCalls := path.action == base.action && !path.binding.isExclusiveWith(base.binding)
			if mayShareCalls && c.before.mayHold(t, base) && c.after.mayHold(t, path) &&
				(!isPathUnchanged || !c.hasIdenticalPath(t, base, current)) {
				c.comparePathHoldSettings(t, path, base)
			}
		}
	}
}

func (c *agentComparison) comparePathHoldSettings(t target, path, base *accessPath) {
	before := policy.NewHoldSettings(base.binding.Confirmation)
	after := policy.NewHoldSettings(path.binding.Confirmation)
	subject, role := t.formatSubject(path), path.binding.name
	isSameRole := role == base.binding.name
	switch {
	case after.TTL > before.TTL:
		c.add(Wider, subject, "an approval through %s lasts up to %s, not %s", role, after.TTL, before.TTL)
	case after.TTL < before.TTL && isSameRole:
		c.add(Narrower, subject, "an approval through %s lasts only %s, not %s", role, after.TTL, before.TTL)
	}
	if path.getConfirmation() != v1alpha1.ConfirmUser || path.permission.Server.Spec.Protocol != v1alpha1.ProtocolMCP {
		return
	}
	switch {
	case after.Elicit && !before.Elicit:
		c.add(Wider, subject, "may be confirmed in the MCP client's prompt through %s", role)
	case before.Elicit && !after.Elicit && isSameRole:
		c.add(Narrower, subject, "is no longer confirmed in the MCP client's prompt through %s", role)
	}
}

// hasIdenticalPath reports whether others has an equivalent of path through the same role, with the same settings.
func (c *agentComparison) hasIdenticalPath(t target, path *accessPath, others []*accessPath) bool {
	return slices.ContainsFunc(c.findEquivalentPaths(t, path, others), func(other *accessPath) bool {
		a, b := policy.NewHoldSettings(path.binding.Confirmation), policy.NewHoldSettings(other.binding.Confirmation)
		return other.binding.name == path.binding.name && a.TTL == b.TTL && a.Elicit == b.Elicit
	})
}

// mayHold reports whether the rule of path, or a guardrail, can require confirmation.
func (s *agentAccess) mayHold(t target, path *accessPath) bool {
	requiresConfirmation := func(rule v1alpha1.GuardrailRule) bool { return rule.Effect == v1alpha1.EffectConfirm }
	return path.getConfirmation() != v1alpha1.ConfirmNone ||
		t.kind != policy.KindModel && slices.ContainsFunc(s.guardrails, requiresConfirmation)
}
