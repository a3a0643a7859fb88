package mcp_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

type toolList struct {
	Tools []struct {
		Name, Description string
		InputSchema       any
		Annotations       struct{ ReadOnlyHint bool }
	}
}

func mustDecode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %.500s", err, data)
	}
	return value
}

// readGitHubTools returns the GitHub MCP server's tool list, which this repository may not redistribute.
func readGitHubTools(t *testing.T) (path string, data []byte) {
	t.Helper()
	path = filepath.Join(testenv.FindModuleRoot(), "../shared/data/github-mcp/tools.json")
	data, err := os.ReadFile(path)
	if err != nil {
		t.Skip(err)
	}
	return path, data
}

func TestGitHubToolsApplyWithKubectl(t *testing.T) {
	path, data := readGitHubTools(t)
	cluster := testenv.StartCluster(t)
	for _, format := range []string{"yaml", "json"} {
		manifest := runRemit(t, "discover", path, "--name", "github-"+format, "--url",
			"https://github.example.com/mcp", "-o", format)
		stored, err := cluster.RunKubectl(manifest, "apply", "-f", "-", "-o", "json")
		testutil.RequireNoError(t, err)
		actual := mustDecode[v1alpha1.ToolServer](t, []byte(stored)).Spec.Tools
		expected := mustDecode[toolList](t, data).Tools
		if len(actual) != 114 {
			t.Fatalf("the API server has %d tools, expected 114", len(actual))
		}
		for i, tool := range actual {
			if tool.Description != expected[i].Description ||
				!reflect.DeepEqual(mustDecode[any](t, tool.InputSchema.Raw), expected[i].InputSchema) {
				t.Errorf("%s changed in the format %s, expected the description %q and the schema %v",
					tool.Name, format, expected[i].Description, expected[i].InputSchema)
			}
		}
	}
}

func TestGitHubToolsListUnderReadOnlyRule(t *testing.T) {
	_, data := readGitHubTools(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, _ := mcp.Parse(body)
		result := []byte("{}")
		if m.Method == "tools/list" {
			result = data
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
	}))
	defer server.Close()
	sidecar, _ := startSidecar(t, server.URL, "\n"+`rules: [{tools: ["*"], actions: [read]}]`)
	postRequest := func(method, params string) string {
		_, body := sidecar.Do(http.MethodPost, "/servers/subject",
			fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s}}`, method, params))
		return body
	}

	var expected toolList
	for _, tool := range mustDecode[toolList](t, data).Tools {
		// With no arguments a call may be invalid, but only a write is denied as not allowed.
		denied := strings.Contains(postRequest("tools/call", fmt.Sprintf(`"name":%q`, tool.Name)), "NotAllowed")
		if denied == tool.Annotations.ReadOnlyHint {
			t.Errorf("%s: denied is %v, expected %v", tool.Name, denied, !denied)
		}
		if tool.Annotations.ReadOnlyHint {
			expected.Tools = append(expected.Tools, tool)
		}
	}
	listed := mustDecode[struct{ Result toolList }](t, []byte(postRequest("tools/list", ""))).Result
	testutil.AssertEqual(t, "number of listed tools", 56, len(listed.Tools))
	testutil.AssertEqual(t, "listed tools", expected, listed)
}

func TestCodingAgentWithGitHubToolDefinitions(t *testing.T) {
	path, _ := readGitHubTools(t)
	dir := t.TempDir()
	testutil.RequireNoError(t,
		os.CopyFS(dir, os.DirFS(filepath.Join(testenv.FindModuleRoot(), "examples/coding-agent"))))
	catalog := runRemit(t, "discover", path, "--name", "github", "--url", "https://api.githubcopilot.com/mcp/")
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "github.yaml"), []byte(catalog), 0o600))
	runRemit(t, "lint", "--strict", dir)
	runRemit(t, "test", "--fail-on-unreached", dir)
}
