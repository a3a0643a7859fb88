package mcp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestDenialKeepsSessionOpen(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	g.post(`{"jsonrpc":"2.0","id":"k-7","method":"tools/call","params":{"name":"purge_all"}}`, sessionHeader...).
		assertDenied("ToolNotAllowed").assertContains(`"id":"k-7"`).assertOmits("resultType")
	g.post(buildToolCall(2, "read_file", `{"path":"/docs/../etc/passwd"}`), sessionHeader...).
		assertDenied("ResourceNotAllowed")
	g.postModern("tools/call", `"name":"purge_all",`).
		assertDenied("ToolNotAllowed").assertContains(`"resultType":"complete"`)
	g.assertForwardedCount(0)
	g.post(buildToolCall(3, "list_notes", "{}"), sessionHeader...).assertSucceeded()
	g.waitForAuditTrail("deny:ToolNotAllowed deny:ResourceNotAllowed deny:ToolNotAllowed allow ok")
	g.getResultRecords().assertContains(`"result":` + doneResult)
}

func TestForwardedRequestMatchesCheckedRequest(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	g.post(`{"jsonrpc":"2.0","id":12345678901234567890,"method":"tools/call","extra":1,`+
		`"params":{"name":"read_file","tool_name":"purge_all",
		"arguments":{"path":"/docs/a","n":9007199254740993},"_meta":{"progressToken":1}}}`,
		"Content-Type", "text/plain", "Authorization", "Bearer mine", "X-Toolsets", "all", "Mcp-Param-Path", "/etc",
		"Accept-Encoding", "br, gzip").
		assertSucceeded().assertContains(`"id":12345678901234567890`)
	expected := `{"jsonrpc":"2.0","id":12345678901234567890,"method":"tools/call","params":{"name":"read_file",` +
		`"arguments":{"n":9007199254740993,"path":"/docs/a"},"_meta":{"progressToken":1}}}`
	if actual := g.getLastRequest().body; actual != expected {
		t.Errorf("forwarded body:\nactual   %s\nexpected %s", actual, expected)
	}
	header := g.getLastRequest().Header
	testutil.AssertEqual(t, "Content-Type", []string{"application/json"}, header["Content-Type"])
	for name, values := range header {
		textAssertion{t, name + ": " + strings.Join(values, ", ")}.
			assertOmits("mine", "X-Toolsets", "Mcp-Param", "Accept-Encoding")
	}
}

func TestMissingArgumentsDefaultToEmptyObject(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	for _, arguments := range []string{"", `,"arguments":null`} {
		g.post(buildRequest(1, "tools/call", `"name":"list_notes"`+arguments)).assertSucceeded()
		g.getLastBody().assertContains(`"arguments":{}`)
		g.post(buildRequest(1, "tools/call", `"name":"read_file"`+arguments)).assertContains(`"isError":true`, "path")
	}
	g.assertForwardedCount(2)
}

func TestAmbiguousMessagesAreDeniedAndAudited(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	cases := map[string]string{
		"\n[" + buildToolCall(4, "purge_all", "{}") + "]":                        `"code":-32600`,
		buildRequest(1, "tools/call", `"name":"purge_all","nAme":"list_notes"`):  `"isError":true`,
		buildRequest(1, "tools/call", `"name":"purge_all","name":"list_notes"`):  `"isError":true`,
		buildToolCall(1, "read_file", `{"path":"/docs/a","path":"/etc/passwd"}`): `"isError":true`,
		buildToolCall(1, "read_file", `{"path":"/docs/a","PATH":"/etc/passwd"}`): `"isError":true`,
		buildToolCall(1, "read_file", `{"path":"/docs/\ud800"}`):                 `"isError":true`,
		buildToolCall(1, "read_file", "{\"path\":\"/docs/\xc0\xae\"}"):           `"isError":true`,
		buildToolCall(1, "read_file", `"{\"path\":\"/docs/a\"}"`):                `"isError":true`,
		buildToolCall(1, "read_file", `{"path":["/docs/a"]}`):                    `"isError":true`,
		buildToolCall(1, "read_file", `{"path":"/docs/a","n":1e999999999}`):      `"isError":true`,
		buildToolCall(1, "read_file", `{"n":`+buildNestedArray(200)+`}`):         "nested more than",
		buildToolCall(1, "read_file", `{"n":`+buildNestedArray(20000)+`}`):       "HTTP 400",
		buildRequest(1, "tools/call", `"name":["list_notes"]`):                   `"isError":true`,
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"list_notes"}}`: "HTTP 400",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","result":{}}`:             "both",
		`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}`:         "HTTP 400",
		buildRequest(1, "ping", "") + buildToolCall(2, "purge_all", "{}"):        "HTTP 400",
		buildRequest(1, "resources/read", `"uri":"file:///etc/passwd"`):          `"code":403`,
		buildRequest(1, "tasks/get", `"taskId":"t-1"`):                           "no such task",
		buildRequest(1, "acme/export", ""):                                       `"code":-32601`,
		buildRequest(1, "Tools/Call", `"name":"list_notes"`):                     `"code":-32601`,
		`{"jsonrpc":"2.0","method":"notifications/acme"}`:                        "HTTP 202",
		"": `"code":-32700`,
		buildToolCall(1, "read_file", `"`+strings.Repeat("x", mcp.MaxRequestBytes)+`"`): "HTTP 413",
	}
	for body, expected := range cases {
		g.post(body).assertContains(expected)
	}
	g.assertForwardedCount(0)
	if actual := strings.Count(g.getAuditTrail(), "deny:"); actual != len(cases) || len(g.Records()) != actual {
		t.Errorf("expected %d deny records, got the audit trail %s", len(cases), g.getAuditTrail())
	}
	g.postModern("acme/export", "").assertContains("HTTP 404", `"code":-32601`)
}

func buildNestedArray(depth int) string {
	return strings.Repeat("[", depth) + strings.Repeat("]", depth)
}

func TestForgedHostAndOriginAreRejected(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	g.post(buildToolCall(1, "list_notes", "{}"), "Host", "evil.example.com").assertContains("HTTP 403")
	g.post(buildToolCall(1, "list_notes", "{}"), "Origin", "http://evil.example.com").assertContains("HTTP 403")
	g.assertForwardedCount(0)
}

func TestHeadersMustMatchBody(t *testing.T) {
	g := startFixture(t, manifestOptions{}, respondDone)
	g.postModern("server/discover", "").assertContains("HTTP 200")
	if actual := g.getLastRequest().Header; actual.Get("Mcp-Method") != "server/discover" ||
		actual.Get("Mcp-Protocol-Version") != mcp.ModernVersion {
		t.Errorf("upstream headers = %v, expected Mcp-Method server/discover and the modern version", actual)
	}
	purge, _ := buildModernRequest("tools/call", `"name":"purge_all",`)
	list, _ := buildModernRequest("tools/call", `"name":"list_notes",`)
	modern := []string{mcp.HeaderVersion, mcp.ModernVersion}
	for _, httpResponse := range []textAssertion{
		g.post(purge, append(modern, "Mcp-Method", "tools/call", "Mcp-Name", "list_notes")...),
		g.post(list, append(modern, "Mcp-Method", "tools/call", "Mcp-Name", "list_notes", "Mcp-Name", "purge_all")...),
		g.post(list, append(modern, "Mcp-Method", "tools/call")...),
		g.post(list, append(modern, "Mcp-Name", "list_notes")...),
		g.post(list),
		g.post(list, mcp.HeaderVersion, "2027-01-01", "Mcp-Method", "tools/call", "Mcp-Name", "list_notes"),
		g.post(buildToolCall(1, "list_notes", "{}"), "Mcp-Name", "purge_all"),
		g.post(buildToolCall(1, "purge_all", "{}"), "Mcp-Method", "ping"),
	} {
		httpResponse.assertContains("HTTP 400", `"code":-32020`)
	}
	g.assertForwardedCount(1)
	g.post(list, append(modern, "Mcp-Method", "tools/call", "Mcp-Name", "=?base64?bGlzdF9ub3Rlcw==?=")...).
		assertSucceeded()
}

func TestMirroredHeadersMatchFinalArguments(t *testing.T) {
	const marked = `{"type":"object","properties":{"site":{"type":"string","x-mcp-header":"Site"},` +
		`"zone":{"type":"string","x-mcp-header":"Zone"}}}`
	for name, catalogSchema := range map[string]string{
		"catalogue": marked,
		"server":    `{type: object, properties: {site: {type: string}, zone: {type: string}}}`,
	} {
		t.Run("marked by the "+name, func(t *testing.T) {
			g := startFixture(t, manifestOptions{
				tools: `{name: count, action: read, inputSchema: ` + catalogSchema + `}`,
				role:  "user: {trustHeader: true},",
				rules: `{tools: [count], actions: [read], ` +
					`arguments: {site: {bind: user.sub}, zone: {default: "'eu'"}}}`,
			}, func(r receivedRequest) {
				if r.method() == "tools/list" {
					r.respond(buildToolList(`{"name":"count","inputSchema":` + marked + `}`))
				} else {
					respondDone(r)
				}
			})
			if name == "server" {
				g.postModern("tools/list", "", buildUserHeader("üser-1")...).assertContains("Zone").assertOmits("Site")
			}
			callCountTool := func(arguments string, headers ...string) textAssertion {
				return g.postModern("tools/call", `"name":"count","arguments":`+arguments+",",
					append(buildUserHeader("üser-1"), headers...)...)
			}
			callCountTool(`{}`, "Mcp-Param-Other", "x").assertSucceeded()
			for name, expected := range (http.Header{
				"Mcp-Param-Site": {"=?base64?w7xzZXItMQ==?="}, "Mcp-Param-Zone": {"eu"}, "Mcp-Param-Other": {"x"},
			}) {
				testutil.AssertEqual(t, name, expected, g.getLastRequest().Header[name])
			}
			callCountTool(`{"site":"üser-1","zone":"us"}`, "Mcp-Param-Zone", "us").assertSucceeded()
			callCountTool(`{}`, "Mcp-Param-Site", "other").assertContains("HTTP 400", "-32020")
			callCountTool(`{"zone":"us"}`, "Mcp-Param-Zone", "eu").assertContains("HTTP 400", "-32020")
			callCountTool(`{"zone":"us"}`).assertContains("HTTP 400", "-32020")
		})
	}
}

func buildTextResult(size int) string {
	return `{"content":[{"type":"text","text":"` + strings.Repeat("x", size) + `"}]}`
}

func TestLargeResultsAreNotTruncated(t *testing.T) {
	result := buildTextResult(3 << 20)
	for _, serve := range []func(receivedRequest){
		func(r receivedRequest) { r.respond(result) },
		func(r receivedRequest) { r.sendEvents(r.buildResponse(result)) },
	} {
		g := startFixture(t, manifestOptions{}, serve)
		httpResponse := g.post(buildToolCall(1, "list_notes", "{}"))
		if !strings.Contains(httpResponse.actual, result) {
			t.Errorf("expected the complete result, got the response %.200s", httpResponse.actual)
		}
		g.getResultRecords().assertContains(fmt.Sprintf(`"resultSize":%d`, len(result)))
	}
}

func TestProtocolErrorsAreRelayed(t *testing.T) {
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		if r.Header.Get(mcp.HeaderSession) != "" {
			r.write(404, "text/plain", "session not found")
			return
		}
		r.write(400, "application/json",
			`{"jsonrpc":"2.0","id":null,"error":{"code":-32022,"message":"m","data":{"supported":["2025-11-25"]}}}`)
	})
	g.post(buildRequest(1, "ping", ""), sessionHeader...).assertContains("HTTP 404 session not found")
	g.post(buildToolCall(2, "list_notes", "{}"), sessionHeader...).assertContains("HTTP 404")
	g.sendRequest(http.MethodGet, "", sessionHeader...).assertContains("HTTP 404")
	g.sendRequest(http.MethodDelete, "", sessionHeader...).assertContains("HTTP 404")
	g.postModern("server/discover", "").assertContains("HTTP 400", `"supported":["2025-11-25"]`)
	g.postModern("tools/call", `"name":"list_notes",`).assertContains("HTTP 400", "-32022")
	g.waitForAuditTrail("allow error allow error")
}

// requestInputOnce requests input in the first round of each call.
func requestInputOnce(r receivedRequest) {
	if r.Members.Get("inputResponses") != nil {
		respondDone(r)
		return
	}
	r.respond(`{"resultType":"input_required","requestState":"state-1",` +
		`"inputRequests":{"q":{"method":"elicitation/create","params":{"message":"Sure?"}}}}`)
}

const secondRound = `"requestState":"state-1","inputResponses":{"q":{"action":"accept"}},`

func TestRoundsOfOneCallCountOnce(t *testing.T) {
	g := startFixture(t, manifestOptions{
		permission: "mcp: {features: [Elicitation]},",
		role:       "user: {trustHeader: true}, limits: [{calls: 1, window: 1h, per: Agent}],",
	}, requestInputOnce)
	const read = `"name":"read_file","arguments":{"path":"/docs/a"},`
	g.postModern("tools/call", read, buildUserHeader("user-1")...).assertContains(`"requestState":"state-1"`, "Sure?")
	g.postModern("tools/call", read, buildUserHeader("user-1")...).assertDenied("RateLimited")
	g.postModern("tools/call", read+secondRound, buildUserHeader("user-2")...).assertDenied("RateLimited")
	g.postModern("tools/call", strings.Replace(read, "/a", "/b", 1)+secondRound, buildUserHeader("user-1")...).
		assertDenied("RateLimited")
	g.postModern("tools/call", read+secondRound, buildUserHeader("user-1")...).assertSucceeded()
	g.getLastBody().assertContains(secondRound)
	g.postModern("tools/call", read+secondRound, buildUserHeader("user-1")...).assertDenied("RateLimited")
	g.assertForwardedCount(2)
}

func TestRoundsOfOneCallAreConfirmedOnce(t *testing.T) {
	g := startFixture(t, manifestOptions{
		permission: "mcp: {features: [Elicitation]},", rules: "{tools: [purge_all], actions: [delete], confirm: User}",
	}, requestInputOnce)
	const purge = `"name":"purge_all",`
	g.postModern("tools/call", purge+secondRound).
		assertDenied("ConfirmationRequired").assertContains(`"confirmation":"`)
	status, body := g.Do(http.MethodPost, "/v1/confirmations/"+g.Records()[0].Confirmation, `{"approve":true}`)
	if status/100 != 2 {
		t.Fatalf("approving the confirmation returned HTTP %d: %s, expected 2xx", status, body)
	}
	g.postModern("tools/call", purge).assertContains("input_required")
	g.postModern("tools/call", purge+secondRound).assertSucceeded()
	g.postModern("tools/call", purge+secondRound).assertDenied("ConfirmationRequired")
	g.assertForwardedCount(2)
}

func TestRoundsOverLimitCountAsNewCall(t *testing.T) {
	g := startFixture(t, manifestOptions{role: "limits: [{calls: 1, window: 1h, per: Agent}],"},
		func(r receivedRequest) {
			r.respond(`{"resultType":"input_required","requestState":"again"}`)
		})
	for range 16 {
		g.postModern("tools/call", `"name":"list_notes","requestState":"again",`).assertContains("input_required")
	}
	g.postModern("tools/call", `"name":"list_notes","requestState":"again",`).assertDenied("RateLimited")
}
