package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

const (
	// maxAnonymousConnections bounds the connections on which no token has been accepted yet.
	maxAnonymousConnections = 2048
	// maxConnectionsPerPod allows for a sidecar that restarts, or that connects several times at once.
	maxConnectionsPerPod = 8
)

// connectionTracker bounds the connections of each owner, which is a pod's UID or "" for anonymous ones. At the bound
// it closes the owner's oldest connection, so a client that keeps connections open cannot starve another.
type connectionTracker struct {
	mu      sync.Mutex
	owners  map[net.Conn]string
	byOwner map[string][]net.Conn
}

type connectionKey struct{}

func newConnectionTracker() *connectionTracker {
	return &connectionTracker{owners: map[net.Conn]string{}, byOwner: map[string][]net.Conn{}}
}

// registerConnection is an http.Server's ConnContext.
func (t *connectionTracker) registerConnection(ctx context.Context, conn net.Conn) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addConnection(conn, "", maxAnonymousConnections)
	return context.WithValue(ctx, connectionKey{}, conn)
}

// handleStateChange is an http.Server's ConnState.
func (t *connectionTracker) handleStateChange(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.removeConnection(conn)
	}
}

// setOwner assigns the connection of a request's ctx to the pod with uid, if it is anonymous.
func (t *connectionTracker) setOwner(ctx context.Context, uid string) {
	conn, _ := ctx.Value(connectionKey{}).(net.Conn)
	t.mu.Lock()
	defer t.mu.Unlock()
	if owner, isOpen := t.owners[conn]; isOpen && owner == "" {
		t.removeConnection(conn)
		t.addConnection(conn, uid, maxConnectionsPerPod)
	}
}

// clearConnectionOwner makes the connections of the pod with uid anonymous again.
func (t *connectionTracker) clearConnectionOwner(uid string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range slices.Clone(t.byOwner[uid]) {
		t.removeConnection(conn)
		t.addConnection(conn, "", maxAnonymousConnections)
	}
}

func (t *connectionTracker) countConnections(uid string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byOwner[uid])
}

func (t *connectionTracker) addConnection(conn net.Conn, owner string, limit int) {
	if open := t.byOwner[owner]; len(open) >= limit {
		oldest := open[0]
		t.removeConnection(oldest)
		// Closing the TLS connection would wait for the peer to read an alert.
		if secured, ok := oldest.(*tls.Conn); ok {
			oldest = secured.NetConn()
		}
		_ = oldest.Close()
	}
	t.owners[conn] = owner
	t.byOwner[owner] = append(t.byOwner[owner], conn)
}

func (t *connectionTracker) removeConnection(conn net.Conn) {
	owner := t.owners[conn]
	delete(t.owners, conn)
	t.byOwner[owner] = slices.DeleteFunc(t.byOwner[owner], func(other net.Conn) bool { return other == conn })
	if len(t.byOwner[owner]) == 0 {
		delete(t.byOwner, owner)
	}
}
