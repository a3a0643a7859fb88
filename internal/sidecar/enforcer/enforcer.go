// Package enforcer implements the steps that every call takes: identify, authorize, confirm, count, record,
// attach the credential, send, and record the result. Protocol adapters only translate to and from it, and
// have no other way to obtain a credential or reach an upstream.
package enforcer

import (
	"context"
	"net/http"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer/internal/credential"
	"toolremit.dev/toolremit/internal/sidecar/holdwait"
)

// Denial is the reason that a call does not run.
type Denial = denial.Denial

func newUnavailableDenial(format string, args ...any) *Denial {
	return denial.Newf(policy.Unavailable, format, args...)
}

// Adapter serves one protocol. rest is the escaped path after /servers/NAME.
type Adapter interface {
	Serve(w http.ResponseWriter, r *http.Request, caller *Caller, server *policy.Server, rest string)
}

// Runner is an Adapter that can run a held call from its stored arguments. RunHeldCall passes request unchanged to
// BeginCallAndWait, and responds as the call would have. r is the application's request to run it.
type Runner interface {
	RunHeldCall(w http.ResponseWriter, r *http.Request, caller *Caller, server *policy.Server, request Request)
}

// Config holds the dependencies of an Enforcer.
type Config struct {
	Source feedapi.Source
	Ledger ledgerapi.Ledger
	// File and Log, if set, receive records in addition to Ledger.
	File *audit.File
	Log  *audit.Log
	// Session is the default for requests without a session header.
	Session string
	// IsGateway is true if the requests come from a sidecar, and not from the agent itself.
	IsGateway bool
	// Now defaults to time.Now.
	Now func() time.Time
}

// Enforcer connects the components that enforce the policy on the calls of one agent.
type Enforcer struct {
	Authorizer    *Authorizer
	Connector     *Connector
	Results       *ResultPipeline
	Pending       *PendingCalls
	Confirmations *Confirmations
	Uncataloged   *UncatalogedTools

	policies   *policyStore
	identifier *identifier
	recorder   *recorder
	closing    chan struct{}
	closeOnce  sync.Once
}

// New returns an Enforcer that denies every call until ApplySnapshot is called.
func New(config Config) *Enforcer {
	if config.Now == nil {
		config.Now = time.Now
	}
	g := &Enforcer{policies: newPolicyStore(config.Source, config.Now), closing: make(chan struct{})}
	g.identifier = &identifier{policies: g.policies, defaultSession: config.Session, now: config.Now}
	g.identifier.isGateway = config.IsGateway
	g.recorder = newRecorder(config, func() string { return g.policies.getCurrent().agent })
	credentials := credential.NewStore(config.Source.IssueUserToken)
	g.Connector = &Connector{credentials: credentials, recorder: g.recorder, now: config.Now}
	g.Results = newResultPipeline(config.Ledger)
	g.Uncataloged = &UncatalogedTools{recorder: g.recorder, source: config.Source, recorded: map[feedapi.Tool]bool{}}
	g.Pending = newPendingCalls(g.recorder)
	g.Authorizer = &Authorizer{
		ledger: config.Ledger, connector: g.Connector, recorder: g.recorder, results: g.Results, pending: g.Pending,
	}
	g.Confirmations = &Confirmations{
		ledger: config.Ledger, authorizer: g.Authorizer, waiter: holdwait.New(config.Ledger),
		capacity: newWaitCapacity(memory.DetectHeapLimit()), closing: g.closing,
	}
	return g
}

// ApplySnapshot activates snapshot. It must not be called concurrently.
func (g *Enforcer) ApplySnapshot(snapshot *feedapi.Snapshot) { g.policies.applySnapshot(snapshot) }

// IdentifyCaller reads the user and the session of a request from header.
func (g *Enforcer) IdentifyCaller(ctx context.Context, header http.Header) *Caller {
	return g.identifier.identifyCaller(ctx, header)
}

// IsLoaded reports whether a snapshot has been applied.
func (g *Enforcer) IsLoaded() bool { return g.policies.getCurrent().agent != "" }

// Policy returns the active policy, or a denial if it is missing or stale.
func (g *Enforcer) Policy() (*policy.Policy, *Denial) {
	current := g.policies.getCurrent()
	if denial := g.policies.checkAvailable(current); denial != nil {
		return nil, denial
	}
	return current.policy, nil
}

// Egress returns the allowed destinations and the reserved addresses of the egress lock, both from one snapshot.
func (g *Enforcer) Egress() (open []policy.Destination, reserved []string, denial *Denial) {
	current := g.policies.getCurrent()
	return current.policy.Egress(), current.snapshot.Reserved, g.policies.checkAvailable(current)
}

// RecordEgressDenial records a connection or a DNS lookup that the egress lock denied.
func (g *Enforcer) RecordEgressDenial(address, message string) {
	request := Request{Name: "egress", Arguments: strictjson.Encode(map[string]any{"address": address})}
	_ = g.Authorizer.DenyCall(g.IdentifyCaller(context.Background(), nil), request, policy.ResourceNotAllowed, message)
}

// ReportChangedTools reports to the manager which pinned tools of server currently differ from their digest.
func (g *Enforcer) ReportChangedTools(server string, tools []string) {
	g.policies.source.ReportChangedTools(server, tools)
}

// Changed returns a channel that is closed when the policy next changes.
func (g *Enforcer) Changed() <-chan struct{} { return g.policies.getCurrent().replaced }

// Closing returns a channel that is closed when the sidecar begins to stop, so that idle streams can end.
func (g *Enforcer) Closing() <-chan struct{} { return g.closing }

// Close closes the channel that Closing returns. Calls are still served.
func (g *Enforcer) Close() { g.closeOnce.Do(func() { close(g.closing) }) }

// FlushRecords retries the queued records one last time. The sidecar calls it after its last call has ended.
func (g *Enforcer) FlushRecords() {
	for _, queue := range g.recorder.queues {
		queue.flushAndClose()
	}
}
