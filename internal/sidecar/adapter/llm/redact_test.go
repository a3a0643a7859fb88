package llm_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// firstResultPaths has the path of the first tool result's content in a request of each API.
var firstResultPaths = map[llmtest.API][]any{
	llmtest.Messages:  {"messages", 2, "content", 0, "content"},
	llmtest.Chat:      {"messages", 2, "content"},
	llmtest.Responses: {"input", 2, "output"},
}

func TestResultRedactionDistinguishesDataFromBlockStructure(t *testing.T) {
	formatTextFile := func(text string) string {
		encoded := base64.StdEncoding.EncodeToString([]byte(text))
		return `[{"type":"input_file","file_data":"data:text/csv;base64,` + encoded + `"}]`
	}
	const (
		image = `[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"1234"},` +
			`"cache_control":{"type":"ephemeral","ttl":"1234"}}]`
		audio = `[{"type":"input_audio","audio_url":"data:audio/wav;base64,1234"}]`
	)
	for _, test := range []struct {
		api              llmtest.API
		result, expected string
	}{
		{llmtest.Chat, `{"ssn":"x","pin":1234}`, `{"ssn":"[REDACTED]","pin":"[REDACTED]"}`},
		{llmtest.Chat, `[{"type":"1234","detail":"1234","file_id":"1234","image_url":"1234"}]`,
			`[{"type":"[REDACTED]","detail":"[REDACTED]","file_id":"[REDACTED]","image_url":"[REDACTED]"}]`},
		{llmtest.Chat, `[{"type":"base64","data":"1234"}]`, `[{"type":"base64","data":"[REDACTED]"}]`},
		{llmtest.Chat, `[{"type":"text","text":"a 1234","ssn":{"a":"x"},"detail":"1234"}]`,
			`[{"type":"text","text":"a [REDACTED]","ssn":"[REDACTED]","detail":"[REDACTED]"}]`},
		{llmtest.Messages, `[{"type":"document","title":"1234","source":{"type":"text","data":"1234"}}]`,
			`[{"type":"document","title":"[REDACTED]","source":{"type":"text","data":"[REDACTED]"}}]`},
		{llmtest.Messages, image, image},
		{llmtest.Responses, audio, audio},
		{llmtest.Responses, formatTextFile("a,1234"), formatTextFile("a,[REDACTED]")},
	} {
		rule := `- {tools: [profile], actions: [read], redact: {fields: [ssn], patterns: ["\\d{4}"]}}`
		f := mode{api: test.api}.startFixture(t, policyOptions{tools: profileTool, rules: rule},
			modelResponse{Calls: []call{profile}}, finalResponse)
		f.sendPrompt("Go.")
		f.sendResults(decodeJSON(t, test.result))
		path := firstResultPaths[test.api]
		assertEqualJSON(t, fmt.Sprint("redacted ", test.result), getValue(f.getLastRequest().Body, path...),
			test.expected)
	}
}

func TestResultOfAToolRemovedFromTheCatalogIsWithheldAfterARestart(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{tools: profileTool, rules: profileRule},
			modelResponse{Calls: []call{profile}}, finalResponse)
		f.offerTools("profile", "whoami")
		f.sendPrompt("Go.")
		f.sendResults(personalData)
		f.url = sidecartest.Start(t, policyOptions{}.buildManifests(m.api, f.model.URL)).URL + "/servers/model"
		f.sendPrompt("Again.")
		assertNotContains(t, "request", string(f.getLastRequest().Raw), "078-05-1120")
		assertContains(t, "result", f.getLastRequest().History[0].Text, "withheld")
	})
}

func TestOpenAIResultIsRecordedAsReported(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, policyOptions{}, newToolCallResponse(whoami), finalResponse)
		f.sendPrompt("Go.")
		f.sendResults("Error: the tool raised an exception")
		f.assertAuditTrail("whoami allow", "whoami reported")
	}, llmtest.Chat, llmtest.Responses)
}
