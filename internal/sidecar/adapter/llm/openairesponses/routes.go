// Package openairesponses implements OpenAI's Responses API.
package openairesponses

import (
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

const (
	checkedFields = `background conversation input multi_agent previous_response_id prompt stream text
		tool_choice tools`
	harmlessFields = `access_programs background_options context_management image include instructions
		max_output_tokens max_tool_calls personality storage_routing truncation`
)

var (
	fields             = openai.NewFieldSet(checkedFields, harmlessFields)
	conversationFields = provider.NewFieldSet(`items metadata safety_identifier`)
)

// Routes has the routes of the API.
var Routes = []provider.Route{
	{
		Method: http.MethodPost, Path: "/responses", Generates: true,
		ListModels: provider.ListModelFields, Provider: api{}, ParseDepth: 3, Fields: fields,
	},
	{
		Method: http.MethodPost, Path: "/responses/input_tokens",
		ListModels: provider.ListModelFields, Provider: api{}, ParseDepth: 3, Fields: fields,
	},
	{
		Method: http.MethodPost, Path: "/responses/compact", FilterResponse: filterStoredResponse,
		ListModels: provider.ListModelFields, Provider: api{}, ParseDepth: 3, Fields: fields,
	},

	{
		Method: http.MethodGet, Path: "/responses/{id}", Endpoint: v1alpha1.EndpointBackground,
		FilterResponse: filterStoredResponse,
	},
	{
		Method: http.MethodPost, Path: "/responses/{id}/cancel", Endpoint: v1alpha1.EndpointBackground,
		FilterResponse: filterStoredResponse,
	},

	{Method: http.MethodPost, Path: "/conversations", FilterBody: filterItems, Fields: conversationFields},
	{Method: http.MethodGet, Path: "/conversations/{id}", Endpoint: v1alpha1.EndpointConversations},
	{
		Method: http.MethodPost, Path: "/conversations/{id}", Endpoint: v1alpha1.EndpointConversations,
		Fields: provider.NewFieldSet(`metadata`),
	},
	{Method: http.MethodDelete, Path: "/conversations/{id}", Endpoint: v1alpha1.EndpointConversations},
	{
		Method: http.MethodPost, Path: "/conversations/{id}/items", Endpoint: v1alpha1.EndpointConversations,
		FilterBody: filterItems, Fields: conversationFields,
	},
	{
		Method: http.MethodGet, Path: "/conversations/{id}/items", Endpoint: v1alpha1.EndpointConversations,
		FilterResponse: filterItemPage,
	},
	{Method: http.MethodDelete, Path: "/conversations/{id}/items/{id}", Endpoint: v1alpha1.EndpointConversations},
}

// api implements provider.Provider.
type api struct{}

func (api) GetStreamFormat() *provider.StreamFormat { return openai.StreamFormat }

func (api) NewDecoder(options provider.DecoderOptions) provider.Decoder {
	return &decoder{DecoderOptions: options}
}

func (api) NewEncoder(request provider.Request) provider.Encoder {
	return &encoder{isBuffered: request.BufferStream, mayBeReferenced: request.MayBeReferenced}
}
