package mcp

import (
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// upstreamRequest is an HTTP request to send to the server.
type upstreamRequest struct {
	httpMethod string
	// message is nil for GET and DELETE.
	message *mcp.Message
	// header has the headers that belong to this request, and not to the session.
	header http.Header
	// isLongLived exempts the response from the server's timeout.
	isLongLived bool
}

// newSidecarRequest returns a request of the sidecar, with an id that no client's request can have.
func newSidecarRequest(method string, params strictjson.Raw) upstreamRequest {
	id := strictjson.Quote(generateID())
	return upstreamRequest{httpMethod: http.MethodPost, message: &mcp.Message{ID: id, Method: method, Params: params}}
}

// buildUpstreamRequest returns r as it is forwarded. It copies only the protocol's headers, because any other could
// change the server's behavior without being checked.
func (r *clientRequest) buildUpstreamRequest(granted *grant) upstreamRequest {
	out := upstreamRequest{httpMethod: r.httpMethod, isLongLived: r.isLongLived()}
	switch r.httpMethod {
	case http.MethodGet:
		out.header = http.Header{}
		copyHeader(out.header, r.header, mcp.HeaderLastEvent)
	case http.MethodPost:
		out.message = &r.Message
		if _, isNamed := r.Subject(); isNamed && r.header[mcp.HeaderName] != nil {
			out.header = http.Header{mcp.HeaderName: r.header[mcp.HeaderName]}
		}
	}
	if r.modern && r.Method == "tools/call" {
		// Unknown Mcp-Param headers are forwarded for the server to check, as the protocol requires.
		for name, values := range r.header {
			if strings.HasPrefix(name, mcp.HeaderParamPrefix) {
				out.header[name] = values
			}
		}
		for _, argument := range granted.argumentHeaders {
			argument.Set(out.header, granted.call.DecodedArguments)
		}
	}
	return out
}

func copyHeader(target, source http.Header, name string) {
	if values := source[name]; values != nil {
		target[name] = values
	}
}

// expectsResponse reports whether out opens a stream or is a JSON-RPC request. Only those can be sent again in
// another session.
func (out *upstreamRequest) expectsResponse() bool {
	return out.httpMethod == http.MethodGet || out.message != nil && out.message.IsRequest()
}
