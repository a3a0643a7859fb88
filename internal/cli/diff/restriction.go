package diff

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// listRestrictingPaths returns the paths to t whose redactions and binds apply, whether or not they grant.
func (s *agentAccess) listRestrictingPaths(t target) []*accessPath {
	return slices.Concat(s.paths[t], s.inactivePaths[t])
}

// compareInactiveRestrictions reports the restrictions that rules which grant nothing lose or gain.
func (c *agentComparison) compareInactiveRestrictions(t target) {
	overlapsGrant := func(path *accessPath) bool {
		return slices.ContainsFunc(c.after.paths[t], func(other *accessPath) bool {
			return c.canOverlap(t, path, other)
		})
	}
	for _, path := range c.before.inactivePaths[t] {
		if !overlapsGrant(path) || len(c.findEquivalentPaths(t, path, c.after.listRestrictingPaths(t))) > 0 {
			continue
		}
		if lost := path.listRedactions(); len(lost) > 0 {
			c.add(Unproven, t.formatSubject(path),
				"%s, which grants nothing, redacted %s, and may no longer apply to the same calls",
				path.formatSource(), strings.Join(lost, ", "))
		}
		if c.hasAmbiguousBinding(t, path) {
			c.add(Unproven, t.formatSubject(path), "a call that %s made ambiguous may now run", path.formatSource())
		}
	}
	for _, path := range c.after.inactivePaths[t] {
		gained := path.listRedactions()
		if len(gained) > 0 && overlapsGrant(path) &&
			len(c.findEquivalentPaths(t, path, c.before.listRestrictingPaths(t))) == 0 {
			c.add(Narrower, t.formatSubject(path), "%s grants nothing, and redacts %s",
				path.formatSource(), strings.Join(gained, ", "))
		}
	}
}

// listIdentitySources returns each source from which the agent's roles identify users, regardless of role names.
func (s *agentAccess) listIdentitySources() (sources []string) {
	if s.TrustsHeader() {
		sources = append(sources, "header")
	}
	for _, jwt := range s.Verifiers() {
		sources = append(sources, formatJSON(jwt))
	}
	return mergeSorted(sources)
}

// compareIdentitySources reports a change of the user that guardrails evaluate, who may come from any role.
func (c *agentComparison) compareIdentitySources() {
	readsUser := slices.ContainsFunc(c.before.guardrails, func(rule v1alpha1.GuardrailRule) bool {
		return strings.Contains(rule.When, "user")
	})
	if readsUser && len(c.before.paths) > 0 && len(c.after.paths) > 0 &&
		!slices.Equal(c.before.listIdentitySources(), c.after.listIdentitySources()) {
		c.add(Unproven, "guardrails", "may see another user, because the roles identify users in other ways")
	}
}
