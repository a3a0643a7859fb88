package ledgerapi

import (
	"context"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// Ledger is the state that one agent's sidecars share. Any error makes the call Unavailable.
type Ledger interface {
	// Record stores a result or a denial without waiting for the ledger. Once it returns, the record survives
	// a crash of this process. It does not retain record.
	Record(record *audit.Record) error
	// Admit confirms, counts, labels and records calls that policy allows, in one transaction: all of them
	// run, or none does. It stores a decision record for each call that runs or is denied, as
	// Admission.ApplyDecision completes it. It does not modify calls.
	Admit(ctx context.Context, calls []Admission) ([]AdmissionDecision, error)
	// Refund reverses what Admit consumed for a call that was never sent. It must succeed at most once for a call.
	Refund(ctx context.Context, refund Refund) error
	// Charge counts the tokens of a call that has run, even past a limit. It must succeed at most once for a call.
	Charge(ctx context.Context, charge Charge) error
	// Labels returns the labels of a session, sorted.
	Labels(ctx context.Context, scope Scope) ([]string, error)
	// AddLabels adds labels to a session.
	AddLabels(ctx context.Context, scope Scope, labels []string) error
	// ListHolds lists the calls that wait for a user's confirmation. An empty Session means all of the user's.
	ListHolds(ctx context.Context, scope Scope) ([]Hold, error)
	// GetHold returns a hold of scope's user, of either kind and of any session, or ErrNoHold.
	GetHold(ctx context.Context, scope Scope, id string) (Hold, error)
	// ResolveHold approves or denies a User hold of scope's user, or returns ErrNoHold. reason must pass CheckReason.
	ResolveHold(ctx context.Context, scope Scope, id string, approve bool, reason string) error
	// WatchHolds returns those of request.IDs that are not pending holds of the agent.
	WatchHolds(ctx context.Context, request WatchRequest) ([]string, error)
}

// Scope is a session of a user of the agent.
type Scope struct {
	// User is opaque, and distinguishes users of the same name from different issuers.
	User    string `json:"user"`
	Session string `json:"session"`
}

// Admission is a call that policy allows and that the ledger has yet to admit.
type Admission struct {
	// Record is the call's decision record, with the decision allow. Record.Call is the idempotency key.
	Record *audit.Record `json:"record"`
	Scope  Scope         `json:"scope"`
	// Acknowledge is true if the record must be in the ledger before the call runs, even where the records of
	// other calls may wait in the spool.
	Acknowledge bool             `json:"acknowledge,omitzero"`
	Confirm     v1alpha1.Confirm `json:"confirm,omitzero"`
	// Fingerprint is a digest of the server, tool and final arguments. It is set with Confirm or Hold.
	Fingerprint string `json:"fingerprint,omitzero"`
	// Hold, if set, is the only hold that can confirm the call, and no hold is created. The call must have the hold's
	// scope and fingerprint, and either its Confirm or none.
	Hold string `json:"hold,omitzero"`
	// HoldOnly finds or creates the call's hold, but treats an approved one as pending, so the call never runs.
	// It replaces a denied User hold with a new one.
	HoldOnly bool `json:"holdOnly,omitzero"`
	// HoldTTL, Why and Description apply to a hold that the call creates. HoldTTL defaults to policy.DefaultHoldTTL.
	HoldTTL     time.Duration            `json:"holdTTL,omitzero"`
	Why         v1alpha1.HoldExplanation `json:"why,omitzero"`
	Description string                   `json:"description,omitzero"`

	Counters []policy.Counter `json:"counters,omitzero"`
	Labels   []string         `json:"labels,omitzero"`
}

// NeedsConfirmation reports whether the call needs an approved hold.
func (a Admission) NeedsConfirmation() bool {
	return a.Confirm != "" && a.Confirm != v1alpha1.ConfirmNone || a.Hold != "" || a.HoldOnly
}

// NeedsState reports whether the call is confirmed, counted or labelled, and not only recorded.
func (a Admission) NeedsState() bool {
	return a.NeedsConfirmation() || len(a.Counters) > 0 || len(a.Labels) > 0
}

// Refund identifies the counts and the approval that a call consumed.
type Refund struct {
	Call     string           `json:"call"`
	Counters []policy.Counter `json:"counters,omitzero"`
	// CountedAt is the AdmissionDecision's. If it is empty, the ledger reads the time and Hold from the call's
	// decision record, and refunds nothing unless that record says allow.
	CountedAt []time.Time `json:"countedAt,omitzero"`
	Hold      string      `json:"hold,omitzero"`
}

// Charge is the usage of one request to a model, and the counters of the limits that count it.
type Charge struct {
	Counters []policy.Counter `json:"counters"`
	Tokens   int              `json:"tokens"`
}
