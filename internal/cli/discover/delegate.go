package discover

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/yamlnode"
	"toolremit.dev/toolremit/internal/policy"
)

// ProposeDelegates replaces each tool of an LLM catalog that one of servers enforces with an entry of spec.delegate.
// A tool in both catalogs would be checked, counted and confirmed twice. existing is the ToolServer that the catalog
// will update, or the zero value. Its tools are kept, since removing one ends its enforcement on that server.
func (c *Catalog) ProposeDelegates(servers []v1alpha1.ToolServer, existing v1alpha1.ToolServerSpec) {
	if !c.Spec.Protocol.IsLLM() || existing.Protocol != "" && !existing.Protocol.IsLLM() {
		return
	}
	finder := policy.NewDuplicateFinder(servers, existing.Delegate)
	c.Spec.Tools = slices.DeleteFunc(c.Spec.Tools, func(tool v1alpha1.Tool) bool {
		duplicate, found := finder.FindDuplicate(&tool)
		if !found {
			return false
		}
		if slices.ContainsFunc(existing.Tools, func(other v1alpha1.Tool) bool { return other.Name == tool.Name }) {
			c.addWarning("%s", duplicate.Describe(tool.Name))
			return false
		}
		if duplicate.IsDelegated {
			return true
		}
		c.addWarning("%q appears to be the tool %q of the ToolServer %q, so it is delegated; "+
			"if the agent runs it in its own process, catalog it instead",
			tool.Name, duplicate.Tool, duplicate.Delegate.Server)
		if !slices.Contains(c.Spec.Delegate, duplicate.Delegate) {
			c.Spec.Delegate = append(c.Spec.Delegate, duplicate.Delegate)
		}
		return true
	})
}

// mergeDelegates adds the proposed entries to the delegate list of spec.
func (c *Catalog) mergeDelegates(spec *yaml.Node) (changes []Change) {
	for _, delegate := range c.Spec.Delegate {
		list := getMember(spec, "delegate")
		if list == nil || list.Kind != yaml.SequenceNode {
			entries := &yaml.Node{Kind: yaml.SequenceNode}
			if list != nil && list.Alias != nil {
				entries = yamlnode.FromJSON(convertToJSON(list))
			}
			list = entries
			setMember(spec, "delegate", list)
		}
		list.Content = append(list.Content, convertToNode(delegate))
		changes = append(changes, Change{
			Kind: Added, Tool: delegate.Prefix + "*",
			Notes: []string{fmt.Sprintf("proposed delegate: the ToolServer %q enforces these tools", delegate.Server)},
		})
	}
	return changes
}
