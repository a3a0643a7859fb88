package discover

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"

	"toolremit.dev/toolremit/internal/cli/yamlnode"
)

// ChangeKind is the way in which a server changed a tool.
type ChangeKind string

// The kinds of change.
const (
	Added   ChangeKind = "added"
	Removed ChangeKind = "removed"
	Changed ChangeKind = "changed"
)

// Change is a difference between a manifest and its server.
type Change struct {
	Kind ChangeKind `json:"change"`
	Tool string     `json:"tool"`
	// Notes describe each difference and how it was merged. They may contain text from the server.
	Notes []string `json:"notes,omitempty"`
}

// mergeIntoServer updates the tools of a ToolServer node from the catalog, and preserves manual edits.
func (c *Catalog) mergeIntoServer(server *yaml.Node) ([]Change, error) {
	spec := getMember(server, "spec")
	protocol := v1alpha1.Protocol(getMemberText(spec, "protocol"))
	if protocol != c.Spec.Protocol && (!hasInProcessTools(protocol) || !hasInProcessTools(c.Spec.Protocol)) {
		return nil, fmt.Errorf("spec.protocol is %q, but the discovered tools are for %s", protocol, c.Spec.Protocol)
	}
	list := getMember(spec, "tools")
	if list == nil || list.ShortTag() == "!!null" {
		list = &yaml.Node{Kind: yaml.SequenceNode}
		setMember(spec, "tools", list)
	}
	isUnnamed := func(tool *yaml.Node) bool { return getMemberText(tool, "name") == "" }
	if list.Kind != yaml.SequenceNode || slices.ContainsFunc(list.Content, isUnnamed) {
		return nil, errors.New("spec.tools must be written out as a list of tools, each with its own name")
	}
	if len(list.Content) == 0 {
		list.Style = 0
	}

	baselines := parseBaselines(getMemberText(server, "metadata", "annotations", baselineAnnotation))
	discoveredTools := c.buildToolNodes()
	unmatchedTools := map[string]*yaml.Node{}
	for _, tool := range discoveredTools {
		unmatchedTools[getMemberText(tool, "name")] = tool
	}
	var changes []Change
	list.Content = slices.DeleteFunc(list.Content, func(existing *yaml.Node) bool {
		name := getMemberText(existing, "name")
		discovered := unmatchedTools[name]
		delete(unmatchedTools, name)
		base, known := baselines[name]
		if discovered != nil {
			if notes := mergeTool(existing, discovered, base); len(notes) > 0 {
				changes = append(changes, Change{Kind: Changed, Tool: name, Notes: notes})
			}
			return false
		}
		if c.isPartial {
			return false
		}
		if !known || isEdited(existing, base) {
			const note = "kept in the file, because it holds your edits; delete it if it is gone for good"
			changes = append(changes, Change{Kind: Removed, Tool: name, Notes: []string{note}})
			return false
		}
		changes = append(changes, Change{Kind: Removed, Tool: name})
		delete(baselines, name)
		return true
	})
	for _, tool := range discoveredTools {
		name := getMemberText(tool, "name")
		// A tool that has a baseline but is not in the file was removed deliberately.
		if _, known := baselines[name]; unmatchedTools[name] != nil && !known {
			list.Content = append(list.Content, tool)
			changes = append(changes, Change{Kind: Added, Tool: name, Notes: []string{describeAction(tool)}})
		}
	}
	setBaselines(server, baselines, discoveredTools)
	addSelection(server, c.selection)
	changes = append(changes, c.mergeDelegates(spec)...)
	return changes, c.checkToolCount(len(list.Content))
}

// hasInProcessTools reports whether the catalog of protocol holds plain tool definitions.
func hasInProcessTools(protocol v1alpha1.Protocol) bool {
	return protocol == v1alpha1.ProtocolLocal || protocol.IsLLM()
}

func describeAction(tool *yaml.Node) string {
	if action := getMemberText(tool, "action"); action != "" {
		return "proposed action: " + action
	}
	return "its action follows its method"
}

// isEdited reports whether a tool differs in any way from what discovery wrote.
func isEdited(tool *yaml.Node, base baseline) bool {
	current := computeBaseline(tool)
	hasCustomField := false
	for pair := range slices.Chunk(tool.Content, 2) {
		key := pair[0].Value
		isGenerated := key == "name" || key == "action" || key == "digest" || slices.Contains(serverFields, key)
		hasCustomField = hasCustomField || !isGenerated
	}
	return hasCustomField || hasCommentOrAnchor(tool) || current.action != base.action ||
		!slices.Equal(current.fingerprints, base.fingerprints)
}

// mergeTool updates existing from discovered. base is the zero value for a tool that discovery did not
// write, and then every field of existing counts as a manual edit.
func mergeTool(existing, discovered *yaml.Node, base baseline) (notes []string) {
	current := computeBaseline(existing)
	latest := computeBaseline(discovered)
	var changedFields, editedFields []string
	for i, field := range serverFields {
		previous := computeFingerprint(nil)
		if base.fingerprints != nil {
			previous = base.fingerprints[i]
		}
		if latest.fingerprints[i] != previous && latest.fingerprints[i] != current.fingerprints[i] {
			changedFields = append(changedFields, field)
		}
		if current.fingerprints[i] != previous || hasCommentOrAnchor(getMember(existing, field)) ||
			findKeyIndex(existing, "<<") >= 0 {
			editedFields = append(editedFields, field)
		}
	}
	routeConflict := findRouteConflict(existing, discovered, changedFields, editedFields)
	for _, field := range changedFields {
		value := getMember(discovered, field)
		change := describeField(field, getMember(existing, field), value)
		if slices.Contains(editedFields, field) || routeConflict != "" && field != "description" {
			notes = append(notes, "kept your "+field+"; the server's "+change)
		} else {
			notes = append(notes, change)
			setMember(existing, field, value)
		}
	}
	if routeConflict != "" {
		notes = append(notes, routeConflict+
			"; to accept that, copy http and inputSchema from the output of discover without --update")
	}
	if latest.action != base.action && latest.action != current.action && base.fingerprints != nil {
		// A server's hint may make a tool's action more restrictive, but never less.
		if current.action == base.action && current.action == v1alpha1.ActionRead {
			setMember(existing, "action", getMember(discovered, "action"))
			notes = append(notes,
				fmt.Sprintf("action is now %s, as the server no longer calls it read-only", latest.action))
		} else {
			notes = append(notes, fmt.Sprintf("kept the action; the server's hints now propose %s", latest.action))
		}
	}
	// A tool with no digest is left unpinned.
	pinnedDigest := getMemberText(existing, "digest")
	digest := getMemberText(discovered, "digest")
	if pinnedDigest != "" && digest != "" && pinnedDigest != digest {
		setMember(existing, "digest", yamlnode.NewString(digest))
		if len(notes) == 0 {
			notes = append(notes, "its title, annotations or output schema differ")
		}
		notes = append(notes, "pinned to the new definition")
	}
	return notes
}

// describeField formats a field's new value, so that a reviewer can check what would be sent to the model.
func describeField(field string, old, value *yaml.Node) string {
	switch {
	case value == nil:
		return field + " is gone"
	case field != "inputSchema":
		return fmt.Sprintf("%s is now %s", field, convertToJSON(value))
	}
	parts := []string{"inputSchema differs"}
	before := getMember(old, "properties")
	after := getMember(value, "properties")
	for _, name := range listKeys(after) {
		if getMember(before, name) == nil {
			parts = append(parts, fmt.Sprintf("adds %q", name))
		} else if computeFingerprint(getMember(before, name)) != computeFingerprint(getMember(after, name)) {
			parts = append(parts, fmt.Sprintf("changes %q", name))
		}
	}
	for _, name := range listKeys(before) {
		if getMember(after, name) == nil {
			parts = append(parts, fmt.Sprintf("drops %q", name))
		}
	}
	return strings.Join(parts, ", ")
}

func listKeys(mapping *yaml.Node) (names []string) {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		names = append(names, mapping.Content[i].Value)
	}
	return names
}
