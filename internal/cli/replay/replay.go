// Package replay finds the past calls that another policy would decide differently.
package replay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	maxGroups = 10_000
	// maxHolds is far above the holds that can be open at one point of a trail.
	maxHolds = 100_000
	// maxClockSkew tolerates records that are out of order because calls overlap or pods' clocks differ.
	maxClockSkew = time.Minute
)

// Change is a call whose verdict would differ.
type Change struct {
	Kind
	Call      string         `json:"call"`
	Time      string         `json:"time"`
	User      string         `json:"user,omitempty"`
	Arguments strictjson.Raw `json:"arguments,omitempty"`
	// Message is the text that the model would receive.
	Message string `json:"message,omitempty"`
}

// Kind has the fields by which changes are grouped.
type Kind struct {
	Agent  string `json:"agent"`
	Server string `json:"server"`
	Tool   string `json:"tool"`
	// Before and After are allow, hold or deny.
	Before string `json:"before"`
	After  string `json:"after"`
	// Reason is the reason of the denial, if Before or After is deny.
	Reason policy.Reason `json:"reason,omitempty"`
}

// Group counts the changes of one kind.
type Group struct {
	Kind
	Calls int `json:"calls"`
	// Example is the id of the group's first call.
	Example string `json:"example"`
}

// Summary is the outcome of a replay.
type Summary struct {
	Replayed int `json:"replayed"`
	// Wider and Narrower count the calls whose verdict would be less strict, and stricter.
	Wider    int `json:"wider"`
	Narrower int `json:"narrower"`
	// Skipped counts records with an incomplete call, or with a denial that did not come from the policy.
	Skipped int `json:"skipped"`
	// Undetermined counts the calls that a limit denied on a count from before the first record.
	// They are not in Replayed.
	Undetermined int `json:"undetermined"`
	// PartialCounts counts the calls that a limit allows although its window begins before the first record.
	PartialCounts int `json:"partialCounts"`
	// Groups are sorted by descending Calls.
	Groups []Group `json:"groups"`
}

// Replay decides records one at a time, oldest first.
type Replay struct {
	policies *simulate.Policies
	// ledgers have a clock for each agent, so that one agent's records may follow another's.
	// Agents with a limit per Namespace share the ledger whose key has no ServiceAccount.
	ledgers map[policy.Agent]*simulate.Ledger
	// startTimes has the time of each agent's first record.
	startTimes map[policy.Agent]time.Time
	// counted has the ids of the holds whose call has been counted.
	counted *simplelru.LRU[string, countedCall]
	// refundable has the counted calls whose results have not been read, by their ids.
	refundable *simplelru.LRU[string, countedCall]
	groups     map[Kind]*Group
	summary    Summary
}

// New returns a replay against the policies.
func New(policies *simulate.Policies) *Replay {
	counted, _ := simplelru.NewLRU[string, countedCall](maxHolds, nil) // It fails only for a size below one.
	refundable, _ := simplelru.NewLRU[string, countedCall](maxRefundable, nil)
	return &Replay{
		policies: policies, ledgers: map[policy.Agent]*simulate.Ledger{}, startTimes: map[policy.Agent]time.Time{},
		counted: counted, refundable: refundable, groups: map[Kind]*Group{},
	}
}

// Add decides a decision record's call again, and returns the change or nil.
func (r *Replay) Add(ctx context.Context, record *audit.Record) (*Change, error) {
	before := getRecordedVerdict(record)
	recorded, isComplete := r.policies.ParseRecord(record)
	if before == "" || !isComplete {
		r.summary.Skipped++
		return nil, nil
	}
	if _, known := r.startTimes[recorded.Agent]; !known {
		r.startTimes[recorded.Agent] = record.Time
	}
	decision, err := r.decideCall(ctx, recorded)
	if r.isUndetermined(recorded, decision.Counters) {
		r.summary.Undetermined++
		return nil, cmp.Or(err, r.refundCall(ctx, record.Call))
	}
	if len(r.findPartialCounters(recorded, decision.Counters)) > 0 {
		r.summary.PartialCounts++
	}
	r.summary.Replayed++
	after := simulate.GetVerdict(&decision)
	if err != nil || after == before {
		return nil, err
	}
	change := &Change{
		Agent: record.Agent, Server: record.Server, Tool: record.Tool, Before: before, After: after,
		Call: record.Call, Time: record.Time.UTC().Format(time.RFC3339), User: record.User, Arguments: record.Arguments,
	}
	if after == audit.Deny {
		change.Reason = decision.Reason
		change.Message = decision.Message
	} else if before == audit.Deny {
		change.Reason = policy.Reason(record.Reason)
	}
	r.countChange(change)
	return change, nil
}

// isUndetermined reports whether one of counters denied the recorded call on a count from before the first record.
func (r *Replay) isUndetermined(recorded simulate.RecordedCall, counters []policy.Counter) bool {
	return slices.ContainsFunc(r.findPartialCounters(recorded, counters), func(counter policy.Counter) bool {
		return wasDeniedByLimit(recorded.Record, counter)
	})
}

// findPartialCounters returns the counters whose window begins before the first record of the call's agent.
// A limit for the life of a session is among them, as a record does not say when its session began.
func (r *Replay) findPartialCounters(recorded simulate.RecordedCall, counters []policy.Counter) []policy.Counter {
	trailDuration := recorded.Record.Time.Sub(r.startTimes[recorded.Agent])
	return slices.DeleteFunc(slices.Clone(counters), func(c policy.Counter) bool {
		return c.Window != 0 && c.Window <= trailDuration
	})
}

// getRecordedVerdict returns the verdict of the policy that was in force, or "" if the policy did not decide the call.
func getRecordedVerdict(record *audit.Record) string {
	switch reason, cause := policy.Reason(record.Reason), getCause(record); {
	case record.Decision == audit.Hold, reason == policy.ConfirmationDenied,
		record.Decision == audit.Allow && record.Confirmation != "":
		return audit.Hold
	case record.Decision == audit.Allow:
		return audit.Allow
	case record.Decision != audit.Deny, reason == policy.ToolChanged, reason == policy.Unavailable,
		cause == audit.CauseTooManyHolds, cause == audit.CauseBatch:
		return ""
	}
	return audit.Deny
}

func (r *Replay) decideCall(ctx context.Context, recorded simulate.RecordedCall) (policy.Decision, error) {
	agent := r.policies.GetAgentAt(recorded.Agent, recorded.Record.Time)
	record := recorded.Record
	caller := recorded.NewCaller(agent)
	if agent.ReadsLabels(recorded.Call) {
		ledger, err := r.advanceLedger(ctx, recorded.Agent, record.Time)
		if err != nil {
			return policy.Decision{}, err
		}
		added, err := ledger.ForAgent(recorded.Agent).Labels(ctx, simulate.NewScope(recorded.User(), record.Session))
		if err != nil {
			return policy.Decision{}, err
		}
		// The record has the labels from before the trail began, and those that inspection added.
		caller.Labels = slices.Compact(slices.Sorted(slices.Values(append(added, record.Labels...))))
	}
	decision := agent.Decide(caller, recorded.Call)
	if len(decision.Counters)+len(decision.Labels) == 0 || !wouldRun(record, &decision) {
		return decision, nil
	}
	return r.admitCall(ctx, recorded, decision)
}

// wouldRun treats a call that now needs confirmation as confirmed if it ran, or if only a limit denied it.
func wouldRun(record *audit.Record, decision *policy.Decision) bool {
	return simulate.GetVerdict(decision) == audit.Allow || record.Decision == audit.Allow ||
		policy.Reason(record.Reason) == policy.RateLimited
}

// admitCall counts and labels an allowed call, and returns a denial if it exceeds a limit.
func (r *Replay) admitCall(
	ctx context.Context, recorded simulate.RecordedCall, decision policy.Decision,
) (policy.Decision, error) {
	record := recorded.Record
	// A held call and its repeats are one call.
	if held, found := r.counted.Peek(record.Confirmation); found && record.Confirmation != "" {
		r.refundable.Add(record.Call, held)
		return decision, nil
	}
	ledger, err := r.advanceLedger(ctx, recorded.Agent, record.Time)
	if err != nil {
		return decision, err
	}
	confirmed := decision
	confirmed.Confirm = v1alpha1.ConfirmNone
	if r.isUndetermined(recorded, decision.Counters) {
		// Add refunds the counts of such a call, but labels cannot be removed.
		confirmed.Labels = nil
	}
	scope := simulate.NewScope(recorded.User(), record.Session)
	denial, refund, err := ledger.AdmitRefundable(ctx, recorded.Agent, scope, recorded.Call, confirmed)
	if denial != nil {
		return policy.Decision{Reason: denial.Reason, Message: denial.Message}, err
	}
	call := countedCall{ledger: ledger.ForAgent(recorded.Agent), refund: refund, confirmation: record.Confirmation}
	if record.Decision == audit.Hold {
		r.counted.Add(record.Confirmation, call)
	} else {
		r.refundable.Add(record.Call, call)
	}
	return decision, err
}

// advanceLedger returns the ledger of agent, with its clock advanced to now.
func (r *Replay) advanceLedger(
	ctx context.Context, agent policy.Agent, now time.Time,
) (ledger *simulate.Ledger, err error) {
	key := agent
	if r.ledgers[agent] == nil && hasNamespaceLimit(r.policies.GetAgentAt(agent, now)) {
		key.ServiceAccount = ""
	}
	ledger = r.ledgers[key]
	switch {
	case ledger == nil:
		ledger, err = simulate.NewLedger(ctx, now)
	case now.After(ledger.Now):
		ledger.Now = now
	case ledger.Now.Sub(now) > maxClockSkew:
		err = fmt.Errorf("this call of %s is %s older than an earlier line's; limits and labels need the records "+
			"oldest first, as 'remit audit' prints them",
			agent, ledger.Now.Sub(now).Round(time.Second))
	}
	r.ledgers[key], r.ledgers[agent] = ledger, ledger
	return ledger, err
}

func hasNamespaceLimit(agent *simulate.Agent) bool {
	return slices.ContainsFunc(agent.ListLimits(), func(l policy.AppliedLimit) bool {
		return l.Per == v1alpha1.PerNamespace
	})
}

func (r *Replay) countChange(change *Change) {
	byStrictness := []string{audit.Allow, audit.Hold, audit.Deny}
	if slices.Index(byStrictness, change.After) < slices.Index(byStrictness, change.Before) {
		r.summary.Wider++
	} else {
		r.summary.Narrower++
	}
	kind := change.Kind
	if r.groups[kind] == nil && len(r.groups) >= maxGroups {
		kind = Kind{Agent: "(others)", Before: kind.Before, After: kind.After}
	}
	if r.groups[kind] == nil {
		r.groups[kind] = &Group{Kind: kind, Example: change.Call}
	}
	r.groups[kind].Calls++
}

// Summary returns the outcome so far.
func (r *Replay) Summary() Summary {
	summary := r.summary
	summary.Groups = []Group{}
	for group := range maps.Values(r.groups) {
		summary.Groups = append(summary.Groups, *group)
	}
	slices.SortFunc(summary.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Server, b.Server),
			cmp.Compare(a.Tool, b.Tool), cmp.Compare(a.Before, b.Before), cmp.Compare(a.After, b.After),
			cmp.Compare(a.Reason, b.Reason))
	})
	return summary
}
