// Package openaichat implements OpenAI's Chat Completions API.
package openaichat

import (
	"net/http"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

const (
	checkedFields  = `function_call functions messages response_format stream tool_choice tools web_search_options`
	harmlessFields = `audio logit_bias logprobs max_completion_tokens max_tokens modalities n prediction
		reasoning_effort stop verbosity`
)

// Routes has the routes of the API.
var Routes = []provider.Route{{
	Method: http.MethodPost, Path: "/chat/completions", Generates: true, ListModels: provider.ListModelFields,
	Provider: api{}, ParseDepth: 6, Fields: openai.NewFieldSet(checkedFields, harmlessFields),
}}

// api implements provider.Provider.
type api struct{}

func (api) GetStreamFormat() *provider.StreamFormat { return openai.StreamFormat }

func (api) NewDecoder(options provider.DecoderOptions) provider.Decoder {
	return &decoder{DecoderOptions: options}
}

func (api) NewEncoder(provider.Request) provider.Encoder { return encoder{} }
