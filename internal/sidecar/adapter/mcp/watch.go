package mcp

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// heartbeatInterval is how often a stream gets a keep-alive, and a long-lived stream's user is verified again.
const heartbeatInterval = 30 * time.Second

var (
	errClosing       = &abortError{policy.Unavailable, "The sidecar is shutting down."}
	errStreamRevoked = &abortError{policy.ToolNotAllowed, "The permission for this stream has been revoked."}
	errCallRevoked   = &abortError{
		policy.ToolNotAllowed,
		"The permission for this call was revoked while it ran. It may or may not have taken effect.",
	}
)

func sendKeepAlive(sink eventSink) {
	sink.queueEvent(sse.Event{})
	sink.flush(false)
}

// watchCall sends keep-alives until ctx ends, and cancels the call when no permission grants tool any more. tool
// is empty for other requests. Writes have their own goroutines, since a client that does not read blocks them.
func watchCall(ctx context.Context, cancel context.CancelCauseFunc, access serverAccess, tool string, sink eventSink) {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			go sendKeepAlive(sink)
		case <-access.caller.Changed():
			access.refreshCaller()
			// Without a view the user's token has expired, which does not cancel a call that was allowed.
			view := access.getView()
			if view != nil && (view.Permission() == "" || tool != "" && !access.isToolAllowed(tool)) {
				cancel(errCallRevoked)
			}
		}
	}
}

// streamWatch ends a long-lived stream whose credential is revoked, and notifies its client when lists change.
type streamWatch struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	adapter *Adapter
	sink    eventSink
	// goroutines has run, and each write to sink, which blocks while the client does not read.
	goroutines sync.WaitGroup

	// permission is the one whose credential is in use. It is empty while the server is not involved.
	permission atomic.Value
	mayNotify  atomic.Bool
	// updated signals a change of permission or mayNotify.
	updated chan struct{}

	// After start, only run accesses the remaining fields.
	access         serverAccess
	topics         []topic
	subscriptionID strictjson.Raw
	// listDigests has, for each of topics, a value that changes with the caller's list.
	listDigests []string
	pinsChanged <-chan struct{}
}

// newStreamWatch returns a watch, and a context that it cancels when the stream must end.
func newStreamWatch(
	ctx context.Context, adapter *Adapter, access serverAccess, sink eventSink,
) (context.Context, *streamWatch) {
	w := &streamWatch{adapter: adapter, access: access, sink: sink, updated: make(chan struct{}, 1)}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w.ctx, w
}

func (w *streamWatch) start(topics []topic, subscriptionID strictjson.Raw) {
	w.topics, w.subscriptionID = topics, subscriptionID
	if w.access.getView() != nil {
		w.listDigests = w.computeListDigests()
	}
	w.goroutines.Go(w.run)
}

// stop returns once all notifications have been written.
func (w *streamWatch) stop() {
	w.cancel(nil)
	w.goroutines.Wait()
}

func (w *streamWatch) setPermission(permission string) {
	w.permission.Store(permission)
	w.signalUpdate()
}

func (w *streamWatch) enableNotifications() {
	if !w.mayNotify.Swap(true) {
		w.signalUpdate()
	}
}

func (w *streamWatch) signalUpdate() {
	select {
	case w.updated <- struct{}{}:
	default:
	}
}

func (w *streamWatch) run() {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for w.ctx.Err() == nil {
		select {
		case <-w.ctx.Done():
		case <-w.adapter.enforcer.Closing():
			w.cancel(errClosing)
		case <-ticker.C:
			w.goroutines.Go(func() { sendKeepAlive(w.sink) })
			runOnNewGoroutine(w.verifyCaller)
		case <-w.access.caller.Changed():
			runOnNewGoroutine(w.checkPolicy)
		case <-w.pinsChanged:
			runOnNewGoroutine(w.checkPolicy)
		case <-w.updated:
			runOnNewGoroutine(w.checkPolicy)
		}
	}
}

// runOnNewGoroutine runs check on another goroutine, so that an idle stream does not keep the stack that it needs.
func runOnNewGoroutine(check func()) {
	var group sync.WaitGroup
	group.Go(check)
	group.Wait()
}

// verifyCaller ends the stream if its user's token has expired, or the policy is out of date.
func (w *streamWatch) verifyCaller() {
	if w.access.caller.Refresh().Denial() != nil {
		w.checkPolicy()
	}
}

// checkPolicy ends the stream if the current policy requires that, and notifies the client of changed lists.
func (w *streamWatch) checkPolicy() {
	w.pinsChanged = nil
	w.access.refreshCaller()
	if denial := w.access.caller.Denial(); denial != nil {
		w.cancel(&abortError{denial.Reason, denial.Message})
		return
	}
	permission, _ := w.permission.Load().(string)
	if permission != "" && !slices.Contains(w.access.getPermissions(), permission) {
		w.cancel(errStreamRevoked)
	}
	if !w.mayNotify.Load() {
		return
	}
	previous := w.listDigests
	w.listDigests = w.computeListDigests()
	for i, digest := range previous {
		if digest != w.listDigests[i] {
			notification := newNotification("notifications/"+w.topics[i].name+"/list_changed", w.subscriptionID)
			w.goroutines.Go(func() {
				w.sink.queueEvent(newMessageEvent(notification))
				w.sink.flush(true)
			})
		}
	}
}

func (w *streamWatch) computeListDigests() []string {
	digests := make([]string, len(w.topics))
	for i, t := range w.topics {
		digests[i] = w.access.getListingView().ComputeDigest(t.kind)
		if server := w.access.caller.Server(w.access.server.Name); t.kind == policy.KindTool && server != nil {
			var changed []string
			changed, w.pinsChanged = w.adapter.getDefinitionCache(server).getChangedTools()
			digests[i] += strings.Join(changed, "\n")
		}
	}
	return digests
}
