package store

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// checkOrCreateHold returns the decision that follows from the hold of call. Unless call names a hold, it creates a
// pending one if there is none.
func (b *admission) checkOrCreateHold(call ledgerapi.Admission) ledgerapi.AdmissionDecision {
	if call.Hold != "" {
		return b.checkNamedHold(call)
	}
	key := b.computeCallKey(call, call.Confirm)
	byState := map[HoldState]*Hold{}
	for _, hold := range b.state.listHolds(holdFilter{agent: b.agent.String(), callKey: key, onlyActive: true}) {
		if !b.isSpentByBatch(hold) {
			byState[hold.State] = hold
		}
	}
	if denied := byState[Denied]; denied != nil && call.HoldOnly && call.Confirm == v1alpha1.ConfirmUser {
		// The application, and not the model, asks its user again.
		denied.State = Withdrawn
		b.state.saveHold(denied)
		delete(byState, Denied)
	}
	hold := cmp.Or(byState[Denied], byState[Approved], byState[Pending])
	if hold == nil {
		hold = b.newHold(call, key)
		if denial := b.checkHoldLimits(hold, call.Scope); denial.Reason != "" {
			return denial
		}
		// The arguments are stored in escaped form, so that the size limits apply to what is listed.
		hold.Arguments = strictjson.Raw(formatDisplayJSON(hold.Arguments))
		b.state.saveHold(hold)
	}
	return b.applyHold(call, hold)
}

func (b *admission) checkNamedHold(call ledgerapi.Admission) ledgerapi.AdmissionDecision {
	hold := findHold(b.state, holdFilter{id: call.Hold, agent: b.agent.String()})
	// A call that no longer needs confirmation still spends the hold, so that it runs once.
	needsNone := call.Confirm == "" || call.Confirm == v1alpha1.ConfirmNone
	switch {
	case hold == nil || hold.State == Withdrawn || hold.callKey != b.computeCallKey(call, hold.Confirm) ||
		!needsNone && call.Confirm != hold.Confirm:
		return ledgerapi.AdmissionDecision{Reason: policy.ConfirmationDenied, Cause: audit.CauseHoldInvalid}
	case hold.State == Spent || b.isSpentByBatch(hold):
		return ledgerapi.AdmissionDecision{
			Reason: policy.ConfirmationDenied, Cause: audit.CauseHoldSpent, Confirmation: hold.ID,
		}
	}
	return b.applyHold(call, hold)
}

// computeCallKey includes kind, so that a user's approval is not valid once the policy requires an approver's.
func (b *admission) computeCallKey(call ledgerapi.Admission, kind v1alpha1.Confirm) string {
	return computeDigest(b.computeSessionKey(call.Scope), string(kind), call.Fingerprint)
}

func (b *admission) isSpentByBatch(hold *Hold) bool {
	return slices.ContainsFunc(b.approvedHolds, func(approved *Hold) bool { return approved.ID == hold.ID })
}

// applyHold returns the decision on call, whose hold is pending, approved or denied.
func (b *admission) applyHold(call ledgerapi.Admission, hold *Hold) ledgerapi.AdmissionDecision {
	decision := ledgerapi.AdmissionDecision{
		Confirmation: hold.ID, ConfirmedBy: hold.DecidedBy, AnswerReason: hold.Reason,
	}
	switch {
	case hold.State == Denied:
		decision.Reason = policy.ConfirmationDenied
	case hold.State == Approved && !call.HoldOnly:
		b.approvedHolds = append(b.approvedHolds, hold)
	default:
		return ledgerapi.AdmissionDecision{Reason: policy.ConfirmationRequired, Confirmation: hold.ID}
	}
	return decision
}

func (b *admission) newHold(call ledgerapi.Admission, key string) *Hold {
	record := call.Record
	arguments := record.Arguments
	if len(arguments) == 0 {
		arguments = strictjson.Raw("{}")
	}
	now := b.state.currentTime().UTC()
	return &Hold{
		ID: b.getHoldIDPrefix() + strings.ToLower(rand.Text()[:16]), State: Pending, Confirm: call.Confirm,
		Why: formatDisplayExplanation(call.Why), Description: formatDisplayText(call.Description, 2048),
		Agent: b.agent, NamespaceUID: b.tenant.UID, User: record.User, Session: call.Scope.Session,
		Server: record.Server, Tool: record.Tool, Kind: record.Kind, Action: record.Action, Arguments: arguments,
		Call: record.Call, Created: now, callKey: key, userKey: b.computeUserKey(call.Scope),
		// A ToolApproval keeps whole seconds.
		Expires: now.Add(cmp.Or(call.HoldTTL, policy.DefaultHoldTTL)).Truncate(time.Second),
	}
}

func (b *admission) checkHoldLimits(hold *Hold, scope ledgerapi.Scope) ledgerapi.AdmissionDecision {
	if !hold.isDisplayable() {
		return ledgerapi.AdmissionDecision{Reason: policy.ConfirmationDenied, Cause: audit.CauseTooLargeToHold}
	}
	filter := holdFilter{agent: b.agent.String(), kind: hold.Confirm}
	pending := b.state.summarizePendingHolds(filter)
	hasCapacity := pending.count < MaxPendingHolds && pending.bytes < maxHeldBytes
	if hasCapacity && scope.User != "" {
		filter.userKey = hold.userKey
		pending = b.state.summarizePendingHolds(filter)
		hasCapacity = pending.count < MaxHoldsPerUser && pending.bytes < maxHeldBytes/4
	}
	if hasCapacity {
		return ledgerapi.AdmissionDecision{}
	}
	return ledgerapi.AdmissionDecision{
		Reason: policy.RateLimited, Cause: audit.CauseTooManyHolds, Limit: audit.Limit{Calls: pending.count},
		RetryAfter: pending.firstExpiry.Sub(b.state.currentTime()),
	}
}
