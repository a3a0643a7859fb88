package anthropic

import (
	"strings"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// repairReferences edits or denies the parts of request that depend on a removed tool.
func (f *requestFilter) repairReferences(request *jsontree.Node) error {
	if len(f.tools.Removed) == 0 {
		return nil
	}
	f.tools.RemoveUnusedSearch(request.GetArray("tools"), func(tool *jsontree.Node) string {
		if family, _ := splitVersion(tool.GetString("type")); strings.HasPrefix(family, "tool_search_tool_") {
			return family
		}
		return ""
	})
	for _, sources := range f.urlSources {
		for _, source := range sources.Members() {
			f.filterURLSource(source)
		}
	}
	if f.tools.Removed["code_execution"] {
		if f.hasContainerUpload || len(request.Get("container").Get("skills").Items()) > 0 {
			return &provider.ToolDenial{Tool: "code_execution", Message: "The request has skills or files for " +
				`the tool "code_execution", which this agent may not use.`}
		}
		request.Remove("container")
	}
	switch choice := request.GetObject("tool_choice"); choice.GetString("type") {
	case "tool":
		return f.tools.CheckChoice(choice.GetString("name"))
	case "any":
		mayForce, err := f.tools.MayForceCall()
		if !mayForce {
			choice.Set("type", "auto")
		}
		return err
	}
	return nil
}

// filterURLSource deletes the removed tools from one list of those whose results web_fetch may take URLs from.
func (f *requestFilter) filterURLSource(source *jsontree.Node) {
	tools := source.GetArray("tools")
	isKept := func(tool *jsontree.Node) bool { return !f.tools.Removed[tool.GetString("name")] }
	if len(tools.Items()) == 0 || tools.FilterChildren(isKept) {
		return
	}
	// The results of a removed tool are withheld, so they have no URL that an exception would exclude.
	if source.GetString("type") == "except" {
		source.Replace(jsontree.NewObject("type", "all"))
	} else {
		source.Replace(jsontree.NewObject("type", "none"))
	}
}
