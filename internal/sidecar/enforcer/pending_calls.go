package enforcer

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// maxPendingCalls is how many calls may wait for their results. Beyond that, the oldest is cancelled.
const maxPendingCalls = 4096

// pendingCallKey includes the session, because an upstream may give the same id to calls of different sessions.
type pendingCallKey struct {
	scope       ledgerapi.Scope
	server, key string
}

func newPendingCallKey(scope ledgerapi.Scope, server, key string) pendingCallKey {
	if server == "" {
		scope.Session = "" // The key is a Call.ID, which is unique across sessions.
	}
	return pendingCallKey{scope: scope, server: server, key: boundKeyLength(key)}
}

// PendingCalls holds the calls whose results arrive in a later request.
type PendingCalls struct {
	recorder *recorder

	mu    sync.Mutex
	calls *simplelru.LRU[pendingCallKey, *Call]
}

func newPendingCalls(recorder *recorder) *PendingCalls {
	calls, _ := simplelru.NewLRU[pendingCallKey, *Call](maxPendingCalls, nil)
	return &PendingCalls{recorder: recorder, calls: calls}
}

// StorePending stores the call under key, for a later request of the same user and session that has its result.
func (call *Call) StorePending(key string) {
	call.pending.storeCall(newPendingCallKey(call.caller.Scope(), call.request.Server, key), call)
}

// StorePendingByID is StorePending for a request that will have the call's ID and no server.
func (call *Call) StorePendingByID() {
	call.pending.storeCall(newPendingCallKey(call.caller.Scope(), "", call.ID), call)
}

// storeCall stores a copy of call without the arguments, the request or the policy, any of which may be large.
func (p *PendingCalls) storeCall(key pendingCallKey, call *Call) {
	stored := &Call{
		ID:          call.ID,
		Tool:        call.Tool,
		recorder:    call.recorder,
		results:     call.results,
		pending:     p,
		server:      call.server,
		decision:    call.decision,
		fingerprint: call.getFingerprint(),
		state:       call.state,
		caller:      &Caller{identity: identity{scope: call.caller.Scope()}},
		request:     Request{Kind: call.request.Kind, Server: call.request.Server},
		record: audit.Record{
			Time:         call.record.Time,
			Tool:         call.record.Tool,
			Confirmation: call.record.Confirmation,
			ConfirmedBy:  call.record.ConfirmedBy,
		},
	}
	stored.decision.Arguments, stored.decision.Counters = nil, nil
	if evicted := p.putCall(key, stored); evicted != nil && evicted.ID != call.ID {
		p.cancelCall(evicted, "newer calls took its place")
	}
}

// putCall returns the call that it evicted, if any: the one with the same key, or else the oldest.
func (p *PendingCalls) putCall(key pendingCallKey, call *Call) (evicted *Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	evicted, exists := p.calls.Peek(key)
	if !exists && p.calls.Len() == maxPendingCalls {
		_, evicted, _ = p.calls.RemoveOldest()
	}
	p.calls.Add(key, call)
	return evicted
}

// ResumeCall removes and returns the pending call with this server and key, or nil. The call has no Arguments or
// Upstream. For a call that was stored by its ID, server is "".
func (p *PendingCalls) ResumeCall(c *Caller, server, key string) *Call {
	if c.denial != nil {
		return nil
	}
	pendingKey := newPendingCallKey(c.Scope(), server, key)
	p.mu.Lock()
	defer p.mu.Unlock()
	call, exists := p.calls.Peek(pendingKey)
	if !exists {
		return nil
	}
	p.calls.Remove(pendingKey)
	// The call stays in the session that made it.
	resumed := *c
	resumed.identity.scope = call.caller.Scope()
	call.caller = &resumed
	return call
}

// CancelAll records every pending call as cancelled. The sidecar calls it after its last response.
func (p *PendingCalls) CancelAll() {
	p.mu.Lock()
	calls := p.calls.Values()
	p.calls.Purge()
	p.mu.Unlock()
	for _, call := range calls {
		p.cancelCall(call, "the sidecar stopped")
	}
}

// cancelCall records that call got no result before event. It updates no metric, because the time that a call was
// pending is not its duration.
func (p *PendingCalls) cancelCall(call *Call, event string) {
	p.recorder.writeResultRecord(call, &audit.Record{
		Outcome: audit.OutcomeCancelled, Reason: string(policy.Unavailable),
		Message: "No result was reported before " + event + ". The call may or may not have taken effect.",
	})
}
