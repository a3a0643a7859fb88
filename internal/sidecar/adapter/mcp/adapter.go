// Package mcp serves the Model Context Protocol over Streamable HTTP, in both of its eras: legacy
// (sessions, up to 2025-11-25) and modern (stateless, from 2026-07-28).
//
// No bytes are forwarded verbatim: every message, in either direction, is parsed, authorized and encoded again.
// An exchange reads a clientRequest and writes its response. In between, an authorizer turns the request into a
// grant, and an upstreamCall sends it over a transport and passes the server's messages through a responseFilter.
// None of those four depends on the exchange.
package mcp

import (
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// Capacities of the LRU caches that keep state between requests.
const (
	maxServers        = 256
	maxTasks          = 4096
	maxSuspended      = 1024
	maxContinuedCalls = 4096
)

// maxKeyBytes bounds the ids of sessions, events and tasks, which are keys of those caches.
const maxKeyBytes = 2048

const deprecatedTransportMessage = "The deprecated HTTP+SSE transport is not supported. Use Streamable HTTP, " +
	"with /servers/NAME as the client's endpoint " +
	"and the server's own Streamable HTTP endpoint as the ToolServer's url."

// Adapter is the enforcer.Adapter of MCP servers.
type Adapter struct {
	enforcer         *enforcer.Enforcer
	definitionCaches *lru.Cache[serverKey, *definitionCache]
	sessions         sessionStore
	cookies          cookieStore
	responseRoutes   *lru.Cache[string, responseRoute]
	tasks            *lru.Cache[taskKey, *task]
	suspended        *lru.Cache[eventKey, *suspendedCall]
	// roundCounts maps the id of each call that waits for input to its number of requests so far.
	roundCounts *lru.Cache[string, int]
	prompts     *lru.Cache[string, *prompt]
	// heldSessions is keyed by the id of a hold.
	heldSessions *lru.Cache[string, heldSession]
	waiters      waiterRegistry
	inFlight     inFlightRegistry
	// requestIDPrefix is set only in a Replicated adapter.
	requestIDPrefix string
}

// New returns an Adapter, which cancels its suspended calls when g closes.
func New(g *enforcer.Enforcer) *Adapter {
	a := &Adapter{
		enforcer:         g,
		definitionCaches: newLRUCache[serverKey, *definitionCache](maxServers, nil),
		sessions:         newSessionStore(),
		cookies:          cookieStore{jars: newLRUCache[cookieKey, *mcp.CookieJar](maxCookieJars, nil)},
		responseRoutes:   newLRUCache[string, responseRoute](maxResponseRoutes, nil),
		tasks:            newLRUCache[taskKey, *task](maxTasks, nil),
		suspended:        newLRUCache(maxSuspended, cancelSuspendedCall),
		roundCounts:      newLRUCache[string, int](maxContinuedCalls, nil),
		prompts:          newLRUCache[string, *prompt](maxPrompts, nil),
		heldSessions:     newLRUCache[string, heldSession](maxHeldSessions, nil),
		waiters:          waiterRegistry{bySession: map[sessionKey][]*holdWaiter{}},
		inFlight:         newInFlightRegistry(),
	}
	go func() {
		<-g.Closing()
		a.suspended.Purge()
	}()
	return a
}

func newLRUCache[K comparable, V any](size int, removed func(K, V)) *lru.Cache[K, V] {
	table, _ := lru.NewWithEvict(size, removed) // It fails only for a size below one.
	return table
}

// getOrAddEntry returns the value of key in cache. If key is absent, it adds and returns created.
func getOrAddEntry[K comparable, V any](cache *lru.Cache[K, V], key K, created V) V {
	if known, ok, _ := cache.PeekOrAdd(key, created); ok {
		return known
	}
	return created
}

// Serve implements enforcer.Adapter.
func (a *Adapter) Serve(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, rest string,
) {
	x := &exchange{adapter: a, access: a.newServerAccess(caller, server), request: newClientRequest(r.Method, r.Header)}
	x.out.w = w
	defer x.out.close()
	x.serveRequest(r, rest)
}
