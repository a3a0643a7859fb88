package enforcer

import (
	"context"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Request is a call that an adapter has parsed.
type Request struct {
	Kind         policy.Kind
	Server, Name string
	// Arguments are the bytes that the agent sent. They may be nil or malformed.
	Arguments strictjson.Raw
	// PreviousRound is the earlier round of a multi-round-trip call. The request is authorized again, but if it
	// is identical it is not confirmed or counted again.
	PreviousRound *Call

	// hold is set for a call that has waited, or that is run by its hold's id.
	hold *holdReference
	// isHoldOnly asks for confirmation of the call, and never lets it run.
	isHoldOnly bool
}

// HoldID returns the id of the hold by which the call is run, or "".
func (r Request) HoldID() string {
	if r.hold == nil {
		return ""
	}
	return r.hold.id
}

// Authorizer decides whether calls run: it evaluates the policy, and then has the ledger admit them.
type Authorizer struct {
	ledger    ledgerapi.Ledger
	connector *Connector
	recorder  *recorder
	// An allowed call reports its result to results, or waits for it in pending.
	results *ResultPipeline
	pending *PendingCalls
}

// BeginCall authorizes, confirms, counts and records a call. Unless the call is denied, the adapter runs it and
// ends it with Finish, StreamResult, Fail, Reject or CancelUnsent.
func (a *Authorizer) BeginCall(ctx context.Context, c *Caller, request Request) (*Call, *Denial) {
	var calls [1]*Call
	if denials := a.beginCalls(ctx, c, []Request{request}, calls[:]); denials != nil {
		return nil, denials[0]
	}
	return calls[0], nil
}

// BeginCalls is BeginCall for a batch in which all calls run or none does. One return value is nil, and the
// other has an entry for each request.
func (a *Authorizer) BeginCalls(ctx context.Context, c *Caller, requests []Request) ([]*Call, []*Denial) {
	calls := make([]*Call, len(requests))
	if denials := a.beginCalls(ctx, c, requests, calls); denials != nil {
		return nil, denials
	}
	return calls, nil
}

// beginCalls sets each element of calls, and returns nil if all of them may run.
func (a *Authorizer) beginCalls(ctx context.Context, c *Caller, requests []Request, calls []*Call) (denials []*Denial) {
	for i, request := range requests {
		calls[i] = a.newCall(c, request)
		denial := a.decideCall(ctx, calls[i], request.PreviousRound)
		if denial == nil {
			// The credential is obtained before admission, so that a failure here consumes no quota or confirmation.
			denial = a.connector.connectCall(ctx, calls[i])
		}
		if denial != nil {
			if denials == nil {
				denials = make([]*Denial, len(requests))
			}
			denials[i] = denial
		}
	}
	if denials == nil {
		denials = a.admitCalls(ctx, calls)
	}
	if denials != nil {
		return a.recorder.recordDenials(calls, denials)
	}
	return nil
}

// Preview is what the policy decides on a call that it allows.
type Preview struct {
	// Arguments are the final arguments.
	Arguments strictjson.Raw
	Confirm   v1alpha1.Confirm
	// Why is zero if the call needs no confirmation.
	Why v1alpha1.HoldExplanation
}

// PreviewCall evaluates the policy for request. It reads no hold or limit, and changes and records nothing.
func (a *Authorizer) PreviewCall(ctx context.Context, c *Caller, request Request) (Preview, *Denial) {
	call := a.newCall(c, request)
	if denial := a.decideCall(ctx, call, nil); denial != nil {
		denial.Message = c.identity.masker.MaskString(denial.Message)
		return Preview{}, denial
	}
	return call.getPreview(), nil
}

func (call *Call) getPreview() Preview {
	preview := Preview{Arguments: call.Arguments, Confirm: v1alpha1.ConfirmNone}
	if call.decision.NeedsConfirmation() {
		preview.Confirm = call.decision.Confirm
		preview.Why = call.decision.ExplainHold(call.record.Labels)
	}
	return preview
}

// DenyCall records and returns a denial that the adapter decided on.
func (a *Authorizer) DenyCall(c *Caller, request Request, reason policy.Reason, message string) *Denial {
	return a.RecordDenial(c, request, denial.New(reason, message))
}

// RecordDenial records denial as the decision on request, and returns it.
func (a *Authorizer) RecordDenial(c *Caller, request Request, denial *Denial) *Denial {
	return a.recorder.recordRequestDenial(c, request, denial)
}

// DenyCalls records the denial of a batch. Each nil entry of denials is set to a denial that names the first
// denied request.
func (a *Authorizer) DenyCalls(c *Caller, requests []Request, denials []*Denial) []*Denial {
	calls := make([]*Call, len(requests))
	for i, request := range requests {
		calls[i] = a.newCall(c, request)
	}
	return a.recorder.recordDenials(calls, denials)
}

func (a *Authorizer) newCall(c *Caller, request Request) *Call {
	call := a.recorder.newCall(c, request)
	call.results = a.results
	call.pending = a.pending
	return call
}

// decideCall evaluates the policy for call, whose previousRound may be nil. It counts and records nothing.
func (a *Authorizer) decideCall(ctx context.Context, call, previousRound *Call) *Denial {
	c, request := call.caller, &call.request
	if c.denial != nil {
		return c.Denial()
	}
	arguments, decodeErr := strictjson.DecodeObject(request.Arguments)
	policyCall := policy.Call{Kind: request.Kind, Server: request.Server, Name: request.Name, Arguments: arguments}
	facts := c.identity.policyCaller
	facts.Now = call.record.Time
	if decodeErr == nil && c.state.policy.ReadsLabels(policyCall) {
		labels, err := a.ledger.Labels(ctx, c.Scope())
		if err != nil {
			return newUnavailableDenial("The call depends on the session's labels, "+
				"which cannot be read just now: %v.", err)
		}
		facts.Labels, call.record.Labels = labels, labels
	}
	decision := c.state.policy.Decide(&facts, policyCall)
	call.record.Action = string(decision.Action)
	call.record.Rule = decision.Rule
	if decodeErr != nil && decision.Reason != policy.ToolNotAllowed && decision.Reason != policy.Unauthenticated {
		return denial.Newf(policy.InvalidArguments, "The arguments cannot be read: %v.", decodeErr)
	}
	if !decision.Allowed || decodeErr != nil {
		return denial.New(decision.Reason, decision.Message)
	}

	call.decision = decision
	call.server = c.state.policy.Permission(decision.Permission).Server
	call.DecodedArguments = decision.Arguments
	call.Arguments = strictjson.Encode(decision.Arguments)
	call.record.Decision = audit.Allow
	call.record.Reason = string(decision.Reason)
	call.record.Message = c.identity.masker.MaskString(decision.Message)
	if request.Kind == policy.KindTool {
		call.setRecordArguments(call.Arguments, true, audit.MaxArgumentsBytes)
	} else {
		call.setRecordParams(arguments)
	}
	if previousRound != nil && request.hold == nil && call.isRepeatOf(previousRound) {
		call.record.Confirmation = previousRound.record.Confirmation
		call.record.ConfirmedBy = previousRound.record.ConfirmedBy
		call.state.set(callRepeated)
	}
	return nil
}

// isRepeatOf reports whether the count and the confirmation of earlier also cover call.
func (call *Call) isRepeatOf(earlier *Call) bool {
	confirmed := earlier.decision.Confirm == call.decision.Confirm || !call.decision.NeedsConfirmation()
	return confirmed && earlier.caller.Scope() == call.caller.Scope() &&
		earlier.getFingerprint() == call.getFingerprint()
}

// RunsInAgent reports whether the agent's own process runs the tools of a server with protocol.
func RunsInAgent(protocol v1alpha1.Protocol) bool {
	return protocol == v1alpha1.ProtocolLocal || protocol.IsLLM()
}
