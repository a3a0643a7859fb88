package sidecar

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/contentcoding"
	"toolremit.dev/toolremit/internal/shared/httpx"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/checkapi"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// readyTimeout is how long /readyz waits for the first snapshot. The kubelet probes once a second
// at most, and would otherwise delay the agent's start by a full second.
const readyTimeout = 3 * time.Second

func (s *Sidecar) newHandler() http.Handler {
	return s.newRouter(s.newAdminMux(), newAdapters(s.Enforcer, s.config.UploadDirectory))
}

// newRouter adds the agent's API to mux, and returns the handler of all the agent's requests.
func (s *Sidecar) newRouter(mux *http.ServeMux, adapters map[v1alpha1.Protocol]enforcer.Adapter) http.Handler {
	checkapi.Register(mux, s.Enforcer, adapters)
	if s.config.WellKnown != nil {
		mux.Handle("/.well-known/", s.config.WellKnown)
	}
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "This is the Toolremit sidecar. A ToolServer is at /servers/NAME.", http.StatusNotFound)
	})
	route := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cause := httpx.DescribeCrossOriginRequest(r); cause != "" {
			s.denyUnidentifiedRequest(w, r, denial.New(policy.Unauthenticated, cause).WithStatus(http.StatusForbidden))
			return
		}
		contentcoding.DecodeRequest(r)
		// These do not pass through the mux, which would clean their paths and redirect.
		if path, ok := strings.CutPrefix(r.URL.EscapedPath(), "/servers/"); ok {
			s.serveToolServer(w, r, adapters, path)
			return
		}
		if !s.relayAPIRequest(w, r, mux) {
			mux.ServeHTTP(w, r)
		}
	})
	return s.budget.WrapHandler(route, func(w http.ResponseWriter, r *http.Request, err error) {
		s.denyUnidentifiedRequest(w, r, denial.FromMemoryError(err))
	})
}

// denyUnidentifiedRequest records and writes the denial of a request whose identity headers must not be read.
func (s *Sidecar) denyUnidentifiedRequest(w http.ResponseWriter, r *http.Request, cause *denial.Denial) {
	caller := s.Enforcer.IdentifyCaller(r.Context(), nil)
	recorded := s.Enforcer.Authorizer.DenyCall(caller, enforcer.Request{}, cause.Reason, cause.Message)
	recorded.WithStatus(cause.Status()).WriteProblem(w)
}

func (s *Sidecar) serveToolServer(
	w http.ResponseWriter, r *http.Request, adapters map[v1alpha1.Protocol]enforcer.Adapter, path string,
) {
	name, _, _ := strings.Cut(path, "/")
	rest := path[len(name):]
	caller := s.Enforcer.IdentifyCaller(r.Context(), r.Header)
	server := caller.Server(name)
	if relayed := caller.RelayedServer(name); relayed != nil && s.config.Gateway != nil {
		if caller = s.relayServerRequest(w, r, caller, relayed); caller == nil {
			return
		}
		server = relayed
	}
	if server == nil && (rest == "" || rest == "/") {
		// An agent whose last permission was revoked must still get a denial that its MCP client can read.
		server = &policy.Server{Name: name, Spec: v1alpha1.ToolServerSpec{Protocol: v1alpha1.ProtocolMCP}}
	}
	if server != nil {
		if adapter := adapters[server.Spec.Protocol]; adapter != nil {
			adapter.Serve(w, r, caller, server, rest)
			return
		}
	}
	cause := denial.Newf(policy.ToolNotAllowed,
		"The tools of %.253q run in the agent's process. Ask POST /v1/check about each call.", name)
	if view, viewDenial := caller.View(name); viewDenial != nil {
		cause = viewDenial
	} else if view.Permission() == "" {
		cause.Reason, cause.Message = view.GetDenial()
	}
	arguments := strictjson.Encode(map[string]any{"method": r.Method, "path": rest})
	request := enforcer.Request{Server: name, Arguments: arguments}
	s.Enforcer.Authorizer.DenyCall(caller, request, cause.Reason, cause.Message).WriteProblem(w)
}

// Listen opens the agent's listener. Any client of it acts as the agent, so it must be on loopback.
func Listen(address string) (net.Listener, error) {
	if !httpx.IsLoopbackHost(address) {
		return nil, fmt.Errorf("cannot listen on %q: whoever reaches the proxy acts with the agent's credentials, "+
			"so give a loopback address, such as 127.0.0.1:7364", address)
	}
	return net.Listen("tcp", address)
}

func (s *Sidecar) newAdminMux() *http.ServeMux {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "toolremit_policy_stale",
		Help: "1 while the sidecar refuses everything, because it has no current policy.",
	}, func() float64 {
		if _, denial := s.Enforcer.Policy(); denial != nil {
			return 1
		}
		return 0
	}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", newMetricsHandler(prometheus.Gatherers{prometheus.DefaultGatherer, registry}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", s.handleReady)
	return mux
}

func (s *Sidecar) handleReady(w http.ResponseWriter, r *http.Request) {
	if changed := s.Enforcer.Changed(); !s.Enforcer.IsLoaded() {
		select {
		case <-changed:
		case <-time.After(readyTimeout):
		case <-r.Context().Done():
		}
	}
	if !s.Enforcer.IsLoaded() {
		http.Error(w, "no policy has arrived yet", http.StatusServiceUnavailable)
	}
}
