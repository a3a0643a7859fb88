package openairesponses

import (
	"cmp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/content"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// referencePrefixes start the ids of the stored items that cannot offer a tool or contain a result of the agent's:
// messages, reasoning, compactions and reminders, calls, and the results of provider-run tools.
var referencePrefixes = strings.Fields(`msg rs cmp rd ctr
	fc ctc apc sh lsh cu tsc
	ws fs ci ig cc cco mcp mcpl mcpr sho`)

// filterInput filters an array of items, and denies one that has none left.
func (f *requestFilter) filterInput(input *jsontree.Node) error {
	hadItems := len(input.Items()) > 0
	restoreNotices(input)
	if !input.FilterChildren(f.filterItem) && hadItems {
		return denial.New(policy.ToolNotAllowed, "The request's only items offer tools that this agent may not use.")
	}
	return nil
}

// filterItem filters one item of the input, and reports whether it is kept.
func (f *requestFilter) filterItem(item *jsontree.Node) bool {
	kind := item.GetString("type")
	if kind == "" && item.Get("role") == nil {
		kind = "item_reference"
	}
	switch kind {
	case "", "message", "reasoning", "compaction_trigger", "mcp_approval_response", "clock_call_output":
	case "item_reference":
		prefix, _, _ := strings.Cut(item.GetString("id"), "_")
		// The tools that a search loaded are among the request's own definitions.
		isSearchOutput := prefix == "tso" && f.tools.Runnable["tool_search"]
		if !isSearchOutput && !slices.Contains(referencePrefixes, prefix) {
			item.Failf("the stored item %q may offer tools, so it must be sent in full",
				provider.TruncateName(item.GetString("id")))
		}
	case "additional_tools":
		return f.filterTools(item.GetArray("tools"))
	case "tool_search_output":
		item.GetArray("tools").FilterChildren(f.filterTool)
		f.history.AddResult(provider.ToolResult{ID: item.GetString("call_id")})
	case "configuration_update":
		if format := item.GetObject("text").GetObject("format"); format != nil {
			f.structuredOutput = openai.IsStructuredFormat(format)
		}
		for _, key := range []string{"replace", "add", "remove"} {
			item.GetObject("tools").GetArray(key).FilterChildren(f.filterToolUpdate)
		}
	case "mcp_list_tools":
		f.tools.FilterConnectorListing(item.GetString("server_label"), item.GetArray("tools"))
	case "function_call_output", "custom_tool_call_output", "apply_patch_call_output":
		result := provider.ToolResult{
			ID: item.GetString("call_id"), Content: item.Get("output"), Failed: item.GetString("status") == "failed",
		}
		if kind == "apply_patch_call_output" {
			result.Tool = "apply_patch"
		}
		f.history.AddResult(result)
	case "local_shell_call_output":
		f.history.AddResult(provider.ToolResult{
			ID: cmp.Or(item.GetString("call_id"), item.GetString("id")), Tool: "local_shell",
			Content: item.Get("output"),
		})
	case "shell_call_output":
		f.history.AddResult(provider.ToolResult{
			ID: item.GetString("call_id"), Tool: "shell", Content: item.Get("output"),
			MapContent: content.MapShellOutput, FormatContent: newShellError,
		})
	case "computer_call_output":
		f.history.AddResult(provider.ToolResult{
			ID: item.GetString("call_id"), Tool: "computer", Content: item.Get("output"),
			FormatContent: newBlankScreenshot,
		})
	case "function_call", "custom_tool_call":
		f.history.AddCall(item.GetString("call_id"),
			f.tools.ResolveClientTool(item.GetString("namespace"), item.GetString("name")))
	default:
		p := &provider.Part{Value: item}
		if err := classifyItem(p, &f.tools.ToolNames); err != nil {
			item.Failf("%w", err)
		} else if p.Tool != "" {
			f.history.AddCall(p.ID, p.Tool)
		}
	}
	return true
}

func (f *requestFilter) filterToolUpdate(entry *jsontree.Node) bool {
	if definition := entry.GetObject("definition"); definition != nil {
		return f.filterTool(definition)
	}
	if reference := entry.GetObject("reference"); reference != nil {
		entry = reference
	}
	return !f.tools.Removed[f.getChosenToolName(entry)]
}
