package llm_test

import (
	"fmt"
	"testing"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

func TestUnreadableFileInRedactedResultIsWithheld(t *testing.T) {
	const pdf = "JVBERi0xLjcgc3Nu"
	for _, test := range []struct {
		api             llmtest.API
		block, textType string
	}{
		{llmtest.Messages, `{"type":"document","source":{"type":"base64","data":"` + pdf + `"}}`, "text"},
		{llmtest.Messages, `{"type":"document","source":{"type":"file","file_id":"f-1"}}`, "text"},
		{llmtest.Chat, `{"type":"file","file":{"file_data":"data:application/pdf;base64,` + pdf + `"}}`, "text"},
		{llmtest.Responses, `{"type":"input_file","file_id":"f-1"}`, "input_text"},
	} {
		f := mode{api: test.api}.startFixture(t, policyOptions{tools: profileTool, rules: profileRule},
			modelResponse{Calls: []call{profile}}, finalResponse)
		f.sendPrompt("Go.")
		f.sendResults(decodeJSON(t, "["+test.block+"]"))
		path := firstResultPaths[test.api]
		expected := fmt.Sprintf(`[{"type":%q,"text":%q}]`, test.textType, redact.FileWithheld)
		assertEqualJSON(t, test.block, getValue(f.getLastRequest().Body, path...), expected)
	}
}
