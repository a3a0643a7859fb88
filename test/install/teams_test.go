//go:build integration

package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestTeamsPullRequestCheck(t *testing.T) {
	t.Setenv("PATH", filepath.Dir(testenv.BuildProgram(t, "./cmd/remit"))+":"+os.Getenv("PATH"))
	repository := t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(repository, os.DirFS(getRepositoryPath("examples/teams"))))
	runGit := func(args ...string) {
		runCommand(t, "git", append([]string{
			"-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com",
		}, args...)...)
	}
	runGit("init")
	runGit("add", ".")
	runGit("commit", "--message", "policy")

	const permissions = "platform/permissions.yaml"
	const green = "teams/green/role.yaml"
	for _, change := range []struct {
		name, file, old, new string
		shouldPass           bool
		expectedOutput       string
	}{
		{
			name:           "narrower",
			file:           green,
			old:            "[claude, read-wiki]",
			new:            "[claude]",
			shouldPass:     true,
			expectedOutput: "green/assistant",
		},
		{
			name:           "wider",
			file:           permissions,
			old:            `"handbook/**", `,
			new:            `"handbook/**", "archive/**", `,
			shouldPass:     false,
			expectedOutput: "archive/",
		},
		{
			name:           "misspelt",
			file:           permissions,
			old:            "tools: [read_page]",
			new:            "tools: [read_pgae]",
			shouldPass:     false,
			expectedOutput: "read_pgae",
		},
		{
			name:           "against the tests",
			file:           permissions,
			old:            `"handbook/**", `,
			new:            "",
			shouldPass:     false,
			expectedOutput: "a team reads the handbook",
		},
	} {
		t.Run(change.name, func(t *testing.T) {
			defer runGit("checkout", ".")
			edited := strings.Replace(readRepositoryFile(t, "examples/teams/"+change.file), change.old, change.new, 1)
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(repository, change.file), []byte(edited), 0o600))
			output, err := tryCommand(filepath.Join(repository, "check.sh"), "HEAD", "--fail-on-widen")
			if err != nil {
				output = err.Error()
			}
			if (err == nil) != change.shouldPass ||
				!strings.Contains(strings.ReplaceAll(output, `\`, ""), change.expectedOutput) {
				t.Errorf("expected success=%t and output that contains %q, got:\n%s", change.shouldPass,
					change.expectedOutput, output)
			}
		})
	}
}
