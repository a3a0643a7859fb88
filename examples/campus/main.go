// Command campus is a registrar's MCP server. It has a read and a write token, and no per-user authorization.
package main

import (
	"context"
	"crypto/subtle"
	"flag"
	"log"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/examples/internal/toolserver"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	readToken := os.Getenv("READ_TOKEN")
	writeToken := os.Getenv("WRITE_TOKEN")
	if readToken == "" || writeToken == "" {
		log.Fatal("set READ_TOKEN and WRITE_TOKEN")
	}
	log.Fatal(toolserver.ListenAndServe(*listen, newHandler(readToken, writeToken)))
}

func newHandler(readToken, writeToken string) http.Handler {
	r := newRegistrar()
	server := mcp.NewServer(&mcp.Implementation{Name: "registrar", Version: "1"}, nil)
	toolserver.AddTool(server, "search_courses", "Find courses by id or title.", "read", r.searchCourses)
	toolserver.AddTool(server, "get_enrollments", "List a student's courses.", "read", r.getEnrollments)
	toolserver.AddTool(server, "get_roster", "List a course's students.", "read", r.getRoster)
	toolserver.AddTool(server, "cancel_enrollment", "Take a student off a course.", "write", r.cancelEnrollment)

	verifyToken := func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		for scope, expectedToken := range map[string]string{"read": readToken, "write": writeToken} {
			if subtle.ConstantTimeCompare([]byte(token), []byte(expectedToken)) == 1 {
				return &auth.TokenInfo{Scopes: []string{scope}}, nil
			}
		}
		return nil, auth.ErrInvalidToken
	}
	return toolserver.NewHandler(server, verifyToken)
}
