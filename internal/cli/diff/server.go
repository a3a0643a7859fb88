package diff

import (
	"cmp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

func (s *agentAccess) listServerNames() (names []string) {
	for _, permission := range s.Permissions() {
		names = append(names, permission.Server.Name)
	}
	return mergeSorted(names)
}

func (c *agentComparison) compareServers() {
	before, after := c.before.listServerNames(), c.after.listServerNames()
	for _, name := range mergeSorted(before, after) {
		switch subject := "server " + name; {
		case !slices.Contains(after, name):
			c.add(Narrower, subject, "is no longer reached")
		case !slices.Contains(before, name):
			urls := strings.Join(policy.ListServerURLs(&c.after.Server(name).Spec), " and ")
			c.add(Wider, subject, "is now reached, at %s", cmp.Or(urls, "the check API"))
		default:
			c.compareServer(subject, c.before.Server(name), c.after.Server(name))
		}
	}
}

func (c *agentComparison) compareServer(subject string, before, after *policy.Server) {
	for _, field := range []struct {
		name          string
		direction     Direction
		before, after any
	}{
		{name: "protocol", direction: Unproven, before: before.Spec.Protocol, after: after.Spec.Protocol},
		{name: "url", direction: Unproven, before: before.Spec.URL, after: after.Spec.URL},
		{name: "headers", direction: Unproven, before: before.Spec.Headers, after: after.Spec.Headers},
		{name: "parameters", direction: Unproven, before: before.Spec.Parameters, after: after.Spec.Parameters},
		{name: "delegate", direction: Unproven, before: before.Spec.Delegate, after: after.Spec.Delegate},
		{name: "inspect", direction: Unproven, before: before.Spec.Inspect, after: after.Spec.Inspect},
		{name: "timeout", direction: Neutral, before: before.Spec.Timeout, after: after.Spec.Timeout},
		{
			name:      "maxMessageBytes",
			direction: Neutral,
			before:    before.Spec.MaxMessageBytes,
			after:     after.Spec.MaxMessageBytes,
		},
	} {
		if !isEqual(field.before, field.after) {
			c.add(field.direction, subject, "%s changes from %s to %s",
				field.name, formatJSON(field.before), formatJSON(field.after))
		}
	}
	if added := subtractItems(after.Spec.AllowedFields, before.Spec.AllowedFields); len(added) > 0 {
		c.add(Wider, subject, "allowedFields now forwards %s unchecked", strings.Join(added, ", "))
	}
	if removed := subtractItems(before.Spec.AllowedFields, after.Spec.AllowedFields); len(removed) > 0 {
		c.add(Narrower, subject, "allowedFields no longer forwards %s", strings.Join(removed, ", "))
	}
	if before.Spec.CABundle != after.Spec.CABundle {
		c.add(Unproven, subject, "caBundle trusts other certificates")
	}
	for _, tool := range before.Spec.Tools {
		for _, permission := range c.after.Permissions() {
			if permission.Server == after && permission.MatchesFrameworkTool(tool.Name) {
				c.add(Wider, subject, "%s leaves the catalog, so the frameworkTools of %s allow it with any arguments",
					tool.Name, permission.Name)
			}
		}
	}
	// A request goes to the most specific route, so the requests of a removed route may match a template.
	for _, tool := range before.Spec.Tools {
		newTool := after.Tool(tool.Name)
		if tool.HTTP == nil || newTool != nil && isEqual(newTool.HTTP, tool.HTTP) {
			continue
		}
		isGrantedTemplate := func(other v1alpha1.Tool) bool {
			return other.HTTP != nil && strings.Contains(other.HTTP.Path, "{") &&
				mayHaveSameSegmentCount(other.HTTP, tool.HTTP) &&
				len(c.after.paths[target{server: after.Name, kind: policy.KindTool, tool: other.Name}]) > 0
		}
		if slices.ContainsFunc(after.Spec.Tools, isGrantedTemplate) {
			c.add(Unproven, subject, "requests for %s %s may now match the route of a granted tool",
				tool.HTTP.Method, tool.HTTP.Path)
		}
	}
}

func mayHaveSameSegmentCount(a, b *v1alpha1.HTTPRoute) bool {
	isMultiSegment := func(parameter v1alpha1.HTTPParameter) bool { return parameter.MultiSegment }
	return strings.Count(a.Path, "/") == strings.Count(b.Path, "/") ||
		slices.ContainsFunc(slices.Concat(a.Parameters, b.Parameters), isMultiSegment)
}

// compareTool compares the catalog entries of a tool that is granted both before and after.
func (c *agentComparison) compareTool(t target) {
	subject := t.formatSubject(nil)
	before := c.before.Server(t.server).Tool(t.tool)
	after := c.after.Server(t.server).Tool(t.tool)
	if !isSameJSON(before.InputSchema, after.InputSchema) {
		c.add(Unproven, subject, "its inputSchema changes")
	}
	if !isEqual(before.ActionFrom, after.ActionFrom) {
		c.add(Unproven, subject, "its actionFrom changes from %s to %s",
			formatJSON(before.ActionFrom), formatJSON(after.ActionFrom))
	}
	if !isEqual(before.HTTP, after.HTTP) {
		c.add(Unproven, subject, "its request changes from %s to %s", formatJSON(before.HTTP), formatJSON(after.HTTP))
	}
	if before.Description != after.Description {
		c.add(Neutral, subject, "the description that the model reads changes")
	}
	switch {
	case before.Digest == after.Digest:
	case before.Digest == "":
		c.add(Narrower, subject, "is now pinned")
	case after.Digest == "":
		c.add(Wider, subject, "is no longer pinned")
	default:
		c.add(Unproven, subject, "is pinned to another definition")
	}
	if lost := subtractItems(before.SessionLabels, after.SessionLabels); len(lost) > 0 {
		c.add(Wider, subject, "no longer labels the session %s", strings.Join(lost, ", "))
	}
	gained := strings.Join(subtractItems(after.SessionLabels, before.SessionLabels), ", ")
	if gained != "" && c.after.areLabelsOnlyRestrictive() {
		c.add(Narrower, subject, "now labels the session %s", gained)
	} else if gained != "" {
		c.add(Unproven, subject, "now labels the session %s, and a label may be what a condition asks for", gained)
	}
}
