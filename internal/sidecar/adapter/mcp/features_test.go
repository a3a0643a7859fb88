package mcp_test

import "testing"

var featureMethods = map[string]string{
	"Sampling": "sampling/createMessage", "Elicitation": "elicitation/create", "Roots": "roots/list",
}

func TestServerRequestsRequireGrantedFeature(t *testing.T) {
	for granted := range featureMethods {
		g := startFixture(t, manifestOptions{permission: "mcp: {features: [" + granted + "]},"},
			func(r receivedRequest) {
				method := featureMethods[r.Members.GetString("requestState")]
				switch {
				case r.method() != "tools/call":
					r.respond("{}")
				case r.Members.Get("_meta") != nil:
					r.respond(`{"resultType":"input_required","inputRequests":{"q":{"method":"` +
						method + `","params":{}}}}`)
				default:
					r.sendEvents(`{"jsonrpc":"2.0","id":"srv-1","method":"`+method+`"}`,
						`{"jsonrpc":"2.0","method":"`+method+`"}`, r.buildResponse(doneResult))
				}
			})
		for feature, method := range featureMethods {
			params := `"name":"list_notes","requestState":"` + feature + `"`
			legacy := g.post(buildRequest(1, "tools/call", params), sessionHeader...)
			sidecarResponse := g.getLastBody()
			modern := g.postModern("tools/call", params+",")
			if legacy.assertContains(`"text":"done"`); feature == granted {
				legacy.assertContains(`"id":"srv-1","method":"` + method).assertOmits(`"2.0","method"`)
				modern.assertContains("input_required", method)
				continue
			}
			legacy.assertOmits(method)
			sidecarResponse.assertContains(`"id":"srv-1","error"`)
			modern.assertDenied("ResourceNotAllowed").assertOmits("inputRequests")
		}
	}
}

func TestUnknownServerMessagesAreDropped(t *testing.T) {
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		if !r.IsRequest() {
			r.respond("")
			return
		}
		r.sendEvents(`{"jsonrpc":"2.0","id":1,"method":"acme/run"}`, `{"jsonrpc":"2.0","method":"notifications/acme"}`,
			`{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"acme:a"}}`,
			`{"jsonrpc":"2.0","id":"srv-9","method":"ping"}`,
			`{"jsonrpc":"2.0","id":1,"error":{"code":-32042,"message":"go",`+
				`"data":{"elicitations":[{"url":"https://example.com/acme"}]}}}`)
	})
	g.post(buildToolCall(1, "list_notes", "{}")).
		assertContains(`"id":"srv-9","method":"ping"`).assertDenied("ToolNotAllowed").assertOmits("acme")
	g.post(`{"jsonrpc":"2.0","id":"srv-9","result":{}}`).assertContains("HTTP 202")
	g.getLastBody().assertContains(`{"jsonrpc":"2.0","id":"srv-9","result":{}}`)
}

func TestClientCapabilitiesAndResponsesRequireGrantedFeature(t *testing.T) {
	g := startFixture(t, manifestOptions{permission: "mcp: {features: [Elicitation]},"}, func(r receivedRequest) {
		r.respond(`{"capabilities":{"tools":{}}}`)
	})
	g.post(buildRequest(1, "initialize",
		`"capabilities":{"roots":{},"sampling":{},"elicitation":{},"experimental":{}}`)).
		assertContains(`"tools":{"listChanged":true}`)
	g.getLastBody().assertContains(`"capabilities":{"elicitation":{},"experimental":{}}`)
	g.postModern("tools/call", `"name":"list_notes",`)
	g.getLastBody().assertContains(`{"elicitation":{}}`)

	const newRoots = `{"roots":[{"uri":"file:///"}]}`
	g.post(`{"jsonrpc":"2.0","id":0,"result":` + newRoots + `}`).assertContains("HTTP 202")
	g.post(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`).assertContains("HTTP 202")
	g.postModern("tools/call", `"name":"list_notes","inputResponses":{"r":`+newRoots+`},`).
		assertDenied("ResourceNotAllowed")
	g.assertForwardedCount(2)
}
