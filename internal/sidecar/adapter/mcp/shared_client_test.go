package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
)

// perUser grants nothing without a user, and purge_all only to ada.
var perUser = manifestOptions{
	rules: `{tools: [list_notes], actions: [read], arguments: {owner: {bind: user.sub}}}`,
	role:  "user: {trustHeader: true},", permission: `mcp: {resources: ["**"]},`,
	extraDocuments: buildDocument("ToolPermission", "purge-notes",
		`server: notes, mcp: {features: [Elicitation]}, `+
			`rules: [{tools: [purge_all], actions: [delete], confirm: None}]`) +
		buildDocument("AgentRole", "administrators",
			`serviceAccounts: [agent], permissions: [purge-notes], `+
				`user: {trustHeader: true, when: "user.sub == 'ada'"}`),
}

// newStatefulServer returns a server whose list_notes names all who have called it in the same session.
func newStatefulServer() *sdk.Server {
	type arguments struct {
		Owner string `json:"owner"`
	}
	var mu sync.Mutex
	callers := map[*sdk.ServerSession][]string{}
	server := newNotesServer()
	sdk.AddTool(server, &sdk.Tool{Name: "list_notes"},
		func(_ context.Context, r *sdk.CallToolRequest, in arguments) (*sdk.CallToolResult, any, error) {
			mu.Lock()
			defer mu.Unlock()
			callers[r.Session] = append(callers[r.Session], in.Owner)
			return newTextResult(strings.Join(callers[r.Session], " ")), nil, nil
		})
	return server
}

func (g *fixture) callToolAs(session *sdk.ClientSession, user, tool string) string {
	g.t.Helper()
	meta := sdk.Meta{"toolremit.dev/user": map[string]string{"sub": user}}
	result, err := session.CallTool(g.t.Context(), &sdk.CallToolParams{Name: tool, Meta: meta})
	testutil.RequireNoError(g.t, err)
	return result.Content[0].(*sdk.TextContent).Text
}

func TestSharedClientConnectsWithoutUserAndIsolatesUsers(t *testing.T) {
	g, server := &fixture{t: t}, newStatefulServer()
	g.startSidecar(perUser, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	session := g.connectClient(&sdk.ClientOptions{
		ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			return &sdk.ElicitResult{Action: "accept"}, nil
		},
	})
	g.assertTools(session, "list_notes purge_all")
	testutil.AssertEqual(t, "audit trail", "", g.getAuditTrail())
	g.callTool(session, "list_notes").assertContains("true ", "reason:Unauthenticated")

	testutil.AssertEqual(t, "result", "ada", g.callToolAs(session, "ada", "list_notes"))
	testutil.AssertEqual(t, "result", "bob", g.callToolAs(session, "bob", "list_notes"))
	testutil.AssertEqual(t, "result", "ada ada", g.callToolAs(session, "ada", "list_notes"))
	// The client's response to the server's elicitation has no user.
	textAssertion{t, g.callToolAs(session, "ada", "purge_all")}.assertContains("accept as ")
	textAssertion{t, g.callToolAs(session, "bob", "purge_all")}.assertOmits("accept")

	// The server expires every session, and a user's next call opens another.
	for open := range server.Sessions() {
		testutil.RequireNoError(t, open.Close())
	}
	testutil.AssertEqual(t, "result", "ada", g.callToolAs(session, "ada", "list_notes"))
	g.assertTools(session, "list_notes purge_all")
}

func TestSharedModernClientListsWithoutUser(t *testing.T) {
	g, server := &fixture{t: t}, newStatefulServer()
	g.startSidecar(perUser, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server },
		&sdk.StreamableHTTPOptions{Stateless: true}))
	session := g.connectClient(&sdk.ClientOptions{
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {},
	})
	testutil.AssertEqual(t, "revision", mcp.ModernVersion, session.InitializeResult().ProtocolVersion)
	g.assertTools(session, "list_notes purge_all")
	testutil.AssertEqual(t, "result", "ada", g.callToolAs(session, "ada", "list_notes"))
	testutil.AssertEqual(t, "result", "bob", g.callToolAs(session, "bob", "list_notes"))
	g.waitForAuditTrail("allow ok allow ok")
}

func TestSharedClientConnectsToServerThatRequiresUser(t *testing.T) {
	var hasUser atomic.Bool
	g, server := &fixture{t: t}, newStatefulServer()
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)
	g.startSidecar(perUser, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hasUser.Load() {
			handler.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	session := g.connectClient(nil)
	g.assertTools(session, "list_notes purge_all")
	testutil.RequireNoError(t, session.Ping(t.Context(), nil))
	hasUser.Store(true)
	testutil.AssertEqual(t, "result", "ada", g.callToolAs(session, "ada", "list_notes"))
	testutil.AssertEqual(t, "result", "bob", g.callToolAs(session, "bob", "list_notes"))
	testutil.RequireNoError(t, session.Close())
	testutil.AssertEqual(t, "open sessions", 0, len(slices.Collect(server.Sessions())))
}

func TestClientWithoutUserIsServedFromCatalogIfCredentialNeedsUser(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	g.applyManifests(manifestOptions{
		tools: `{name: list_notes, action: read, description: Lists notes, ` +
			`inputSchema: {type: object, properties: {owner: {}, limit: {}}}}, {name: purge_all, action: delete}`,
		extraDocuments: twoAccounts.extraDocuments,
		rules:          perUser.rules, role: fmt.Sprintf("user: {jwt: {issuer: %q, audiences: [notes]}},", g.upstream),
		permission: fmt.Sprintf("credential: {oauth2: {flow: TokenExchange, tokenURL: %q, clientID: agent, "+
			"clientSecret: {name: accounts, key: reader}}},",
			g.upstream),
	})
	g.postModern("server/discover", "").assertContains("HTTP 404", `"code":-32601`)
	session := g.initialize("{}")
	g.post(buildRequest(1, "tools/list", ""), session...).assertContains(`"result":{"tools":[{"name":"list_notes",` +
		`"inputSchema":{"properties":{"limit":{}},"type":"object"},"description":"Lists notes"}]}`)
	g.post(buildToolCall(2, "list_notes", "{}"), session...).assertDenied("Unauthenticated")
	g.assertForwardedCount(0)
}

// newSessionHandler returns a handler that numbers its sessions, and passes other messages to serve.
func newSessionHandler(serve func(receivedRequest)) func(receivedRequest) {
	var sessionCount atomic.Int64
	return func(r receivedRequest) {
		if r.method() != "initialize" {
			serve(r)
			return
		}
		r.w.Header().Set(mcp.HeaderSession, fmt.Sprint("s", sessionCount.Add(1)))
		r.respond("{}")
	}
}

func TestClientWithoutUserGetsOnlyHandshakeAndToolList(t *testing.T) {
	g := startFixture(t, perUser, newSessionHandler(func(r receivedRequest) {
		r.respond(buildToolList(buildToolDefinition("read_file", ""),
			`{"name":"list_notes","inputSchema":{"type":"object","properties":{"owner":{},"limit":{}}}}`,
			buildToolDefinition("purge_all", "")))
	}))
	session := g.initialize(`{"elicitation":{}}`)
	g.getLastBody().assertOmits("elicitation")
	g.post(buildRequest(1, "tools/list", ""), session...).
		assertContains("list_notes", "limit", "purge_all").assertOmits("owner", "read_file")
	g.post(buildRequest(2, "resources/list", ""), session...).assertContains(`"resources":[]`)
	g.post(buildRequest(3, "resources/read", `"uri":"file:///a"`), session...).assertContains("Unauthenticated")
	g.post(buildRequest(4, "tasks/list", ""), session...).assertContains("Unauthenticated")
	g.post(buildRequest(5, "tools/list", ""), append(session, "Remit-User", "{")...).assertContains("Unauthenticated")
	changes := g.openStream(http.MethodGet, "", session...)
	g.applyManifests(manifestOptions{rules: perUser.rules, role: perUser.role, permission: perUser.permission})
	changes.readEvent().assertContains("notifications/tools/list_changed")
	g.applyManifests(revoked)
	g.post(buildRequest(6, "initialize", "")).assertContains("ToolNotAllowed")
	g.assertForwardedCount(2)
}

func TestStreamsAndResponsesAreIsolatedByUser(t *testing.T) {
	g := startFixture(t, perUser, newSessionHandler(func(r receivedRequest) {
		if r.Request.Method != http.MethodGet && !r.IsRequest() {
			r.respond("")
			return
		}
		r.sendEvents(buildNotification("message", `"data":"for `+r.Header.Get(mcp.HeaderSession)+`"`),
			buildRequest(9, "ping", ""))
		r.waitForDisconnect()
	}))
	ada := g.initialize("{}", buildUserHeader("ada")...)
	anonymous := ada[:2:2]
	bob := append(anonymous, buildUserHeader("bob")...)
	g.openStream(http.MethodGet, "", ada...).readEvent().assertContains("for s1")
	g.openStream(http.MethodGet, "", append(bob, "Last-Event-ID", "e-1")...).readEvent().assertContains("for s2")

	running := g.openStream(http.MethodPost, buildToolCall(5, "list_notes", "{}"), bob...)
	running.readEvent().assertContains("for s2")
	pong := `{"jsonrpc":"2.0","id":` + string(running.readMessage().ID) + `,"result":{}}`
	const cancellation = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":5}}`
	g.post(pong, ada...)
	testutil.AssertEqual(t, "last method", "tools/call", g.getLastRequest().method())
	for _, step := range []struct {
		body, expectedSession, expectedBody string
		headers                             []string
	}{
		{pong, "s2", `{"jsonrpc":"2.0","id":9,"result":{}}`, anonymous},
		{cancellation, "s1", cancellation, ada},
		{cancellation, "s2", cancellation, anonymous},
	} {
		g.post(step.body, step.headers...)
		testutil.AssertEqual(t, "session", step.expectedSession, g.getLastRequest().Header.Get(mcp.HeaderSession))
		testutil.AssertEqual(t, "forwarded body", step.expectedBody, g.getLastRequest().body)
	}
	running.readRemaining().assertContains("cancelled")
}

func TestIdentityInMetaIsNeitherForwardedNorAmbiguous(t *testing.T) {
	g := startFixture(t, perUser, respondDone)
	call := func(meta string, headers ...string) textAssertion {
		return g.post(buildRequest(1, "tools/call", `"name":"list_notes","_meta":{`+meta+`}`), headers...)
	}
	const ada = `"toolremit.dev/user":{"sub":"ada"}`
	call(`"toolremit.dev\/user":"{\"sub\":\"José\"}","toolremit.dev/session":"chat-7","other":1`).assertSucceeded()
	g.getLastBody().assertContains(`"_meta":{"other":1},"arguments":{"owner":"José"}`)
	testutil.AssertEqual(t, "session", "chat-7", g.Records()[0].Session)
	call(ada, buildUserHeader("ada")...).assertSucceeded()
	call(ada, buildUserHeader("bob")...).assertDenied("InvalidArguments")
	call(ada + `,"toolremit.dev/User":{"sub":"bob"}`).assertDenied("InvalidArguments")
	call(ada + `,"toolremit.dev/userToken":"private","a":1,"a":2`).assertDenied("InvalidArguments")
	call(`"toolremit.dev/user":[]`).assertDenied("Unauthenticated")
	g.post(buildRequest(1, "acme/run", `"_meta":{"toolremit.dev/userToken":"private"}`)).assertContains("not allowed")
	g.assertForwardedCount(2)
	for _, record := range g.Records() {
		textAssertion{t, string(record.Append(nil))}.assertOmits("private")
	}
}
