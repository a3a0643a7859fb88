package openai

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestResolveTargetAddsWhatTheURLLacks(t *testing.T) {
	const dated = "?api-version=2024-10-21"
	const deployment = "/openai/deployments/d/chat/completions"
	for _, test := range []struct{ base, request, expected string }{
		{"http://h", "/openai/deployments/d/chat/completions" + dated, deployment + " d"},
		{"http://h/", "/deployments/d/chat/completions" + dated, deployment + " d"},
		{"http://h/openai", "/openai/deployments/d/chat/completions", deployment + " d"},
		{"http://h/openai/deployments/d", "/chat/completions", deployment + " "},
		{"http://h/openai/deployments/d", "/v1/chat/completions", deployment + " "},
		{"http://h/openai/deployments/d", "/openai/deployments/d/chat/completions", deployment + " "},
		{"http://h" + deployment + dated, "/v1/chat/completions", deployment + " "},
		{"http://h/openai/deployments/d", "/openai/deployments/other/chat/completions", "ResourceNotAllowed"},
		{"http://h/openai/v1", "/openai/deployments/d/chat/completions", "ToolNotAllowed"},
		{"http://h", "/openai/responses" + dated, "/openai/responses "},
		{"http://h", "/responses" + dated, "/openai/responses "},
		{"http://h/openai" + dated, "/responses", "/openai/responses "},
		{"http://h/openai", "/responses?api-version=preview", "/openai/v1/responses "},
		{"http://h", "/openai/v1/responses", "/openai/v1/responses "},
		{"http://h/openai/v1", "/openai/v1/responses", "/openai/v1/responses "},
		{"http://h/models", "/chat/completions" + dated, "/models/chat/completions "},
		{"http://h/team", "/openai/deployments/d/embeddings", "/team/openai/deployments/d/embeddings d"},
		{"https://r.openai.azure.com", "/v1/responses", "/openai/v1/responses "},
		{"https://api.githubcopilot.com", "/v1/chat/completions", "/chat/completions "},
		{"http://h/api/responses", "/v1/responses/compact", "/api/responses/compact "},
		{"http://h/api/responses", "/v1/embeddings", "ToolNotAllowed"},
		{"http://h", "/deployments/../chat/completions", "/v1/deployments/../chat/completions "},
	} {
		base := testutil.Must(url.Parse(test.base))(t)
		request := testutil.Must(url.Parse(test.request))(t)
		target, err := resolveTarget(base, request.Path, request.Query())
		actual := strings.TrimSuffix(base.Path, "/") + target.UpstreamPath + " " + target.Model
		if denied, ok := errors.AsType[*denial.Denial](err); ok {
			actual = string(denied.Reason)
		}
		testutil.AssertEqual(t, test.request+" on "+test.base, test.expected, actual)
	}
}
