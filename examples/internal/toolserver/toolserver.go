// Package toolserver holds what the examples' MCP servers share.
package toolserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// AddTool registers a tool that runs only for a token which holds scope.
func AddTool[In, Out any](server *mcp.Server, name, description, scope string, run func(In) (Out, error)) {
	mcp.AddTool(server, &mcp.Tool{Name: name, Description: description},
		func(_ context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			if !slices.Contains(request.Extra.TokenInfo.Scopes, scope) {
				var none Out
				return nil, none, fmt.Errorf("the token lacks the scope %s", scope)
			}
			out, err := run(in)
			return nil, out, err
		})
}

// NewHandler serves the server at /mcp, to bearers of the tokens that verify accepts.
func NewHandler(server *mcp.Server, verify auth.TokenVerifier) http.Handler {
	streamable := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true})
	mux := http.NewServeMux()
	requireToken := auth.RequireBearerToken(verify, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})
	mux.Handle("/mcp", requireToken(streamable))
	return mux
}

// ListenAndServe serves handler until the process ends.
func ListenAndServe(address string, handler http.Handler) error {
	server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	return server.ListenAndServe()
}
