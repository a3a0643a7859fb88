package llm_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

const untaintedPurgeRule = `- {tools: [purge_all], actions: [delete], confirm: None,
    when: "!('untrusted' in session.labels)"}`

// webTools grants two provider-run tools that label the session, and a delete that the label denies.
var webTools = policyOptions{
	tools: `- {name: web_search, action: read, sessionLabels: [untrusted]}
  - {name: web_fetch, action: read, sessionLabels: [untrusted]}
  - {name: code_execution, action: read}`,
	rules: "- {tools: [web_search, web_fetch, code_execution], actions: [read]}\n  " + untaintedPurgeRule,
}

const codeExecutionTool = `{"type":"code_execution_20260120","name":"code_execution"}`

func TestToolExcludedFromTheResponseLabelsTheSession(t *testing.T) {
	for _, tool := range []string{"web_fetch", "web_search"} {
		definition := `{"type":"` + tool + `_20260318","name":"` + tool + `","response_inclusion":"excluded"}`
		for name, members := range map[string]string{
			"in tools": `"tools":[` + codeExecutionTool + `,` + definition + `]`,
			"in a tool_addition": `"tools":[` + codeExecutionTool + `],"messages":[{"role":"user","content":[
				{"type":"tool_addition","tool":{"type":"tool_definition","definition":` + definition + `}}]}]`,
		} {
			t.Run(tool+" "+name, func(t *testing.T) {
				runInEachMode(t, func(t *testing.T, m mode) {
					f := m.startFixture(t, webTools, modelResponse{Calls: []call{purge}}, finalResponse)
					f.setMembers(members)
					testutil.AssertEqual(t, "calls", nil, f.sendPrompt("Go.").calls)
					f.assertAuditTrail("small-1 allow", tool+" allow", "small-1 ok", tool+" ok",
						"purge_all deny ResourceNotAllowed", "small-1 allow", tool+" allow", "small-1 ok", tool+" ok")
				}, llmtest.Messages)
			})
		}
	}
}

func TestThreadKeepsRecordingAnExcludedTool(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, webTools, finalResponse)
	f.setMembers(`"thread":{"type":"create"},
		"tools":[{"type":"web_fetch_20260318","name":"web_fetch","response_inclusion":"excluded"}]`)
	f.setMembers(`"tools":null,"thread":{"type":"continue","previous_message_id":"` + f.sendPrompt("Go.").id + `"}`)
	f.history = nil
	f.sendPrompt("Continue.")
	perRequest := []string{"small-1 allow", "web_fetch allow", "small-1 ok", "web_fetch ok"}
	f.assertAuditTrail(slices.Repeat(perRequest, 2)...)
}

func TestReportedToolThatIsNotUsedDoesNotLabelTheSession(t *testing.T) {
	f := mode{api: llmtest.Messages}.startFixture(t, webTools, newToolCallResponse(purge))
	f.setMembers(`"tools":[` + codeExecutionTool + `,
		{"type":"web_fetch_20260318","name":"web_fetch","response_inclusion":"full"}]`)
	testutil.AssertEqual(t, "calls", []call{purge}, f.sendPrompt("Go.").calls)
}

func TestIndirectEvidenceOfASearchLabelsTheSession(t *testing.T) {
	const usage = `"server_tool_use":{"web_search_requests":1},`
	for name, test := range map[string]struct {
		api            llmtest.API
		before, fields string
	}{
		"Messages usage": {llmtest.Messages, `"output_tokens":10`, usage},
		"Chat usage":     {llmtest.Chat, `"completion_tokens"`, usage},
		"annotations":    {llmtest.Chat, `"role"`, `"annotations":[{"type":"url_citation"}],`},
		"citations":      {llmtest.Chat, `"created"`, `"citations":["https://example.com"],`},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, m mode) {
				body := string(recordResponse(t, m, modelResponse{Calls: []call{purge}}, buildConversation(m, 0)))
				body = strings.ReplaceAll(body, test.before, test.fields+test.before)
				f := m.startFixture(t, webTools, newRawResponse(http.StatusOK, body), finalResponse)
				f.sendPromptRaw("Go.")
				f.assertAuditTrail("web_search allow", "web_search ok", "purge_all deny ResourceNotAllowed")
			}, test.api)
		})
	}
}

func TestSearchModelIsRecordedAndLabelsTheSession(t *testing.T) {
	for _, members := range []string{
		`"model":"gpt-5-search-api"`, `"model":"gpt-4o-search-preview","web_search_options":{}`,
		`"model":"perplexity/sonar-pro"`, `"model":"small-1:online"`, `"models":["sonar"]`,
	} {
		f := mode{api: llmtest.Chat}.startFixture(t, webTools, newToolCallResponse(purge), finalResponse)
		f.setMembers(members)
		testutil.AssertEqual(t, members+": calls", nil, f.sendPrompt("Go.").calls)
		f.assertAuditTrail("web_search allow", "web_search ok", "purge_all deny ResourceNotAllowed",
			"web_search allow", "web_search ok")

		f.Apply(policyOptions{tools: webTools.tools}.buildManifests(f.api, f.model.URL))
		f.assertNextRequestDenied(http.StatusForbidden, `the tool "web_search"`)
	}
}

func TestSearchModelIsRecordedWhenWebSearchIsNotInTheCatalog(t *testing.T) {
	f := mode{api: llmtest.Chat}.startFixture(t, policyOptions{}, finalResponse)
	f.setMembers(`"model":"sonar"`)
	f.sendPrompt("Go.")
	f.setMembers(`"model":"small-1:online"`)
	f.assertNextRequestDenied(http.StatusForbidden, `the tool "web_search"`)
	f.assertAuditTrail("sonar allow", "sonar ok", "web_search deny ToolNotAllowed")
	testutil.AssertEqual(t, "recorded arguments", `{"tools":["web_search"]}`, string(f.Records()[0].Arguments))
}

func TestLostResponseOfAConversationLabelsTheSession(t *testing.T) {
	dropConnection := modelResponse{Handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }}
	f := mode{api: llmtest.Responses}.startFixture(t, webTools,
		newRawResponse(http.StatusTooManyRequests, "{}"), modelResponse{Calls: []call{purge}},
		dropConnection, modelResponse{Calls: []call{purge}}, finalResponse)
	f.setMembers(`"conversation":"conv_1","tools":[{"type":"web_search"}]`)
	f.sendPromptRaw("Search.")
	testutil.AssertEqual(t, "calls after a rejected request", []call{purge}, f.sendPrompt("Purge.").calls)
	f.history = nil
	f.extra["conversation"] = "conv_2"
	f.sendPromptRaw("Search.")
	testutil.AssertEqual(t, "calls after a lost response", nil, f.sendPrompt("Purge.").calls)
}
