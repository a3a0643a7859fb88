package enforcer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Call is an allowed call whose decision has been recorded.
type Call struct {
	ID   string
	Tool string
	// Arguments are the final arguments that the policy checked, which the adapter must forward.
	Arguments strictjson.Raw
	// DecodedArguments is the decoded form of Arguments.
	DecodedArguments map[string]any
	// Upstream is nil for a tool that runs in the agent's process.
	Upstream *Upstream

	recorder *recorder
	results  *ResultPipeline
	pending  *PendingCalls

	caller      *Caller
	request     Request
	server      *policy.Server
	decision    policy.Decision
	upstream    Upstream
	record      audit.Record
	fingerprint string
	// state is shared with a pending copy, so that the call gets exactly one result record.
	state *sharedCallState
	// refund reverses the admission's counts and approval. It is nil if there are none, and in a pending copy.
	refund *ledgerapi.Refund
}

// callState is a lifecycle state of a call. A call that runs is callUndecided or callRepeated, then callAdmitted,
// callRunning and callEnded.
type callState int32

const (
	// callUndecided has no record anywhere.
	callUndecided callState = iota //nolint:unused // It is the zero value.
	// callRepeated is callUndecided for a call that was confirmed and counted in an earlier round.
	callRepeated
	// callDeniedByLedger has a record in the ledger only, which denies or holds it.
	callDeniedByLedger
	// callAdmitted has a record in the ledger only, which allows it.
	callAdmitted
	// callRunning has its decision record in every sink.
	callRunning
	// callEnded has its result record too.
	callEnded
)

// sharedCallState is a callState that several goroutines use.
type sharedCallState struct{ value atomic.Int32 }

func (s *sharedCallState) get() callState { return callState(s.value.Load()) }

func (s *sharedCallState) set(next callState) (previous callState) {
	return callState(s.value.Swap(int32(next)))
}

// Fail records that the call ended without a result, and returns the denial for the model. If no request of
// its Upstream can have reached the server, the call's counts and approval are refunded.
func (call *Call) Fail(err error) *Denial {
	denial := call.buildFailureDenial(err)
	denial.Call = call.ID
	if call.Upstream == nil || call.Upstream.sentCount.Load() > 0 {
		call.recorder.recordResult(call, newFailureRecord(classifyOutcome(err), denial))
		return denial
	}
	if !httpclient.IsNotSent(err) {
		denial.Message = fmt.Sprintf("The call was not run: %s.", call.Upstream.masker.MaskString(err.Error()))
	}
	call.recorder.recordUnsentCall(call, classifyOutcome(err), denial)
	return denial
}

// Reject records that the server rejected the call without running it, refunds the call, and returns denial.
func (call *Call) Reject(denial *Denial) *Denial {
	denial.Call = call.ID
	denial.Message = call.caller.identity.masker.MaskString(denial.Message)
	call.recorder.recordUnsentCall(call, audit.OutcomeError, denial)
	return denial
}

// CancelUnsent records that the adapter neither sent an allowed call nor returned it to the agent, and refunds the
// call.
func (call *Call) CancelUnsent(reason policy.Reason, message string) *Denial {
	denial := &Denial{Reason: reason, Message: call.caller.identity.masker.MaskString(message), Call: call.ID}
	call.recorder.recordUnsentCall(call, audit.OutcomeCancelled, denial)
	return denial
}

func (call *Call) buildFailureDenial(err error) *Denial {
	if call.Upstream != nil {
		return call.Upstream.DescribeFailure(err)
	}
	return newFailureDenial(call.server, call.caller.identity.masker, err)
}

func classifyOutcome(err error) string {
	if errors.Is(err, context.Canceled) {
		return audit.OutcomeCancelled
	}
	return audit.OutcomeError
}

// CallerCredential returns the secret of an in-process tool, or "" unless the Secret's owner allows the
// caller to receive it.
func (call *Call) CallerCredential() string {
	secret := call.caller.state.snapshot.Credentials[call.decision.Permission]
	if call.server.Spec.Protocol != v1alpha1.ProtocolLocal || !secret.ToCaller {
		return ""
	}
	return secret.Value
}
