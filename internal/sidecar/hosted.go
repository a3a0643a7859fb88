package sidecar

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// Hosted is the enforcer and the adapters of one pod, as the gateway runs them. It has no listener of its own.
type Hosted struct {
	http.Handler
	Enforcer *enforcer.Enforcer

	// retainers keep state between requests.
	retainers map[retainer]bool
}

type retainer interface{ EstimateRetainedBytes() int64 }

// NewHosted uses the Source, Ledger, Session and UploadDirectory of config. The caller runs the Source. sessionKey
// encrypts the agent's MCP sessions.
func NewHosted(config Config, budget *memory.Budget, sessionKey [32]byte) *Hosted {
	s := &Sidecar{config: config, budget: budget, Enforcer: enforcer.New(enforcer.Config{
		Source: config.Source, Ledger: config.Ledger, Session: config.Session, IsGateway: true,
	})}
	adapters := newAdapters(s.Enforcer, config.UploadDirectory)
	adapters[v1alpha1.ProtocolMCP] = mcp.NewReplicated(adapters[v1alpha1.ProtocolMCP].(*mcp.Adapter), sessionKey)
	hosted := &Hosted{
		Handler: s.newRouter(http.NewServeMux(), adapters), Enforcer: s.Enforcer,
		retainers: map[retainer]bool{s.Enforcer: true},
	}
	for _, adapter := range adapters {
		if r, ok := adapter.(retainer); ok {
			hosted.retainers[r] = true
		}
	}
	return hosted
}

// NewMetricsHandler serves the metrics of the process.
func NewMetricsHandler() http.Handler { return newMetricsHandler(prometheus.DefaultGatherer) }

// EstimateRetainedBytes returns about how much memory the pod's requests have left outside the memory budget.
func (h *Hosted) EstimateRetainedBytes() (size int64) {
	for r := range h.retainers {
		size += r.EstimateRetainedBytes()
	}
	return size
}
