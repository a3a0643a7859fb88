package diff

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
)

// agentComparison compares one agent's access before and after a change.
type agentComparison struct {
	*changeCollector
	before, after *agentAccess
	// guardrailText is the CEL of the old guardrails, which is evaluated with the role of each path.
	guardrailText string
	// Each path to a tool is compared with every other, and most pairs recur for the next tool.
	wideningCache   map[pathPair][]finding
	equivalentCache map[*accessPath][]*accessPath
}

// pathPair is the key of wideningCache: it has every input of accessPath.findWidenings.
type pathPair struct {
	path, base                 grant
	namedCount, baseNamedCount int
}

func (c *agentComparison) findWidenings(path, base *accessPath) []finding {
	key := pathPair{
		path:           path.grant,
		base:           base.grant,
		namedCount:     len(path.namedArguments),
		baseNamedCount: len(base.namedArguments),
	}
	found, isCached := c.wideningCache[key]
	if !isCached {
		found = path.findWidenings(base, c.guardrailText)
		c.wideningCache[key] = found
	}
	return found
}

func compareAgent(changes *changeCollector, before, after *agentAccess) {
	c := &agentComparison{
		changeCollector: changes,
		before:          before,
		after:           after,
		wideningCache:   map[pathPair][]finding{},
		equivalentCache: map[*accessPath][]*accessPath{},
	}
	for _, rule := range before.guardrails {
		c.guardrailText += " " + rule.When
	}
	targets := slices.AppendSeq(slices.Collect(maps.Keys(before.paths)), maps.Keys(after.paths))
	slices.SortFunc(targets, func(a, b target) int {
		return cmp.Or(cmp.Compare(a.server, b.server), cmp.Compare(a.kind, b.kind), cmp.Compare(a.tool, b.tool))
	})
	for _, t := range slices.Compact(targets) {
		c.compareTarget(t)
		c.compareHoldSettings(t)
	}
	c.compareServers()
	c.compareLimits()
	c.compareIdentitySources()
	for _, destination := range listUncoveredDestinations(after.Egress(), before.Egress()) {
		c.add(Wider, "egress "+destination, "may be connected to")
	}
	for _, destination := range listUncoveredDestinations(before.Egress(), after.Egress()) {
		c.add(Narrower, "egress "+destination, "may no longer be connected to")
	}
}

// listUncoveredDestinations formats the destinations that are not within any of others.
func listUncoveredDestinations(destinations, others []policy.Destination) (texts []string) {
	for _, d := range destinations {
		inner, _ := netip.ParsePrefix(d.CIDR)
		isCovering := func(other policy.Destination) bool {
			outer, _ := netip.ParsePrefix(other.CIDR)
			return d == other || d.Port == other.Port && outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
		}
		if !slices.ContainsFunc(others, isCovering) {
			texts = append(texts, d.Host+d.CIDR+" port "+strconv.Itoa(int(d.Port)))
		}
	}
	return texts
}

// findCoveringPaths returns the bases that allow every call that path allows, with no more restrictions.
func (c *agentComparison) findCoveringPaths(t target, path *accessPath, bases []*accessPath) []*accessPath {
	return slices.DeleteFunc(slices.Clone(bases), func(base *accessPath) bool {
		return !base.coversTargetOf(t.kind, path) || len(c.findWidenings(path, base)) > 0
	})
}

// findEditedPath returns the element of others that path is most likely an edit of: a path through
// the same permission that has no equivalent in own. It returns nil if there is none.
func (c *agentComparison) findEditedPath(t target, path *accessPath, own, others []*accessPath) (nearest *accessPath) {
	distance := func(other *accessPath) int {
		return len(c.findWidenings(path, other)) + len(c.findWidenings(other, path))
	}
	for _, other := range others {
		related := other.permission.Name == path.permission.Name && other.action == path.action &&
			other.pattern == path.pattern
		if related && len(c.findEquivalentPaths(t, other, own)) == 0 &&
			(nearest == nil || distance(other) < distance(nearest)) {
			nearest = other
		}
	}
	return nearest
}

// findEquivalentPaths returns the elements of others that cover path and are covered by it.
func (c *agentComparison) findEquivalentPaths(t target, path *accessPath, others []*accessPath) []*accessPath {
	return slices.DeleteFunc(c.findCoveringPaths(t, path, others), func(other *accessPath) bool {
		return len(c.findCoveringPaths(t, other, []*accessPath{path})) == 0
	})
}

func (c *agentComparison) compareTarget(t target) {
	old, current := c.before.paths[t], c.after.paths[t]
	var reported []*accessPath
	for _, path := range current {
		if covering := c.findCoveringPaths(t, path, old); len(covering) > 0 {
			if reason := c.findWideningReason(t, path, covering); reason != "" {
				c.add(Unproven, t.formatSubject(path), "%s through %s: %s", path.action, path.formatSource(), reason)
			}
		} else if base := c.findEditedPath(t, path, current, old); base != nil {
			reported = append(reported, base)
			for _, f := range c.findWidenings(path, base) {
				c.add(f.direction, t.formatSubject(path), "%s through %s: %s", path.action, path.formatSource(), f.text)
			}
		} else {
			c.add(Wider, t.formatSubject(path), "gains %s", path.formatDescription())
		}
	}
	for _, path := range old {
		if slices.Contains(reported, path) || len(c.findCoveringPaths(t, path, current)) > 0 {
			continue
		}
		if edited := c.findEditedPath(t, path, old, current); edited != nil {
			c.add(Narrower, t.formatSubject(path), "is now only %s", edited.formatDescription())
		} else {
			c.add(Narrower, t.formatSubject(path), "loses %s", path.formatDescription())
		}
	}
	if t.kind == policy.KindTool && len(old) > 0 && len(current) > 0 {
		c.compareInactiveRestrictions(t)
		c.compareTool(t)
	}
}

// areLabelsOnlyRestrictive reports whether adding a session label provably cannot allow more calls.
func (s *agentAccess) areLabelsOnlyRestrictive() bool {
	for _, paths := range s.paths {
		for _, path := range paths {
			if !readsLabelsOnlyAs(lacksLabelPattern, path.rule.When) ||
				strings.Contains(path.joinArgumentExpressions(), "labels") {
				return false
			}
		}
	}
	for _, limit := range s.ListLimits() {
		if strings.Contains(limit.Key+limit.Amount, "labels") {
			return false
		}
	}
	for _, rule := range s.guardrails {
		if !readsLabelsOnlyAs(hasLabelPattern, rule.When) {
			return false
		}
	}
	return true
}
