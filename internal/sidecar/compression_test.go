package sidecar_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/compresstest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const compressionManifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: HTTP
  url: $URL/api
  tools:
  - {name: post, action: read, http: {method: POST, path: /notes}, inputSchema: {properties: {text: {type: string}}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: mcp}
spec:
  protocol: MCP
  url: $URL/mcp
  tools: [{name: post, action: read, inputSchema: {properties: {text: {type: string}}}}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: llm}
spec: {protocol: OpenAI, url: $URL/llm}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: api}
spec: {server: api, credential: {secret: {name: key, key: token}}, rules: [{tools: [post], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: mcp}
spec: {server: mcp, credential: {secret: {name: key, key: token}}, rules: [{tools: [post], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: llm}
spec: {server: llm, credential: {secret: {name: key, key: token}}, models: [small]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [api, mcp, llm]}
---
apiVersion: v1
kind: Secret
metadata: {name: key, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: $URL}}
stringData: {token: the-secret-key}
`

// compressedExchange is one protocol's request, and a response that echoes the credential.
type compressedExchange struct{ path, request, contentType, response string }

const (
	mcpCall   = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"post","arguments":{"text":"hello"}}}`
	mcpResult = `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"key the-secret-key"}]}}`
	chatStart = `{"model":"small","messages":[{"role":"user","content":"hello"}]`
)

var compressedExchanges = map[string]compressedExchange{
	"HTTP":       {"/servers/api/notes", `{"text":"hello"}`, "text/plain", "key the-secret-key"},
	"MCP":        {"/servers/mcp", mcpCall, "application/json", mcpResult},
	"MCP stream": {"/servers/mcp", mcpCall, "text/event-stream", "data: " + mcpResult + "\n\n"},
	"LLM": {"/servers/llm/v1/chat/completions", chatStart + "}", "application/json",
		`{"choices":[{"index":0,"finish_reason":"stop","message":{"content":"key the-secret-key"}}]}`},
	"LLM stream": {"/servers/llm/v1/chat/completions", chatStart + `,"stream":true}`, "text/event-stream",
		`data: {"choices":[{"index":0,"finish_reason":"stop","delta":{"content":"key the-secret-key"}}]}` +
			"\n\ndata: [DONE]\n\n"},
}

func startCompressionSidecar(t *testing.T, upstream http.HandlerFunc) *sidecartest.Sidecar {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	return sidecartest.Start(t, strings.ReplaceAll(compressionManifests, "$URL", server.URL))
}

func postCompressed(s *sidecartest.Sidecar, path, encoding string, body []byte) (int, string) {
	return s.Do("POST", path, string(body), "Content-Type", "application/json", "Content-Encoding", encoding,
		"Accept", "application/json, text/event-stream")
}

func TestCompressedBodiesAreDecodedAndMaskedOnEveryProtocol(t *testing.T) {
	type response struct{ encoding, contentType, body string }
	type receivedRequest struct {
		Encoding   string
		HasContent bool
	}
	responses, requests := make(chan response, 1), make(chan receivedRequest, 1)
	s := startCompressionSidecar(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- receivedRequest{r.Header.Get("Content-Encoding"), strings.Contains(string(body), `:"hello"}`)}
		next := <-responses
		w.Header().Set("Content-Type", next.contentType)
		w.Header().Set("Content-Encoding", next.encoding)
		_, _ = w.Write(compresstest.Encode(next.encoding, next.body))
	})
	for name, exchange := range compressedExchanges {
		for _, encoding := range compresstest.Encodings {
			responses <- response{encoding, exchange.contentType, exchange.response}
			status, body := postCompressed(s, exchange.path, encoding, compresstest.Encode(encoding, exchange.request))
			if status != http.StatusOK || !strings.Contains(body, "key **************") {
				t.Fatalf("%s in %s: got %d %s, expected 200 and the masked key", name, encoding, status, body)
			}
			testutil.AssertEqual(t, name+" request in "+encoding, receivedRequest{HasContent: true}, <-requests)
		}
	}
}

func TestCompressedCheckRequestIsDecoded(t *testing.T) {
	s := startCompressionSidecar(t, http.NotFound)
	status, body := postCompressed(s, "/v1/check", "gzip",
		compresstest.Encode("gzip", `{"server":"mcp","tool":"other","arguments":{}}`))
	if !strings.Contains(body, `"reason":"ToolNotAllowed"`) {
		t.Errorf("got %d %s, expected a decision about the tool", status, body)
	}
}

func TestUnsupportedEncodingsAreNamedOnEveryProtocol(t *testing.T) {
	s := startCompressionSidecar(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip, the-secret-key")
		_, _ = io.WriteString(w, "bytes")
	})
	for name, exchange := range compressedExchanges {
		for encoding, expected := range map[string]string{
			"compress": "Content-Encoding (compress) is none of gzip, deflate, br and zstd",
			"identity": "Content-Encoding (gzip, **************) applies more than one compression",
		} {
			_, body := postCompressed(s, exchange.path, encoding, []byte(exchange.request))
			if !strings.Contains(body, expected) {
				t.Errorf("%s in %s: got %s, expected it to contain %q", name, encoding, body, expected)
			}
		}
	}
}
