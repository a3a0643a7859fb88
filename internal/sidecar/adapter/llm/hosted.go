package llm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// hostedRecorder records the tools that the provider runs during one response.
type hostedRecorder struct {
	access   *access
	tools    *provider.ToolFilter
	model    string
	response *provider.Response
	// inferred has the tools that were recorded from usage counts or citations.
	inferred []string
}

// listOffers returns the tools that the request lets the provider run and that the model call's record lists.
func (h *hostedRecorder) listOffers() (cataloged, builtin []string) {
	runnable := slices.Sorted(maps.Keys(h.tools.Runnable))
	if slices.ContainsFunc(runnable, func(tool string) bool { return !h.tools.Unreported[tool] }) {
		cataloged = runnable
	}
	return cataloged, slices.DeleteFunc(slices.Sorted(maps.Keys(h.tools.Unreported)), h.isCataloged)
}

func (h *hostedRecorder) isCataloged(tool string) bool { return h.access.server.Tool(tool) != nil }

// recordOffers records a call of each cataloged tool whose use the response may omit. The caller must end the
// returned calls, also after an error.
func (h *hostedRecorder) recordOffers(ctx context.Context) (calls []*enforcer.Call, _ error) {
	for _, tool := range slices.Sorted(maps.Keys(h.tools.Unreported)) {
		if !h.isCataloged(tool) {
			continue
		}
		call, denial := h.beginUnreportedCall(ctx, tool)
		if denial != nil {
			return calls, newDenialError(denial)
		}
		calls = append(calls, call)
	}
	return calls, nil
}

// recordOfferOutcome records how the request ended, for one call of recordOffers.
func recordOfferOutcome(ctx context.Context, call *enforcer.Call, err error) {
	if err != nil {
		_ = call.Fail(cmp.Or(ctx.Err(), err))
		return
	}
	// With no result, there is nothing to withhold.
	_, _ = call.Finish(ctx, enforcer.Result{Outcome: audit.OutcomeOK})
}

// applyStep records a call before the response's other calls are authorized, since they may depend on the labels
// that it adds to the session.
func (h *hostedRecorder) applyStep(ctx context.Context, step provider.Step) error {
	switch {
	case step.Kind == provider.CallInferred:
		return h.recordInferredCall(ctx, step.Tool)
	case step.Kind != provider.PartAdded && step.Kind != provider.PartClosed || step.Part.Role != provider.RoleHosted:
		return nil
	case step.Part.Tool != "" && !h.tools.AllowHostedTool(step.Part.Tool):
		// A tool that the sidecar did not offer can come from history that the provider stores.
		return h.access.recordDenial(&provider.ToolDenial{Tool: step.Part.Tool, Message: fmt.Sprintf(
			"The provider used the tool %q, which this agent may not use, so its response was blocked.",
			provider.TruncateName(step.Part.Tool))})
	case step.Kind == provider.PartClosed:
		return h.recordCall(ctx, step.Part)
	}
	return nil
}

func (h *hostedRecorder) recordCall(ctx context.Context, p *provider.Part) error {
	// The tool has run, whether or not the agent is still connected.
	ctx = context.WithoutCancel(ctx)
	var call *enforcer.Call
	if p.Tool == "" {
		call = h.access.enforcer.Pending.ResumeCall(h.access.caller, h.access.server.Name, p.ID)
	} else {
		var denial *enforcer.Denial
		request := enforcer.Request{Server: h.access.server.Name, Name: p.Tool, Arguments: p.Arguments}
		if call, denial = h.access.enforcer.Authorizer.RecordHostedCall(ctx, h.access.caller, request); denial != nil {
			return newDenialError(denial)
		}
	}
	switch {
	case call == nil:
	case p.Result == nil:
		call.StorePending(p.ID)
	default:
		result := provider.ToolResult{Content: p.Result, Failed: p.Failed}
		if _, denial := call.Finish(ctx, convertResult(result)); denial != nil {
			return newDenialError(denial)
		}
	}
	return nil
}

// recordUnfinishedCalls records the calls that were still streaming when the response failed.
func (h *hostedRecorder) recordUnfinishedCalls(ctx context.Context) {
	for _, p := range h.response.Parts {
		if p.Role == provider.RoleHosted && !p.Closed && h.tools.AllowHostedTool(p.Tool) {
			_ = h.recordCall(ctx, p) // The turn has already failed.
		}
	}
}

// beginUnreportedCall records a call of tool whose arguments are unknown, and labels the session.
func (h *hostedRecorder) beginUnreportedCall(ctx context.Context, tool string) (*enforcer.Call, *enforcer.Denial) {
	server := h.access.server
	if !h.isCataloged(tool) {
		return h.access.enforcer.Authorizer.RecordBuiltinToolOffer(ctx, h.access.caller, server.Name, h.model, tool)
	}
	request := enforcer.Request{Server: server.Name, Name: tool}
	return h.access.enforcer.Authorizer.RecordHostedCall(ctx, h.access.caller, request)
}

// recordInferredCall records a call of tool that the response only implies, unless one is already recorded.
func (h *hostedRecorder) recordInferredCall(ctx context.Context, tool string) error {
	reported := slices.ContainsFunc(h.response.Parts, func(p *provider.Part) bool {
		return p.Role == provider.RoleHosted && (p.Tool == tool || p.ResultOf == tool)
	})
	if reported || h.tools.Unreported[tool] || slices.Contains(h.inferred, tool) {
		return nil
	}
	h.inferred = append(h.inferred, tool)
	// The tool has run, whether or not the agent is still connected.
	call, denial := h.beginUnreportedCall(context.WithoutCancel(ctx), tool)
	if denial != nil {
		return newDenialError(denial)
	}
	recordOfferOutcome(ctx, call, nil)
	return nil
}

// recordLostCalls records every offered provider-run tool if the response to a request on a stored conversation
// was lost with cause. The provider may still have run them and added their results to the conversation.
func (h *hostedRecorder) recordLostCalls(ctx context.Context, cause error) {
	if cause == nil {
		return
	}
	if err := convertError(cause); err.Header != nil && err.Status/100 == 4 {
		return // The provider rejected the request.
	}
	for _, tool := range slices.Sorted(maps.Keys(h.tools.Runnable)) {
		_ = h.recordInferredCall(ctx, tool) // The turn has already failed.
	}
}
