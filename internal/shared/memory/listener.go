package memory

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// idleTimeout is how long a connection may be idle while another waits to be accepted.
const idleTimeout = 2 * time.Second

// WrapListener bounds the connections that server has open. At the limit, further ones wait in the kernel's
// backlog, and idle ones are closed. It wraps server.ConnState.
func (b *Budget) WrapListener(inner net.Listener, server *http.Server) net.Listener {
	l := &listener{Listener: inner, budget: b}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	previous := server.ConnState
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if own, ok := c.(*conn); ok {
			own.recordState(state)
		}
		if previous != nil {
			previous(c, state)
		}
	}
	return l
}

type listener struct {
	net.Listener
	budget *Budget
	ctx    context.Context
	cancel context.CancelFunc
	open   sync.Map // of *conn
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for acquired := l.budget.connections.TryAcquire(connectionBytes); !acquired; {
		l.closeIdleConnections()
		ctx, cancel := context.WithTimeout(l.ctx, idleTimeout)
		acquired = l.budget.connections.Acquire(ctx, connectionBytes) == nil
		cancel()
		if !acquired && l.ctx.Err() != nil {
			_ = inner.Close()
			return nil, net.ErrClosed
		}
	}
	l.budget.addConnectionBytes(connectionBytes)
	c := &conn{Conn: inner, listener: l}
	l.open.Store(c, nil)
	return c, nil
}

func (l *listener) closeIdleConnections() {
	deadline := time.Now().Add(-idleTimeout).UnixNano()
	for key := range l.open.Range {
		c := key.(*conn)
		if idleSince := c.idleSince.Load(); idleSince != 0 && idleSince <= deadline {
			_ = c.Close()
		}
	}
}

func (l *listener) Close() error {
	l.cancel()
	return l.Listener.Close()
}

type conn struct {
	net.Conn
	listener *listener
	// idleSince is in Unix nanoseconds, and 0 unless the connection is between requests.
	idleSince atomic.Int64
}

func (c *conn) recordState(state http.ConnState) {
	var idleSince int64
	if state == http.StateIdle {
		idleSince = time.Now().UnixNano()
	}
	c.idleSince.Store(idleSince)
}

func (c *conn) Close() error {
	if _, open := c.listener.open.LoadAndDelete(c); open {
		defer c.listener.budget.releaseConnectionBytes(connectionBytes)
	}
	return c.Conn.Close()
}

// CloseWrite lets net/http deliver a response to a client that is still sending.
func (c *conn) CloseWrite() error {
	if closer, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return closer.CloseWrite()
	}
	return nil
}
