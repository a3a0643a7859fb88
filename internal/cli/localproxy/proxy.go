// Package localproxy runs the sidecar from files, with no cluster.
package localproxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar"
)

// defaultSession is the session of calls that name none. It is constant, so that with a StateDir its
// counters persist across restarts.
const defaultSession = "local"

// Config selects the policy to enforce and the locations of records and state.
type Config struct {
	// Paths are manifests, and Stdin is read for the path "-".
	Paths []string
	Stdin io.Reader
	Agent policy.Agent
	// AuditFile, StateDir and Log are optional.
	AuditFile, StateDir string
	Log                 io.Writer
}

// Proxy is a sidecar with its own policy source and ledger.
type Proxy struct {
	*sidecar.Sidecar
	Ledger   *store.Store
	listener net.Listener
	stateDir string
}

// maxStateBytes bounds the counters, holds and session labels of a proxy that has no StateDir.
const maxStateBytes = 64 << 20

// New loads the manifests and opens the ledger, for a proxy that will serve on listener.
func New(ctx context.Context, config Config, listener net.Listener) (*Proxy, error) {
	source, err := newFileSource(config.Paths, config.Stdin, config.Agent, "http://"+listener.Addr().String())
	if err != nil {
		return nil, err
	}
	store, err := store.Open(ctx, store.Config{Dir: config.StateDir, MaxMemoryBytes: maxStateBytes})
	if err != nil {
		return nil, err
	}
	proxy, err := sidecar.New(sidecar.Config{
		Source:    source,
		Ledger:    store.ForAgent(config.Agent),
		AuditFile: config.AuditFile,
		Log:       config.Log,
		Session:   defaultSession,
		WellKnown: source,
	})
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &Proxy{Sidecar: proxy, Ledger: store, listener: listener, stateDir: config.StateDir}, nil
}

// Run serves until ctx ends, and closes the ledger.
func (p *Proxy) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var maintenance sync.WaitGroup
	maintenance.Go(func() { p.Ledger.Run(ctx) })
	if p.stateDir != "" {
		maintenance.Go(func() { writeHeartbeats(ctx, p.stateDir) })
	}
	err := p.Sidecar.Run(ctx, p.listener, nil)
	stop()
	maintenance.Wait()
	return errors.Join(err, p.Ledger.Close())
}
