package mcp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

// broadRedaction names the protocol's own keys, and matches its numbers and dates.
var broadRedaction = manifestOptions{
	rules: `{tools: [list_notes], actions: [read], redact: {patterns: ["[0-9]{2,}"], fields: ` +
		`[email, age, type, name, id, url, size, priority, audience, required, properties, hasMore, temperature]}}`,
	permission: "mcp: {features: [Sampling, Elicitation]},",
}

// Each {{value}} is content, and everything else must stay as it is.
func TestRedactionMasksOnlyContent(t *testing.T) {
	const (
		annotations = `"annotations":{"audience":["user"],"priority":0.75,"lastModified":"2025-01-12T15:00:58Z"}`
		form        = `{"type":"object","required":["email"],"properties":{` +
			`"email":{"type":"string","format":"email","maxLength":80,"title":"Like {{1234}}"},` +
			`"name":{"type":"string","oneOf":[{"const":"{{Ada}}","title":"t"}]},` +
			`"age":{"type":"integer","minimum":18},"id":{"type":"array","items":{"enum":["{{a}}"]}}}}`
		// audio is text in Base64: "RIFF1234WAVE".
		audio = `{"type":"audio","mimeType":"audio/wav","data":"UklGRjEyMzRXQVZF"}`
	)
	marker := regexp.MustCompile(`{{(\w+)}}`)
	for _, template := range []string{
		`"id":1,"result":{"content":[{"type":"text","text":"on {{2025}}",` + annotations + `},` + audio + `]}`,
		`"id":1,"result":{"content":[{"type":"resource_link","uri":"a:{{12}}","name":"n","size":1024,` +
			`"icons":[{"src":"data:image/png;base64,1234","sizes":["48x48"]}]}]}`,
		`"id":1,"result":{"content":[{"type":"text","text":"t","id":"{{a}}","size":"{{b}}",` +
			`"annotations":{"lastModified":"by {{1234}}"}}],"_meta":{"status":"{{1234}}"},"total":"{{1234}}"}`,
		`"id":1,"result":{"resultType":"input_required","requestState":"1234","inputRequests":` +
			`{"email":{"method":"elicitation/create","params":{"message":"m","requestedSchema":` + form + `}}}}`,
		`"id":1,"error":{"code":-32042,"message":"{{1234}}","data":{"elicitations":` +
			`[{"mode":"url","elicitationId":"1234","url":"https://127.0.0.1:8443/{{1234}}"}]}}`,
		`"id":1,"error":{"code":-32022,"message":"m","data":{"supported":["2025-11-25"]}}`,
		`"id":77,"method":"elicitation/create","params":{"message":"{{1234}}","requestedSchema":` + form + `}`,
		`"id":77,"method":"sampling/createMessage","params":{"maxTokens":100,"temperature":0.25,` +
			`"modelPreferences":{"hints":[{"name":"model-35"}],"costPriority":0.25},"systemPrompt":"{{1234}}",` +
			`"tools":[{"name":"t-12","inputSchema":` + form + `}],"messages":[{"role":"user","content":[` + audio +
			`,{"type":"tool_use","id":"u-12","name":"t","input":{"email":"{{a}}"}}]}]}`,
	} {
		g := startFixture(t, broadRedaction, func(r receivedRequest) {
			r.sendEvents(`{"jsonrpc":"2.0",`+marker.ReplaceAllString(template, "$1")+`}`, r.buildResponse(doneResult))
		})
		g.post(buildToolCall(1, "list_notes", "{}")).assertContains(marker.ReplaceAllString(template, redact.Mask))
	}
}

func TestGoClientAcceptsRedactedElicitationAndResult(t *testing.T) {
	const form = `{"type":"object","properties":{"email":{"type":"string"},"age":{"type":"integer","default":34}},` +
		`"required":["email"]}`
	audio := &sdk.AudioContent{
		MIMEType: "audio/wav", Data: []byte("RIFF1234WAVE"),
		Annotations: &sdk.Annotations{Priority: 0.75, LastModified: "2025-01-12T15:00:58Z"},
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "notes", Version: "1"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "list_notes"},
		func(ctx context.Context, r *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
			params := &sdk.ElicitParams{Message: "m", RequestedSchema: json.RawMessage(form)}
			answer, err := r.Session.Elicit(ctx, params)
			if err != nil {
				return nil, nil, err
			}
			result := newTextResult(answer.Action + " 1234")
			result.Content = append(result.Content, audio)
			return result, nil, nil
		})
	g := &fixture{t: t}
	g.startSidecar(broadRedaction, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	session := g.connectClient(&sdk.ClientOptions{
		ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			const expected = `{"properties":{"age":{"type":"integer"},"email":{"type":"string"}},` +
				`"required":["email"],"type":"object"}`
			testutil.AssertEqual(t, "schema", expected, string(strictjson.Encode(r.Params.RequestedSchema)))
			return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"email": "a@example.com"}}, nil
		},
	})
	result := testutil.Must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: "list_notes"}))(t)
	expected := []sdk.Content{&sdk.TextContent{Text: "accept [REDACTED]"}, audio}
	testutil.AssertEqual(t, "content", string(testutil.Must(json.Marshal(expected))(t)),
		string(testutil.Must(json.Marshal(result.Content))(t)))
}
