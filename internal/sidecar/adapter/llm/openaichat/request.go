package openaichat

import (
	"cmp"
	"slices"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// requestFilter filters one request.
type requestFilter struct {
	tools      *provider.ToolFilter
	history    provider.History
	forcesCall bool
}

// formatLegacyCallID returns a substitute for the id that a function_call lacks.
func formatLegacyCallID(name string) string { return "function:" + name }

func (api) FilterRequest(body *jsontree.Node, tools *provider.ToolFilter) (provider.Request, error) {
	filter := requestFilter{tools: tools, history: provider.History{StatusUnknown: true}}
	err := filter.filterRequest(body)
	request := provider.Request{
		Streaming:        body.GetBool("stream"),
		StructuredOutput: openai.IsStructuredFormat(body.GetObject("response_format")),
		ForcesCall:       filter.forcesCall,
		Results:          filter.history.Results,
	}
	if request.Streaming {
		request.AddUsageOption = addUsageOption
	}
	return request, err
}

func (f *requestFilter) filterRequest(request *jsontree.Node) error {
	tools := request.GetArray("tools")
	functions := request.GetArray("functions")
	hadTools := len(tools.Items()) > 0
	hadFunctions := len(functions.Items()) > 0
	anyTool := tools.FilterChildren(f.filterTool)
	anyFunction := functions.FilterChildren(func(function *jsontree.Node) bool {
		return f.tools.FilterClientTool(function.GetString("name"), function, "parameters")
	})
	options := request.GetObject("web_search_options")
	if options != nil && f.tools.FilterHostedTool(provider.WebSearch) {
		f.tools.MarkUnreported(provider.WebSearch)
	} else if options != nil {
		request.Remove("web_search_options")
	}
	allowedTools := request.Get("tool_choice").GetObject("allowed_tools")
	var err error
	f.forcesCall, err = openai.FilterToolChoice(request, allowedTools, f.tools, getToolName)
	forcedFunction := request.Get("function_call").GetString("name")
	if err := cmp.Or(err, f.tools.CheckChoice(forcedFunction)); err != nil {
		return err
	}
	f.forcesCall = f.forcesCall || forcedFunction != ""
	if hadTools && !anyTool {
		request.Remove("tools", "tool_choice", "parallel_tool_calls")
	}
	if hadFunctions && !anyFunction {
		request.Remove("functions", "function_call")
	}
	for _, message := range request.GetArray("messages").Items() {
		// Some compatible servers load tools from a message.
		if message.Get("tools") != nil || message.Get("configuration_update").Get("tools") != nil {
			return provider.NewUnsupportedDenial(`A message with the field "tools"`)
		}
		f.readMessage(message)
	}
	return nil
}

// getToolType returns the member of a definition, a choice or a call that has its details, or else its type. Mistral
// omits the type of a function, and Moonshot has functions of its own.
func getToolType(tool *jsontree.Node) string {
	if kind := tool.GetString("type"); kind != "" && kind != "builtin_function" {
		return kind
	}
	return "function"
}

func getToolName(tool *jsontree.Node) string {
	kind := getToolType(tool)
	if kind != "function" && kind != "custom" {
		return kind
	}
	return tool.GetObject(kind).GetString("name")
}

func (f *requestFilter) filterTool(tool *jsontree.Node) bool {
	kind := getToolType(tool)
	if kind != "function" && kind != "custom" {
		return f.tools.FilterVendorTool(kind, tool)
	}
	// Without a type, a server could read any other object as a tool of its own.
	isOtherTool := func(member *jsontree.Node) bool {
		return member.HasKind('{') && member.Name() != kind && member.Name() != "cache_control"
	}
	definition := tool.GetObject(kind)
	if definition == nil || tool.Get("type") == nil && slices.ContainsFunc(tool.Members(), isOtherTool) {
		return f.tools.TrackTool(cmp.Or(definition.GetString("name"), kind), false)
	}
	return f.tools.FilterClientTool(definition.GetString("name"), definition, "parameters")
}

func (f *requestFilter) readMessage(message *jsontree.Node) {
	switch role := message.GetString("role"); role {
	case "system", "developer", "user":
	case "assistant":
		for _, call := range message.GetArray("tool_calls").Items() {
			f.history.AddCall(call.GetString("id"), getToolName(call))
		}
	case "tool":
		f.history.AddResult(provider.ToolResult{ID: message.GetString("tool_call_id"), Content: message.Get("content")})
	case "function":
		name := message.GetString("name")
		f.history.AddResult(provider.ToolResult{
			ID: formatLegacyCallID(name), Tool: name, Content: message.Get("content"),
		})
	default:
		message.Failf("a message has the unknown role %q", provider.TruncateName(role))
	}
}
