//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var codeBlockPattern = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// TestTutorial runs the page's sh blocks in one shell. Each line of a text block must be a line that
// the block before it printed, where … matches any text.
func TestTutorial(t *testing.T) {
	if registry != "" {
		t.Skip("the tutorial loads images into the nodes")
	}
	page, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "docs/tutorial.md"))
	testutil.RequireNoError(t, err)
	const separator = "--- next block ---"
	script := []string{`kind() { command ` + loadCommand + ` "$3"; }`}
	var expected []string
	for _, block := range codeBlockPattern.FindAllStringSubmatch(string(page), -1) {
		language := block[1]
		content := block[2]
		switch language {
		case "sh":
			script = append(script, content, "echo '"+separator+"'")
			expected = append(expected, "")
		case "text":
			expected[len(expected)-1] = content
		default:
			t.Fatalf("the code block's language is neither sh nor text:\n%s", block[0])
		}
	}

	resetInstallAfterTest(t)
	runKubectl(t, "delete", "namespace", "campus", "--ignore-not-found", timeoutFlag)
	purgeInstallation(t)
	shell := exec.Command("bash", "-e", "-o", "pipefail", "-c", strings.Join(script, "\n"))
	shell.Dir = testenv.FindModuleRoot()
	output, err := shell.CombinedOutput()
	if err != nil {
		logNamespaceState(t, "campus")
		logNamespaceState(t, systemNamespace)
		t.Fatalf("%v:\n%s", err, output)
	}
	printed := strings.Split(string(output), separator)
	for i, lines := range expected {
		for line := range strings.Lines(lines) {
			pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), "…", ".*")
			if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(printed[i]) {
				t.Errorf("the page shows\n%sbut block %d printed\n%s", line, i+1, printed[i])
			}
		}
	}
}
