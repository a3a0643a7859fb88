//go:build integration

package sreagent

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// startGuard runs the real filesystem server behind remit guard, and returns the guard's address.
func startGuard(t *testing.T, issuer, audience, directory string) string {
	guard := exec.Command(testenv.BuildProgram(t, "./cmd/remit"), "guard",
		"--listen", "127.0.0.1:0", "--issuer", issuer,
		"--audience", audience, "--agent", "ops/sre-agent", "--", "node_modules/.bin/mcp-server-filesystem", directory)
	log := bufio.NewReader(testutil.Must(guard.StderrPipe())(t))
	testutil.RequireNoError(t, guard.Start())
	first, _ := log.ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, log) }()
	t.Cleanup(func() {
		_ = guard.Process.Signal(syscall.SIGTERM)
		if err := guard.Wait(); err != nil {
			t.Errorf("the guard ended with: %v", err)
		}
	})
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(first)
	if address == "" {
		t.Fatalf("the guard's first log line is %s, expected its listen address", first)
	}
	return address
}

func TestFilesystemServerIsRestrictedToOneDirectory(t *testing.T) {
	data := testutil.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	runbooks := filepath.Join(data, "runbooks")
	for _, err := range []error{
		os.Mkdir(runbooks, 0o755),
		os.WriteFile(runbooks+"/crash-loop.md", []byte("read the log"), 0o644),
		os.WriteFile(data+"/private.txt", []byte("private words"), 0o644),
		os.Symlink(data+"/private.txt", runbooks+"/link"),
	} {
		testutil.RequireNoError(t, err)
	}

	// The guard's audience must be known before its port is, so the audience is the address of a Service.
	guardService := testutil.Must(testenv.NewService())(t)
	defer guardService.Close()
	audience := "http://" + guardService.Address + "/mcp"
	replacer := strings.NewReplacer("http://files.ops.svc:8080/mcp", audience, "/data/", data+"/")
	manifests := replacer.Replace(string(testutil.Must(os.ReadFile("policy.yaml"))(t)))
	sidecar := sidecartest.StartAs(t, policy.Agent{Namespace: "ops", ServiceAccount: "sre-agent"}, manifests)
	guardService.AddEndpoint(startGuard(t, sidecar.URL, audience, runbooks))

	transport := &mcp.StreamableClientTransport{Endpoint: sidecar.URL + "/servers/files"}
	session := testutil.Must(
		mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil),
	)(t)
	defer session.Close()
	var offered []string
	for _, tool := range testutil.Must(session.ListTools(t.Context(), nil))(t).Tools {
		offered = append(offered, tool.Name)
	}
	expectedTools := []string{"read_text_file", "read_multiple_files", "list_directory"}
	testutil.AssertEqual(t, "offered tools", expectedTools, offered)
	type arguments = map[string]any
	for _, c := range []struct {
		tool      string
		arguments arguments
		expected  string
	}{
		{"read_text_file", arguments{"path": runbooks + "/crash-loop.md"}, "read the log"},
		{"list_directory", arguments{"path": runbooks}, "crash-loop.md"},
		{"read_text_file", arguments{"path": data + "/private.txt"}, "may be read"},
		{"read_text_file", arguments{"path": runbooks + "/../private.txt"}, "may be read"},
		{
			"read_multiple_files", arguments{"paths": []string{runbooks + "/crash-loop.md", data + "/private.txt"}},
			"may be read",
		},
		{"read_text_file", arguments{"path": runbooks + "/link"}, "Access denied"},
		{"write_file", arguments{"path": runbooks + "/new.md", "content": "x"}, "write_file"},
	} {
		result := testutil.Must(
			session.CallTool(t.Context(), &mcp.CallToolParams{Name: c.tool, Arguments: c.arguments}),
		)(t)
		actual := result.Content[0].(*mcp.TextContent).Text
		if !strings.Contains(actual, c.expected) || strings.Contains(actual, "private words") {
			t.Errorf("%s %v: got %q, expected %q", c.tool, c.arguments, actual, c.expected)
		}
	}
	if _, err := os.Stat(runbooks + "/new.md"); err == nil {
		t.Error("new.md exists, expected the denied write_file call not to create it")
	}
	direct := testutil.Must(http.Post(audience, "application/json", strings.NewReader("{}")))(t)
	testutil.AssertEqual(t, "status of a direct call", http.StatusUnauthorized, direct.StatusCode)
}
