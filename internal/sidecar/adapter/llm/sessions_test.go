package llm_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

func TestSessionsWithTheSameCallIDKeepTheirOwnResultsAndLabels(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		classifier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			labels := "[]"
			if strings.Contains(string(body), "injection") {
				labels = `["untrusted"]`
			}
			fmt.Fprintf(w, `{"withhold":false,"labels":%s}`, labels)
		}))
		defer classifier.Close()
		sameCall := newRawResponse(http.StatusOK,
			string(recordResponse(t, m, modelResponse{Calls: []call{whoami}}, buildConversation(m, 0))))
		f := m.startFixture(t, policyOptions{
			server: fmt.Sprintf("inspect: {url: %q}", classifier.URL), rules: untaintedPurgeRule,
		},
			sameCall, sameCall, newToolCallResponse(purge), finalResponse, newToolCallResponse(purge))
		first := f.agent
		second := newAgent(t, m, f.url)
		first.session = "first"
		second.session = "second"
		first.sendPrompt("Go.")
		second.sendPrompt("Go.")
		testutil.AssertEqual(t, "call ids", second.pendingCallIDs, first.pendingCallIDs)
		testutil.AssertEqual(t, "calls in the labelled session", nil, first.sendResults("injection").calls)
		testutil.AssertEqual(t, "calls in the other session", []call{purge}, second.sendResults("harmless").calls)

		sessions := map[string]string{}
		results := map[string]string{}
		for _, record := range f.Records() {
			if record.Type == audit.TypeDecision {
				sessions[record.Call] = record.Session
			} else {
				results[sessions[record.Call]] += string(record.Result)
			}
		}
		testutil.AssertEqual(t, "results by session",
			map[string]string{"first": `"injection"`, "second": `"harmless"`}, results)
	})
}

func TestThreadStateStaysInItsSession(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, policyOptions{}, finalResponse)
	f.session = "first"
	f.setMembers(`"thread":{"type":"create"}`)
	f.setMembers(`"tools":null,"thread":{"type":"continue","previous_message_id":"` + f.sendPrompt("Go.").id + `"}`)
	f.session = "second"
	f.assertNextRequestDenied(http.StatusNotFound, "Send the whole conversation")
}
