package enforcer

import (
	"cmp"
	"context"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// ModelRequest is one request to a model provider that may be billed.
type ModelRequest struct {
	Server string
	// Models has the requested model, and then its fallbacks.
	Models []string
	// HostedTools are the catalog's tools that the provider may run. They are recorded in advance, because the tools
	// that ran are known only if the response arrives.
	HostedTools []string
	// BuiltinTools are part of the model, and are not in the catalog.
	BuiltinTools []string
	// IsBackground is set if generation continues after the request has ended, so its usage is never reported.
	IsBackground bool
}

// BeginModelCall checks the token limits of request and records it, with the most privileged action of its tools.
// Unless it is denied, the adapter sends it and ends the call with FinishModelCall.
func (a *Authorizer) BeginModelCall(ctx context.Context, c *Caller, request ModelRequest) (*Call, *Denial) {
	decision, denied := c.decideModel(request.Server, request.Models[0])
	for _, fallback := range request.Models[1:] {
		granted, fallbackDenial := c.decideModel(request.Server, fallback)
		denied = cmp.Or(denied, fallbackDenial)
		for _, counter := range granted.Counters {
			decision.Counters = policy.MergeCounter(decision.Counters, counter)
		}
	}
	for _, tool := range request.HostedTools {
		granted, toolDenial := decideUnconditionalGrant(c, request.Server, tool)
		denied = cmp.Or(denied, toolDenial)
		if decision.Action == v1alpha1.ActionRead || granted.Action == v1alpha1.ActionDelete {
			decision.Action = cmp.Or(granted.Action, decision.Action)
		}
	}
	if denied == nil && request.IsBackground && len(decision.Counters) > 0 {
		denied = denial.New(policy.ToolNotAllowed,
			"Background mode is not available under a limit on tokens, because its usage cannot be counted.")
	}
	tools := slices.Concat(request.HostedTools, request.BuiltinTools)
	return a.admitUnchecked(ctx, c, newModelRequest(request.Server, request.Models[0], tools), decision, denied)
}

// HasTokenLimit reports whether a limit counts the tokens of one of models.
func (c *Caller) HasTokenLimit(server string, models []string) bool {
	return slices.ContainsFunc(models, func(model string) bool {
		decision, _ := c.decideModel(server, model)
		return len(decision.Counters) > 0
	})
}

// newModelRequest returns a request whose arguments list tools. It has no arguments if there are no tools.
func newModelRequest(server, model string, tools []string) Request {
	request := Request{Kind: policy.KindModel, Server: server, Name: model}
	var names []any
	for _, tool := range tools {
		names = append(names, tool)
	}
	if names != nil {
		request.Arguments = strictjson.Encode(map[string]any{"tools": names})
	}
	return request
}

// ModelResult is how a ModelRequest ended.
type ModelResult struct {
	// Upstream is the one that the request was sent with, if it was sent.
	Upstream *Upstream
	// Usage is nil if the provider bills nothing.
	Usage      *audit.Usage
	StopReason string
	Err        error
}

// FinishModelCall counts the tokens of result against the call's limits, and records it. It must be called once.
func (call *Call) FinishModelCall(result ModelResult) {
	record := audit.Record{Outcome: audit.OutcomeOK}
	if result.Err != nil {
		record = newFailureRecord(classifyOutcome(result.Err), call.buildFailureDenial(result.Err))
	}
	record.NotSent = result.Upstream.sentCount.Load() == 0
	if !record.NotSent {
		record.Usage = result.Usage
		record.StopReason = call.caller.identity.sanitizeName(result.StopReason)
	}
	charge := ledgerapi.Charge{Counters: call.decision.Counters, Tokens: record.Usage.SumTokens()}
	if len(charge.Counters) > 0 && charge.Tokens > 0 {
		call.recorder.chargeTokens(charge)
	}
	call.recorder.recordResult(call, record)
}

// chargeTokens retries a failed charge in the background, since the model has already run.
func (r *recorder) chargeTokens(charge ledgerapi.Charge) {
	write := func() error { return r.ledger.Charge(context.Background(), charge) }
	if write() != nil {
		size := recordOverhead * int64(1+len(charge.Counters))
		r.ledgerQueue.enqueueEntry(retryEntry{write: write, size: size}, maxQueuedBytes)
	}
}
