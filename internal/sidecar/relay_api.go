package sidecar

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/sidecar/adapter/checkapi"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// relayAPIRequest passes a request under /v1 to the gateway if it is about a cluster server, or about a call or hold of
// the gateway. It reports whether it has responded. local serves the sidecar's own API.
func (s *Sidecar) relayAPIRequest(w http.ResponseWriter, r *http.Request, local http.Handler) bool {
	path := r.URL.Path
	hasGatewayID := strings.HasPrefix(path, "/v1/confirmations/"+gatewayapi.HoldIDPrefix) ||
		strings.HasPrefix(path, "/v1/calls/"+gatewayapi.CallIDPrefix)
	namesServer := path == "/v1/tools" || path == "/v1/check" || path == "/v1/confirmations"
	if s.config.Gateway == nil || !hasGatewayID && (!namesServer || !s.Enforcer.HasRelayedServers()) {
		return false
	}
	caller := s.Enforcer.IdentifyCaller(r.Context(), r.Header)
	body, cause := bufferBody(r, checkapi.MaxBodyBytes)
	switch {
	case cause != nil:
	case r.Method == http.MethodGet && path == "/v1/confirmations":
		s.serveAllHolds(w, r, caller, local)
	case hasGatewayID || caller.RelayedServer(readServerName(r, body)) != nil:
		cause = s.relayRequest(w, r, caller, body)
	default:
		return false
	}
	if cause != nil {
		s.Enforcer.Authorizer.RecordDenial(caller, enforcer.Request{Server: readServerName(r, body)}, cause).
			WriteProblem(w)
	}
	return true
}

// readServerName returns "" for a malformed request, which the sidecar's own API then denies.
func readServerName(r *http.Request, body []byte) string {
	if r.Method == http.MethodGet {
		return r.URL.Query().Get("server")
	}
	var call struct {
		Server string `json:"server"`
	}
	if json.Unmarshal(body, &call) != nil {
		return ""
	}
	return call.Server
}

// serveAllHolds responds with the holds of both the sidecar and the gateway. A user whose token only one of them
// accepts has no holds at the other.
func (s *Sidecar) serveAllHolds(w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, local http.Handler) {
	ownResponse, relayed := newBufferedResponse(), newBufferedResponse()
	local.ServeHTTP(ownResponse, r)
	if cause := s.relayRequest(relayed, r, caller, nil); cause != nil {
		cause.WriteProblem(relayed)
	}
	type holdList struct {
		Holds []jsontext.Value `json:"confirmations"`
	}
	var all holdList
	for _, response := range []*bufferedResponse{ownResponse, relayed} {
		if response.status == http.StatusUnauthorized && ownResponse.status != relayed.status {
			continue
		}
		var list holdList
		if response.status != http.StatusOK || json.Unmarshal(response.Bytes(), &list) != nil {
			maps.Copy(w.Header(), response.header)
			w.WriteHeader(response.status)
			_, _ = response.WriteTo(w)
			return
		}
		all.Holds = append(all.Holds, list.Holds...)
	}
	checkapi.WriteJSON(w, all)
}

// bufferedResponse is an http.ResponseWriter that keeps the response in memory.
type bufferedResponse struct {
	bytes.Buffer
	header http.Header
	status int
}

func newBufferedResponse() *bufferedResponse {
	return &bufferedResponse{header: http.Header{}, status: http.StatusOK}
}

func (b *bufferedResponse) Header() http.Header { return b.header }

func (b *bufferedResponse) WriteHeader(status int) { b.status = status }
