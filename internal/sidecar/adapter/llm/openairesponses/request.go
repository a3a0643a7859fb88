package openairesponses

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// requestFilter filters one request.
type requestFilter struct {
	tools            *provider.ToolFilter
	history          provider.History
	structuredOutput bool
	forcesCall       bool
	// toolLists has the arrays of definitions that the model is offered.
	toolLists []*jsontree.Node
}

func (api) FilterRequest(body *jsontree.Node, tools *provider.ToolFilter) (provider.Request, error) {
	filter := requestFilter{tools: tools, history: provider.History{StatusUnknown: true}}
	err := filter.filterRequest(body)
	return provider.Request{
		IsBackground: body.GetBool("background"),
		Streaming:    body.GetBool("stream"),
		// An agent that chains its requests must get the id of the last response, so that it can continue from any
		// pod. The id is in the first event, and must not change.
		BufferStream:     tools.AnyKept && body.Get("previous_response_id") != nil,
		StructuredOutput: filter.structuredOutput,
		ForcesCall:       filter.forcesCall,
		MayBeReferenced:  !body.Get("store").HasKind('f'),
		Results:          filter.history.Results,
	}, err
}

func (f *requestFilter) filterRequest(request *jsontree.Node) error {
	switch multiAgent := request.Get("multi_agent"); {
	case request.Get("prompt") != nil:
		return provider.NewUnsupportedDenial("A stored prompt")
	case multiAgent != nil && !multiAgent.Get("enabled").HasKind('f'):
		return provider.NewUnsupportedDenial(`The field "multi_agent", even if it is in spec.allowedFields,`)
	}
	f.structuredOutput = openai.IsStructuredFormat(request.GetObject("text").GetObject("format"))

	f.filterTools(request.GetArray("tools"))
	if err := f.filterInput(request.GetTyped("input", "an array or a string", '[', '"')); err != nil {
		return err
	}
	for _, tools := range f.toolLists {
		f.tools.RemoveUnusedSearch(tools, getHostedSearchName)
	}
	for _, tools := range f.toolLists {
		if f.tools.Removed["tool_search"] {
			provider.DisableDeferredLoading(tools)
		}
	}
	var err error
	f.forcesCall, err = openai.FilterToolChoice(request, request.Get("tool_choice"), f.tools, f.getChosenToolName)
	if err != nil {
		return err
	}
	if f.tools.AreAllRemoved() {
		request.Remove("tools", "tool_choice")
	}
	return f.checkBackground(request)
}

// checkBackground allows a background response only if its calls cannot bypass this request. Provider-run tools are
// recorded in advance, since they run after the request has ended.
func (f *requestFilter) checkBackground(request *jsontree.Node) error {
	switch {
	case !request.GetBool("background"):
		return nil
	case !f.tools.IsEndpointAllowed(v1alpha1.EndpointBackground):
		return provider.NewEndpointDenial("Background mode", v1alpha1.EndpointBackground)
	case f.tools.HasClientTool && !request.GetBool("stream"):
		return provider.NewUnsupportedDenial("Background mode without streaming, with tools that the agent runs,")
	}
	for tool := range f.tools.Runnable {
		f.tools.MarkUnreported(tool)
	}
	return nil
}

func (f *requestFilter) filterTools(tools *jsontree.Node) (anyKept bool) {
	f.toolLists = append(f.toolLists, tools)
	return tools.FilterChildren(f.filterTool)
}

func getHostedSearchName(tool *jsontree.Node) string {
	if tool.GetString("type") == "tool_search" && tool.GetString("execution") != "client" {
		return "tool_search"
	}
	return ""
}

// GetBuiltinToolName returns the catalog name for a type of OpenAI tool.
func GetBuiltinToolName(kind string) string {
	switch {
	case strings.HasPrefix(kind, "web_search"):
		return "web_search"
	case kind == "computer_use" || kind == "computer_use_preview":
		return "computer"
	}
	return kind
}

func (f *requestFilter) getChosenToolName(choice *jsontree.Node) string {
	switch kind := choice.GetString("type"); kind {
	case "function", "custom":
		return f.tools.ResolveClientTool(choice.GetString("namespace"), choice.GetString("name"))
	case "mcp":
		label := choice.GetString("server_label")
		name := f.tools.FormatConnectorTool(label, choice.GetString("name"))
		if choice.Get("name") != nil && !f.tools.AllowHostedTool(name) {
			f.tools.TrackTool(name, false)
		}
		return name
	default:
		return GetBuiltinToolName(kind)
	}
}

// isContainerShell reports whether the provider, and not the agent, runs shell.
func isContainerShell(shell *jsontree.Node) bool {
	environment := shell.GetObject("environment")
	return environment != nil && environment.GetString("type") != "local"
}

func (f *requestFilter) filterTool(tool *jsontree.Node) bool {
	return f.tools.TrackDeferred(tool, f.filterDefinition(tool))
}

func (f *requestFilter) filterDefinition(tool *jsontree.Node) bool {
	switch kind := GetBuiltinToolName(tool.GetString("type")); {
	case kind == "function" || kind == "custom":
		return f.tools.FilterClientTool(tool.GetString("name"), tool, "parameters")
	case kind == "namespace":
		namespace := tool.GetString("name")
		f.tools.RegisterNamespace(namespace)
		anyKept := tool.GetArray("tools").FilterChildren(func(member *jsontree.Node) bool {
			name := provider.QualifyToolName(namespace, member.GetString("name"))
			return slices.Contains([]string{"function", "custom"}, member.GetString("type")) &&
				f.tools.TrackDeferred(member, f.tools.FilterClientTool(name, member, "parameters"))
		})
		return f.tools.TrackTool(namespace, anyKept)
	case kind == "mcp":
		return f.filterConnector(tool)
	case kind == "shell" && isContainerShell(tool):
		return f.tools.TrackTool(kind, f.tools.AllowHostedTool("hosted_shell"))
	case kind == "tool_search" && tool.GetString("execution") != "client":
		return f.tools.FilterHostedTool(kind)
	case slices.Contains([]string{"computer", "local_shell", "shell", "apply_patch", "tool_search"}, kind):
		return f.tools.FilterClientTool(kind, tool, "parameters")
	case slices.Contains([]string{"web_search", "file_search", "code_interpreter", "image_generation", "clock"}, kind):
		return f.tools.FilterHostedTool(kind)
	default:
		return f.tools.FilterVendorTool(kind, tool)
	}
}

// filterConnector restricts a remote MCP server to its granted tools.
func (f *requestFilter) filterConnector(tool *jsontree.Node) bool {
	label := tool.GetString("server_label")
	address := ""
	for _, key := range []string{"server_url", "connector_id", "tunnel_id"} {
		if value := tool.GetString(key); value != "" && address != "" {
			tool.Failf("the MCP server %q has more than one address", provider.TruncateName(label))
		} else if value != "" {
			address = value
		}
	}
	f.tools.RegisterConnector(tool, label, address)
	container := tool
	key := "allowed_tools"
	if filter := tool.Get(key); filter.HasKind('{') {
		container = filter
		key = "tool_names"
	}
	tools := f.tools.ListConnectorTools(label, container.GetArray(key))
	container.Set(key, tools)
	return f.tools.TrackTool(f.tools.FormatConnectorTool(label, ""), len(tools) > 0)
}
