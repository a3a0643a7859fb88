package llm

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// callBatch decides the calls of one response together.
type callBatch struct {
	access *access
	calls  []*provider.Part
	// denials has an entry for each call.
	denials []*enforcer.Denial
	// holds has the tools that may not be held a second time, each with the denial of its hold.
	holds map[string]*enforcer.Denial
	// argumentsChanged is set if a call has other arguments than the model wrote.
	argumentsChanged bool
}

func newCallBatch(access *access, calls []*provider.Part) *callBatch {
	return &callBatch{access: access, calls: calls, denials: make([]*enforcer.Denial, len(calls))}
}

// authorizeCalls sets the final arguments of every call and returns true, or sets their denials.
func (b *callBatch) authorizeCalls(ctx context.Context, begin beginFunc) bool {
	if len(b.calls) == 0 {
		return true
	}
	// Generation can take minutes, during which a grant may have been revoked.
	b.access.caller = b.access.caller.Refresh()
	var (
		// indexes has the index in b.calls of each entry of requests and denials.
		indexes  []int
		requests []enforcer.Request
		denials  []*enforcer.Denial
		failed   bool
	)
	for i, call := range b.calls {
		target := b.access.resolveTarget(call.Tool)
		denial := b.precheckCall(call, target)
		// A delegated call is confirmed, counted and recorded where it runs.
		if target.delegated && denial == nil {
			continue
		}
		indexes = append(indexes, i)
		requests = append(requests, target.newRequest(call))
		denials = append(denials, denial)
		failed = failed || denial != nil
	}
	if len(requests) == 0 {
		return true
	}
	var admitted []*enforcer.Call
	if failed {
		denials = b.access.enforcer.Authorizer.DenyCalls(b.access.caller, requests, denials)
	} else if admitted, denials = begin(ctx, requests); admitted != nil {
		denials = b.cancelUnencodableCalls(indexes, admitted)
	}
	for i, denial := range denials {
		b.denials[indexes[i]] = denial
	}
	if denials != nil {
		return false
	}
	for i, call := range admitted {
		b.applyArguments(b.calls[indexes[i]], call.Arguments)
		call.StorePending(b.calls[indexes[i]].ID)
	}
	return true
}

// cancelUnencodableCalls cancels all admitted calls and returns their denials if one cannot carry
// an argument that policy filled in, and so would run without it.
func (b *callBatch) cancelUnencodableCalls(indexes []int, admitted []*enforcer.Call) (denials []*enforcer.Denial) {
	for i, index := range indexes {
		call := b.calls[index]
		for name := range admitted[i].DecodedArguments {
			if call.ArgumentNames == nil || slices.Contains(call.ArgumentNames, name) {
				continue
			}
			message := fmt.Sprintf(
				"The call of %q was not run, because a call of its kind cannot carry the argument %q.", call.Tool, name)
			for _, other := range admitted {
				denials = append(denials, other.CancelUnsent(policy.InvalidArguments, message))
			}
			return denials
		}
	}
	return nil
}

// applyArguments writes the checked arguments into call. If policy filled nothing in, the model's own encoding is
// kept, so that the agent's history matches what the provider has cached and signed.
func (b *callBatch) applyArguments(call *provider.Part, checked strictjson.Raw) {
	original := call.GetValidArguments()
	if decoded, err := strictjson.Decode(original); err == nil {
		if bytes.Contains(original, []byte("null")) {
			final, _ := strictjson.Decode(checked) // The enforcer has encoded it.
			restoreNulls(final, decoded)
			checked = strictjson.Encode(final)
		}
		if bytes.Equal(strictjson.Encode(decoded), checked) {
			call.SetArguments(original)
			return
		}
	}
	call.SetArguments(checked)
	b.argumentsChanged = true
}

// restoreNulls adds to final each null member of original that it lacks. The policy treats such a member as absent,
// and the parser of a strict tool requires it.
func restoreNulls(final, original any) {
	switch original := original.(type) {
	case map[string]any:
		members, _ := final.(map[string]any)
		for name, value := range original {
			if kept, found := members[name]; found {
				restoreNulls(kept, value)
			} else if value == nil && members != nil {
				members[name] = nil
			}
		}
	case []any:
		if items, _ := final.([]any); len(items) == len(original) {
			for i := range items {
				restoreNulls(items[i], original[i])
			}
		}
	}
}

// precheckCall denies a truncated call, which the enforcer cannot detect, and checks a delegated call, which is not
// passed to the enforcer. It gives a delegated call an unambiguous encoding of its arguments.
func (b *callBatch) precheckCall(call *provider.Part, target toolTarget) *enforcer.Denial {
	if call.Truncated {
		return &enforcer.Denial{
			Reason:  policy.InvalidArguments,
			Message: "The call was cut off before its arguments were complete, so it was not run.",
		}
	}
	if held := b.holds[call.Tool]; held != nil {
		return denial.Newf(policy.ConfirmationRequired,
			"An earlier call of this tool is waiting for the confirmation %s.", held.Confirmation)
	}
	if !target.delegated {
		return nil
	}
	if _, granted := b.access.FindOffer(call.Tool); !granted {
		return &enforcer.Denial{
			Reason:  policy.ToolNotAllowed,
			Message: fmt.Sprintf("The tool %q is not available to you.", provider.TruncateName(call.Tool)),
		}
	}
	arguments, err := strictjson.DecodeObject(call.Arguments)
	if err != nil {
		return &enforcer.Denial{
			Reason:  policy.InvalidArguments,
			Message: fmt.Sprintf("The arguments are not a valid JSON object: %v.", err),
		}
	}
	b.applyArguments(call, strictjson.Encode(arguments))
	return nil
}

// denyAborted records the calls of a response that cannot be completed.
func (b *callBatch) denyAborted() {
	b.denyAll("The model's response was aborted, so the call was not run.")
}

// denyInterrupted records the calls of a response whose stop reason releases none.
func (b *callBatch) denyInterrupted(stopReason string) {
	b.denyAll(fmt.Sprintf("The model's response ended with the stop reason %q, so none of its calls was run.",
		provider.TruncateName(stopReason)))
}

func (b *callBatch) denyAll(message string) {
	for i, call := range b.calls {
		request := b.access.resolveTarget(call.Tool).newRequest(call)
		b.denials[i] = b.access.enforcer.Authorizer.DenyCall(b.access.caller, request, policy.InvalidArguments, message)
	}
}

func (b *callBatch) listDenied() []provider.DeniedCall {
	denied := make([]provider.DeniedCall, len(b.calls))
	for i, call := range b.calls {
		denied[i] = provider.NewDeniedCall(call, b.denials[i])
	}
	return denied
}
