// Package checkapi serves the sidecar's own API: checks for in-process tools, and users' confirmations.
package checkapi

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// MaxBodyBytes bounds the body of a request.
const MaxBodyBytes = 32 << 20

//go:embed openapi.yaml
var openAPIDocument []byte

// handler returns the body of a 200 response, or a denial.
type handler func(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial)

// api has the handlers of the routes under /v1.
type api struct {
	enforcer *enforcer.Enforcer
	adapters map[v1alpha1.Protocol]enforcer.Adapter
}

// Register adds the routes under /v1. Those of adapters that implement enforcer.Runner run held calls.
func Register(mux *http.ServeMux, g *enforcer.Enforcer, adapters map[v1alpha1.Protocol]enforcer.Adapter) {
	a := &api{enforcer: g, adapters: adapters}
	for pattern, handle := range map[string]handler{
		"GET /v1/tools":               listTools,
		"POST /v1/check":              a.checkCall,
		"POST /v1/calls/{id}/result":  a.reportResult,
		"GET /v1/confirmations":       a.listConfirmations,
		"POST /v1/confirmations":      a.requestConfirmation,
		"GET /v1/confirmations/{id}":  a.getConfirmation,
		"POST /v1/confirmations/{id}": a.resolveConfirmation,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			response, denial := handle(r, g.IdentifyCaller(r.Context(), r.Header))
			if denial != nil {
				denial.WriteProblem(w)
				return
			}
			WriteJSON(w, response)
		})
	}
	mux.HandleFunc("POST /v1/confirmations/{id}/run", a.runHeldCall)
	mux.HandleFunc("GET /v1/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPIDocument)
	})
}

// WriteJSON writes a successful response of the API.
func WriteJSON(w http.ResponseWriter, response any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	// Preserve the escape sequences that make the invisible characters of a held call visible.
	_ = json.MarshalWrite(w, response, jsontext.PreserveRawStrings(true))
}

// decodeRequest rejects unknown fields, so that a misspelled "arguments" is not checked as a call without any.
func decodeRequest(r *http.Request, target any, cost memory.Cost, options ...json.Options) *enforcer.Denial {
	body, denial := enforcer.ReadBodyWithCost(r, MaxBodyBytes, cost)
	if denial != nil {
		return denial
	}
	if err := json.Unmarshal(body, target, append(options, json.RejectUnknownMembers(true))...); err != nil {
		return newInvalidRequestDenial("The request cannot be read: %.300s.", err.Error())
	}
	return nil
}

func newInvalidRequestDenial(format string, args ...any) *enforcer.Denial {
	return denial.Newf(policy.InvalidArguments, format, args...)
}
