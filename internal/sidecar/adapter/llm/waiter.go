package llm

import (
	"context"
	"log/slog"

	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// waiter lets the calls of a response wait for confirmation. Only a retry needs the request again, so meanwhile
// the request's body is moved out of memory.
type waiter struct {
	store   *bodyStore
	access  *access
	client  *client
	request *request
	output  *output
	// suspended is set from the start of a wait until the body is restored.
	suspended *storedBody
}

// beginCalls is a beginFunc.
func (w *waiter) beginCalls(ctx context.Context, requests []enforcer.Request) ([]*enforcer.Call, []*denial.Denial) {
	return w.access.enforcer.Confirmations.BeginCallsAndWait(ctx, w.access.caller, requests, enforcer.WaitOptions{
		KeepAlive: func() error {
			w.suspendRequest(ctx)
			w.output.flush()
			return ctx.Err()
		},
		Rebind:        w.access.rebindCaller,
		RetainedBytes: maxInlineBodyBytes + w.output.estimateSize(),
	})
}

// suspendRequest drops every reference to the request's body, and to the upstream, which refers to the policy.
func (w *waiter) suspendRequest(ctx context.Context) {
	if w.suspended != nil {
		return
	}
	request := w.request
	w.suspended = w.store.storeBody(request.body.Bytes())
	request.body = nil
	request.Results = nil
	if id := request.thread.PreviousID; id != nil {
		request.thread.PreviousID = jsontree.New(id.Text())
	}
	w.client.upstream = nil
	memory.FromContext(ctx).Clear(memory.Request)
	memory.FromContext(ctx).Clear(memory.Decoded)
}

// restoreRequest reports whether the request has its body again. If not, the response ends with its notice.
func (w *waiter) restoreRequest(ctx context.Context) bool {
	if w.suspended == nil {
		return true
	}
	defer w.close()
	data, err := w.suspended.read(ctx)
	if err == nil {
		w.request.body, err = jsontree.ParseObject(data, 1)
	}
	if err != nil && ctx.Err() == nil {
		slog.Warn("cannot retry a model request after waiting for confirmation", "error", err)
	}
	return err == nil
}

func (w *waiter) close() {
	if w.suspended != nil {
		w.suspended.close()
		w.suspended = nil
	}
}
