package cli

import (
	"context"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/testutil"
)

// newNotesServer is a server on the official SDK, with a page size of one tool.
func newNotesServer(tools ...*mcp.Tool) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, &mcp.ServerOptions{PageSize: 1})
	for _, tool := range tools {
		addNotesTool(server, tool)
	}
	return server
}

func addNotesTool(server *mcp.Server, tool *mcp.Tool) {
	mcp.AddTool(server,
		tool, func(context.Context, *mcp.CallToolRequest, struct{ ID string }) (*mcp.CallToolResult, any, error) {
			return nil, nil, nil
		})
}

func newMCPHandler(server *mcp.Server, stateless bool) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		return server
	}, &mcp.StreamableHTTPOptions{Stateless: stateless})
}

func startServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

var (
	listNotes = &mcp.Tool{
		Name:        "list_notes",
		Description: "Lists notes",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}
	purgeNotes = &mcp.Tool{Name: "purge_notes", Annotations: &mcp.ToolAnnotations{DestructiveHint: new(true)}}
)

func TestDiscoverOutputIsSameForBothProtocolVersions(t *testing.T) {
	server := newNotesServer(listNotes, purgeNotes)
	runDiscover := func(handler http.Handler) string {
		return runRemit(t, "", "discover", startServer(t, handler), "--name", "notes", "-n", "team",
			"--url", "http://notes.team.svc/mcp").
			expect(t, ExitOK, "namespace: team", "url: http://notes.team.svc/mcp", "action: read", "action: delete",
				"digest: sha256:", "ID:").stdout
	}
	legacy := runDiscover(newMCPHandler(server, false))
	if open := slices.Collect(server.Sessions()); len(open) > 0 {
		t.Errorf("%d sessions were left open, expected 0", len(open))
	}
	modern := runDiscover(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Method") == "" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		newMCPHandler(server, true).ServeHTTP(w, r)
	}))
	testutil.AssertEqual(t, "output for the stateless protocol", legacy, modern)
	runRemit(t, legacy, "lint", "--strict", "-f", "-").expect(t, ExitOK)
}

func TestDiscoverAuthenticatesOverTLSAndOmitsCredentials(t *testing.T) {
	handler := newMCPHandler(newNotesServer(listNotes), false)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer token-value" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	ca := writeTempFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{
		Type:  "CERTIFICATE",
		Bytes: server.Certificate().Raw,
	})))
	runDiscover := func(args ...string) commandResult {
		return runRemit(t, "", append([]string{"discover", server.URL, "--name", "notes"}, args...)...)
	}
	runDiscover().expect(t, ExitError, "certificate")
	runDiscover("--ca-bundle", ca).expect(t, ExitError, "401", "--header")
	for _, header := range []string{
		"Authorization: Bearer token-value",
		"@" + writeTempFile(t, "headers", "X-Other: a\r\n\r\nAuthorization: Bearer token-value\r\n"),
	} {
		actual := runDiscover("--ca-bundle", ca, "-H", header).expect(t, ExitOK, "list_notes", "BEGIN CERTIFICATE")
		if strings.Contains(actual.stdout, "token-value") {
			t.Errorf("expected no credential in\n%s", actual.stdout)
		}
	}
}

func TestDiscoverResendsTheSessionCookie(t *testing.T) {
	handler := newMCPHandler(newNotesServer(listNotes), false)
	url := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Session-Id") == "" {
			w.Header().Set("Set-Cookie", "backend=2")
		} else if r.Header.Get("Cookie") != "backend=2" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	runRemit(t, "", "discover", url, "--name", "notes").expect(t, ExitOK, "list_notes")
}

func TestDiscoverErrorsNameTheCause(t *testing.T) {
	release := make(chan struct{})
	unresponsiveURL := startServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer close(release)
	for expected, args := range map[string][]string{
		"HTTP+SSE":             {startServer(t, http.NotFoundHandler())},
		`to "/elsewhere"`:      {startServer(t, http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect))},
		"--timeout":            {unresponsiveURL, "--timeout", "50ms"},
		"contains credentials": {strings.Replace(unresponsiveURL, "//", "//user:token-value@", 1)},
		`"Name: value"`:        {unresponsiveURL, "-H", "Bearer token-value"},
		"no such file":         {"missing.json"},
		"is a directory":       {t.TempDir()},
		"RFC 1123":             {unresponsiveURL, "--name", "My Notes"},
	} {
		actual := runRemit(t, "", append([]string{"discover", "--name", "notes"}, args...)...).
			expect(t, ExitError, expected)
		if strings.Contains(actual.stderr, "token-value") {
			t.Errorf("expected no credential in %s", actual.stderr)
		}
	}
}

func TestDiscoverReadsASavedResponse(t *testing.T) {
	runRemit(t, "\ufeff"+
		`{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a","inputSchema":{"maximum":9007199254740993}}]}}`+"\r\n",
		"discover", "-", "--name", "notes", "-o", "json").
		expect(t, ExitOK, `"maximum": 9007199254740993`, `"action": "write"`, "--url sets it")
}

func TestDiscoverUpdatesAFileInPlace(t *testing.T) {
	server := newNotesServer(listNotes, purgeNotes)
	url := startServer(t, newMCPHandler(server, false))
	first := "# Ours.\n" + runRemit(t, "", "discover", url, "--name", "notes").expect(t, ExitOK).stdout
	file := writeTempFile(t, "notes.yaml", first)
	link := file + ".link"
	testutil.RequireNoError(t, os.Chmod(file, 0o640))
	testutil.RequireNoError(t, os.Symlink(file, link))
	runRemit(t, "", "discover", url, "--update", link, "--dry-run").expect(t, ExitOK, "up to date")

	server.RemoveTools("purge_notes")
	addNotesTool(server, &mcp.Tool{Name: "add_note"})
	addNotesTool(server, &mcp.Tool{
		Name:        "list_notes",
		Description: "Lists\x1b[2J\u202e",
		Annotations: listNotes.Annotations,
	})
	runRemit(t, "", "discover", url, "--update", link, "--dry-run", "-o", "json").expect(t, ExitNo, `"change": "added"`)
	if data, _ := os.ReadFile(file); string(data) != first {
		t.Fatalf("a dry run wrote\n%s\nexpected no change", data)
	}
	runRemit(t, "", "discover", url, "--update", link).
		expect(t, ExitOK, "added   add_note", "removed purge_notes", "changed list_notes", `Lists\u001b[2J\u202e`)
	data, _ := os.ReadFile(file)
	info, _ := os.Stat(file)
	if info.Mode() != 0o640 || !strings.HasPrefix(string(data), "# Ours.\n") ||
		!strings.Contains(string(data), "name: add_note") {
		t.Errorf("the file has the mode %v and contains\n%s\nexpected mode 0640, the original comment and add_note",
			info.Mode(), data)
	}
	runRemit(t, "", "discover", url, "--update", link, "--name", "other").
		expect(t, ExitError, `no ToolServer named "other"`)
}
