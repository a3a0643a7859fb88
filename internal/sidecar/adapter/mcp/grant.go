package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxRounds requests may make up one call. A further one is confirmed and counted as a new call.
const maxRounds = 16

// grant is what an authorized request is sent with, and what its response is filtered by.
type grant struct {
	upstream *enforcer.Upstream
	// call is set while the enforcer waits for the request's result.
	call *enforcer.Call
	// origin is the tool call whose result the request returns. Its Tool is empty if that is unknown.
	origin enforcer.Origin
	// argumentHeaders are the arguments of call that go into headers too.
	argumentHeaders []mcp.ArgumentHeader
	// round is set for a call that may take several requests.
	round round
	// task is the one that the request asks about.
	task *task
	// subscription is set for a subscriptions/listen request.
	subscription *subscription
	// isRejected is true if the server declined to run the call, which has been recorded and refunded.
	isRejected bool
	// onCredentialRejected, if set, returns the response in place of the server's 401 or 403.
	onCredentialRejected func(context.Context) *response
}

// isFiltered reports whether the result is redacted or inspected.
func (g *grant) isFiltered() bool {
	return g.call != nil && g.call.IsFiltered() || g.task != nil && g.task.filtered
}

// getResponseCost returns what the memory budget is charged for each message that responds to method.
func (g *grant) getResponseCost(method string) memory.Cost {
	unfiltered := (g.call != nil || g.task != nil) && !g.isFiltered()
	switch {
	case unfiltered && method == "tools/call":
		return memory.RelayCost
	case unfiltered, strings.HasSuffix(method, "/list") && method != "tasks/list":
		return memory.ListCost
	}
	return memory.FilterCost
}

// recordFailure records err as the call's result, if there is a call, and returns a denial for the model.
func (g *grant) recordFailure(err error) *enforcer.Denial {
	denial := g.upstream.DescribeFailure(err)
	if g.call != nil {
		denial, g.call = g.call.Fail(err), nil
	}
	if abort, ok := errors.AsType[*abortError](err); ok {
		denial.Reason, denial.Message = abort.reason, abort.message
	}
	if status, ok := errors.AsType[*mcp.StatusError](err); ok {
		denial.RetryAfter = status.RetryAfter
	}
	return denial
}

// recordRejection records that the server did not run the call, if there is a call, and refunds its limits and
// its approval.
func (g *grant) recordRejection(denied *enforcer.Denial) *enforcer.Denial {
	if g.call != nil {
		denied, g.call, g.isRejected = g.call.Reject(denied), nil, true
	}
	return denied
}

// abortError is the cause of a request that the sidecar aborted.
type abortError struct {
	reason  policy.Reason
	message string
}

func (e *abortError) Error() string { return e.message }

// Unwrap makes the call's outcome "cancelled".
func (e *abortError) Unwrap() error { return context.Canceled }

// round identifies a request within a call that takes several, because the server requests input.
type round struct {
	// previousCount counts the call's earlier requests.
	previousCount int
	// original is the call as the client sent it, and will send it again.
	original enforcer.Request
}

// buildKey returns the key under which a call is pending until the client repeats it with state. A pending
// call is resumed only once, so a replayed request is a new call.
func (r *round) buildKey(method string, state strictjson.Raw) string {
	arguments, _ := strictjson.DecodeObject(r.original.Arguments)
	text, _ := strictjson.Unquote(state)
	key := fmt.Appendf(nil, "%q %q %q %s", method, r.original.Name, text, strictjson.Encode(arguments))
	return "round " + strictjson.ComputeDigest(key)
}

// reserveArguments charges the memory budget for decoding the call's arguments once more.
func (r *round) reserveArguments(ctx context.Context) error {
	return memory.FromContext(ctx).Add(ctx, memory.Response, memory.ArgumentsCost.Estimate(r.original.Arguments))
}
