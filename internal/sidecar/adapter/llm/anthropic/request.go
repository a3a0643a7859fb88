package anthropic

import (
	"bytes"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// requestFilter filters one request.
type requestFilter struct {
	tools   *provider.ToolFilter
	history provider.History
	// urlSources has the url_sources of each web_fetch definition.
	urlSources []*jsontree.Node
	// hasContainerUpload is set if a message has a file for code execution.
	hasContainerUpload bool
}

// toolsetMembers lists each client toolset's tools, since they can only be disabled individually.
var toolsetMembers = map[string]string{
	"computer_toolset_20260801": "cursor_position double_click hold_key key left_click left_click_drag " +
		"left_mouse_down left_mouse_up middle_click mouse_move right_click screenshot scroll triple_click type " +
		"wait zoom",
	"browser_toolset_20260801": "close_tab double_click file_upload find form_input get_page_text hold_key hover " +
		"javascript_exec key left_click left_click_drag left_mouse_down left_mouse_up list_tabs middle_click " +
		"mouse_move navigate new_tab read_console read_network read_page right_click screenshot scroll scroll_to " +
		"switch_tab triple_click type wait zoom",
}

func (api) FilterRequest(body *jsontree.Node, tools *provider.ToolFilter) (provider.Request, error) {
	filter := requestFilter{tools: tools}
	err := filter.filterRequest(body)
	return provider.Request{
		Streaming:        body.GetBool("stream"),
		StructuredOutput: body.GetObject("output_config").Get("format") != nil || body.Get("output_format") != nil,
		ForcesCall:       slices.Contains([]string{"any", "tool"}, body.GetObject("tool_choice").GetString("type")),
		Results:          filter.history.Results,
	}, err
}

func (f *requestFilter) filterRequest(request *jsontree.Node) error {
	// A token can continue a call that was never checked, so a request for one is denied before it is billed.
	resumption := request.GetObject("resumption")
	if resumption != nil && (resumption.GetString("type") != "disabled" || resumption.Get("token") != nil) {
		return provider.NewUnsupportedDenial("Resumption")
	}
	for _, server := range request.GetArray("mcp_servers").Items() {
		f.tools.RegisterConnector(server, server.GetString("name"), server.GetString("url"))
	}
	f.filterTools(request.GetArray("tools"))
	request.GetArray("messages").FilterChildren(func(message *jsontree.Node) bool {
		content := message.GetTyped("content", "an array or a string", '[', '"')
		return len(content.Items()) == 0 || content.FilterChildren(f.filterBlock)
	})
	servers := request.GetArray("mcp_servers")
	if len(servers.Items()) > 0 && !servers.FilterChildren(f.filterMCPServer) {
		request.Remove("mcp_servers")
	}
	if err := f.repairReferences(request); err != nil {
		return err
	}
	if f.tools.AreAllRemoved() {
		request.Remove("tools", "tool_choice")
	}
	return nil
}

func (f *requestFilter) filterTools(tools *jsontree.Node) {
	hasLoadedTool := provider.RemoveDefinitions(tools, f.filterTool)
	removed := f.tools.Removed
	if len(removed) > 0 && !hasLoadedTool || removed["tool_search_tool_regex"] || removed["tool_search_tool_bm25"] {
		provider.DisableDeferredLoading(tools)
	}
}

// splitVersion splits the date from a type such as web_search_20250305.
func splitVersion(kind string) (family, version string) {
	if index := strings.LastIndexByte(kind, '_'); index >= 0 && strings.HasPrefix(kind[index+1:], "20") {
		return kind[:index], kind[index+1:]
	}
	return kind, ""
}

// filterHostedDefinition is FilterHostedTool for a definition, whose response_inclusion may omit its calls from the
// response.
func (f *requestFilter) filterHostedDefinition(definition *jsontree.Node, family string) bool {
	kept := f.tools.FilterHostedTool(family)
	if inclusion := definition.Get("response_inclusion"); kept && inclusion != nil && inclusion.Text() != "full" {
		f.tools.MarkUnreported(family)
	}
	return kept
}

func (f *requestFilter) filterTool(tool *jsontree.Node) bool {
	// The first call precedes the filter, which removes the configs of a connector's other tools.
	f.tools.TrackDeferred(tool, false)
	return f.tools.TrackDeferred(tool, f.filterDefinition(tool))
}

func (f *requestFilter) filterDefinition(tool *jsontree.Node) bool {
	kind := tool.GetString("type")
	name := tool.GetString("name")
	switch family, version := splitVersion(kind); family {
	case "", "custom", "bash", "text_editor", "memory", "computer", "wait":
		return f.tools.FilterClientTool(name, tool, "input_schema")
	case "computer_toolset", "browser_toolset":
		return f.tools.TrackTool(kind,
			f.filterToolset(tool, strings.TrimSuffix(family, "_toolset"), toolsetMembers[kind]))
	case "mcp_toolset":
		return f.tools.TrackTool(kind, f.filterConnector(tool))
	case "web_search", "web_fetch":
		// From this version on, these tools run code by default to filter their results.
		if !f.tools.AllowHostedTool("code_execution") &&
			(version >= "20260209" || tool.Get("allowed_callers") != nil) {
			tool.Set("allowed_callers", []string{"direct"})
		}
		f.urlSources = append(f.urlSources, tool.GetObject("url_sources"))
		return f.filterHostedDefinition(tool, family)
	case "advisor":
		return f.tools.TrackTool(family,
			f.tools.AllowHostedTool(family) && f.tools.IsModelAllowed(tool.GetString("model")))
	case "code_execution", "tool_search_tool_regex", "tool_search_tool_bm25":
		return f.filterHostedDefinition(tool, family)
	}
	return f.tools.TrackTool(name, false)
}

func (f *requestFilter) filterToolset(toolset *jsontree.Node, family, members string) (anyEnabled bool) {
	for member := range strings.FieldsSeq(members) {
		if _, granted := f.tools.FindOffer(provider.QualifyToolName(family, member)); granted {
			anyEnabled = anyEnabled || !toolset.GetObject("configs").GetObject(member).Get("enabled").HasKind('f')
		} else {
			toolset.EnsureObject("configs").Set(member, jsontree.NewObject("enabled", false))
		}
	}
	return anyEnabled
}

// filterConnector disables all of a remote MCP server's tools except the granted ones.
func (f *requestFilter) filterConnector(toolset *jsontree.Node) bool {
	label := toolset.GetString("mcp_server_name")
	byDefault := !toolset.GetObject("default_config").GetTyped("enabled", "true or false", 't', 'f').HasKind('f')
	configs := jsontree.NewObject()
	for _, tool := range f.tools.ListConnectorTools(label, nil) {
		config := toolset.GetObject("configs").GetObject(tool)
		if enabled := config.Get("enabled"); enabled.HasKind('t') || enabled == nil && byDefault {
			if config == nil {
				config = jsontree.NewObject()
			}
			configs.Set(tool, config.WithMembers("enabled", true))
		}
	}
	toolset.EnsureObject("default_config").Set("enabled", false)
	toolset.Set("configs", configs)
	f.tools.FilterConnectorListing(label, toolset.GetArray("tools"))
	return f.tools.TrackToolset(label, len(configs.Members()) > 0)
}

// filterMCPServer filters an entry of mcp_servers. An entry without a toolset offers its tools directly.
func (f *requestFilter) filterMCPServer(server *jsontree.Node) bool {
	label := server.GetString("name")
	kept, hasToolset := f.tools.Toolsets[label]
	if hasToolset && server.Get("tool_configuration") == nil {
		return kept
	}
	configuration := server.EnsureObject("tool_configuration")
	tools := f.tools.ListConnectorTools(label, configuration.GetArray("allowed_tools"))
	configuration.Set("allowed_tools", tools)
	return f.tools.TrackTool("mcp_toolset", kept || !hasToolset && len(tools) > 0)
}

// filterBlock filters one content block of the history, and reports whether it is kept.
func (f *requestFilter) filterBlock(block *jsontree.Node) bool {
	switch kind := block.GetString("type"); kind {
	case "text", "image", "document", "search_result", "thinking", "redacted_thinking", "server_tool_use",
		"mcp_tool_use", "fallback":
	case "container_upload":
		f.hasContainerUpload = true
	case "tool_use":
		f.history.AddCall(block.GetString("id"),
			provider.QualifyToolName(block.GetString("toolset_name"), block.GetString("name")))
	case "tool_result":
		status := block.GetString("status")
		content := block.Get("content")
		f.removeToolReferences(content)
		f.history.AddResult(provider.ToolResult{
			ID: block.GetString("tool_use_id"), Content: content,
			Failed: block.GetBool("is_error") || status == "failed", Partial: status == "running",
		})
	case "tool_search_tool_result":
		f.removeToolReferences(block.GetObject("content").GetArray("tool_references"))
	case "tool_addition", "tool_removal":
		return f.filterToolChange(block.GetObject("tool"))
	case "compaction":
		block.GetArray("tool_changes").FilterChildren(func(change *jsontree.Node) bool {
			return f.filterToolChange(change.GetObject("tool"))
		})
	case "mcp_tool_listing":
		f.tools.FilterConnectorListing(block.GetString("mcp_server_name"), block.GetArray("tools"))
	default:
		if !slices.Contains(hostedResultBlocks, kind) {
			block.Failf("%w", provider.NewUnknownTypeError("a content block", kind))
		}
	}
	return true
}

// filterToolChange reports whether a mid-conversation addition or removal of a tool is kept.
func (f *requestFilter) filterToolChange(tool *jsontree.Node) bool {
	switch tool.GetString("type") {
	case "tool_definition":
		definition := tool.GetObject("definition")
		return definition != nil && f.filterTool(definition)
	case "tool_reference":
		return !f.tools.Removed[tool.GetString("name")]
	case "mcp_tool_reference":
		label := tool.GetString("server_name")
		return f.tools.Toolsets[label] &&
			f.tools.AllowHostedTool(f.tools.FormatConnectorTool(label, tool.GetString("name")))
	case "mcp_toolset_reference":
		return f.tools.Toolsets[tool.GetString("server_name")]
	}
	return false
}

// removeToolReferences deletes removed tools from a tool search's result, where the provider would reject them.
func (f *requestFilter) removeToolReferences(found *jsontree.Node) {
	if len(f.tools.Removed) > 0 && found.HasKind('[') && bytes.Contains(found.Bytes(), []byte(`"tool_name"`)) {
		found.FilterChildren(func(block *jsontree.Node) bool { return !f.tools.Removed[block.Get("tool_name").Text()] })
	}
}
