package mcp_test

import (
	"net/http"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
)

const progressNotification = `{"jsonrpc":"2.0","method":"notifications/progress",` +
	`"params":{"progressToken":1,"progress":1}}`

var (
	// fewerTools still grants something, and revoked grants nothing.
	fewerTools = manifestOptions{rules: `{tools: [list_notes], actions: [read]}`}
	revoked    = manifestOptions{role: "suspend: true,"}
)

func TestHeadersAndProgressAreNotBuffered(t *testing.T) {
	step := make(chan struct{})
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		r.sendEvents()
		<-step
		r.sendEvents("id: e-1\nretry: 500\ndata:", progressNotification)
		<-step
		r.sendEvents(r.buildResponse(doneResult))
		r.waitForDisconnect() // The client must not wait for a server that leaves the stream open.
	})
	defer close(step)
	httpResponse := g.openStream(http.MethodPost, buildToolCall(1, "list_notes", "{}"))
	step <- struct{}{}
	httpResponse.readEvent().assertContains("id: e-1\nretry: 500\ndata: \n")
	httpResponse.readEvent().assertContains(progressNotification)
	step <- struct{}{}
	httpResponse.readRemaining().assertContains(doneResult)
}

func TestStandaloneStreamIgnoresCallTimeout(t *testing.T) {
	timedOut := make(chan struct{})
	g := startFixture(t, manifestOptions{server: "timeout: 2s,"}, func(r receivedRequest) {
		if r.sendEvents(); r.Request.Method == http.MethodGet {
			<-timedOut
			r.sendEvents(progressNotification)
		}
		r.waitForDisconnect()
	})
	standalone := g.openStream(http.MethodGet, "", sessionHeader...)
	httpResponse := g.post(buildToolCall(1, "list_notes", "{}"))
	close(timedOut)
	httpResponse.assertDenied("Unavailable")
	standalone.readEvent().assertContains(progressNotification)
}

// newBlockingHandler returns a handler that blocks calls and streams, and a channel that signals each disconnect.
func newBlockingHandler() (func(receivedRequest), <-chan struct{}) {
	dropped := make(chan struct{}, 8)
	return func(r receivedRequest) {
		switch {
		case r.method() == "initialize":
			r.w.Header().Set(mcp.HeaderSession, "s-1")
			r.respond("{}")
		case r.method() == "subscriptions/listen":
			r.sendEvents(
				`{"jsonrpc":"2.0","method":"notifications/subscriptions/acknowledged","params":{"notifications":` +
					string(r.Members.Get("notifications")) + `}}`)
			fallthrough
		case r.method() == "tools/call", r.Request.Method == http.MethodGet:
			r.sendEvents(progressNotification)
			r.waitForDisconnect()
			dropped <- struct{}{}
		default:
			r.respond("{}")
		}
	}, dropped
}

func TestCancellationPropagatesToServer(t *testing.T) {
	serve, dropped := newBlockingHandler()
	g := startFixture(t, manifestOptions{}, serve)
	body, headers := buildModernRequest("tools/call", `"name":"list_notes",`)
	g.openStream(http.MethodPost, body, headers...).Body.Close()
	receiveWithTimeout(t, "the upstream stream to close", dropped)
	g.waitForAuditTrail("allow cancelled")

	httpResponse := g.openStream(http.MethodPost, buildToolCall(5, "list_notes", "{}"), sessionHeader...)
	g.post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":5}}`, sessionHeader...).
		assertContains("HTTP 202")
	g.getLastBody().assertContains(`"requestId":5`)
	httpResponse.readRemaining().assertContains("cancelled")
	g.waitForAuditTrail("allow cancelled allow cancelled")
}

func TestRevocationEndsStreamsAndCalls(t *testing.T) {
	serve, dropped := newBlockingHandler()
	g := startFixture(t, manifestOptions{}, serve)
	g.post(buildRequest(1, "initialize", ""))
	standalone := g.openStream(http.MethodGet, "", sessionHeader...)
	running := g.openStream(http.MethodPost, buildToolCall(2, "list_notes", "{}"), sessionHeader...)
	standalone.readEvent().assertContains(progressNotification)

	g.applyManifests(fewerTools)
	standalone.readEvent().assertContains("notifications/tools/list_changed")
	if len(dropped) > 0 {
		t.Fatal("a policy change that still grants the tool closed a stream, expected all streams to stay open")
	}
	g.applyManifests(revoked)
	standalone.readRemaining().assertContains("notifications/tools/list_changed")
	running.readRemaining().assertContains(`"isError":true`, "revoked")
	receiveWithTimeout(t, "the first upstream stream to close", dropped)
	receiveWithTimeout(t, "the second upstream stream to close", dropped)
	g.post(buildRequest(3, "tools/list", ""), sessionHeader...).assertContains(`"tools":[]`)
	g.sendRequest(http.MethodGet, "", mcp.HeaderSession, "made-up").assertContains("HTTP 403")

	// The client reopens its stream, and receives no server messages until access is granted again.
	standalone = g.openStream(http.MethodGet, "", sessionHeader...)
	g.assertForwardedCount(3)
	g.applyManifests(manifestOptions{})
	textAssertion{t, standalone.readEvent().actual + standalone.readEvent().actual}.
		assertContains("notifications/tools/list_changed", progressNotification)
}

func TestShutdownClosesLongLivedStreams(t *testing.T) {
	serve, _ := newBlockingHandler()
	g := startFixture(t, manifestOptions{}, serve)
	body, headers := buildModernRequest("subscriptions/listen", `"notifications":{"toolsListChanged":true},`)
	streams := []*eventStream{
		g.openStream(http.MethodGet, "", sessionHeader...), g.openStream(http.MethodPost, body, headers...),
	}
	g.Enforcer.Close()
	for _, s := range streams {
		s.readRemaining().assertOmits("error")
	}
}

func TestPolicyChangeNotifiesClientWithoutUpstreamStream(t *testing.T) {
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) { r.w.WriteHeader(http.StatusMethodNotAllowed) })
	standalone := g.openStream(http.MethodGet, "", mcp.HeaderVersion, mcp.LegacyVersion)
	g.applyManifests(manifestOptions{permission: `mcp: {prompts: ["*"]},`})
	standalone.readEvent().assertContains("notifications/prompts/list_changed")
	g.sendRequest(http.MethodGet, "", mcp.HeaderVersion, mcp.ModernVersion).assertContains("HTTP 405")
}

func TestSubscriptionsFollowGrantsAndPolicy(t *testing.T) {
	echoing, _ := newBlockingHandler()
	for name, serve := range map[string]func(receivedRequest){
		"listens": echoing,
		"declines": func(r receivedRequest) {
			r.sendEvents(
				`{"jsonrpc":"2.0","method":"notifications/subscriptions/acknowledged","params":{"notifications":{}}}`,
				r.buildResponse("{}"))
		},
		"cannot": func(r receivedRequest) {
			r.write(404, "application/json", `{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"m"}}`)
		},
	} {
		t.Run("a server that "+name, func(t *testing.T) {
			const docs = `mcp: {resources: ["file:///docs/**"]},`
			g := startFixture(t, manifestOptions{permission: docs}, serve)
			body, headers := buildModernRequest("subscriptions/listen",
				`"notifications":{"toolsListChanged":true,`+
					`"resourceSubscriptions":["file:///docs/a","file:///secret"],"taskIds":["secret"]},`)
			listening := g.openStream(http.MethodPost, body, headers...)
			listening.readEvent().assertContains("acknowledged", `"toolsListChanged":true`).assertOmits("secret")
			g.getLastBody().assertContains("docs/a").assertOmits("secret")
			if name == "listens" {
				listening.readEvent()
			}
			g.applyManifests(fewerTools)
			listening.readEvent().assertContains("notifications/tools/list_changed", `subscriptionId":1`)
			g.applyManifests(revoked)
			listening.readRemaining().assertContains(`"id":1,"error"`, "revoked").assertOmits("resources/list_changed")
		})
	}
}

func TestResumedStreamCompletesOriginalAuditRecord(t *testing.T) {
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		switch r.Header.Get("Last-Event-ID") {
		case "":
			r.sendEvents("id: e-1\ndata:")
		case "e-1":
			r.sendEvents("id: e-2\ndata: " + progressNotification)
		default:
			r.sendEvents(`id: e-3` + "\n" + `data: {"jsonrpc":"2.0","id":4,"result":` + doneResult + `}`)
		}
	})
	g.post(buildToolCall(4, "list_notes", "{}"), sessionHeader...).assertContains("id: e-1").assertOmits("error")
	g.sendRequest(http.MethodGet, "", append(sessionHeader, "Last-Event-ID", "e-1")...).
		assertContains("id: e-2").assertOmits("error")
	g.waitForAuditTrail("allow")
	g.sendRequest(http.MethodGet, "", append(sessionHeader, "Last-Event-ID", "e-2")...).assertSucceeded()
	g.waitForAuditTrail("allow ok")

	// This client has missed an event, so it resumes from an earlier event ID.
	g.post(buildToolCall(4, "list_notes", "{}"), sessionHeader...)
	g.sendRequest(http.MethodGet, "", append(sessionHeader, "Last-Event-ID", "e-0")...).assertSucceeded()
	g.waitForAuditTrail("allow ok allow ok")

	g.post(buildToolCall(5, "list_notes", "{}"), sessionHeader...)
	g.Enforcer.Close()
	g.waitForAuditTrail("allow ok allow ok allow cancelled")
}

func TestDeprecatedTransportIsRejectedWithExplanation(t *testing.T) {
	const explanation = "HTTP+SSE transport is not supported"
	deprecated := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		if r.Request.Method != http.MethodGet {
			r.w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		r.sendEvents("event: endpoint\ndata: /inbox?s=5")
		r.waitForDisconnect()
	})
	deprecated.sendRequest(http.MethodGet, "").assertContains(explanation).assertOmits("inbox")
	deprecated.post(buildRequest(1, "initialize", "")).assertContains("HTTP 405", explanation)
	if status, body := deprecated.Do(http.MethodGet, endpoint+"/sse", ""); status != http.StatusNotFound {
		t.Errorf("GET /sse returned HTTP %d, expected 404: %s", status, body)
	}
	current := startFixture(t, manifestOptions{}, func(r receivedRequest) { r.write(400, "text/plain", "no session") })
	current.sendRequest(http.MethodGet, "").assertContains("HTTP 405", explanation)
}
