package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

var elicitOptions = manifestOptions{
	tools: heldOptions.tools, rules: heldOptions.rules, role: heldOptions.role + "confirmation: {elicit: true},",
}

// startPurgeServer starts a sidecar in front of a server whose purge_all returns its arguments, and counts its calls.
func startPurgeServer(t *testing.T, s manifestOptions, isModern bool) (*fixture, *sdk.Server, *atomic.Int64) {
	g, callCount := &fixture{t: t}, new(atomic.Int64)
	server := sdk.NewServer(&sdk.Implementation{Name: "notes", Version: "1"}, nil)
	server.AddTool(&sdk.Tool{Name: "purge_all", InputSchema: map[string]any{"type": "object"}},
		func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			callCount.Add(1)
			return newTextResult("purged " + string(r.Params.Arguments)), nil
		})
	g.startSidecar(s, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server },
		&sdk.StreamableHTTPOptions{Stateless: isModern}))
	return g, server, callCount
}

func TestUserConfirmsThroughGoClientPrompt(t *testing.T) {
	const expectedPrompt = "Allow purge_all on notes to run with these arguments?\n\n{\n  \"owner\": \"ada\"\n}"
	for era, isModern := range map[string]bool{"legacy": false, "modern": true} {
		t.Run(era, func(t *testing.T) {
			g, _, callCount := startPurgeServer(t, elicitOptions, isModern)
			actions := make(chan string, 1)
			session := g.connectClient(&sdk.ClientOptions{
				ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
					testutil.AssertEqual(t, "prompt", expectedPrompt, r.Params.Message)
					return &sdk.ElicitResult{Action: receiveWithTimeout(t, "the only answer", actions)}, nil
				},
			})
			for _, step := range [][2]string{
				{"accept", `purged {"owner":"ada"}`}, {"cancel", "confirm"},
				{"accept", "purged"}, {"decline", "denied"},
			} {
				actions <- step[0]
				textAssertion{t, g.callToolAs(session, "ada", "purge_all")}.assertContains(step[1])
				testutil.AssertEqual(t, "unused answers", 0, len(actions))
			}
			testutil.AssertEqual(t, "calls", 2, callCount.Load())
		})
	}
}

func TestCallIsHeldWithoutPromptUnlessUserAndClientQualify(t *testing.T) {
	byApprover := elicitOptions
	byApprover.rules = strings.Replace(byApprover.rules, "User", "Approver", 1)
	large := buildToolCall(1, "purge_all", `{"text":"`+strings.Repeat("x", 64<<10)+`"}`)
	for name, c := range map[string]struct {
		options            manifestOptions
		capabilities, body string
	}{
		"not enabled":     {heldOptions, `{"elicitation":{}}`, heldCall},
		"approver":        {byApprover, `{"elicitation":{}}`, heldCall},
		"no capability":   {elicitOptions, `{"sampling":{}}`, heldCall},
		"only URLs":       {elicitOptions, `{"elicitation":{"url":{}}}`, heldCall},
		"large arguments": {elicitOptions, `{"elicitation":{"form":{}}}`, large},
	} {
		t.Run(name, func(t *testing.T) {
			g := startFixture(t, c.options, respondDone)
			g.post(c.body, g.initialize(c.capabilities, adaHeader...)...).
				assertDenied("ConfirmationRequired").assertOmits("elicitation")
			body := strings.TrimSuffix(c.body, "}}") +
				fmt.Sprintf(`,"_meta":{%q:%s}}}`, mcp.MetaCapabilities, c.capabilities)
			_, headers := buildModernRequest("tools/call", `"name":"purge_all",`)
			g.post(body, slices.Concat(headers, adaHeader)...).
				assertDenied("ConfirmationRequired").assertOmits("elicitation")
		})
	}
}

func buildAcceptance(id strictjson.Raw) string {
	return `{"jsonrpc":"2.0","id":` + string(id) + `,"result":{"action":"accept"}}`
}

func TestLegacyAnswerFitsOnlyItsOwnPrompt(t *testing.T) {
	var promptID atomic.Value
	s := elicitOptions
	s.tools += ", {name: list_notes, action: read}"
	s.rules += ", {tools: [list_notes], actions: [read]}"
	s.permission = "mcp: {features: [Elicitation]},"
	g := startFixture(t, s, func(r receivedRequest) {
		if r.Members.GetString("name") != "list_notes" {
			respondDone(r)
			return
		}
		// This server knows the prompt's id. It answers the prompt, and sends its own elicitation with that id.
		id := promptID.Load().(strictjson.Raw)
		r.sendEvents(`{"jsonrpc":"2.0","id":`+string(id)+`,"method":"elicitation/create"}`, buildAcceptance(id),
			r.buildResponse(doneResult))
	})
	session := append(g.initialize(`{"elicitation":{}}`, adaHeader...), "Remit-Session", "chat-7")
	waiting := g.openStream(http.MethodPost, buildToolCall(1, "purge_all", `{"text":"a\u202e\nb"}`), session...)
	prompt := waiting.readMessage()
	textAssertion{t, prompt.Members.GetString("message")}.assertContains(`"text": "a\u202e\nb"`)
	textAssertion{t, string(prompt.Params)}.
		assertContains(`"_meta":{"toolremit.dev/confirmation":{"id":"` + g.getPendingHold() + `","session":"chat-7"}}`)
	promptID.Store(prompt.ID)

	question := g.openStream(http.MethodPost, buildToolCall(2, "list_notes", "{}"), session...).readMessage()
	g.post(buildAcceptance(question.ID), session...)
	g.getLastBody().assertContains(buildAcceptance(prompt.ID))
	g.post(buildAcceptance(prompt.ID), slices.Concat(session[:2], buildUserHeader("bob"))...)
	g.post(buildAcceptance(prompt.ID), g.initialize("{}", adaHeader...)...)
	g.getPendingHold()

	g.post(buildAcceptance(prompt.ID), session...)
	waiting.readRemaining().assertContains(doneResult).assertOmits("cancelled")

	waiting = g.openStream(http.MethodPost, heldCall, session...)
	next := waiting.readMessage()
	g.post(buildAcceptance(prompt.ID), session...)
	// An answer from the application closes the prompt.
	g.answerHold(g.getPendingHold(), false, adaHeader...)
	waiting.readRemaining().assertContains(`"requestId":`+string(next.ID), "ConfirmationDenied")
	testutil.AssertEqual(t, "forwarded calls", 2, g.countForwarded("tools/call"))
}

func TestModernAnswerFitsOnlyItsOwnCall(t *testing.T) {
	g := startFixture(t, elicitOptions, respondDone)
	call := func(user, text, state string) textAssertion {
		params := fmt.Sprintf(`"name":"purge_all","arguments":{"text":%q},`, text)
		if state != "" {
			params += state + `,"inputResponses":{"toolremit.dev/confirmation":{"action":"accept"}},`
		}
		return g.postModern("tools/call", params, buildUserHeader(user)...)
	}
	state := regexp.MustCompile(`"requestState":"[^"]+"`).FindString(call("ada", "a", "").actual)
	call("ada", "b", state).assertContains("input_required")
	call("bob", "a", state).assertContains("input_required")
	call("ada", "a", `"requestState":"toolremit-confirm-X"`).assertContains("input_required")
	g.assertForwardedCount(0)
	call("ada", "a", state).assertSucceeded()
	g.getLastBody().assertContains(finalArguments).assertOmits("requestState", "inputResponses", "elicitation")
	call("ada", "a", state).assertContains("input_required")
	g.assertForwardedCount(1)
}
