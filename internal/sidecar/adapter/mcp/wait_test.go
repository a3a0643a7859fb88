package mcp_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/testutil"
)

// heldOptions holds purge_all for its user, whose name it binds.
var heldOptions = manifestOptions{
	tools: `{name: purge_all, action: delete, inputSchema: {type: object, properties: {text: {}, owner: {}}}}`,
	rules: `{tools: [purge_all], actions: [delete], confirm: User, arguments: {owner: {bind: user.sub}}}`,
	role:  "user: {trustHeader: true},",
}

var (
	adaHeader  = buildUserHeader("ada")
	waitHeader = []string{"Remit-Wait", "600"}
	heldCall   = buildToolCall(1, "purge_all", `{"text":"a"}`)
)

const finalArguments = `"arguments":{"owner":"ada","text":"a"}`

// getPendingHold returns the id of ada's only pending hold.
func (g *fixture) getPendingHold() string {
	g.t.Helper()
	_, body := g.Do(http.MethodGet, "/v1/confirmations", "", adaHeader...)
	matches := regexp.MustCompile(`"id":"([^"]+)"`).FindAllStringSubmatch(body, -1)
	if len(matches) != 1 {
		g.t.Fatalf("expected one pending hold in %s", body)
	}
	return matches[0][1]
}

func TestHeldCallWaitsAndRunsAsTheSameCall(t *testing.T) {
	byRole := heldOptions
	byRole.role += "confirmation: {wait: 10m},"
	modernBody, modernHeaders := buildModernRequest("tools/call", `"name":"purge_all","arguments":{"text":"a"},`)
	for name, c := range map[string]struct {
		options manifestOptions
		body    string
		headers []string
	}{
		"header": {heldOptions, heldCall, slices.Concat(waitHeader, sessionHeader)},
		"role":   {byRole, heldCall, nil},
		"modern": {heldOptions, modernBody, slices.Concat(waitHeader, modernHeaders)},
		"_meta": {heldOptions, buildRequest(1, "tools/call",
			`"name":"purge_all","arguments":{"text":"a"},"_meta":{"toolremit.dev/wait":600}`), nil},
	} {
		t.Run(name, func(t *testing.T) {
			g := startFixture(t, c.options, respondDone)
			for _, approve := range []bool{true, false} {
				waiting := g.openStream(http.MethodPost, c.body, slices.Concat(c.headers, adaHeader)...)
				testutil.AssertEqual(t, "Content-Type", sse.ContentType, waiting.Header.Get("Content-Type"))
				g.answerHold(g.getPendingHold(), approve, adaHeader...)
				expected := map[bool]string{true: doneResult, false: `"reason":"ConfirmationDenied"`}[approve]
				waiting.readRemaining().assertContains(`"id":1,`, expected).assertOmits("progress")
				g.assertForwardedCount(1)
				g.getLastBody().assertContains(finalArguments)
			}
		})
	}
}

func TestWaitingCallSendsProgressAndTimesOutAsHeld(t *testing.T) {
	g := startFixture(t, heldOptions, respondDone)
	body := buildRequest(1, "tools/call", `"name":"purge_all","_meta":{"progressToken":"p"}`)
	headers := slices.Concat(adaHeader, []string{"Remit-Wait", "0.3"})
	g.post(body, headers...).assertDenied("ConfirmationRequired").assertContains(`"confirm":"User"`,
		`"params":{"progressToken":"p","progress":0.000001,"message":"Waiting for confirmation."}`)
	g.post(body, append(headers, "Accept", "application/json")...).
		assertDenied("ConfirmationRequired").assertOmits("data:")
	g.assertForwardedCount(0)
}

func TestWaitingCallEndsWithoutRunning(t *testing.T) {
	const cancellation = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
	pinned := heldOptions
	pinned.tools = strings.Replace(pinned.tools, "action:", `digest: "`+computeDigest(`{}`)+`", action:`, 1)
	for name, c := range map[string]struct {
		end    func(g *fixture, session []string)
		reason string
	}{
		"cancellation": {func(g *fixture, session []string) {
			g.post(cancellation, session...).assertContains("HTTP 202")
		}, "ConfirmationRequired"},
		"end of session": {func(g *fixture, session []string) {
			g.sendRequest(http.MethodDelete, "", session...).assertContains("HTTP 204")
		}, "ConfirmationRequired"},
		"shutdown":   {func(g *fixture, _ []string) { g.Enforcer.Close() }, "ConfirmationRequired"},
		"revocation": {func(g *fixture, _ []string) { g.applyManifests(revoked) }, "ToolNotAllowed"},
		"new pin":    {func(g *fixture, _ []string) { g.applyManifests(pinned) }, "ToolChanged"},
	} {
		t.Run(name, func(t *testing.T) {
			g := startFixture(t, heldOptions, func(r receivedRequest) { r.respond(bothTools) })
			session := g.initialize("{}")
			waiting := g.openStream(http.MethodPost, heldCall, slices.Concat(session, adaHeader, waitHeader)...)
			c.end(g, session)
			waiting.readRemaining().assertContains(`"reason":"` + c.reason + `"`)
			testutil.AssertEqual(t, "forwarded calls", 0, g.countForwarded("tools/call"))
		})
	}
}

func TestOnlyItsOwnClientCancelsWaitingCall(t *testing.T) {
	const cancellation = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`
	g := startFixture(t, heldOptions, respondDone)
	session := g.initialize("{}")
	waiting := g.openStream(http.MethodPost, heldCall, slices.Concat(session, adaHeader, waitHeader)...)
	g.post(fmt.Sprintf(cancellation, 1), slices.Concat(session, buildUserHeader("bob"))...)
	g.post(fmt.Sprintf(cancellation, 1), g.initialize("{}", adaHeader...)...)
	g.post(fmt.Sprintf(cancellation, 2), slices.Concat(session, adaHeader)...)
	g.answerHold(g.getPendingHold(), true, adaHeader...)
	waiting.readRemaining().assertContains(doneResult)
}

func TestSessionThatExpiresDuringWaitKeepsTheApproval(t *testing.T) {
	g := startFixture(t, heldOptions, func(r receivedRequest) {
		if r.Header.Get(mcp.HeaderSession) == "s-1" {
			r.write(http.StatusNotFound, "text/plain", "session not found")
		} else {
			respondDone(r)
		}
	})
	waiting := g.openStream(http.MethodPost, heldCall, slices.Concat(sessionHeader, adaHeader, waitHeader)...)
	g.answerHold(g.getPendingHold(), true, adaHeader...)
	waiting.readRemaining().assertContains(`"id":1,"error"`, "was not run", "HTTP 404")
	g.post(heldCall, adaHeader...).assertSucceeded()
}
