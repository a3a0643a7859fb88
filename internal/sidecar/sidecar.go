// Package sidecar puts the enforcer and the adapters behind the agent's listener. A pod and `remit proxy`
// differ only in the Config that they give it.
package sidecar

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/httpx"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/sidecar/gatewayclient"
)

// drainTimeout is how long calls in flight may continue after shutdown begins.
const drainTimeout = 5 * time.Second

// adminHeapLimit sizes the budget of the admin listener, which then has about 200 connections.
const adminHeapLimit = 16 << 20

// Config has the dependencies and settings of a Sidecar.
type Config struct {
	Source feedapi.Source
	Ledger ledgerapi.Ledger
	// AuditFile, if set, gets every record too.
	AuditFile string
	// Log, if set, gets the decisions, without arguments.
	Log io.Writer
	// Session is the default for calls that specify no session.
	Session string
	// UploadDirectory stores the files of uploads while they are checked. The default is os.TempDir().
	UploadDirectory string
	// Gateway, if set, receives the requests for cluster servers.
	Gateway *gatewayclient.Client
	// WellKnown, if set, serves /.well-known/.
	WellKnown http.Handler
}

// Sidecar enforces one agent's policy.
type Sidecar struct {
	Enforcer *enforcer.Enforcer

	config Config
	budget *memory.Budget
	file   *audit.File
	log    *audit.Log
}

// New returns a sidecar, which Run starts.
func New(config Config) (*Sidecar, error) {
	s := &Sidecar{config: config, budget: memory.NewBudget(memory.DetectHeapLimit())}
	if config.AuditFile != "" {
		var err error
		if s.file, err = audit.OpenFile(config.AuditFile); err != nil {
			return nil, err
		}
	}
	if config.Log != nil {
		s.log = audit.NewLog()
	}
	s.Enforcer = enforcer.New(enforcer.Config{
		Source: config.Source, Ledger: config.Ledger, File: s.file, Log: s.log, Session: config.Session,
	})
	return s, nil
}

// Run serves the agent on listener, and health and metrics on admin if that is not nil, until ctx
// ends. When it returns, every call has been recorded.
func (s *Sidecar) Run(ctx context.Context, listener, admin net.Listener) error {
	if s.file != nil {
		defer s.file.Close()
	}
	// The policy source and the log run until the last call has ended.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := s.config.Source.Run(background, s.Enforcer.ApplySnapshot); background.Err() == nil {
			return err
		}
		return nil
	})
	if s.log != nil {
		group.Go(func() error {
			s.log.Run(background, s.config.Log)
			return nil
		})
	}
	if admin != nil {
		group.Go(func() error { return ServeAdmin(background, admin, s.newAdminMux()) })
	}
	context.AfterFunc(ctx, s.Enforcer.Close)
	group.Go(func() error {
		defer stopBackground()
		defer s.Enforcer.FlushRecords()
		defer s.Enforcer.Pending.CancelAll()
		return serveHTTP(ctx, listener, s.newHandler(), s.budget, drainTimeout)
	})
	return group.Wait()
}

// ServeAdmin serves health and metrics until ctx ends. Probes have a budget of their own, so that agents' connections
// cannot starve them.
func ServeAdmin(ctx context.Context, listener net.Listener, handler http.Handler) error {
	return serveHTTP(ctx, listener, handler, memory.NewBudget(adminHeapLimit), 0)
}

// serveHTTP serves requests until ctx ends, gives those in flight timeout to finish, and waits for their
// handlers.
func serveHTTP(
	ctx context.Context, listener net.Listener, handler http.Handler, budget *memory.Budget, timeout time.Duration,
) error {
	var connections sync.WaitGroup
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()
	server := &http.Server{
		Handler:     handler,
		BaseContext: func(net.Listener) context.Context { return requests },
		// ReadTimeout ends with the request's body, so it does not limit a response's stream.
		ReadTimeout:       time.Minute,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       15 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed, http.StateHijacked:
				connections.Done()
			}
		},
	}
	err := httpx.Serve(ctx, server, budget.WrapListener(httpx.NewWriteTimeoutListener(listener), server), timeout)
	cancelRequests()
	connections.Wait()
	return err
}
