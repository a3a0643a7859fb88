package mcp

import (
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// clientRequest is what a client sent.
type clientRequest struct {
	// Message is the body, as it will be forwarded. It is empty for DELETE, and for a GET that resumes no request.
	mcp.Message
	httpMethod string
	header     http.Header
	modern     bool
	// session is the Mcp-Session-Id, which only the legacy era has.
	session string
	// capabilities are the client's, before those that are not granted are removed. A legacy client declares them
	// only in its handshake.
	capabilities strictjson.Raw
	// hasMetaIdentity is true if header has values from _meta, which the client's other messages lack.
	hasMetaIdentity bool
	// isDetached is true if no client can answer the server's requests or open a new session.
	isDetached bool
}

func newClientRequest(httpMethod string, header http.Header) clientRequest {
	r := clientRequest{httpMethod: httpMethod, header: header, modern: mcp.IsModern(header)}
	if !r.modern {
		r.session = header.Get(mcp.HeaderSession)
	}
	return r
}

// isEstablished reports whether the client has been through a Streamable HTTP handshake. A GET without one is
// how a client of the deprecated transport begins.
func (r *clientRequest) isEstablished() bool {
	return r.session != "" || r.header[mcp.HeaderVersion] != nil || r.header[mcp.HeaderLastEvent] != nil
}

// isLongLived reports whether the request opens a stream that no response terminates.
func (r *clientRequest) isLongLived() bool {
	return r.Method == "subscriptions/listen" || r.httpMethod == http.MethodGet && !r.IsRequest()
}

// acceptsStream reports whether the response may be an event stream.
func (r *clientRequest) acceptsStream() bool {
	accept := strings.Join(r.header["Accept"], ",")
	return !r.isDetached && (accept == "" || strings.Contains(accept, sse.ContentType) || strings.Contains(accept, "*"))
}

// isRetryWithInput reports whether the request repeats a call with the input that the server asked for.
func (r *clientRequest) isRetryWithInput() bool {
	return r.Members.Get("requestState") != nil || r.Members.Get("inputResponses") != nil
}

// isTaskRequested reports whether a legacy client expects a task in place of a result.
func (r *clientRequest) isTaskRequested() bool {
	return !r.modern && !strictjson.IsAbsent(r.Members.Get("task"))
}

// buildEnforcerRequest returns the message as the enforcer records it.
func (r *clientRequest) buildEnforcerRequest(server string) enforcer.Request {
	request := enforcer.Request{Server: server, Name: r.Method, Arguments: r.Params}
	subject, _ := r.Subject()
	switch r.Method {
	case "tools/call":
		request.Name, request.Arguments = subject, r.Members.Get("arguments")
	case "prompts/get":
		request.Kind, request.Name, request.Arguments = policy.KindPrompt, subject, r.Members.Get("arguments")
	case "resources/read", "resources/subscribe":
		request.Kind, request.Name, request.Arguments = policy.KindResource, subject, nil
	}
	return request
}

// disableCaching marks a list as the caller's own, and as valid only until policy changes.
func (r *clientRequest) disableCaching(result *strictjson.Object) {
	if r.modern || result.Get("cacheScope") != nil {
		result.Set("cacheScope", strictjson.Raw(`"private"`))
		result.Set("ttlMs", strictjson.Raw("0"))
	}
}

func isNotification(method string) bool { return strings.HasPrefix(method, "notifications/") }

// parseObject returns the members of value, which must be valid JSON, or nil if it is not an object.
func parseObject(value strictjson.Raw) strictjson.Object {
	if value.Kind() != '{' {
		return nil
	}
	members, _ := strictjson.ParseObject(value)
	return members
}

var jsonTrue = strictjson.Raw("true")

func isTrue(value strictjson.Raw) bool { return value.Kind() == 't' }
