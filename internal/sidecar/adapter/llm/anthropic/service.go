// Package anthropic implements Anthropic's Messages API.
package anthropic

import (
	"net/http"
	"net/url"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

const (
	checkedFields  = `mcp_servers messages output_config output_format resumption stream thread tool_choice tools`
	harmlessFields = `anthropic_beta anthropic_version billing_policy cache_control compaction container
		context_management diagnostics fallback_credit_token inference_geo max_tokens metadata
		server_timeout_minutes seed service_tier speed stop_sequences system temperature thinking top_k top_p`
)

var fields = provider.NewFieldSet(provider.ModelFields, checkedFields, harmlessFields, provider.RouterFields)

// Service serves the protocol Anthropic.
var Service = &provider.Service{
	Routes: append([]provider.Route{
		{
			Method: http.MethodPost, Path: "/messages", Generates: true,
			ListModels: provider.ListModelFields, Provider: api{}, ParseDepth: 5, Fields: fields,
		},
		{
			Method: http.MethodPost, Path: "/messages/count_tokens",
			ListModels: provider.ListModelFields, Provider: api{}, ParseDepth: 5, Fields: fields,
		},
		{Method: http.MethodGet, Path: "/models"},
		{Method: http.MethodGet, Path: "/models/{id...}"},
	}, provider.NewFileRoutes()...),
	ResolveTarget: resolveTarget,
	FormatError:   formatError,
}

// resolveTarget accepts base and requestPath with or without /v1, since only some SDKs add that prefix.
func resolveTarget(base *url.URL, requestPath string, _ url.Values) (provider.Target, error) {
	path := strings.TrimPrefix(requestPath, "/v1")
	if strings.HasSuffix(strings.TrimSuffix(base.Path, "/"), "/v1") {
		return provider.Target{RoutePath: path, UpstreamPath: path}, nil
	}
	return provider.Target{RoutePath: path, UpstreamPath: "/v1" + path}, nil
}

func formatError(err *provider.Error) *jsontree.Node {
	detail := err.NewDetail()
	if err.Code != "" {
		detail.Set("details", jsontree.NewObject("error_code", err.Code))
	}
	return jsontree.NewObject("type", "error", "error", detail)
}

// api implements provider.Provider.
type api struct{}

var streamFormat = provider.NewSSEFormat(sse.Event{Type: "ping", Data: []byte(`{"type":"ping"}`)})

func (api) GetStreamFormat() *provider.StreamFormat { return streamFormat }

func (api) NewDecoder(options provider.DecoderOptions) provider.Decoder {
	return &decoder{DecoderOptions: options}
}

func (api) NewEncoder(provider.Request) provider.Encoder { return encoder{} }
