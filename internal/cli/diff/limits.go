package diff

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// agentLimit is a limit that applies to one agent.
type agentLimit struct {
	policy.AppliedLimit
	// bindings are the roles whose callers it counts. A guardrail has one that applies to every caller.
	bindings []*roleBinding
}

func (s *agentAccess) listLimits() (all []agentLimit) {
	for _, applied := range s.ListLimits() {
		l := agentLimit{AppliedLimit: applied}
		l.Per = cmp.Or(l.Per, v1alpha1.PerAgent)
		for _, name := range slices.Sorted(maps.Keys(l.Roles)) {
			l.bindings = append(l.bindings, newRoleBinding(name, l.Roles[name]))
		}
		if l.Roles == nil {
			l.bindings = []*roleBinding{newRoleBinding("", new(v1alpha1.AgentRoleSpec))}
		}
		all = append(all, l)
	}
	return all
}

// getOwner names the object that has the limit.
func (l agentLimit) getOwner() string { return cmp.Or(l.Source, l.bindings[0].name) }

func (l agentLimit) mayCount(t target, path *accessPath) bool {
	return l.MayCount(policy.Call{Kind: t.kind, Server: t.server, Name: t.tool}, path.action)
}

// listPatterns returns the patterns that restrict the limit to some models, resources or prompts, or nil.
func (l agentLimit) listPatterns(kind policy.Kind) []string {
	switch {
	case l.Permission == nil || kind == policy.KindTool:
		return nil
	case kind == policy.KindResource:
		return l.Permission.Spec.MCP.Resources
	case kind == policy.KindPrompt:
		return l.Permission.Spec.MCP.Prompts
	}
	return l.Permission.Spec.Models
}

// countsCallsOf reports whether l counts every call through path that other counts for the callers of binding.
func (l agentLimit) countsCallsOf(other agentLimit, binding *roleBinding, t target, path *accessPath) bool {
	if !l.mayCount(t, path) {
		return false
	}
	patterns, otherPatterns := l.listPatterns(t.kind), other.listPatterns(t.kind)
	return slices.ContainsFunc(l.bindings, func(own *roleBinding) bool {
		hasPatterns := patterns == nil || l.Permission == path.permission && own.name == path.binding.name ||
			otherPatterns != nil && isSubset(otherPatterns, patterns) &&
				own.hasSameCELInputs(binding, strings.Join(patterns, " "))
		return hasPatterns && (own.includesCallersOf(binding) || own.includesCallersOf(path.binding))
	})
}

// getUserSource returns the role whose user the limit reads, or nil if it reads the recorded user.
func (l agentLimit) getUserSource() *roleBinding {
	if l.Source != "" || l.bindings[0].User == nil {
		return nil
	}
	return l.bindings[0]
}

// hasSameGroups reports whether l counts together the calls that other does, with the same amounts.
func (l agentLimit) hasSameGroups(other agentLimit, hasSameRecordedUser bool) bool {
	hasSameUser := l.getUserSource() == nil && other.getUserSource() == nil && hasSameRecordedUser ||
		l.getUserSource() != nil && other.getUserSource() != nil && l.bindings[0].hasSameUserSource(other.bindings[0])
	expressions := other.Key + " " + other.Amount
	switch {
	case l.Key != other.Key:
		return false
	case l.Source == "" && other.Source == "":
		if !l.bindings[0].hasSameCELInputs(other.bindings[0], expressions) {
			return false
		}
	case strings.Contains(expressions, "user") && (!hasSameUser || (l.Source == "") != (other.Source == "")):
		return false
	}
	switch other.Per {
	case v1alpha1.PerAgent:
		return l.Per == v1alpha1.PerAgent || l.Per == v1alpha1.PerNamespace
	case v1alpha1.PerNamespace:
		// Another object's count may be shared with other agents than this one's was.
		return l.Per == other.Per && l.getOwner() == other.getOwner()
	default:
		return l.Per == other.Per && hasSameUser
	}
}

// hasCapacityWithin reports whether a counts the same quantity as b, and allows no more of it in any window of b.
func hasCapacityWithin(a, b v1alpha1.Limit) bool {
	isLonger := a.Window == nil || b.Window != nil && a.Window.Duration >= b.Window.Duration
	return isLonger && a.Amount == b.Amount && a.Calls <= b.Calls && a.Tokens <= b.Tokens && a.Maximum <= b.Maximum
}

func formatLimit(l v1alpha1.Limit) string {
	text := strconv.Itoa(int(l.Calls)) + " calls"
	if l.Tokens > 0 {
		text = strconv.FormatInt(l.Tokens, 10) + " tokens"
	} else if l.Amount != "" {
		text = strconv.FormatFloat(l.Maximum, 'f', -1, 64) + " of " + l.Amount
	}
	if l.Window != nil {
		text += " in " + l.Window.Duration.String()
	}
	text += " per " + cmp.Or(l.Key, string(l.Per), string(v1alpha1.PerAgent))
	if len(l.Tools) > 0 {
		text += " of " + strings.Join(l.Tools, ", ")
	}
	return text
}

func (c *agentComparison) compareLimits() {
	for _, l := range c.before.listLimits() {
		if !isLimitPreserved(c.after, l, c.before) {
			c.add(Wider, "limit of "+l.getOwner(), "%s no longer holds for every call that it did",
				formatLimit(l.Limit))
		}
	}
	for _, l := range c.after.listLimits() {
		if !isLimitPreserved(c.before, l, c.after) {
			c.add(Narrower, "limit of "+l.getOwner(), "now %s", formatLimit(l.Limit))
		}
	}
}

// isLimitPreserved reports whether a single limit of s is as strict as l, a limit of source, on all the
// calls of s that l would count. Two limits that divide those calls would allow twice as many.
func isLimitPreserved(s *agentAccess, l agentLimit, source *agentAccess) bool {
	hasSameRecordedUser := s.TrustsHeader() == source.TrustsHeader() && isEqual(s.Verifiers(), source.Verifiers())
	candidates := slices.DeleteFunc(s.listLimits(), func(candidate agentLimit) bool {
		return !hasCapacityWithin(candidate.Limit, l.Limit) || !candidate.hasSameGroups(l, hasSameRecordedUser)
	})
	isApplicable := false
	for t, paths := range s.paths {
		for _, path := range paths {
			for _, binding := range l.bindings {
				if l.mayCount(t, path) && !binding.isExclusiveWith(path.binding) {
					isApplicable = true
					candidates = slices.DeleteFunc(candidates, func(candidate agentLimit) bool {
						return !candidate.countsCallsOf(l, binding, t, path)
					})
				}
			}
		}
	}
	return !isApplicable || len(candidates) > 0
}

// listUnmatchedLimits returns the limits of guardrail that none of others is as strict as in the same namespaces.
func listUnmatchedLimits(guardrail v1alpha1.ToolGuardrail, others []v1alpha1.ToolGuardrail) []v1alpha1.Limit {
	var candidates []v1alpha1.Limit
	for _, other := range others {
		if other.Spec.NamespaceSelector == nil ||
			isEqual(other.Spec.NamespaceSelector, guardrail.Spec.NamespaceSelector) {
			candidates = append(candidates, other.Spec.Limits...)
		}
	}
	return slices.DeleteFunc(slices.Clone(guardrail.Spec.Limits), func(l v1alpha1.Limit) bool {
		return slices.ContainsFunc(candidates, func(candidate v1alpha1.Limit) bool {
			return hasCapacityWithin(candidate, l) && candidate.Key == l.Key &&
				cmp.Or(candidate.Per, v1alpha1.PerAgent) == cmp.Or(l.Per, v1alpha1.PerAgent) &&
				(len(candidate.Tools) == 0 || len(l.Tools) > 0 && isSubset(l.Tools, candidate.Tools))
		})
	})
}
