package provider

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// Grants is what one caller may use on one LLM server.
type Grants interface {
	// FindOffer returns how a tool that the agent runs is offered, and whether it is granted.
	FindOffer(tool string) (policy.Offer, bool)
	// ListOffers returns the granted tools of the server's own catalog.
	ListOffers() []policy.Offer
	// IsGrantUnconditional reports whether every call of tool is allowed.
	IsGrantUnconditional(tool string) bool
	// IsCataloged reports whether the server or one of its delegates has tool, granted or not.
	IsCataloged(tool string) bool
	// IsFrameworkTool reports whether spec.frameworkTools grants tool.
	IsFrameworkTool(tool string) bool
	// ReportRemoval is called for each tool that is removed from the request. definition may be nil.
	ReportRemoval(tool string, definition *jsontree.Node, schemaKey string)
	IsModelAllowed(model string) bool
	IsEndpointAllowed(endpoint v1alpha1.Endpoint) bool
}

// ToolFilter decides which tools one request may offer to the model. It reads only static grants, so a
// conversation's tools stay the same: prompt caches and thinking signatures depend on that.
type ToolFilter struct {
	Grants
	Offers
	ToolNames
	// HasClientTool is set if a tool that the agent runs was kept.
	HasClientTool bool
	// kept has the names of the tools that the request itself still defines.
	kept map[string]bool
	// uncataloged is the first tool of the agent that was removed because no catalog has it.
	uncataloged string
	// isDeferredKept and isDeferredRemoved are set if that is true of any tool with defer_loading.
	isDeferredKept, isDeferredRemoved bool
}

// Offers records which of a conversation's tools were kept and removed.
type Offers struct {
	// AnyKept is set if at least one tool was kept, and Removed has the names of the removed tools.
	AnyKept bool
	Removed map[string]bool
	// HasFrameworkTool is set if a framework tool was kept.
	HasFrameworkTool bool
	// Runnable has the tools that the provider is allowed to run.
	Runnable map[string]bool
	// Unreported has the provider-run tools whose calls the response may omit.
	Unreported map[string]bool
	// Toolsets maps each remote MCP server that a toolset names to whether the toolset was kept.
	Toolsets map[string]bool
}

// AreAllRemoved reports whether the request had tools, and has none left.
func (o *Offers) AreAllRemoved() bool { return len(o.Removed) > 0 && !o.AnyKept }

// MarkUnreported has tool recorded as called, with its session labels, before each request is sent.
func (o *Offers) MarkUnreported(tool string) { setEntry(&o.Unreported, tool, true) }

// TrackToolset records whether a toolset of the connector label is kept, and returns kept.
func (o *Offers) TrackToolset(label string, kept bool) bool {
	setEntry(&o.Toolsets, label, o.Toolsets[label] || kept)
	return kept
}

// setEntry sets an entry of a map that is allocated on first use.
func setEntry[M ~map[string]V, V any](table *M, name string, value V) {
	if *table == nil {
		*table = M{}
	}
	(*table)[name] = value
}

// TrackTool records whether the tool name is kept, and returns kept.
func (f *ToolFilter) TrackTool(name string, kept bool) bool {
	if kept {
		f.AnyKept = true
		setEntry(&f.kept, name, true)
	} else {
		setEntry(&f.Removed, name, true)
	}
	return kept
}

// FilterClientTool reports whether a tool that the agent runs may be offered, and removes its bound arguments from
// the schema in definition[schemaKey].
func (f *ToolFilter) FilterClientTool(name string, definition *jsontree.Node, schemaKey string) bool {
	offer, ok := f.FindOffer(name)
	setEntry(&f.ClientTools, name, true)
	if !f.TrackTool(name, ok) {
		f.ReportRemoval(name, definition, schemaKey)
		if f.uncataloged == "" && !f.IsCataloged(name) {
			f.uncataloged = name
		}
		return false
	}
	f.HasClientTool = true
	f.HasFrameworkTool = f.HasFrameworkTool || f.IsFrameworkTool(name)
	restrictToDirectCallers(definition)
	if definition.GetBool("strict") {
		// A strict schema must require every property.
		offer.Optional = nil
	}
	if schema := definition.GetObject(schemaKey); schema != nil && len(offer.Hidden)+len(offer.Optional) > 0 {
		hidden, err := offer.HideArguments(schema.Bytes())
		if err != nil {
			definition.Failf("the schema of the tool %q: %w", TruncateName(name), err)
			return false
		}
		schema.Replace(hidden)
	}
	for _, example := range definition.GetArray("input_examples").Items() {
		example.Remove(offer.Hidden...)
	}
	return true
}

// restrictToDirectCallers prevents provider-run scripts from calling a tool. A script that waits for a call cannot
// be given an error result and retried.
func restrictToDirectCallers(definition *jsontree.Node) {
	callers := definition.GetArray("allowed_callers")
	if slices.ContainsFunc(callers.Items(), func(caller *jsontree.Node) bool { return caller.Text() != "direct" }) {
		callers.Replace([]string{"direct"})
	}
}

// AllowHostedTool reports whether the provider may run the tool name, and if so adds it to Runnable. No call can be
// checked once the tool is offered, so the grant must be unconditional.
func (f *ToolFilter) AllowHostedTool(name string) bool {
	allowed := f.IsGrantUnconditional(name)
	if allowed {
		setEntry(&f.Runnable, name, true)
	}
	return allowed
}

// FilterHostedTool reports whether a tool that the provider runs may be offered.
func (f *ToolFilter) FilterHostedTool(name string) bool {
	kept := f.AllowHostedTool(name)
	if !kept {
		f.ReportRemoval(name, nil, "")
	}
	return f.TrackTool(name, kept)
}

// ListConnectorTools returns the tools of a remote MCP server that the provider may run. If requested is not nil,
// they are a subset of that list.
func (f *ToolFilter) ListConnectorTools(label string, requested *jsontree.Node) []string {
	address := f.Connectors[label]
	if address == "" {
		return nil
	}
	var tools []string
	for _, offer := range f.ListOffers() {
		tool, ok := strings.CutPrefix(offer.Name, address+"#")
		isTool := func(item *jsontree.Node) bool { return item.Text() == tool }
		if ok && (requested == nil || slices.ContainsFunc(requested.Items(), isTool)) &&
			f.AllowHostedTool(offer.Name) {
			tools = append(tools, tool)
		}
	}
	return tools
}

// FilterConnectorListing removes the tools that are not granted from a connector's own listing.
func (f *ToolFilter) FilterConnectorListing(label string, tools *jsontree.Node) {
	tools.FilterChildren(func(tool *jsontree.Node) bool {
		return f.AllowHostedTool(f.FormatConnectorTool(label, tool.GetString("name")))
	})
}

// FilterVendorTool reports whether definition, of a type that only a compatible server knows, may be offered. It is
// cataloged as kind, and counts as a provider-run tool whose calls the response may omit.
func (f *ToolFilter) FilterVendorTool(kind string, definition *jsontree.Node) bool {
	// These would let the provider reach a server, or call a tool, that is not checked.
	isIndirect := strings.Contains(kind, "mcp") || strings.Contains(kind, "programmatic")
	if !f.TrackTool(kind, !isIndirect && f.areOptionsAllowed(definition, false, 0) && f.AllowHostedTool(kind)) {
		f.ReportRemoval(kind, nil, "")
		return false
	}
	f.MarkUnreported(kind)
	f.VendorTools = append(f.VendorTools, kind)
	return true
}

// areOptionsAllowed reports whether the options of a vendor's tool name only granted models, and no tool or server.
func (f *ToolFilter) areOptionsAllowed(value *jsontree.Node, isModel bool, depth int) bool {
	const maxDepth = 8
	if isModel && value.HasKind('"') {
		return f.IsModelAllowed(value.Text())
	}
	for _, child := range slices.Concat(value.Members(), value.Items()) {
		name := strings.ToLower(child.Name())
		if depth == maxDepth || name == "tools" || name == "function" || name == "server_url" ||
			!f.areOptionsAllowed(child, isModel || strings.Contains(name, "model"), depth+1) {
			return false
		}
	}
	return true
}
