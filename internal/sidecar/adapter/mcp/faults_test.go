package mcp_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	adaptermcp "toolremit.dev/toolremit/internal/sidecar/adapter/mcp"
)

// newRepeatingHandler returns a handler that writes chunk repeatedly, once per interval.
func newRepeatingHandler(contentType, chunk string, interval time.Duration) func(receivedRequest) {
	return func(r receivedRequest) {
		r.w.Header().Set("Content-Type", contentType)
		for r.Context().Err() == nil {
			_, _ = io.WriteString(r.w, chunk)
			_ = http.NewResponseController(r.w).Flush()
			time.Sleep(interval)
		}
	}
}

// newResettingHandler returns a handler that resets the connection after writing a partial response.
func newResettingHandler(contentType, start string) func(receivedRequest) {
	return func(r receivedRequest) {
		conn, _, _ := http.NewResponseController(r.w).Hijack()
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: 1000\r\n\r\n%s", contentType, start)
		_ = conn.(*net.TCPConn).SetLinger(0)
		conn.Close()
	}
}

func TestUpstreamFailureReturnsToolError(t *testing.T) {
	const timedOut = "timeout of 1s"
	for name, c := range map[string]struct {
		serve    func(receivedRequest)
		expected string
	}{
		"500": {func(r receivedRequest) { r.write(500, "text/html", "<p>oops") }, "HTTP 500"},
		"401": {func(r receivedRequest) {
			r.write(401, "text/plain", "log in")
		}, "did not accept the credential"},
		"redirect": {func(r receivedRequest) {
			http.Redirect(r.w, r.Request, "/elsewhere", http.StatusTemporaryRedirect)
		}, "HTTP 307"},
		"no endpoint": {func(r receivedRequest) { http.NotFound(r.w, r.Request) }, "HTTP 404"},
		"202":         {func(r receivedRequest) { r.w.WriteHeader(202) }, "not a JSON-RPC message"},
		"not JSON": {func(r receivedRequest) {
			r.write(200, "application/json", "hello")
		}, "not a JSON-RPC message"},
		"bad event": {func(r receivedRequest) { r.sendEvents(`{"jsonrpc":`) }, "not a JSON-RPC message"},
		"early end": {func(r receivedRequest) { r.sendEvents(": hello") }, "without a response"},
		"reset":     {func(receivedRequest) { panic(http.ErrAbortHandler) }, "without a response"},
		"compressed": {func(r receivedRequest) {
			r.w.Header().Set("Content-Encoding", "br")
			respondDone(r)
		}, "Content-Encoding"},
		"large JSON": {func(r receivedRequest) { r.respond(buildTextResult(5000)) }, "limit of 4096 bytes"},
		"large event": {func(r receivedRequest) {
			r.sendEvents(r.buildResponse(buildTextResult(5000)))
		}, "limit of 4096 bytes"},
		"silence": {receivedRequest.waitForDisconnect, timedOut},

		"dripping JSON":  {newRepeatingHandler("application/json", " ", 10*time.Millisecond), timedOut},
		"dripping event": {newRepeatingHandler("text/event-stream", "d", 10*time.Millisecond), timedOut},
		"endless progress": {
			newRepeatingHandler("text/event-stream", "id: e-1\ndata: "+progressNotification+"\n\n",
				10*time.Millisecond),
			timedOut,
		},
		"endless JSON":  {newRepeatingHandler("application/json", " ", 0), "limit of 4096 bytes"},
		"endless event": {newRepeatingHandler("text/event-stream", "data: x\n", 0), "limit of 4096 bytes"},
		"reset in JSON": {
			newResettingHandler("application/json", `{"jsonrpc":`), "may or may not have taken effect",
		},
		"reset in stream": {
			newResettingHandler("text/event-stream", "data: "+progressNotification+"\n\ndata: {"),
			"may or may not have taken effect",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := manifestOptions{server: "maxMessageBytes: 4096,"}
			if c.expected == timedOut {
				s.server = "timeout: 1s,"
			}
			g := startFixture(t, s, c.serve)
			g.post(buildToolCall(7, "list_notes", "{}")).
				assertDenied("Unavailable").assertContains(`"id":7`, c.expected)
			g.waitForAuditTrail("allow error")
			g.assertForwardedCount(1)
		})
	}
}

func TestStandaloneStreamClosesOnOversizedMessage(t *testing.T) {
	g := startFixture(t, manifestOptions{server: "maxMessageBytes: 4096,"},
		newRepeatingHandler("text/event-stream", "data: xxxxxxxx\n", 0))
	g.openStream(http.MethodGet, "", sessionHeader...).readRemaining().assertOmits("xxx")
}

func TestPinVerificationFailsOnUnterminatedList(t *testing.T) {
	var pages atomic.Int64
	for expected, c := range map[string]struct {
		server string
		serve  func(receivedRequest)
	}{
		"timeout of 1s": {"timeout: 1s,", receivedRequest.waitForDisconnect},
		"past 1000 pages": {"", func(r receivedRequest) {
			r.respond(fmt.Sprintf(`{"tools":[],"nextCursor":"%d"}`, pages.Add(1)))
		}},
	} {
		g := startFixture(t, manifestOptions{
			server: c.server,
			tools: `{name: list_notes, action: read, digest: "` +
				computeDigest(buildToolDefinition("list_notes", "")) + `"}`,
		}, c.serve)
		g.post(buildToolCall(1, "list_notes", "{}")).assertDenied("Unavailable").assertContains("was not run", expected)
		g.waitForAuditTrail("deny:Unavailable")
	}
}

func TestRevocationDoesNotBlockOnStalledClient(t *testing.T) {
	for method, body := range map[string]string{
		http.MethodGet: "", http.MethodPost: buildToolCall(1, "list_notes", "{}"),
	} {
		var sent atomic.Int64
		dropped := make(chan struct{})
		g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
			defer close(dropped)
			event := buildNotification("message", `"data":"`+strings.Repeat("x", 64<<10)+`"`)
			for ; r.Context().Err() == nil; sent.Add(1) {
				r.sendEvents(event)
			}
		})
		// Unlike the fixture's client, this client has no timeout.
		request, _ := http.NewRequestWithContext(t.Context(), method, g.URL+endpoint, strings.NewReader(body))
		request.Header.Set(mcp.HeaderSession, "s-1")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		// The server stalls once every buffer between it and the client is full.
		for before := int64(-1); sent.Load() != before; time.Sleep(200 * time.Millisecond) {
			before = sent.Load()
		}
		g.applyManifests(revoked)
		receiveWithTimeout(t, "the upstream stream to close", dropped)
		if response.Body.Close(); method == http.MethodPost {
			g.waitForAuditTrail("allow cancelled")
		}
	}
}

func TestResumedCallTimesOut(t *testing.T) {
	g := startFixture(t, manifestOptions{server: "timeout: 2s,"}, func(r receivedRequest) {
		if r.sendEvents("id: e-1\ndata:"); r.Request.Method == http.MethodGet {
			r.waitForDisconnect()
		}
	})
	g.post(buildToolCall(1, "list_notes", "{}"), sessionHeader...)
	g.openStream(http.MethodGet, "", append(sessionHeader, "Last-Event-ID", "e-1")...).
		readRemaining().assertContains("timeout of 2s")
	g.waitForAuditTrail("allow error")
}

func TestUnresumedCallIsAuditedAsCancelled(t *testing.T) {
	adaptermcp.ShortenResumeTimeout(t)
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) { r.sendEvents("id: e-1\ndata:") })
	g.post(buildToolCall(1, "list_notes", "{}"), sessionHeader...).assertOmits("error")
	g.waitForAuditTrail("allow cancelled")
}

func TestInputOverLimitIsRejected(t *testing.T) {
	g := startFixture(t, manifestOptions{permission: `mcp: {resources: ["**"]},`}, respondDone)
	g.postModern("subscriptions/listen",
		`"notifications":{"resourceSubscriptions":[`+strings.Repeat(`"file:///a",`, 1024)+`"file:///a"]},`).
		assertContains("InvalidArguments", "at most 1024")
	g.post(buildRequest(1, "ping", ""), mcp.HeaderSession, strings.Repeat("s", 2049)).
		assertContains("HTTP 400", "at most 2048 bytes")
	g.assertForwardedCount(0)
}

func TestOldestTaskAndSessionAreEvictedOverLimit(t *testing.T) {
	const limit = 4096
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		r.w.Header().Set(mcp.HeaderSession, string(r.ID))
		r.respond(`{"task":{"taskId":"` + string(r.ID) + `"}}`)
	})
	for id := range limit + 1 {
		g.post(buildRequest(id, "initialize", ""))
		g.post(buildRequest(id, "tools/call", `"name":"list_notes","task":{}`))
	}
	g.post(buildRequest(1, "tasks/get", `"taskId":"0"`)).assertContains("no such task")
	g.post(buildRequest(1, "tasks/get", `"taskId":"1"`)).assertOmits("error")

	// Only a session that the sidecar still tracks may wait for new permissions.
	g.applyManifests(revoked)
	for id, expected := range []int{http.StatusForbidden, http.StatusOK} {
		actual := g.openStream(http.MethodGet, "", mcp.HeaderSession, fmt.Sprint(id)).StatusCode
		if actual != expected {
			t.Errorf("the stream of session %d got HTTP %d, expected %d", id, actual, expected)
		}
	}
}
