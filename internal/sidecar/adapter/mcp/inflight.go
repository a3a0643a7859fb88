package mcp

import (
	"context"
	"net/http"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
)

const maxUnanswered = 16 << 10

var (
	errIDInUse = &abortError{policy.InvalidArguments,
		"The request was not sent, because another with its id is still unanswered in this session. " +
			"Give each request a new id."}
	errCancelled = &abortError{policy.Unavailable, "The client cancelled the request."}
)

// requestKey names a request in a legacy session.
type requestKey struct{ server, session, id string }

// inFlightRequest counts the requests in progress with one requestKey. A conforming client has only one.
type inFlightRequest struct {
	count int
	// filtered is true if the result is redacted, inspected or filtered. Servers route a response by its id, so
	// a second request with the same id could receive that result unfiltered.
	filtered bool
	// header identifies user, whose request uses the credential of permission.
	header           http.Header
	user, permission string
	cancel           context.CancelCauseFunc
}

type inFlightRegistry struct {
	mu     sync.Mutex
	active map[requestKey]inFlightRequest
	// unanswered holds the filtered requests that the server may still be processing.
	unanswered *lru.Cache[requestKey, struct{}]
}

func newInFlightRegistry() inFlightRegistry {
	return inFlightRegistry{
		active: map[requestKey]inFlightRequest{}, unanswered: newLRUCache[requestKey, struct{}](maxUnanswered, nil),
	}
}

func (r *inFlightRegistry) lookupRequest(key requestKey) (inFlightRequest, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request, ok := r.active[key]
	return request, ok
}

// addRequest marks request as in flight. It returns false if key is in use, unless the request is resumed.
func (r *inFlightRegistry) addRequest(key requestKey, request inFlightRequest, isResumed bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	other := r.active[key]
	request.count, request.filtered = other.count+1, request.filtered || other.filtered
	if !isResumed && (other.count > 0 && request.filtered || r.unanswered.Contains(key)) {
		return false
	}
	r.active[key] = request
	return true
}

// removeRequest reverses addRequest. The key of a filtered request stays in use unless hasResponded is true.
func (r *inFlightRegistry) removeRequest(key requestKey, hasResponded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.active[key]
	entry.count--
	if entry.count > 0 {
		r.active[key] = entry
	} else {
		delete(r.active, key)
	}
	if entry.filtered && hasResponded {
		r.unanswered.Remove(key)
	} else if entry.filtered {
		r.unanswered.Add(key, struct{}{})
	}
}

func (c *upstreamCall) buildRequestKey() requestKey {
	return requestKey{c.access.server.Name, c.request.session, mcp.ComputeIDKey(c.request.ID)}
}

// registerRequest marks the request as in flight. It returns false if the request's id is in use.
func (c *upstreamCall) registerRequest() bool {
	c.isRegistered = c.adapter.inFlight.addRequest(c.buildRequestKey(), inFlightRequest{
		filtered: c.grant.isFiltered() || c.request.Method == "resources/read",
		header:   c.request.header, user: c.access.user, permission: c.grant.upstream.Permission,
		cancel: c.cancel,
	}, c.request.httpMethod == http.MethodGet)
	return c.isRegistered
}

// unregisterRequest reverses registerRequest, at most once. It must precede the response to the client, which may
// then reuse the id.
func (c *upstreamCall) unregisterRequest(hasResponded bool) {
	if c.isRegistered {
		c.isRegistered = false
		c.adapter.inFlight.removeRequest(c.buildRequestKey(), hasResponded)
	}
}
