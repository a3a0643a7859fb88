package llm_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

func TestKeepalivesDoNotExtendTheTimeout(t *testing.T) {
	for name, test := range map[string]struct {
		api       llmtest.API
		keepalive string
	}{
		"ping":        {llmtest.Messages, "data: {\"type\":\"ping\"}\n\n"},
		"comment":     {llmtest.Chat, ": processing\n"},
		"empty chunk": {llmtest.Chat, "data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n"},
		"keepalive":   {llmtest.Responses, "data: {\"type\":\"keepalive\"}\n\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sendKeepalives := func(w http.ResponseWriter, r *http.Request) {
				for r.Context().Err() == nil {
					_, _ = io.WriteString(w, test.keepalive)
					_ = http.NewResponseController(w).Flush()
					time.Sleep(5 * time.Millisecond)
				}
			}
			f := mode{api: test.api, stream: true}.startFixture(t, policyOptions{server: "timeout: 500ms"},
				modelResponse{Handler: sendKeepalives})
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			f.appendPrompt("Go.")
			_, body := f.doRequest(f.buildRequest().WithContext(ctx))
			assertContains(t, "response", body, "timeout")
		})
	}
}
