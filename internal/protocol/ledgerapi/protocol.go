// Package ledgerapi holds the messages between a sidecar and the ledger.
package ledgerapi

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/policy"
)

// The sidecar's endpoints. Each takes an idempotent POST. The body of PathRecords is a sequence of FrameRecord,
// which the ledger commits before it responds.
const (
	PathShip    = "/v1/ship"
	PathRecords = "/v1/records"
	// PathAdmit has a new version whenever an older ledger would ignore a field of Admission that restricts a call.
	PathAdmit       = "/v3/admit"
	PathLabels      = "/v1/labels"
	PathAddLabels   = "/v1/labels/add"
	PathHolds       = "/v1/holds"
	PathGetHold     = "/v1/holds/get"
	PathWatchHolds  = "/v1/holds/watch"
	PathResolveHold = "/v1/holds/answer"
)

const (
	// MaxRequestBytes bounds a request's body.
	MaxRequestBytes = 16 << 20
	// MaxRecordBytes bounds a record as it is stored. Of a longer one in a shipment, only the start is kept.
	MaxRecordBytes = 4 << 20
	// LeaseDuration is how long a sidecar may use a lease, measured from before its request.
	LeaseDuration = 2 * time.Second
	// LeaseReleaseTimeout is how long after LeaseDuration a call at the limit waits for a lease to be released.
	LeaseReleaseTimeout = 8 * time.Second
	// HeartbeatInterval is how often an idle sidecar reports.
	HeartbeatInterval = time.Minute
)

// SpoolSource names a spool, and the process that writes to it now. Runs sort by when they began.
type SpoolSource struct {
	Spool string `json:"spool"`
	Run   string `json:"run"`
}

// Shipment is the first line of a PathShip request. The spool's frames follow it.
type Shipment struct {
	SpoolSource
	// First is the first frame's sequence number, and Written the total count of frames written to the spool.
	First   int64 `json:"first"`
	Written int64 `json:"written"`
	// Current is true if all frames of earlier runs have been sent, so their leases can be released.
	Current bool `json:"current,omitzero"`
	// Closed is true if the sidecar is stopping, and these frames are its last.
	Closed bool `json:"closed,omitzero"`
}

// AdmitRequest is the body of PathAdmit: a batch of calls to decide atomically.
type AdmitRequest struct {
	SpoolSource
	Calls []Admission `json:"calls"`
	// Leases are requested leases. The ledger grants them only if every counter is far below its limit.
	Leases []Lease `json:"leases,omitzero"`
}

// Lease lets a sidecar count calls against one counter locally.
type Lease struct {
	// ID is chosen by the sidecar, so that it can release the lease even if the response is lost.
	ID      string         `json:"id"`
	Counter policy.Counter `json:"counter"`
	Calls   int            `json:"calls"`
}

// AdmitResponse is the response to an AdmitRequest.
type AdmitResponse struct {
	// Undecided is true if the decision depends on unreleased leases. The sidecar retries after a short delay.
	Undecided bool                `json:"undecided,omitzero"`
	Decisions []AdmissionDecision `json:"rulings,omitzero"`
	// Replayed is true if the request was already processed, in which case its leases may have been granted.
	Replayed bool `json:"replayed,omitzero"`
	// Granted has the calls of each lease, by its id.
	Granted map[string]int `json:"granted,omitzero"`
	// Time is when the calls were counted and the leases granted. It is zero if nothing was spent.
	Time time.Time `json:"time,omitzero"`
}

// CompleteDecisions sets CountedAt in the decision of each of calls, and returns the decisions.
func (r AdmitResponse) CompleteDecisions(calls []Admission) []AdmissionDecision {
	if !r.Time.IsZero() {
		for i, call := range calls {
			r.Decisions[i].CountedAt = slices.Repeat([]time.Time{r.Time}, len(call.Counters))
		}
	}
	return r.Decisions
}

// SessionRequest is about a session's labels or holds.
type SessionRequest struct {
	Scope   Scope    `json:"scope"`
	Labels  []string `json:"labels,omitzero"`
	Hold    string   `json:"hold,omitzero"`
	Approve bool     `json:"approve,omitzero"`
	Reason  string   `json:"reason,omitzero"`
	// Attempt is an idempotency key, which is the same when a request is retried.
	Attempt string `json:"attempt,omitzero"`
}
