package httpclient

import (
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// connectionPool has the idle direct connections to one host, with the most recently used last.
type connectionPool struct {
	mu   sync.Mutex
	idle []*directConnection
}

var pools, _ = lru.New[string, *connectionPool](256)

func getPool(host string) *connectionPool {
	p, ok := pools.Get(host)
	if !ok {
		p = new(connectionPool)
		pools.Add(host, p)
	}
	return p
}

// takeConnection removes and returns an idle connection that is open and has no unread data, or nil.
func (p *connectionPool) takeConnection() *directConnection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		c := p.idle[last]
		p.idle[last] = nil
		p.idle = p.idle[:last]
		if c.idleTimer.Stop() && isOpenAndIdle(c.TCPConn) {
			return c
		}
		_ = c.Close()
	}
	return nil
}

func (p *connectionPool) putConnection(c *directConnection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleConnections {
		_ = p.idle[0].Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if c.idleTimer == nil {
		c.idleTimer = time.AfterFunc(idleTimeout, func() { _ = c.Close() })
	} else {
		c.idleTimer.Reset(idleTimeout)
	}
	p.idle = append(p.idle, c)
}
