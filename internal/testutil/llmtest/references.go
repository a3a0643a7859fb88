package llmtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file checks the parts of a request that refer to its tools.

func isDeferred(tool Object) bool {
	return tool["defer_loading"] == true || asObject(tool["default_config"])["defer_loading"] == true ||
		slices.ContainsFunc(asObjects(tool["tools"]), isDeferred)
}

func isHostedSearch(tool Object) bool {
	return strings.HasPrefix(asString(tool["type"]), "tool_search") && tool["execution"] != "client"
}

func checkSearchHasDeferredTool(tools []Object) error {
	if slices.ContainsFunc(tools, isHostedSearch) && !slices.ContainsFunc(tools, isDeferred) {
		return errors.New("a tool search requires at least one deferred tool")
	}
	return nil
}

func checkMessagesReferences(request *Request) error {
	tools := asObjects(request.Body["tools"])
	for _, tool := range tools {
		for _, source := range asObject(tool["url_sources"]) {
			if err := request.checkAllowedTools(source); err != nil {
				return fmt.Errorf("url_sources: %w", err)
			}
		}
	}
	if request.Body["container"] != nil && !slices.Contains(request.Tools, "code_execution") {
		return errors.New("container requires the code execution tool")
	}
	return checkSearchHasDeferredTool(tools)
}

func checkResponsesReferences(request *Request) error {
	tools := asObjects(request.Body["tools"])
	if slices.ContainsFunc(tools, isDeferred) && !slices.Contains(request.Tools, "tool_search") {
		return errors.New("a deferred tool requires tool_search")
	}
	for _, tool := range tools {
		if tool["type"] == "namespace" && len(asObjects(tool["tools"])) == 0 {
			return errors.New("a namespace must not be empty")
		}
	}
	return cmp.Or(checkSearchHasDeferredTool(tools), request.checkAllowedTools(request.Body["tool_choice"]))
}

// checkAllowedTools checks that the member "tools" of selection, if it has one, is a non-empty list of offered tools.
func (r *Request) checkAllowedTools(selection any) error {
	list, found := asObject(selection)["tools"]
	if found && len(asObjects(list)) == 0 {
		return errors.New("a list of tools must not be empty")
	}
	for _, tool := range asObjects(list) {
		name := cmp.Or(asString(tool["name"]), asString(asObject(tool["function"])["name"]), asString(tool["type"]))
		if !slices.Contains(r.Tools, name) {
			return fmt.Errorf("the tool %q is not found in tools", name)
		}
	}
	return nil
}
