package provider

import (
	"cmp"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/content"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// ToolResult is a tool's result in the conversation that the agent sends.
type ToolResult struct {
	ID string
	// Tool is empty when the call is in history that the provider holds.
	Tool    string
	Content *jsontree.Node
	// MapContent locates the data in a Content that is not a string. It defaults to content.MapBlocks.
	MapContent func(body []byte, edit content.EditFunc) ([]byte, error)
	Failed     bool
	// StatusUnknown is set if the API has no error flag, so that a result which is not Failed may still be an error.
	StatusUnknown bool
	// Partial is set if more results of the same call will follow.
	Partial bool
	// FormatContent returns the content that carries text, for a result whose content cannot be a string.
	FormatContent func(text string) any
}

// History pairs the results in a request with the calls that precede them.
type History struct {
	// StatusUnknown is copied to each result.
	StatusUnknown bool
	Results       []ToolResult
	toolsByID     map[string]string
}

// AddCall records the tool of the call id.
func (h *History) AddCall(id, tool string) { setEntry(&h.toolsByID, id, tool) }

// AddResult appends result, with the tool of its call if that is known.
func (h *History) AddResult(result ToolResult) {
	result.Tool = cmp.Or(h.toolsByID[result.ID], result.Tool)
	result.StatusUnknown = h.StatusUnknown
	h.Results = append(h.Results, result)
}
