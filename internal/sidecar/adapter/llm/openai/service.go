// Package openai has what the OpenAI APIs share: paths, errors, request fields, and the routes that carry no
// conversation.
package openai

import (
	"slices"

	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// NewService returns the service of the protocol OpenAI, with the routes of each API in apiRoutes.
func NewService(apiRoutes ...[]provider.Route) *provider.Service {
	return &provider.Service{
		Routes:        slices.Concat(slices.Concat(apiRoutes...), commonRoutes, provider.NewFileRoutes()),
		ResolveTarget: resolveTarget,
		FormatError:   formatError,
	}
}

// StreamFormat is the format of both APIs' streams.
var StreamFormat = provider.NewSSEFormat(sse.Event{})

func formatError(err *provider.Error) *jsontree.Node {
	return jsontree.NewObject("error", err.NewDetail().WithMembers("param", nil))
}
