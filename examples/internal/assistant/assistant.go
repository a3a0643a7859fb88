// Package assistant is the examples' agent: an ordinary MCP client that also forwards the user's identity.
package assistant

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Conversation identifies the server, the sidecar, the user and the session of a series of calls.
type Conversation struct {
	// RemitURL is the sidecar's URL, which injection sets in REMIT_URL.
	RemitURL string
	// Server names a ToolServer.
	Server string
	// User holds the end user's claims as JSON.
	User string
	// Session identifies the conversation.
	Session string
}

// RoundTrip adds the user and the session. The application sets them; the model cannot.
func (c Conversation) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if c.User != "" {
		request.Header.Set("Remit-User", c.User)
	}
	if c.Session != "" {
		request.Header.Set("Remit-Session", c.Session)
	}
	return http.DefaultTransport.RoundTrip(request)
}

// Confirm sends the user's approval of the held call id.
func (c Conversation) Confirm(ctx context.Context, id string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost,
		c.RemitURL+"/v1/confirmations/"+url.PathEscape(id), strings.NewReader(`{"approve": true}`))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		problem, _ := io.ReadAll(response.Body)
		return fmt.Errorf("confirming %s: %s: %s", id, response.Status, problem)
	}
	return nil
}

// Assistant is an open MCP session.
type Assistant struct{ session *mcp.ClientSession }

// Connect opens an MCP session.
func (c Conversation) Connect(ctx context.Context) (*Assistant, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "example-agent", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{
		Endpoint:   c.RemitURL + "/servers/" + c.Server,
		HTTPClient: &http.Client{Transport: c},
	}, nil)
	if err != nil {
		return nil, err
	}
	return &Assistant{session: session}, nil
}

// Close ends the session.
func (a *Assistant) Close() error { return a.session.Close() }

// ListTools returns the names of the tools that a model would be offered.
func (a *Assistant) ListTools(ctx context.Context) ([]string, error) {
	var names []string
	for tool, err := range a.session.Tools(ctx, nil) {
		if err != nil {
			return nil, err
		}
		names = append(names, tool.Name)
	}
	return names, nil
}

// Result is what a model would receive for a call.
type Result struct {
	Text string
	// Failed is set for a denial, and for a tool's own error.
	Failed bool
	// Reason is set for a denial, and Confirmation for a held call.
	Reason, Confirmation string
}

func (r Result) String() string {
	switch {
	case r.Reason != "":
		return fmt.Sprintf("refused (%s): %s", r.Reason, r.Text)
	case r.Failed:
		return "failed: " + r.Text
	default:
		return "allowed: " + r.Text
	}
}

// CallTool calls a tool with arguments in JSON.
func (a *Assistant) CallTool(ctx context.Context, tool, arguments string) (Result, error) {
	response, err := a.session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		return Result{}, err
	}
	reply := Result{Failed: response.IsError}
	for _, content := range response.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			reply.Text += text.Text
		}
	}
	denial, _ := response.Meta["toolremit.dev/refusal"].(map[string]any)
	reply.Reason, _ = denial["reason"].(string)
	reply.Confirmation, _ = denial["confirmation"].(string)
	return reply, nil
}
