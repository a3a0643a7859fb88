package provider

import "toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"

// ToolNames maps the names in a response to those of the catalog. It depends on the definitions in the request.
type ToolNames struct {
	// Connectors has the URL or connector id of each remote MCP server, by the agent's label for it.
	Connectors map[string]string
	// ClientTools has the tools that the agent runs, and Namespaces the groups of them.
	ClientTools, Namespaces map[string]bool
	// VendorTools has the offered types of tool that only a compatible server knows.
	VendorTools []string
}

// RegisterConnector records a remote MCP server. Its tools are cataloged as ADDRESS#TOOL, because the agent chooses
// label, which could refer to any server.
func (n *ToolNames) RegisterConnector(definition *jsontree.Node, label, address string) {
	if registered, ok := n.Connectors[label]; ok && registered != address {
		definition.Failf("two MCP servers are called %q", TruncateName(label))
	}
	setEntry(&n.Connectors, label, address)
}

// RegisterNamespace records a group of tools.
func (n *ToolNames) RegisterNamespace(namespace string) { setEntry(&n.Namespaces, namespace, true) }

// FormatConnectorTool returns the catalog name of a connector's tool.
func (n *ToolNames) FormatConnectorTool(label, tool string) string {
	return n.Connectors[label] + "#" + tool
}

// ResolveClientTool returns the catalog name for a call. OpenAI reports a deferred top-level tool in a namespace of
// its own name.
func (n *ToolNames) ResolveClientTool(namespace, name string) string {
	if namespace == name && n.ClientTools[name] && !n.Namespaces[namespace] {
		return name
	}
	return QualifyToolName(namespace, name)
}

// QualifyToolName returns the catalog name of a tool that belongs to a toolset or a namespace.
func QualifyToolName(group, name string) string {
	if group == "" {
		return name
	}
	return group + "." + name
}
