package llm

import (
	"bytes"
	"context"
	"errors"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/content"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// resultFilter redacts and inspects the tool results in requests. The agent sends the original results again with
// each request, so the output must be deterministic.
type resultFilter struct {
	// uninspected maps each result that was withheld because the classifier failed to the reason. It stays withheld
	// after the classifier has recovered, since the model's later thinking is signed over a history without it.
	uninspected *lru.Cache[cacheKey, string]
}

func newResultFilter() *resultFilter {
	// lru.New fails only for a size that is not positive.
	uninspected, _ := lru.New[cacheKey, string](maxCacheEntries)
	return &resultFilter{uninspected: uninspected}
}

// filterResults filters every result of request and, if the model will read them, completes the records of pending
// calls.
func (f *resultFilter) filterResults(ctx context.Context, access *access, request *request) error {
	if len(request.Results) == 0 {
		return nil
	}
	if err := chargeResults(ctx, access, request.Results); err != nil {
		return err
	}
	// Iterate from the latest result, because some providers reuse an id in a later turn.
	for _, result := range slices.Backward(request.Results) {
		var call *enforcer.Call
		if request.route.Generates && !result.Partial {
			call = access.enforcer.Pending.ResumeCall(access.caller, access.server.Name, result.ID)
		}
		if call != nil && result.Tool != "" && result.Tool != call.Tool {
			// Another conversation has a call with this id, and its tool has other redactions.
			call.StorePending(result.ID)
			call = nil
		}
		if call != nil {
			result.Tool = call.Tool
		}
		if err := f.filterResult(ctx, access, result, call, request.tools.Removed); err != nil {
			return err
		}
	}
	return nil
}

// chargeResults charges the memory budget for redacting or inspecting results: a copy of each, and working space
// for the largest.
func chargeResults(ctx context.Context, access *access, results []provider.ToolResult) error {
	if access.server.Spec.Inspect == nil && access.view.GetRedactor("") == nil {
		return nil
	}
	var sum, largest int
	for _, result := range results {
		data := result.Content.Bytes()
		// The request's own charge covers two of the copies.
		sum += len(data)
		largest = max(largest, memory.FilterCost.Estimate(data)-2*len(data))
	}
	if err := memory.FromContext(ctx).Add(ctx, memory.Decoded, sum+largest); err != nil {
		return denial.FromMemoryError(err)
	}
	return nil
}

// filterResult depends only on the request and the current policy, so a restarted sidecar or another pod gives the
// same result. call is nil unless result completes it.
func (f *resultFilter) filterResult(
	ctx context.Context, access *access, result provider.ToolResult, call *enforcer.Call, removedTools map[string]bool,
) error {
	var err error
	isCataloged := access.server.Tool(result.Tool) != nil
	switch {
	case access.resolveTarget(result.Tool).delegated:
		return nil
	case !isCataloged && result.Tool != "" && access.IsFrameworkTool(result.Tool):
		// It is the framework's own acknowledgment, which no rule redacts.
		return f.redactAndInspectResult(ctx, access, result, call)
	case isCataloged && !access.view.Allows(policy.KindTool, result.Tool),
		!isCataloged && result.Tool != "" && removedTools[result.Tool]:
		// The redactions of a revoked tool are deleted with its rules, also if it was deleted from the catalog.
		withholdContent(result, "This result is withheld, because this agent may no longer use the tool.")
	case isCataloged:
		return f.redactAndInspectResult(ctx, access, result, call)
	default:
		// An unknown tool gets the redactions of all tools.
		result.Tool = ""
		err = f.redactAndInspectResult(ctx, access, result, nil)
	}
	if call != nil {
		_, _ = call.Finish(ctx, convertResult(result)) // The content is already filtered.
	}
	return err
}

// redactAndInspectResult replaces result.Content with what the enforcer lets the model receive.
func (f *resultFilter) redactAndInspectResult(
	ctx context.Context, access *access, result provider.ToolResult, call *enforcer.Call,
) error {
	isInspected := access.server.Spec.Inspect != nil
	isRedacted := access.view.GetRedactor(result.Tool) != nil
	if call == nil && !isInspected && !isRedacted {
		return nil
	}
	newKey := func() cacheKey {
		return access.newCacheKey(result.ID, strictjson.ComputeDigest(result.Content.Bytes()))
	}
	if call == nil && isInspected && f.uninspected.Len() > 0 {
		if reason, ok := f.uninspected.Get(newKey()); ok {
			withholdContent(result, reason)
			return nil
		}
	}
	var (
		filtered []byte
		denied   *denial.Denial
		mapErr   error
	)
	converted := convertResult(result)
	if mapContent := converted.MapContent; mapContent != nil {
		converted.MapContent = func(body []byte, edit content.EditFunc) ([]byte, error) {
			body, mapErr = mapContent(body, edit)
			return body, mapErr
		}
	}
	if call != nil {
		filtered, denied = call.Finish(ctx, converted)
	} else {
		origin := enforcer.Origin{Server: access.server.Name, Tool: result.Tool}
		filtered, denied = access.enforcer.Results.FilterResult(ctx, access.caller, origin, converted)
	}
	switch {
	case errors.Is(mapErr, content.ErrMalformed):
		return newMalformedDenial(mapErr)
	case denied != nil:
		if isInspected && denied.Reason == policy.Unavailable && ctx.Err() == nil {
			f.uninspected.Add(newKey(), denied.Message)
		}
		withholdContent(result, denied.Message)
	case bytes.Equal(filtered, converted.Body):
	case result.Content.HasKind('"'):
		result.Content.Replace(string(filtered))
	default:
		result.Content.Replace(strictjson.Raw(filtered))
	}
	return nil
}

func convertResult(r provider.ToolResult) enforcer.Result {
	result := enforcer.Result{Outcome: audit.OutcomeOK, Body: r.Content.Bytes(), Redactions: enforcer.ToolRedactions}
	switch {
	case r.Content == nil:
	case r.Content.HasKind('"'):
		result.Body = []byte(r.Content.Text())
	case r.MapContent != nil:
		result.MapContent = r.MapContent
	default:
		result.MapContent = content.MapBlocks
	}
	if r.Failed {
		result.Outcome = audit.OutcomeError
	} else if r.StatusUnknown {
		result.Outcome = audit.OutcomeReported
	}
	return result
}

// withholdContent replaces the content of result with reason.
func withholdContent(result provider.ToolResult, reason string) {
	switch {
	case result.Content == nil:
	case result.FormatContent != nil:
		result.Content.Replace(result.FormatContent(reason))
	default:
		result.Content.Replace(reason)
	}
}
