package mcp_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func (g *fixture) runHeldCall(id string, headers ...string) textAssertion {
	g.t.Helper()
	status, body := g.Do(http.MethodPost, "/v1/confirmations/"+id+"/run", "", slices.Concat(adaHeader, headers)...)
	return textAssertion{g.t, fmt.Sprintf("HTTP %d %s", status, body)}
}

func TestHeldCallRunsOnceByIDInEitherEra(t *testing.T) {
	for era, isModern := range map[string]bool{"legacy": false, "modern": true} {
		t.Run(era, func(t *testing.T) {
			g, server, callCount := startPurgeServer(t, heldOptions, isModern)
			id := g.post(heldCall, adaHeader...).getHoldID()
			g.runHeldCall(id).assertDenied("ConfirmationRequired")
			g.answerHold(id, true, adaHeader...)
			var runs sync.WaitGroup
			var successCount atomic.Int64
			for range 4 {
				runs.Go(func() {
					result := g.runHeldCall(id).assertContains(`HTTP 200 {"jsonrpc":"2.0","id":"` + id + `","result":`)
					if strings.Contains(result.actual, `purged {\"owner\":\"ada\",\"text\":\"a\"}`) {
						successCount.Add(1)
					}
				})
			}
			runs.Wait()
			testutil.AssertEqual(t, "successful runs", 1, successCount.Load())
			testutil.AssertEqual(t, "calls", 1, callCount.Load())
			testenv.WaitUntil(t, func() error {
				if open := slices.Collect(server.Sessions()); len(open) > 0 {
					return fmt.Errorf("the server has %d open sessions", len(open))
				}
				return nil
			})
		})
	}
}

func TestHeldCallRunsByIDInItsSessionAndIsFiltered(t *testing.T) {
	s := heldOptions
	s.rules = strings.Replace(s.rules, "confirm:", "redact: {fields: [ssn]}, confirm:", 1)
	s.permission = "mcp: {features: [Elicitation]},"
	g := startFixture(t, s, newSessionHandler(func(r receivedRequest) {
		if !r.IsRequest() {
			r.respond("")
			return
		}
		r.sendEvents("id: e-1\ndata: "+progressNotification, buildRequest(7, "elicitation/create", ""),
			r.buildResponse(privateResult))
	}))
	id := g.post(heldCall, g.initialize("{}", adaHeader...)...).getHoldID()
	g.answerHold(id, true, adaHeader...)
	g.runHeldCall(id).assertContains("HTTP 200 {", "s1001").assertOmits(privateSSN, "progress")
	g.getLastBody().assertContains(`"id":7,"error"`)
	call := g.getForwarded()[1]
	textAssertion{t, call.body}.assertContains(finalArguments)
	testutil.AssertEqual(t, "session", "s1", call.Header.Get(mcp.HeaderSession))
	g.assertForwardedCount(3)
}

func TestRunByIDChecksThePinBeforeItConsumesTheApproval(t *testing.T) {
	pinned := heldOptions
	pinned.tools = strings.Replace(pinned.tools, "action:", `digest: "`+computeDigest(`{}`)+`", action:`, 1)
	g, _, callCount := startPurgeServer(t, heldOptions, false)
	id := g.post(heldCall, adaHeader...).getHoldID()
	g.answerHold(id, true, adaHeader...)
	g.applyManifests(pinned)
	g.runHeldCall(id).assertDenied("ToolChanged")
	g.applyManifests(heldOptions)
	g.runHeldCall(id).assertContains("purged")
	testutil.AssertEqual(t, "calls", 1, callCount.Load())
}

func TestHeldResourceAndPromptRunByID(t *testing.T) {
	s := heldOptions
	s.permission = `mcp: {resources: ["**"], prompts: ["*"]},`
	s.extraDocuments = buildDocument("ToolGuardrail", "confirm-all", `rules: [{when: "true", effect: Confirm}]`)
	g := startFixture(t, s, func(r receivedRequest) {
		r.respond(`{"contents":[{"uri":"file:///a","text":"done"}]}`)
	})
	for method, params := range map[string]string{
		"resources/read": `"uri":"file:///a",`, "prompts/get": `"name":"help","arguments":{"a":"b"},`,
	} {
		id := g.postModern(method, params, adaHeader...).getHoldID()
		approval := store.Answer{Approve: true, User: "grace"}
		testutil.RequireNoError(t, g.Ledger.Approvals.Resolve(t.Context(), "default", id, approval))
		g.runHeldCall(id).assertSucceeded()
		g.getLastBody().assertContains(`"method":"` + method + `","params":{` + params)
		testutil.RequireNoError(t, mcp.CheckHeaders(g.getLastRequest().Header, new(g.getLastRequest().Message)))
	}
}
