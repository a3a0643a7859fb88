// Command crm is a CRM's MCP server. It has no secret to share with agents: it verifies issued tokens.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/examples/internal/toolserver"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	issuer := flag.String("issuer", "http://toolremit-manager.toolremit-system.svc", "who signs the tokens")
	audience := flag.String("audience", "http://crm.sales.svc:8080/mcp", "this server's url in its ToolServer")
	subject := flag.String("subject", "system:serviceaccount:sales:assistant", "the agent whose tokens are accepted")
	flag.Parse()
	log.Fatal(toolserver.ListenAndServe(*listen, newHandler(newVerifier(*issuer, *audience, *subject))))
}

func newHandler(verify auth.TokenVerifier) http.Handler {
	c := newCRM()
	server := mcp.NewServer(&mcp.Implementation{Name: "crm", Version: "1"}, nil)
	toolserver.AddTool(server, "get_lead_count", "Count a site's leads of the last days.", "get_lead_count:read",
		c.countLeads)
	toolserver.AddTool(server, "get_lead", "Show one lead.", "get_lead:read", c.getLead)
	toolserver.AddTool(server, "list_leads", "List a site's leads.", "list_leads:read", c.listLeads)
	toolserver.AddTool(server, "search_kb", "Search a site's knowledge base.", "search_kb:read", c.searchArticles)
	toolserver.AddTool(server, "score_lead", "Set a lead's score.", "score_lead:write", c.scoreLead)
	toolserver.AddTool(server, "send_email", "Write to a lead.", "send_email:write", c.sendEmail)
	toolserver.AddTool(server, "schedule_meeting", "Book a meeting with a lead.", "schedule_meeting:write",
		c.scheduleMeeting)
	return toolserver.NewHandler(server, verify)
}

func newVerifier(issuer, audience, subject string) auth.TokenVerifier {
	keys := oidc.NewRemoteKeySet(context.Background(), issuer+"/.well-known/jwks.json")
	tokens := oidc.NewVerifier(issuer, keys, &oidc.Config{
		ClientID: audience, SupportedSigningAlgs: []string{oidc.ES256},
	})
	return func(ctx context.Context, raw string, _ *http.Request) (*auth.TokenInfo, error) {
		token, err := tokens.Verify(ctx, raw)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", auth.ErrInvalidToken, err)
		}
		// Every agent that has a permission on this server gets the same aud, so sub identifies the caller.
		if token.Subject != subject {
			return nil, fmt.Errorf(`%w: the "sub" claim is not %s`, auth.ErrInvalidToken, subject)
		}
		var claims struct {
			Scope string `json:"scope"`
		}
		if err := token.Claims(&claims); err != nil {
			return nil, fmt.Errorf("%w: %w", auth.ErrInvalidToken, err)
		}
		return &auth.TokenInfo{Scopes: strings.Fields(claims.Scope), Expiration: token.Expiry}, nil
	}
}
