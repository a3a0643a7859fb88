// Package llm governs the tools that an agent offers to a model.
//
// It removes from a request the tools that the caller may not use, forwards text, buffers each tool call until it is
// complete, and has the enforcer authorize it. A denied call gets an error result here, and the request is retried.
// Each API's encoding of those steps is a provider.Provider in a subpackage.
package llm

import (
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/anthropic"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openaichat"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openairesponses"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxCacheEntries bounds each of the adapter's tables.
const maxCacheEntries = 4096

var services = map[v1alpha1.Protocol]*provider.Service{
	v1alpha1.ProtocolAnthropic: anthropic.Service,
	v1alpha1.ProtocolOpenAI:    openai.NewService(openaichat.Routes, openairesponses.Routes),
}

// Adapter serves the ToolServers whose protocol is a model API.
type Adapter struct {
	enforcer *enforcer.Enforcer
	threads  *threadTable
	results  *resultFilter
	// suspended stores the requests whose responses wait for confirmation.
	suspended *bodyStore
}

// New returns an adapter that keeps temporary files in directory, or in os.TempDir if that is empty.
func New(g *enforcer.Enforcer, directory string) *Adapter {
	return &Adapter{
		enforcer: g, threads: newThreadTable(), results: newResultFilter(), suspended: &bodyStore{directory: directory},
	}
}

// Serve implements enforcer.Adapter.
func (a *Adapter) Serve(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, requestPath string,
) {
	service := services[server.Spec.Protocol]
	operation := r.Method + " " + provider.TruncateName(requestPath)
	access := &access{enforcer: a.enforcer, caller: caller, server: server, operation: operation}
	request, client, err := a.acceptRequest(r, access, service, requestPath)
	switch {
	case err != nil:
	case request.route.Generates:
		output := newOutput(w, request)
		err = a.runTurn(r.Context(), access, client, request, output)
		if err != nil && output.sendError(service, convertError(err)) {
			return
		}
	case request.runsModel():
		err = relayModelRequest(w, r, access, client, request)
	default:
		err = relayRequest(w, r, client, request)
	}
	if err != nil {
		writeError(w, service, convertError(access.recordDenial(err)))
	}
}

// acceptRequest returns the request that may be sent for r, and the client that sends it.
func (a *Adapter) acceptRequest(
	r *http.Request, access *access, service *provider.Service, requestPath string,
) (*request, *client, error) {
	route, target, err := findRoute(r, service, requestPath, access)
	if err != nil {
		return nil, nil, err
	}
	if err := access.loadView(); err != nil {
		return nil, nil, err
	}
	request, err := readRequest(r, route, target)
	if err != nil {
		return nil, nil, err
	}
	client, err := newClient(r, target, access.server)
	if err != nil {
		return nil, nil, err
	}
	if err := client.connectUpstream(r.Context(), access, request); err != nil {
		return nil, nil, err
	}
	if err := request.applyPolicy(access, a.threads); err != nil {
		return nil, nil, err
	}
	if err := a.results.filterResults(r.Context(), access, request); err != nil {
		return nil, nil, err
	}
	request.diverged = a.threads.resumeThread(access, request)
	return request, client, nil
}
