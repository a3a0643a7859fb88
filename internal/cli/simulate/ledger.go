package simulate

import (
	"context"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// Ledger stores the counters, holds and labels of simulated calls, in a real in-memory ledger.
type Ledger struct {
	*store.Store
	// Now is the ledger's clock, which only the caller advances.
	Now time.Time
}

// NewLedger returns an empty ledger.
func NewLedger(ctx context.Context, now time.Time) (l *Ledger, err error) {
	l = &Ledger{Now: now}
	l.Store, err = store.Open(ctx, store.Config{Now: func() time.Time { return l.Now }})
	return l, err
}

// NewScope returns the key of the holds and labels of user in session.
func NewScope(user policy.Claims, session string) ledgerapi.Scope {
	return ledgerapi.Scope{User: string(policy.AppendUserID(nil, user)), Session: session}
}

// Admit confirms, counts and labels a call that the policy of agent allows. The denial is nil if it runs.
func (l *Ledger) Admit(
	ctx context.Context, agent *Agent, scope ledgerapi.Scope, call policy.Call, decision policy.Decision,
) (*denial.Denial, error) {
	admission := newAdmission(scope, call, decision)
	admission.HoldTTL = agent.GetHoldSettings(&decision).TTL
	verdicts, err := l.ForAgent(agent.ID).Admit(ctx, []ledgerapi.Admission{admission})
	if err != nil {
		return nil, err
	}
	return denial.FromAdmission(&admission, verdicts[0]), nil
}

// AdmitRefundable is Admit that also returns the refund of the call's counts.
func (l *Ledger) AdmitRefundable(
	ctx context.Context, agent policy.Agent, scope ledgerapi.Scope, call policy.Call, decision policy.Decision,
) (*denial.Denial, ledgerapi.Refund, error) {
	admission := newAdmission(scope, call, decision)
	verdicts, err := l.ForAgent(agent).Admit(ctx, []ledgerapi.Admission{admission})
	if err != nil {
		return nil, ledgerapi.Refund{}, err
	}
	refund := ledgerapi.Refund{Counters: admission.Counters, CountedAt: verdicts[0].CountedAt}
	return denial.FromAdmission(&admission, verdicts[0]), refund, nil
}

func newAdmission(scope ledgerapi.Scope, call policy.Call, decision policy.Decision) ledgerapi.Admission {
	record := &audit.Record{
		Type:   audit.TypeDecision,
		Server: call.Server,
		Tool:   call.Tool(),
		Action: string(decision.Action),
	}
	if decision.NeedsConfirmation() {
		record.Arguments = strictjson.Encode(decision.Arguments)
	}
	request := enforcer.Request{Kind: call.Kind, Server: call.Server, Name: call.Name}
	return enforcer.NewAdmission(request, decision, scope, record)
}
