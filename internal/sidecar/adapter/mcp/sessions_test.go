package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/protocol/mcp"
)

// twoAccounts reads as one account and deletes as another.
var twoAccounts = manifestOptions{
	rules: `{tools: [list_notes], actions: [read]}`, permissions: "use-notes, purge-notes",
	permission: "credential: {secret: {name: accounts, key: reader}},",
	extraDocuments: buildDocument("ToolPermission", "purge-notes",
		`server: notes, credential: {secret: {name: accounts, key: writer}},
  mcp: {features: [Elicitation]}, rules: [{tools: [purge_all], actions: [delete], confirm: None}]`) + `---
apiVersion: v1
kind: Secret
metadata: {name: accounts, labels: {toolremit.dev/credential: "true"}, ` +
		`annotations: {toolremit.dev/send-to: "http://127.0.0.1:*"}}
stringData: {reader: token-of-reader, writer: token-of-writer}
`,
}

func getAccount(header http.Header) string {
	return strings.TrimPrefix(header.Get("Authorization"), "Bearer token-of-")
}

func newTextResult(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

func newNotesServer() *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "notes", Version: "1"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "list_notes"},
		func(_ context.Context, r *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
			return newTextResult("listed as " + getAccount(r.Extra.Header)), nil, nil
		})
	sdk.AddTool(server, &sdk.Tool{Name: "purge_all"},
		func(ctx context.Context, r *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
			elicitResult, err := r.Session.Elicit(ctx, &sdk.ElicitParams{Message: "Sure?"})
			if err != nil {
				return nil, nil, err
			}
			return newTextResult(elicitResult.Action + " as " + getAccount(r.Extra.Header)), nil, nil
		})
	return server
}

func (g *fixture) connectClient(options *sdk.ClientOptions) *sdk.ClientSession {
	g.t.Helper()
	client := sdk.NewClient(&sdk.Implementation{Name: "agent", Version: "1"}, options)
	session, err := client.Connect(g.t.Context(), &sdk.StreamableClientTransport{Endpoint: g.URL + endpoint}, nil)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { session.Close() })
	return session
}

func (g *fixture) callTool(session *sdk.ClientSession, tool string) textAssertion {
	g.t.Helper()
	result, err := session.CallTool(g.t.Context(), &sdk.CallToolParams{Name: tool})
	if err != nil {
		g.t.Fatal(err)
	}
	return textAssertion{g.t, fmt.Sprint(result.IsError, " ", result.Content[0].(*sdk.TextContent).Text, result.Meta)}
}

func (g *fixture) assertTools(session *sdk.ClientSession, expected string) {
	g.t.Helper()
	var names []string
	for tool, err := range session.Tools(g.t.Context(), nil) {
		if err != nil {
			g.t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	if actual := strings.Join(names, " "); actual != expected {
		g.t.Errorf("the tools are %q, expected %q", actual, expected)
	}
}

func TestGoClientListsAndCallsToolsAndContinuesAfterDenial(t *testing.T) {
	for version, options := range map[string]*sdk.StreamableHTTPOptions{
		mcp.LegacyVersion: {}, mcp.ModernVersion: {Stateless: true},
		mcp.LegacyVersion + " in JSON": {JSONResponse: true},
		mcp.ModernVersion + " in JSON": {Stateless: true, JSONResponse: true},
	} {
		t.Run(version, func(t *testing.T) {
			g, server := &fixture{t: t}, newNotesServer()
			g.startSidecar(manifestOptions{},
				sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options))
			changed := make(chan struct{}, 8)
			session := g.connectClient(&sdk.ClientOptions{
				ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { changed <- struct{}{} },
			})
			if actual := session.InitializeResult().ProtocolVersion; !strings.HasPrefix(version, actual) {
				t.Errorf("the negotiated protocol version is %s, expected the one in the subtest name", actual)
			}
			g.assertTools(session, "list_notes")
			g.callTool(session, "purge_all").assertContains("true ", "reason:ToolNotAllowed")
			g.callTool(session, "list_notes").assertContains("false listed")

			g.applyManifests(revoked)
			g.callTool(session, "list_notes").assertContains("true ", "reason:ToolNotAllowed")
			if !options.Stateless { // A modern client may not have begun to listen yet.
				receiveWithTimeout(t, "the tools/list_changed notification", changed)
			}
			g.assertTools(session, "")
			g.applyManifests(manifestOptions{})
			g.callTool(session, "list_notes").assertContains("false listed")
		})
	}
}

func TestSessionUsesOneUpstreamSessionPerAccount(t *testing.T) {
	g, server := &fixture{t: t}, newNotesServer()
	verify := func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		return &auth.TokenInfo{UserID: token, Expiration: time.Now().Add(time.Hour)}, nil
	}
	g.startSidecar(twoAccounts, auth.RequireBearerToken(verify, nil)(
		sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)))
	session := g.connectClient(&sdk.ClientOptions{
		ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			return &sdk.ElicitResult{Action: "decline"}, nil
		},
	})
	countSessions := func() int {
		return len(slices.DeleteFunc(slices.Collect(server.Sessions()), func(s *sdk.ServerSession) bool {
			return s.ID() == "" || s.InitializeParams().ProtocolVersion != mcp.LegacyVersion
		}))
	}
	for range 2 {
		g.callTool(session, "purge_all").assertContains("false decline as writer")
		g.callTool(session, "list_notes").assertContains("false listed as reader")
	}
	if actual := countSessions(); actual != 2 {
		t.Errorf("the server has %d sessions, expected one for each account", actual)
	}
	if err := session.Close(); err != nil || countSessions() != 0 {
		t.Errorf("session.Close returned %v and left %d sessions, expected no error and 0 sessions",
			err, countSessions())
	}
}

func TestSessionOfAnotherAccountIsNotTreatedAsTerminated(t *testing.T) {
	var terminated atomic.Bool
	g := startFixture(t, twoAccounts, func(r receivedRequest) {
		accountSessionID := "session-of-" + getAccount(r.Header)
		switch {
		case r.method() == "initialize":
			r.w.Header().Set(mcp.HeaderSession, accountSessionID)
			r.respond("{}")
		case r.Header.Get(mcp.HeaderSession) != accountSessionID || terminated.Load():
			r.w.WriteHeader(http.StatusNotFound)
		default:
			r.w.Header().Set(mcp.HeaderSession, accountSessionID)
			respondDone(r)
		}
	})
	session := []string{
		mcp.HeaderSession,
		g.openStream(http.MethodPost, buildRequest(1, "initialize", "")).Header.Get(mcp.HeaderSession),
	}
	httpResponse := g.openStream(http.MethodPost, buildToolCall(2, "purge_all", "{}"), session...)
	if httpResponse.StatusCode != http.StatusOK || httpResponse.Header.Get(mcp.HeaderSession) != "" {
		t.Errorf("expected status 200 and no session header, got %d with headers %v",
			httpResponse.StatusCode, httpResponse.Header)
	}
	terminated.Store(true)
	g.post(buildToolCall(3, "purge_all", "{}"), session...).assertContains("HTTP 404")
	g.waitForAuditTrail("allow ok allow error")
}

func TestRejectedSessionDeleteKeepsCredentialSessions(t *testing.T) {
	g := startFixture(t, twoAccounts, func(r receivedRequest) {
		switch accountSessionID := "session-of-" + getAccount(r.Header); {
		case r.Request.Method == http.MethodDelete:
			r.w.WriteHeader(http.StatusMethodNotAllowed)
		case r.method() != "initialize" && r.Header.Get(mcp.HeaderSession) != accountSessionID:
			r.w.WriteHeader(http.StatusForbidden)
		default:
			r.w.Header().Set(mcp.HeaderSession, accountSessionID)
			respondDone(r)
		}
	})
	session := []string{mcp.HeaderSession, "session-of-reader"}
	g.post(buildRequest(1, "initialize", ""))
	g.sendRequest(http.MethodDelete, "", session...).assertContains("HTTP 405")
	g.post(buildToolCall(2, "purge_all", "{}"), session...).assertSucceeded()
}

func TestToolsVisibleOnlyToAnotherAccountAreListed(t *testing.T) {
	s := twoAccounts
	s.tools = `{name: list_notes, action: read}, {name: purge_all, action: delete, digest: "` +
		computeDigest(buildToolDefinition("purge_all", "")) + `"}`
	g := startFixture(t, s, func(r receivedRequest) {
		switch {
		case r.method() != "tools/list":
			respondDone(r)
		case getAccount(r.Header) == "writer":
			r.respond(bothTools)
		default:
			r.respond(buildToolList(buildToolDefinition("list_notes", "")))
		}
	})
	g.post(buildToolCall(1, "purge_all", "{}")).assertSucceeded()
	httpResponse := g.post(buildRequest(2, "tools/list", "")).assertContains("purge_all")
	if strings.Count(httpResponse.actual, "list_notes") != 1 {
		t.Errorf("expected list_notes exactly once in the response: %s", httpResponse.actual)
	}
}
