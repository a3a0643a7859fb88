package mcp

import (
	"context"
	"errors"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// serveStream serves a long-lived stream with relay. The context of relay ends when the stream must.
func (x *exchange) serveStream(ctx context.Context, relay func(context.Context, *streamWatch) *response) {
	memory.FromContext(ctx).Clear(memory.Overhead)
	ctx, watch := newStreamWatch(ctx, x.adapter, x.access, &x.out)
	defer watch.stop()
	final := relay(ctx, watch)
	watch.stop() // The notification of a revocation precedes the end of the stream.
	x.out.finishResponse(final)
}

// relayStandaloneStream relays the legacy era's long-lived stream, or one that is resumed from an unknown event.
func (x *exchange) relayStandaloneStream(ctx context.Context, watch *streamWatch) *response {
	watch.enableNotifications()
	watch.start(topics, nil)
	upstream, denial := x.connectStream(ctx)
	if denial != nil {
		return x.request.buildDenialResponse(denial)
	}
	if upstream != nil {
		if final := x.relayServerStream(ctx, watch, &grant{upstream: upstream}); final != nil {
			return final
		}
	}
	watch.setPermission("")
	x.openLocalStream()
	<-ctx.Done()
	return &response{}
}

// connectStream returns the upstream of a standalone stream, or neither it nor a denial if ctx ends first.
//
// A client closes its session when it cannot reopen this stream, and could then not receive denials. So a client
// that has lost its permissions, or that has no user, gets a local stream until it has some.
func (x *exchange) connectStream(ctx context.Context) (*enforcer.Upstream, *enforcer.Denial) {
	t := transport{x.adapter, &x.access, &x.request}
	if !x.access.isAwaitingUser() || !x.request.isEstablished() {
		upstream, denial := t.connectUpstream(ctx, "")
		isKnown := x.adapter.sessions.lookupClient(&x.access, &x.request) != nil
		if denial == nil || denial.Reason != policy.ToolNotAllowed || !isKnown {
			return upstream, denial
		}
	}
	x.openLocalStream()
	for {
		select {
		case <-ctx.Done():
			return nil, nil
		case <-x.access.caller.Changed():
			x.access.refreshCaller()
		}
		if view := x.access.getView(); view == nil || view.Permission() != "" {
			return t.connectUpstream(ctx, "")
		}
	}
}

// relaySubscription relays the modern era's long-lived stream.
func (x *exchange) relaySubscription(ctx context.Context, watch *streamWatch) *response {
	granted, denied := x.newAuthorizer().authorizeMessage(ctx)
	if denied != nil {
		return denied
	}
	s := granted.subscription
	s.watch = watch
	watch.start(s.topics, x.request.ID)
	if granted.upstream != nil {
		if final := x.relayServerStream(ctx, watch, granted); final != nil {
			return final
		}
	}
	if !s.acknowledged {
		acknowledgement := newNotification("notifications/subscriptions/acknowledged", x.request.ID)
		s.extendAcknowledgement(&acknowledgement)
		x.out.queueEvent(newMessageEvent(acknowledgement))
		s.startNotifications()
	}
	x.openLocalStream()
	<-ctx.Done()
	if abort, ok := errors.AsType[*abortError](context.Cause(ctx)); ok && abort != errClosing {
		return x.request.buildDenialResponse(&enforcer.Denial{Reason: abort.reason, Message: abort.message})
	}
	return &response{}
}

// relayServerStream returns how the server's stream ended, or nil if the server provides none.
func (x *exchange) relayServerStream(ctx context.Context, watch *streamWatch, granted *grant) *response {
	watch.setPermission(granted.upstream.Permission)
	call := newUpstreamCall(ctx, x.adapter, &x.access, &x.request, granted)
	defer call.close()
	final := call.run(&x.out)
	if call.needsLocalStream {
		return nil
	}
	return final
}

// openLocalStream starts a stream without the server, on which the client is notified of policy changes.
func (x *exchange) openLocalStream() {
	x.out.startStream()
	x.out.flushHeaders()
}
