//go:build integration

package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const sharedClientPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: MCP
  url: %q
  tools: [{name: get_recording, action: read}, {name: send_note, action: write}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: notes}
spec:
  server: notes
  rules:
  - {tools: [get_recording], actions: [read], redact: {fields: [priority, size], patterns: ["[0-9]{2,}"]}}
  - {tools: [send_note], actions: [write], confirm: User, arguments: {sender: {bind: user.sub}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [notes], user: {trustHeader: true}, confirmation: {elicit: true}}
`

// newNotesServer returns a server with loose schemas, whose result has numbers and dates in the protocol's fields.
func newNotesServer() *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "notes", Version: "1"}, nil)
	server.AddTool(&sdk.Tool{Name: "get_recording", InputSchema: json.RawMessage(`{"type":"object","properties":[]}`)},
		func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			annotations := &sdk.Annotations{Priority: 0.75, LastModified: "2025-01-12T15:00:58Z"}
			return &sdk.CallToolResult{Content: []sdk.Content{
				&sdk.TextContent{Text: "PIN 1234", Annotations: annotations},
				&sdk.AudioContent{MIMEType: "audio/wav", Data: []byte("RIFF1234WAVE")},
			}}, nil
		})
	server.AddTool(&sdk.Tool{Name: "send_note", InputSchema: json.RawMessage(`{"type":"object","required":null}`)},
		func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: string(r.Params.Arguments)}}}, nil
		})
	return server
}

func TestTypeScriptClientsAreSharedBetweenUsersAndConfirmCalls(t *testing.T) {
	const expected = `tools: get_recording send_note
ada get_recording: [{"type":"text","text":"PIN [REDACTED]",` +
		`"annotations":{"priority":0.75,"lastModified":"2025-01-12T15:00:58Z"}},` +
		`{"type":"audio","data":"UklGRjEyMzRXQVZF","mimeType":"audio/wav"}]
prompt: "Allow send_note on notes to run with these arguments?\n\n{\n  \"sender\": \"ada\"\n}"
ada send_note: [{"type":"text","text":"{\"sender\":\"ada\"}"}]
prompt: "Allow send_note on notes to run with these arguments?\n\n{\n  \"sender\": \"bob\"\n}"
bob send_note: ConfirmationDenied
ada send_note: [{"type":"text","text":"{\"sender\":\"ada\"}"}]
`
	for name, c := range map[string]struct {
		kind      string
		stateless bool
	}{
		"TypeScript 1":            {"v1", false},
		"TypeScript 1, stateless": {"v1", true},
		"TypeScript 2":            {"v2", false},
		"TypeScript 2, modern":    {"v2-modern", true},
	} {
		t.Run(name, func(t *testing.T) {
			server := newNotesServer()
			upstream := httptest.NewServer(sdk.NewStreamableHTTPHandler(
				func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{Stateless: c.stateless}))
			t.Cleanup(upstream.Close)
			sidecar := sidecartest.Start(t, fmt.Sprintf(sharedClientPolicy, upstream.URL))
			actual, err := runProgram(t, "node", "shared_client.ts", c.kind, sidecar.URL+"/servers/notes")
			testutil.RequireNoError(t, err)
			testutil.AssertEqual(t, "output", expected, actual)
		})
	}
}
