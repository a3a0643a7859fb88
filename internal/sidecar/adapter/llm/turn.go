package llm

import (
	"context"
	"errors"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxRetries is the maximum number of retries of a request after a denial.
const maxRetries = 2

// turn is the loop over the one or more provider requests that one agent request causes.
type turn struct {
	access  *access
	client  *client
	request *request
	output  *output
	waiter  waiter

	// holds has the denial of each tool whose call is still waiting for confirmation.
	holds      map[string]*denial.Denial
	retryCount int
	// priorUsage is the summed usage of all responses but the latest.
	priorUsage *jsontree.Node
	// errorResults is set if the calls of the latest response were denied.
	errorResults []*jsontree.Node
}

// runTurn sends request, and retries it until no call is denied or no further retry is possible.
func (a *Adapter) runTurn(ctx context.Context, access *access, client *client, request *request, output *output) error {
	t := turn{access: access, client: client, request: request, output: output}
	t.waiter = waiter{store: a.suspended, access: access, client: client, request: request, output: output}
	defer t.waiter.close()
	if err := t.requestCompletion(ctx); err != nil {
		return err
	}
	for retrying := true; retrying; {
		var err error
		if retrying, err = t.resolveCalls(ctx); err != nil {
			return err
		}
	}
	a.threads.saveThread(access, request, output, t.errorResults)
	if usage := output.Latest.Usage; t.retryCount > 0 && usage != nil {
		usage.AddCounts(t.priorUsage)
	}
	output.Denied = t.errorResults != nil
	output.finishResponse()
	return nil
}

// resolveCalls releases all of the latest response's calls or none, since one may depend on another. It reports
// whether a retry has produced another response.
func (t *turn) resolveCalls(ctx context.Context) (retried bool, err error) {
	response := t.output.Latest
	api := t.request.route.Provider
	batch := newCallBatch(t.access, response.ListCalls())
	switch {
	case response.Failed:
		batch.denyAborted()
		return false, nil
	case len(batch.calls) > 0 && response.Interrupted:
		// The request is not retried, because a retry would be billed and would hide the stop reason.
		batch.denyInterrupted(response.StopReason)
		t.errorResults = api.BuildErrorResults(batch.listDenied())
		t.output.replaceCallsInOrder(batch.listDenied())
		return false, nil
	case t.authorizeCalls(ctx, batch):
		t.output.diverged = t.output.diverged || batch.argumentsChanged
		t.output.releaseParts()
		return false, nil
	}
	denied := batch.listDenied()
	t.errorResults = api.BuildErrorResults(denied)
	canRetry := t.recordHoldsAndCheckRetry(batch) && t.waiter.restoreRequest(ctx) &&
		api.PrepareRetry(t.request.body, response, t.errorResults)
	t.output.replaceBufferedParts(denied, canRetry)
	if !canRetry {
		return false, nil
	}
	retried, err = t.retryRequest(ctx)
	if !retried && err == nil && t.request.StructuredOutput {
		t.output.emitNotices(denied, false)
	}
	return retried, err
}

// authorizeCalls waits for confirmation, unless an earlier wait of this turn has timed out.
func (t *turn) authorizeCalls(ctx context.Context, batch *callBatch) bool {
	if t.holds == nil {
		return batch.authorizeCalls(ctx, t.waiter.beginCalls)
	}
	if t.request.ForcesCall {
		// A model that must call a tool rewords the held call, which would create a hold each time.
		batch.holds = t.holds
	}
	return batch.authorizeCalls(ctx, t.access.beginCalls)
}

// recordHoldsAndCheckRetry records the holds of batch, which was denied, and reports whether a retry could succeed.
func (t *turn) recordHoldsAndCheckRetry(batch *callBatch) bool {
	wasHeld := t.holds != nil
	needsPerson := false
	for i, denied := range batch.denials {
		if denied == nil || denied.Reason != policy.ConfirmationRequired && denied.Reason != policy.ConfirmationDenied {
			continue
		}
		needsPerson = true
		if denied.Reason == policy.ConfirmationRequired && denied.Confirmation != "" {
			if t.holds == nil {
				t.holds = map[string]*denial.Denial{}
			}
			t.holds[batch.calls[i].Tool] = denied
		}
	}
	// A forced model could only repeat the call, unless it can end its turn with a framework tool.
	mustRepeat := t.request.ForcesCall && needsPerson && (wasHeld || !t.request.tools.HasFrameworkTool)
	return t.retryCount < maxRetries && !mustRepeat
}

// retryRequest sends the request again. If that fails before the agent has received any of the new response, the
// denied response is restored, since the agent can continue from its notice.
func (t *turn) retryRequest(ctx context.Context) (succeeded bool, err error) {
	t.output.flush()
	previous := t.output.Output
	if t.client.connectUpstream(ctx, t.access, t.request) != nil {
		return false, nil //nolint:nilerr // The response ends with the notice.
	}
	if err := t.requestCompletion(ctx); err != nil {
		if t.request.Streaming && len(t.output.Parts) > len(previous.Parts) {
			return false, err
		}
		t.output.Output = previous
		return false, nil
	}
	if t.priorUsage == nil {
		t.priorUsage = jsontree.NewObject()
	}
	t.priorUsage.AddCounts(previous.Latest.Usage)
	t.retryCount++
	t.errorResults = nil
	return true, nil
}

// requestCompletion sends the request and reads the response. The parts before its first call are emitted, and the
// rest are buffered.
func (t *turn) requestCompletion(ctx context.Context) error {
	if t.request.AddUsageOption != nil && t.access.caller.HasTokenLimit(t.access.server.Name, t.request.models) {
		t.request.AddUsageOption(t.request.body, &t.request.Request)
	}
	decoder := t.request.route.Provider.NewDecoder(provider.DecoderOptions{
		Names: &t.request.tools.ToolNames, IsRetry: t.output.First != nil, HidesUsage: t.request.HidesUsage,
	})
	t.output.beginResponse(decoder.GetResponse())
	hosted := &hostedRecorder{
		access: t.access, tools: &t.request.tools, model: t.request.models[0], response: decoder.GetResponse(),
	}
	modelRequest := enforcer.ModelRequest{
		Server: t.access.server.Name, Models: t.request.models, IsBackground: t.request.IsBackground,
	}
	modelRequest.HostedTools, modelRequest.BuiltinTools = hosted.listOffers()
	modelCall, denied := t.access.enforcer.Authorizer.BeginModelCall(ctx, t.access.caller, modelRequest)
	if denied != nil {
		return newDenialError(denied)
	}
	offers, err := hosted.recordOffers(ctx)
	if err == nil {
		reader := responseReader{client: t.client, decoder: decoder, hosted: hosted, output: t.output}
		err = t.sendAndRead(ctx, &reader)
		if t.request.thread.IsConversation {
			hosted.recordLostCalls(ctx, err)
		}
	}
	modelCall.FinishModelCall(t.buildModelResult(ctx, decoder.GetResponse(), err))
	for _, offer := range offers {
		recordOfferOutcome(ctx, offer, err)
	}
	return err
}

func (t *turn) sendAndRead(ctx context.Context, reader *responseReader) error {
	requestCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	response, err := t.sendRequest(requestCtx)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	t.output.copyHeader(response.Header)
	if t.request.Streaming {
		err = reader.readStream(ctx, response, cancel)
	} else {
		err = reader.readBody(ctx, response)
	}
	if err == nil {
		err = reader.checkResponse(ctx)
	}
	if err == nil {
		return nil
	}
	reader.hosted.recordUnfinishedCalls(ctx)
	newCallBatch(t.access, t.output.Latest.ListCalls()).denyAborted()
	if _, ok := errors.AsType[*provider.Error](err); !ok {
		blocked := newUncheckableError(err)
		_ = t.access.recordDenial(denial.New(blocked.Reason, blocked.Message))
		return blocked
	}
	return err
}
