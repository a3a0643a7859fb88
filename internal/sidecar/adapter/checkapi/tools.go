package checkapi

import (
	"cmp"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// toolDefinition has the fields of a tool's definition in all of the formats.
type toolDefinition struct {
	Type        string          `json:"type,omitzero"`
	Name        string          `json:"name,omitzero"`
	Description string          `json:"description,omitzero"`
	MCP         strictjson.Raw  `json:"inputSchema,omitzero"`
	Anthropic   strictjson.Raw  `json:"input_schema,omitzero"`
	OpenAI      strictjson.Raw  `json:"parameters,omitzero"`
	Function    *toolDefinition `json:"function,omitzero"`
}

var definitionFormatters = map[string]func(policy.Offer) toolDefinition{
	"mcp": func(o policy.Offer) toolDefinition {
		return toolDefinition{Name: o.Name, Description: o.Description, MCP: o.Schema}
	},
	"anthropic": func(o policy.Offer) toolDefinition {
		return toolDefinition{Name: o.Name, Description: o.Description, Anthropic: o.Schema}
	},
	"openai-chat": func(o policy.Offer) toolDefinition {
		return toolDefinition{
			Type: "function", Function: &toolDefinition{Name: o.Name, Description: o.Description, OpenAI: o.Schema},
		}
	},
	"openai-responses": func(o policy.Offer) toolDefinition {
		return toolDefinition{Type: "function", Name: o.Name, Description: o.Description, OpenAI: o.Schema}
	},
}

func listTools(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	query := r.URL.Query()
	server := query.Get("server")
	format := definitionFormatters[cmp.Or(query.Get("format"), "mcp")]
	if server == "" || format == nil {
		return nil, newInvalidRequestDenial("Give ?server=NAME, and if you like a format: mcp, anthropic, " +
			"openai-chat or openai-responses.")
	}
	view, denial := caller.View(server)
	if denial != nil {
		return nil, denial
	}
	if reason, message := view.GetDenial(); view.Permission() == "" && reason == policy.Unauthenticated {
		return nil, &enforcer.Denial{Reason: reason, Message: message}
	}
	var tools []toolDefinition
	for _, offer := range view.ListTools() {
		tools = append(tools, format(offer))
	}
	return map[string]any{"tools": tools}, nil
}
