package mcp_test

import (
	"net/http"
	"testing"
)

func TestTaskIsVisibleOnlyInItsSession(t *testing.T) {
	g := startFixture(t, redactionOptions, serveTasks)
	headers := func(session string) []string { return append(buildUserHeader("user-1"), "Remit-Session", session) }
	createTask := buildRequest(1, "tools/call", `"name":"list_notes","task":{}`)
	getResult := buildRequest(2, "tasks/result", `"taskId":"t-1"`)

	g.post(createTask, headers("first")...).assertContains("t-1")
	g.post(getResult, headers("second")...).assertContains("no such task")

	// The server gives the second session the same task id.
	g.post(createTask, headers("second")...).assertContains("t-1")
	g.post(getResult, headers("first")...).assertContains("s1001")
	g.post(getResult, headers("second")...).assertContains("s1001")
	g.waitForAuditTrail("allow deny:ToolNotAllowed allow ok ok")
}

func TestStreamsWithTheSameEventIDResumeInTheirOwnSessions(t *testing.T) {
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		if r.Request.Method == http.MethodPost {
			r.sendEvents("id: e-1\ndata:")
		} else {
			r.sendEvents(`{"jsonrpc":"2.0","id":1,"result":` + privateResult + `}`)
		}
	})
	sessions := []string{"first", "second"}
	for _, session := range sessions {
		g.post(buildToolCall(1, "list_notes", "{}"), "Remit-Session", session)
	}
	for _, session := range sessions {
		g.sendRequest(http.MethodGet, "", "Remit-Session", session, "Last-Event-ID", "e-1").assertContains("s1001")
	}
	g.waitForAuditTrail("allow allow ok ok")
}
