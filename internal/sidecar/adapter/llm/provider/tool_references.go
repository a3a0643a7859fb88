package provider

import (
	"fmt"
	"slices"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// This file repairs the parts of a request that depend on a removed tool.

// CheckChoice denies a request that forces the use of a tool that was removed from it.
func (f *ToolFilter) CheckChoice(tool string) error {
	switch {
	case tool == "" || !f.Removed[tool]:
		return nil
	case f.ClientTools[tool] && !f.IsCataloged(tool):
		return newUncatalogedDenial(tool)
	}
	return &ToolDenial{Tool: tool, Message: fmt.Sprintf(
		"The request makes the model use the tool %q, which this agent may not use.", TruncateName(tool))}
}

// MayForceCall reports whether a request may still force a call of any of its tools. After a removal that would
// force a call of another tool than the model chose, unless it can end its turn with a framework tool. A tool that no
// catalog has may be the one that carries structured output, so its removal is an error.
func (f *ToolFilter) MayForceCall() (bool, error) {
	switch {
	case len(f.Removed) == 0 || f.HasFrameworkTool:
		return true, nil
	case f.uncataloged != "":
		return false, newUncatalogedDenial(f.uncataloged)
	}
	return false, nil
}

func newUncatalogedDenial(tool string) error {
	return &ToolDenial{Tool: tool, Message: fmt.Sprintf(
		"The request makes the model use a tool, and %q is not in the ToolServer's catalog. Add it there or, if it "+
			"carries structured output or a handoff, to spec.frameworkTools of a ToolPermission.", TruncateName(tool))}
}

// TrackDeferred records whether definition is kept if it has defer_loading, and returns kept.
func (f *ToolFilter) TrackDeferred(definition *jsontree.Node, kept bool) bool {
	if isDeferred(definition) {
		f.isDeferredKept = f.isDeferredKept || kept
		f.isDeferredRemoved = f.isDeferredRemoved || !kept
	}
	return kept
}

func isDeferred(definition *jsontree.Node) bool {
	hasFlag := func(object *jsontree.Node) bool { return object.GetBool("defer_loading") }
	return hasFlag(definition) || hasFlag(definition.Get("default_config")) ||
		slices.ContainsFunc(definition.Get("configs").Members(), hasFlag)
}

// RemoveUnusedSearch removes from tools each provider-run tool search once every deferred tool has been removed.
// getSearchName returns the name of such a definition, or "".
func (f *ToolFilter) RemoveUnusedSearch(tools *jsontree.Node, getSearchName func(*jsontree.Node) string) {
	if f.isDeferredKept || !f.isDeferredRemoved {
		return
	}
	RemoveDefinitions(tools, func(tool *jsontree.Node) bool {
		name := getSearchName(tool)
		if name == "" {
			return true
		}
		delete(f.kept, name)
		delete(f.Runnable, name)
		delete(f.Unreported, name)
		f.AnyKept = len(f.kept) > 0
		return f.TrackTool(name, false)
	})
}

// RemoveDefinitions removes the tools for which keep returns false. It moves a cache breakpoint, which would otherwise
// be removed with its tool, and reports whether a tool remains that is not deferred.
func RemoveDefinitions(tools *jsontree.Node, keep func(*jsontree.Node) bool) (hasLoadedTool bool) {
	var last *jsontree.Node
	tools.FilterChildren(func(tool *jsontree.Node) bool {
		if keep(tool) {
			if !tool.GetBool("defer_loading") {
				last = tool
			}
			return true
		}
		if marker := tool.Get("cache_control"); marker != nil && last != nil && last.Get("cache_control") == nil {
			last.Set("cache_control", marker)
		}
		return false
	})
	return last != nil
}

// DisableDeferredLoading removes defer_loading from tools, for a request that has no search tool left to load them.
func DisableDeferredLoading(tools *jsontree.Node) {
	for _, tool := range tools.Items() {
		tool.Remove("defer_loading")
		tool.GetObject("default_config").Remove("defer_loading")
		for _, config := range tool.GetObject("configs").Members() {
			config.Remove("defer_loading")
		}
		DisableDeferredLoading(tool.GetArray("tools"))
	}
}
