package learn

import (
	"maps"
	"slices"
	"strings"
)

// listOpenArguments names everything in a call that no entry of the narrowed rule's arguments, and no
// learned condition, restricts.
func (d *ruleDraft) listOpenArguments() (open []string) {
	names := slices.AppendSeq(slices.Clone(d.declared), maps.Keys(d.arguments.members))
	// Without a schema, the tool also accepts the arguments that the rule names.
	if d.tool.InputSchema == nil {
		for selector := range d.rule.Arguments {
			rootName, _, _ := strings.Cut(strings.ReplaceAll(selector, "[*]", ""), ".")
			names = append(names, rootName)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		open = d.appendOpenSelectors(open, name, d.arguments.members[name])
	}
	if d.acceptsUndeclared {
		open = append(open, "any argument that the schema does not list")
	}
	return open
}

// appendOpenSelectors appends the open parts of the value at selector. observed is nil if no call had it.
func (d *ruleDraft) appendOpenSelectors(open []string, selector string, observed *profile) []string {
	if isRestrictive(d.rule.Arguments[selector]) || isRestrictive(d.rule.Arguments[selector+"[*]"]) ||
		slices.Contains(d.conditioned, selector) {
		return open
	}
	for key, constraint := range d.rule.Arguments {
		for _, prefix := range []string{selector + ".", selector + "[*]."} {
			if !isRestrictive(constraint) || !strings.HasPrefix(key, prefix) {
				continue
			}
			if observed != nil {
				for _, name := range slices.Sorted(maps.Keys(observed.members)) {
					open = d.appendOpenSelectors(open, prefix+name, observed.members[name])
				}
			}
			return append(open, "any other member of "+selector)
		}
	}
	return append(open, selector)
}
