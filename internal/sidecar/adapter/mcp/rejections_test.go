package mcp_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
)

// confirmedOnce allows one call of purge_all, which the user must confirm.
var confirmedOnce = manifestOptions{
	rules: `{tools: [purge_all], actions: [delete], confirm: User}`, role: "limits: [{calls: 1, window: 1h}],",
}

var confirmationPattern = regexp.MustCompile(`"confirmation":"([^"]+)"`)

// getHoldID returns the id of the hold that a response names.
func (x textAssertion) getHoldID() string {
	x.t.Helper()
	match := confirmationPattern.FindStringSubmatch(x.actual)
	if match == nil {
		x.t.Fatalf("expected a confirmation in %.1500s", x.actual)
	}
	return match[1]
}

func (g *fixture) answerHold(id string, approve bool, headers ...string) {
	g.t.Helper()
	status, body := g.Do(http.MethodPost, "/v1/confirmations/"+id, fmt.Sprintf(`{"approve":%t}`, approve), headers...)
	if status/100 != 2 {
		g.t.Fatalf("answering the hold %s returned HTTP %d: %s, expected 2xx", id, status, body)
	}
}

func TestRejectedCallRefundsItsCountAndApproval(t *testing.T) {
	const (
		jsonError   = `{"jsonrpc":"2.0","id":1,"error":{"code":%d,"message":"m"}}`
		rateLimited = `"isError":true,"_meta":{"toolremit.dev/refusal":{"reason":"RateLimited",`
	)
	for name, c := range map[string]struct {
		status                     int
		retryAfter, body, expected string
	}{
		"seconds":         {429, "7", "slow down", rateLimited + `"retryAfterSeconds":7,`},
		"fraction":        {429, "1.5", "", rateLimited + `"retryAfterSeconds":2,`},
		"date":            {429, "Mon, 01 Jan 2001 00:01:30 GMT", "", rateLimited + `"retryAfterSeconds":90,`},
		"JSON-RPC error":  {429, "3", fmt.Sprintf(jsonError, -32000), rateLimited + `"retryAfterSeconds":3,`},
		"no delay":        {429, "", "", rateLimited + `"call"`},
		"invalid delay":   {429, "-1", "", rateLimited + `"call"`},
		"credential":      {401, "", "", "did not accept the credential"},
		"expired session": {404, "", "", "HTTP 404"},
		"version":         {400, "", fmt.Sprintf(jsonError, mcp.CodeUnsupportedVersion), `"code":-32022`},
	} {
		t.Run(name, func(t *testing.T) {
			var requestCount atomic.Int64
			g := startFixture(t, confirmedOnce, func(r receivedRequest) {
				if requestCount.Add(1) > 1 {
					respondDone(r)
					return
				}
				r.w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
				r.w.Header().Set("Retry-After", c.retryAfter)
				r.write(c.status, "application/json", c.body)
			})
			call := buildToolCall(1, "purge_all", "{}")
			g.answerHold(g.post(call, sessionHeader...).getHoldID(), true)
			g.post(call, sessionHeader...).assertContains(c.expected).assertOmits("may or may not")
			g.post(call, sessionHeader...).assertSucceeded()
			g.post(call, sessionHeader...).assertOmits("done")
			g.assertForwardedCount(2)
			g.getResultRecords().assertContains(`"notSent":true`) // remit replay refunds such a call too.
		})
	}
}

func TestCallThatMayHaveRunKeepsItsCount(t *testing.T) {
	g := startFixture(t, manifestOptions{role: confirmedOnce.role}, func(r receivedRequest) {
		r.w.Header().Set("Retry-After", "9")
		r.w.WriteHeader(http.StatusServiceUnavailable)
	})
	g.post(buildToolCall(1, "list_notes", "{}")).assertDenied("Unavailable").assertContains(`"retryAfterSeconds":9,`)
	g.post(buildToolCall(2, "list_notes", "{}")).assertDenied("RateLimited")
	g.assertForwardedCount(1)
}

func TestRateLimitIsReportedForEveryKindOfRequest(t *testing.T) {
	const expected = `{"reason":"RateLimited","retryAfterSeconds":7`
	s := pinnedOptions
	s.permission, s.role = `mcp: {resources: ["**"]},`, "user: {trustHeader: true},"
	g := startFixture(t, s, func(r receivedRequest) {
		r.w.Header().Set("Retry-After", "7")
		r.w.WriteHeader(http.StatusTooManyRequests)
	})
	ada := slices.Concat(buildUserHeader("ada"), sessionHeader)
	for _, method := range []string{"initialize", "tools/list", "resources/read"} {
		g.post(buildRequest(1, method, `"uri":"file:///a"`), ada...).assertContains("HTTP 200", `"code":403`, expected)
	}
	// The first is limited while its pin is checked, and the second while its user's session is opened.
	g.post(buildToolCall(2, "list_notes", "{}"), ada...).assertDenied("RateLimited").assertContains(expected)
	g.post(buildToolCall(3, "read_file", `{"path":"/docs/a"}`), append(buildUserHeader("bob"), sessionHeader...)...).
		assertDenied("RateLimited").assertContains(expected)
	testutil.AssertEqual(t, "forwarded calls", 0, g.countForwarded("tools/call"))
	stream := g.openStream(http.MethodGet, "", ada...)
	testutil.AssertEqual(t, "status", http.StatusTooManyRequests, stream.StatusCode)
	testutil.AssertEqual(t, "Retry-After", "7", stream.Header.Get("Retry-After"))
}
