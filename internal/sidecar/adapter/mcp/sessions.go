package mcp

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

const (
	maxSessions       = 4096
	maxHiddenSessions = 16384
	// maxHandshakeBytes bounds the params of an initialize request that are kept.
	maxHandshakeBytes = 4096
	// ownIDPrefix starts each id that the sidecar generates.
	ownIDPrefix = "toolremit-"
)

var (
	sidecarInfo      = strictjson.Raw(`{"name":"toolremit","version":"1"}`)
	defaultHandshake = strictjson.Object{
		{Name: "protocolVersion", Value: strictjson.Quote(mcp.LegacyVersion)},
		{Name: "capabilities", Value: strictjson.Raw("{}")},
		{Name: "clientInfo", Value: sidecarInfo},
	}.Encode()
)

// generateID returns an id that neither a client nor a server can guess.
func generateID() string { return ownIDPrefix + rand.Text() }

// clientSession is a client's session in the legacy era. It is immutable.
//
// Users must not share a server's state, and many servers bind a session to the account that opened it. So for
// each other user, and for each credential that the server rejects, the sidecar repeats the client's handshake
// in a hidden session.
type clientSession struct {
	// user is the one who opened the session. It is empty for a client that connected without a user.
	user string
	// handshake has the params of the client's initialize request, with all its capabilities.
	handshake strictjson.Raw
	// primary is the session that the client's handshake opened. It is nil if the server did not receive that.
	primary *upstreamSession
}

// upstreamSession is a session at the server. It is immutable once it is stored.
type upstreamSession struct {
	// id is empty if the server has no sessions.
	id string
	// version is the revision that a hidden session negotiated.
	version string
	// permission and account identify the credential that opened the session.
	permission, account string
	isHidden            bool
}

func newUpstreamSession(upstream *enforcer.Upstream) *upstreamSession {
	return &upstreamSession{permission: upstream.Permission, account: upstream.CredentialKey()}
}

type sessionKey struct{ server, id string }

// hiddenSessionKey has no permission for the session that a user's requests try first.
type hiddenSessionKey struct {
	client           *clientSession
	user, permission string
}

// sessionSlot has the current hidden session of a hiddenSessionKey.
type sessionSlot struct {
	current atomic.Pointer[upstreamSession]
	// openLock is held while a session is opened, so that concurrent requests share it.
	openLock chan struct{}
}

// sessionStore keeps clients' sessions, and the hidden sessions behind them.
type sessionStore struct {
	clients *lru.Cache[sessionKey, *clientSession]
	hidden  *lru.Cache[hiddenSessionKey, *sessionSlot]
}

func newSessionStore() sessionStore {
	return sessionStore{
		clients: newLRUCache[sessionKey, *clientSession](maxSessions, nil),
		hidden:  newLRUCache[hiddenSessionKey, *sessionSlot](maxHiddenSessions, nil),
	}
}

// addClient stores the session that the initialize request opened, and returns its id. That is the id of primary,
// or else the sidecar's own, which is the key of a client's cookies, capabilities and cancellations.
func (s *sessionStore) addClient(access *serverAccess, request *clientRequest, primary *upstreamSession) string {
	id := generateID()
	if primary != nil && primary.id != "" {
		id = primary.id
	}
	params := slices.Clone(request.Members)
	if request.capabilities != nil {
		params.Set("capabilities", request.capabilities)
	}
	handshake := params.Encode()
	if len(handshake) > maxHandshakeBytes {
		// A client's icons can make it large, and a server needs none.
		params.Set("clientInfo", sidecarInfo)
		if handshake = params.Encode(); len(handshake) > maxHandshakeBytes {
			handshake = defaultHandshake
		}
	}
	session := &clientSession{user: access.user, handshake: handshake, primary: primary}
	s.clients.Add(sessionKey{access.server.Name, id}, session)
	return id
}

// lookupClient returns the session of request, or nil if it has none that the sidecar knows.
func (s *sessionStore) lookupClient(access *serverAccess, request *clientRequest) *clientSession {
	if request.session == "" {
		return nil
	}
	session, _ := s.clients.Get(sessionKey{access.server.Name, request.session})
	return session
}

// getOrCreateClient returns the session with id. An unknown one, as after a restart, belongs to its first user.
func (s *sessionStore) getOrCreateClient(access *serverAccess, id string, upstream *enforcer.Upstream) *clientSession {
	key := sessionKey{access.server.Name, id}
	if known, ok := s.clients.Get(key); ok {
		return known
	}
	adopted := &clientSession{user: access.user, handshake: defaultHandshake}
	if !strings.HasPrefix(id, ownIDPrefix) {
		adopted.primary = newUpstreamSession(upstream)
		adopted.primary.id = id
	}
	return getOrAddEntry(s.clients, key, adopted)
}

// lookupUpstream returns the server's session for key, or nil.
func (s *sessionStore) lookupUpstream(key hiddenSessionKey) *upstreamSession {
	if key.permission == "" && key.user == key.client.user && key.client.primary != nil {
		return key.client.primary
	}
	if slot, ok := s.hidden.Get(key); ok {
		return slot.current.Load()
	}
	return nil
}

// getOrOpenHiddenSession returns the hidden session for key. It calls open unless one other than expired exists.
func (s *sessionStore) getOrOpenHiddenSession(
	ctx context.Context, key hiddenSessionKey, expired *upstreamSession, open func() (*upstreamSession, error),
) (*upstreamSession, error) {
	slot := getOrAddEntry(s.hidden, key, &sessionSlot{openLock: make(chan struct{}, 1)})
	select {
	case slot.openLock <- struct{}{}:
		defer func() { <-slot.openLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if current := slot.current.Load(); current != nil && current != expired {
		return current, nil
	}
	opened, err := open()
	slot.current.Store(opened)
	return opened, err
}

// removeSessions removes and returns the hidden sessions of user in the client's session with key. For the user who
// opened that session, it removes that too, and the hidden sessions of all users.
func (s *sessionStore) removeSessions(key sessionKey, user string) map[hiddenSessionKey]*upstreamSession {
	client, ok := s.clients.Peek(key)
	if !ok {
		return nil
	}
	if user == client.user {
		s.clients.Remove(key)
	}
	removed := map[hiddenSessionKey]*upstreamSession{}
	for _, hiddenKey := range s.hidden.Keys() {
		if hiddenKey.client != client || user != client.user && user != hiddenKey.user {
			continue
		}
		if slot, ok := s.hidden.Peek(hiddenKey); ok && slot.current.Load() != nil {
			removed[hiddenKey] = slot.current.Load()
		}
		s.hidden.Remove(hiddenKey)
	}
	return removed
}
