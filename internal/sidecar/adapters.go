package sidecar

import (
	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/sidecar/adapter/httpapi"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm"
	"toolremit.dev/toolremit/internal/sidecar/adapter/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// newAdapters returns the adapter of each protocol that is served under /servers/NAME.
func newAdapters(g *enforcer.Enforcer, uploadDirectory string) map[v1alpha1.Protocol]enforcer.Adapter {
	adapters := map[v1alpha1.Protocol]enforcer.Adapter{}
	adapters[v1alpha1.ProtocolMCP] = mcp.New(g)
	adapters[v1alpha1.ProtocolHTTP] = httpapi.New(g, uploadDirectory)
	models := llm.New(g, uploadDirectory)
	adapters[v1alpha1.ProtocolAnthropic], adapters[v1alpha1.ProtocolOpenAI] = models, models
	return adapters
}
