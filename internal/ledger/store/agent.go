package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// sessionTTL is how long a session's counters are retained after their last use.
	sessionTTL = 90 * 24 * time.Hour
	// labelTTL is how long a session's labels are retained after their last use. A session that resumes later has
	// no labels, and so is trusted again.
	labelTTL = 5 * 365 * 24 * time.Hour
	// maxLabelBytes bounds a session's labels, all of which are read for a call, and stored in its record.
	maxLabelBytes = 64 << 10
)

// Agent is the admission state of one agent: its counters, holds and session labels.
type Agent struct {
	backend backend
	answers *answerNotifier
	agent   policy.Agent
	tenant  Tenant
	// pod is empty for an agent in the ledger's own process.
	pod string
}

var _ ledgerapi.Ledger = (*Agent)(nil)

// WithPod returns a copy of a that attributes its records to pod.
func (a *Agent) WithPod(pod string) *Agent {
	agent := *a
	agent.pod = pod
	return &agent
}

// newRow returns the row of a record, which names this agent and its pod regardless of the record's fields.
func (a *Agent) newRow(record audit.Record) recordRow {
	record.Pod = a.pod
	record.Call = a.getRecordCallID(record.Call)
	return newRow(a.getRecordAgent(), record)
}

// Record implements ledgerapi.Ledger.
func (a *Agent) Record(record *audit.Record) error {
	return a.backend.commitRecords(a, syncNormal, slices.Values([]audit.Record{*record}))
}

// recordAdmissions commits the decision records of calls that need no admission state.
func (a *Agent) recordAdmissions(calls []ledgerapi.Admission) error {
	if err := validateRequest(ledgerapi.AdmitRequest{Calls: calls}); err != nil {
		return err
	}
	level := syncNormal
	if slices.ContainsFunc(calls, func(call ledgerapi.Admission) bool { return call.Acknowledge }) {
		level = syncFull
	}
	return a.backend.commitRecords(a, level, func(yield func(audit.Record) bool) {
		for _, call := range calls {
			if !yield(*call.Record) {
				return
			}
		}
	})
}

// Admit implements ledgerapi.Ledger.
func (a *Agent) Admit(ctx context.Context, calls []ledgerapi.Admission) ([]ledgerapi.AdmissionDecision, error) {
	if !slices.ContainsFunc(calls, ledgerapi.Admission.NeedsState) {
		if err := a.recordAdmissions(calls); err != nil {
			return nil, err
		}
		return make([]ledgerapi.AdmissionDecision, len(calls)), nil
	}
	for {
		response, err := a.DecideCalls(ctx, ledgerapi.AdmitRequest{Calls: calls})
		if err != nil {
			return nil, err
		}
		if !response.Undecided {
			return response.CompleteDecisions(calls), nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (a *Agent) computeSessionKey(scope ledgerapi.Scope) string {
	return computeDigest(a.agent.String(), scope.User, scope.Session)
}

// Labels implements ledgerapi.Ledger.
func (a *Agent) Labels(ctx context.Context, scope ledgerapi.Scope) (names []string, err error) {
	var ownNames []string
	needsRenewal := false
	err = a.backend.runStateTxn(ctx, a.tenant, accessRead, func(state stateTxn) error {
		var expires time.Time
		ownNames, expires = state.getLabels(a.computeSessionKey(scope))
		names = a.addExportedLabels(state, scope, ownNames)
		needsRenewal = len(ownNames) > 0 && expires.Sub(state.currentTime()) < labelTTL-24*time.Hour
		return nil
	})
	if err == nil && needsRenewal {
		// A session that is still in use must not lose its labels.
		err = a.AddLabels(ctx, scope, ownNames)
	}
	return names, err
}

// AddLabels implements ledgerapi.Ledger.
func (a *Agent) AddLabels(ctx context.Context, scope ledgerapi.Scope, labels []string) error {
	return a.backend.runStateTxn(ctx, a.tenant, accessWrite, func(state stateTxn) error {
		return a.mergeLabels(state, scope, labels)
	})
}

func (a *Agent) mergeLabels(state stateTxn, scope ledgerapi.Scope, labels []string) error {
	if len(labels) == 0 {
		return nil
	}
	if a.isGateway() {
		if err := mergeStoredLabels(state, a.computeExportKey(scope.Session), labels); err != nil {
			return err
		}
	}
	return mergeStoredLabels(state, a.computeSessionKey(scope), labels)
}

func mergeStoredLabels(state stateTxn, key string, labels []string) error {
	names, _ := state.getLabels(key)
	names = append(names, labels...)
	slices.Sort(names)
	names = slices.Compact(names)
	if measureLabelBytes(names) > maxLabelBytes {
		return fmt.Errorf("%w: a session's labels may take %d bytes", ErrMalformed, maxLabelBytes)
	}
	state.setLabels(key, names, state.currentTime().Add(labelTTL))
	return nil
}

func measureLabelBytes(names []string) (size int) {
	for _, name := range names {
		size += len(name) + len(`"",`)
	}
	return size
}
