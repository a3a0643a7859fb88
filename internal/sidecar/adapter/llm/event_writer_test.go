package llm

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openai"
)

func TestIdleStreamGetsKeepalive(t *testing.T) {
	recorder := httptest.NewRecorder()
	out := eventWriter{
		w: recorder, format: openai.StreamFormat, pending: []byte("data: held\n\n"), paused: true,
		lastWrite: time.Now().Add(-2 * keepaliveInterval),
	}
	out.flush()
	if actual := recorder.Body.String(); !strings.HasPrefix(actual, ":") || strings.Contains(actual, "held") {
		t.Errorf("got %q, expected only a comment", actual)
	}
}
