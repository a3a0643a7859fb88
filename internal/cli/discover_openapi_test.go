package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestDiscoverReadsOnlyFilesBelowTheReferenceRoot(t *testing.T) {
	parent := t.TempDir()
	directory := filepath.Join(parent, "api")
	document := filepath.Join(directory, "openapi.yaml")
	outside := filepath.Join(parent, "outside.json")
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(directory, "ops"), 0o700))
	for path, text := range map[string]string{
		outside: `{"summary":"Outside"}`,
		filepath.Join(directory, "ops/list.json"): "\ufeff" + `{"parameters":[{"name":"page","in":"query"}]}`,
		document: `
openapi: 3.0.3
paths:
  /inside: {get: {$ref: ops/list.json}}
  /parent: {get: {$ref: ../outside.json}}
  /absolute: {get: {$ref: "` + outside + `"}}
  /link: {get: {$ref: link.json}}
  /directory: {get: {$ref: ops}}`,
	} {
		testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	testutil.RequireNoError(t, os.Symlink("../outside.json", filepath.Join(directory, "link.json")))

	result := runRemit(t, "", "discover", document, "--name", "api").expect(t, ExitOK, "page: {}",
		`left out GET "/parent": $ref "../outside.json": the file is outside `+directory+"; --ref-root",
		`left out GET "/absolute"`, `left out GET "/link"`, "path escapes from parent", "not a regular file")
	testutil.AssertEqual(t, "tools from outside the directory", 0, strings.Count(result.stdout, "Outside"))
	result = runRemit(t, "", "discover", document, "--name", "api", "--ref-root", parent).expect(t, ExitOK, "page: {}")
	testutil.AssertEqual(t, "tools from the parent directory", 2, strings.Count(result.stdout, "Outside"))
}

func TestDiscoverListsAndSelectsOperations(t *testing.T) {
	const document = `
openapi: 3.1.0
paths:
  /issues: {get: {operationId: list, tags: [issues]}, trace: {tags: [issues]}}
  /users: {post: {}}`
	result := runRemit(t, document, "discover", "-", "--list", "--tag", "issues").expect(t, ExitOK)
	testutil.AssertEqual(t, "list", `METHOD   PATH      TOOL           TAGS     STATUS
TRACE    /issues   trace_issues   issues   left out: the method is not supported
GET      /issues   list           issues   imported
POST     /users    post_users     -        not selected
`, result.stdout)
	result = runRemit(t, document, "discover", "-", "--name", "api", "--method", "post", "--path", "/u*").
		expect(t, ExitOK, "name: post_users", "left out 2 of 3 operations, which are not selected: trace_issues, list")
	runRemit(t, result.stdout, "lint", "--strict", "-f", "-").expect(t, ExitOK)
	runRemit(t, `{"tools":[]}`, "discover", "-", "--name", "api", "--tag", "a").
		expect(t, ExitError, "only to an OpenAPI document")
}
