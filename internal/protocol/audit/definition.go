package audit

import "toolremit.dev/toolremit/internal/shared/strictjson"

// KindDefinition is the Kind of a denial that records no call, but a tool which the sidecar removed from a model
// request because no catalog has it. The record's Arguments are a ToolDefinition.
const KindDefinition = "definition"

// ToolDefinition is a tool as an agent offered it to a model.
type ToolDefinition struct {
	// Protocol and URL are those of the LLM server.
	Protocol    string         `json:"protocol"`
	URL         string         `json:"url"`
	Description string         `json:"description,omitzero"`
	InputSchema strictjson.Raw `json:"inputSchema,omitzero"`
	// Omitted has the names of the fields that were left out to fit MaxDeniedArgumentsBytes.
	Omitted []string `json:"omitted,omitzero"`
}
