package store

import (
	"context"
	"iter"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// stateTxn is the transaction interface that admission uses. Its methods return no error: the first error is
// stored, later calls are no-ops, and the transaction fails with that error.
type stateTxn interface {
	currentTime() time.Time

	// getCounterUsage returns what counter has spent and leased.
	getCounterUsage(counter string) counterUsage
	// findExpiryTime returns when at least cost of counter's count will have expired, or the zero time.
	findExpiryTime(counter string, cost int) time.Time
	// incrementCounter adds cost, which is positive, to counter for calls that ran at the time at.
	incrementCounter(counter string, window time.Duration, cost int, at time.Time)
	// decrementCounter removes the cost of one call that was counted at the time at, unless that call has expired.
	decrementCounter(counter string, window time.Duration, cost int, at time.Time)

	getLabels(session string) (names []string, expires time.Time)
	setLabels(session string, names []string, expires time.Time)

	// listHolds returns the unexpired holds that match, oldest first.
	listHolds(holdFilter) []*Hold
	// summarizePendingHolds returns the count, size and earliest expiry of the pending holds that match.
	summarizePendingHolds(holdFilter) pendingHoldSummary
	// listPendingHoldIDs returns the set of the agent's pending holds. It may omit those that are not in candidates.
	listPendingHoldIDs(agent string, candidates []string) map[string]bool
	saveHold(*Hold)
	// incrementAnswerCount increments the namespace's entry in listAnswerCounts.
	incrementAnswerCount(namespace string)
	// listAnswerCounts returns the number of answered or withdrawn holds by namespace.
	listAnswerCounts() map[string]int64

	// saveLeases stores the leases of request with the given calls, and reports whether the backend supports leases.
	saveLeases(agent *Agent, request ledgerapi.AdmitRequest, callsByLease map[string]int) bool

	// loadDecision returns the encoded decision record of call and the time at which it was stored, or nil.
	loadDecision(agent, call string) (line []byte, storedAt time.Time)
	appendRecords(agent *Agent, records iter.Seq[audit.Record]) error
}

// accessMode selects the operations that a transaction may perform.
type accessMode int

const (
	accessRead accessMode = iota
	// accessWrite is serialized with the namespace's other writes, and fails if the storage is full.
	accessWrite
	// accessWriteUnlimited is accessWrite for a change of existing state, which must succeed if the storage is full.
	accessWriteUnlimited
)

// backend is the storage of admission state: a database, or memory, which discards records.
type backend interface {
	runStateTxn(ctx context.Context, tenant Tenant, mode accessMode, work func(stateTxn) error) error
	// commitRecords appends records that come with no change of state.
	commitRecords(agent *Agent, level durability, records iter.Seq[audit.Record]) error
}
