package enforcer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

func (call *Call) getFingerprint() string {
	if call.fingerprint == "" {
		call.fingerprint = computeFingerprint(call.request, call.Arguments)
	}
	return call.fingerprint
}

// computeFingerprint returns a digest that is equal for identical calls.
func computeFingerprint(request Request, finalArguments []byte) string {
	hash := sha256.New()
	hash.Write(fmt.Appendf(nil, "%d %q %q ", request.Kind, request.Server, request.Name))
	hash.Write(finalArguments)
	return strictjson.FormatDigest(hash.Sum(nil))
}

func (call *Call) buildAdmission() ledgerapi.Admission {
	decision, hold := call.decision, call.request.hold
	if call.state.get() == callRepeated {
		decision.Confirm, decision.Counters = "", nil
	}
	// Confirmation was already requested, so it is required even if the policy has since become less strict.
	if hold != nil && policy.RankConfirmation(hold.confirm) > policy.RankConfirmation(decision.Confirm) {
		decision.Confirm = hold.confirm
	}
	admission := newAdmission(&decision, call.caller.Scope(), &call.record, call.getFingerprint)
	if decision.NeedsConfirmation() {
		admission.HoldTTL = call.getHoldSettings().TTL
		admission.HoldOnly = call.request.isHoldOnly
	}
	if hold != nil && hold.coversCall(call) {
		admission.Hold = hold.id
	}
	return admission
}

func (call *Call) getHoldSettings() policy.HoldSettings {
	return call.caller.state.policy.GetHoldSettings(&call.decision)
}

// NewAdmission returns the request that the ledger must admit before an allowed call runs.
func NewAdmission(
	request Request, decision policy.Decision, scope ledgerapi.Scope, record *audit.Record,
) ledgerapi.Admission {
	return newAdmission(&decision, scope, record, func() string {
		return computeFingerprint(request, strictjson.Encode(decision.Arguments))
	})
}

func newAdmission(
	decision *policy.Decision, scope ledgerapi.Scope, record *audit.Record, fingerprint func() string,
) ledgerapi.Admission {
	admission := ledgerapi.Admission{
		Record:      record,
		Scope:       scope,
		Acknowledge: decision.Action != v1alpha1.ActionRead,
		Counters:    decision.Counters,
		Labels:      decision.Labels,
	}
	if decision.NeedsConfirmation() {
		admission.Confirm = decision.Confirm
		admission.Fingerprint = fingerprint()
		admission.Why = decision.ExplainHold(record.Labels)
		admission.Description = decision.Description
	}
	return admission
}

// admitCalls has the ledger record allowed calls, and confirm, count and label those that need it. It returns
// nil if all calls may run.
func (a *Authorizer) admitCalls(ctx context.Context, calls []*Call) []*Denial {
	denials, err := a.requestAdmission(ctx, calls)
	if denials != nil {
		return denials
	}
	for i := 0; i < len(calls) && err == nil; i++ {
		err = a.recorder.recordAllowedCall(calls[i])
	}
	if err == nil {
		return nil
	}
	denials = make([]*Denial, len(calls))
	for i := range denials {
		denials[i] = newUnavailableDenial("The call was not run, because it cannot be recorded just now: %v. "+
			"Try again later.", err)
	}
	return denials
}

// requestAdmission returns the ledger's denials, or nil if it admitted all calls. After an error the
// ledger may still have admitted them, so each call keeps its refund.
func (a *Authorizer) requestAdmission(ctx context.Context, calls []*Call) ([]*Denial, error) {
	if err := a.recorder.checkCapacity(); err != nil {
		return nil, err
	}
	admissions := make([]ledgerapi.Admission, len(calls))
	for i, call := range calls {
		admissions[i] = call.buildAdmission()
	}
	decisions, err := a.ledger.Admit(ctx, admissions)
	if err == nil && len(decisions) != len(calls) {
		err = errors.New("the ledger did not return a decision for every call")
	}
	if err != nil {
		for i, call := range calls {
			call.refund = newRefund(&admissions[i], ledgerapi.AdmissionDecision{})
		}
		if ctx.Err() == nil {
			_ = reportAuditFailure(err)
		}
		return nil, err
	}
	if !slices.ContainsFunc(decisions, func(d ledgerapi.AdmissionDecision) bool { return d.Reason != "" }) {
		for i, call := range calls {
			admissions[i].ApplyDecision(decisions[i], &call.record)
			call.refund = newRefund(&admissions[i], decisions[i])
			call.state.set(callAdmitted)
		}
		return nil, nil
	}
	denials := make([]*Denial, len(calls))
	for i, call := range calls {
		if denials[i] = denial.FromAdmission(&admissions[i], decisions[i]); denials[i] != nil {
			admissions[i].ApplyDecision(decisions[i], &call.record)
			call.state.set(callDeniedByLedger)
			denials[i].CanElicit = isHeld(denials[i]) && denials[i].Confirm == v1alpha1.ConfirmUser &&
				call.getHoldSettings().Elicit
		}
	}
	return denials, nil
}

// newRefund returns the refund that reverses admission, or nil if admission consumes no count or approval. decision
// is zero if the ledger's response was lost.
func newRefund(admission *ledgerapi.Admission, decision ledgerapi.AdmissionDecision) *ledgerapi.Refund {
	if len(admission.Counters) == 0 && !admission.NeedsConfirmation() {
		return nil
	}
	return &ledgerapi.Refund{
		Call: admission.Record.Call, Counters: admission.Counters, CountedAt: decision.CountedAt,
		Hold: decision.Confirmation,
	}
}
