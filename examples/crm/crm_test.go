package main

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/examples/internal/exampletest"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	seller = `{"sub": "user-1", "site_id": "site-1"}`
	agent  = "system:serviceaccount:example:assistant"
)

func startExample(t *testing.T, files ...string) *exampletest.Example {
	return exampletest.Start(t, "crm", func(e *exampletest.Example) http.Handler {
		return newHandler(newVerifier(e.URL, e.Origin+"/mcp", agent))
	}, append(files, "policy.yaml")...)
}

func TestReadsStayWithinTheTenant(t *testing.T) {
	user := startExample(t).ConnectAs(seller, "chat-1")
	user.AssertTools("get_lead get_lead_count list_leads search_kb")
	user.AssertCall("get_lead_count", `{"days": 30}`, `allowed: {"count":1}`)
	user.AssertCall("get_lead_count", `{"days": 365}`, `allowed: {"count":2}`)
	user.AssertCall("search_kb", `{"query": "refunds"}`, `allowed: {"articles":["Refunds take five days."]}`)
	user.AssertCall("get_lead", `{"lead_id": "lead-3"}`, "failed: site-1 has no lead lead-3")
	user.AssertCall("list_leads", `{"site_id": "site-2"}`, "refused (ResourceNotAllowed)")
	user.AssertCall("get_lead_count", `{"days": 0}`, "refused (ResourceNotAllowed)", "1 to 365")
	user.AssertCall("get_lead_count", `{"days": 366}`, "refused (ResourceNotAllowed)", "1 to 365")
	user.AssertCall("send_email", `{"lead_id": "lead-1", "subject": "Hello", "body": "A note"}`,
		"refused (ToolNotAllowed)")
}

func TestEachWriteRequiresUserConfirmation(t *testing.T) {
	user := startExample(t, "allow-writes.yaml").ConnectAs(seller, "chat-1")
	for _, write := range []struct{ tool, arguments, effect string }{
		{"score_lead", `{"lead_id": "lead-1", "score": 80}`, `"score":80`},
		{"send_email", `{"lead_id": "lead-1", "subject": "Hello", "body": "A note"}`, `["email: Hello: A note"]`},
		{
			"schedule_meeting", `{"lead_id": "lead-2", "time": "2030-01-07T10:00:00Z"}`,
			`["meeting: 2030-01-07T10:00:00Z"]`,
		},
	} {
		held := user.AssertCall(write.tool, write.arguments, "refused (ConfirmationRequired)")
		testutil.RequireNoError(t, user.Confirm(t.Context(), held.Confirmation))
		user.AssertCall(write.tool, write.arguments, "allowed: ", write.effect)
		user.AssertCall(write.tool, write.arguments, "refused (ConfirmationRequired)")
	}
}

func TestUserIsLimitedToFiveCallsPerMinute(t *testing.T) {
	crm := startExample(t)
	user := crm.ConnectAs(seller, "chat-1")
	for range 5 {
		user.AssertCall("list_leads", `{}`, "allowed: ")
	}
	crm.ConnectAs(seller, "chat-2").AssertCall("list_leads", `{}`, "refused (RateLimited)")
}

func TestServerRejectsCallsThatBypassSidecar(t *testing.T) {
	request, _ := http.NewRequest(http.MethodPost, startExample(t).Origin+"/mcp", strings.NewReader(`{}`))
	request.Header.Set("Authorization", "Bearer made-up")
	response, err := http.DefaultClient.Do(request)
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	testutil.AssertEqual(t, "status", http.StatusUnauthorized, response.StatusCode)
}

func TestServerRejectsTokenForAnotherServerOrAgent(t *testing.T) {
	for path, subject := range map[string]string{"/other": agent, "/mcp": "system:serviceaccount:sales:assistant"} {
		crm := exampletest.Start(t, "crm", func(e *exampletest.Example) http.Handler {
			return newHandler(newVerifier(e.URL, e.Origin+path, subject))
		}, "policy.yaml")
		const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_leads"}}`
		_, body := crm.Do(http.MethodPost, "/servers/crm", call,
			"Remit-User", seller, "Content-Type", "application/json", "Accept", "application/json, text/event-stream")
		if !strings.Contains(body, "401") || strings.Contains(body, "lead-1") {
			t.Errorf("a server at %s for %s: got %s, expected a 401 and no leads", path, subject, body)
		}
	}
}
