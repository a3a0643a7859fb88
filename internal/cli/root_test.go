package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// commandResult has the exit code and the output of one command.
type commandResult struct {
	code           int
	stdout, stderr string
}

// runRemit runs a command in this process.
func runRemit(t testing.TB, stdin string, args ...string) commandResult {
	t.Helper()
	return runProgram(t, "remit", stdin, args...)
}

func runProgram(t testing.TB, program, stdin string, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := Run(t.Context(), append([]string{program}, args...), genericiooptions.IOStreams{
		In:     strings.NewReader(stdin),
		Out:    &stdout,
		ErrOut: &stderr,
	})
	return commandResult{code: code, stdout: stdout.String(), stderr: stderr.String()}
}

// expect checks the exit code, and that each text is in the output.
func (o commandResult) expect(t testing.TB, code int, texts ...string) commandResult {
	t.Helper()
	if o.code != code {
		t.Fatalf("exit code %d, expected %d\n%s%s", o.code, code, o.stdout, o.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			t.Errorf("expected %q in the output:\n%s%s", text, o.stdout, o.stderr)
		}
	}
	return o
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var checkCommand func(*cobra.Command)
	checkCommand = func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s needs Short, and an Example that runs it", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			checkCommand(child)
		}
	}
	checkCommand(NewRoot(genericiooptions.NewTestIOStreamsDiscard()))
}

func TestInvalidCommandLineIsAnError(t *testing.T) {
	runRemit(t, "", "vesrion").expect(t, ExitError, "Did you mean", "version")
	runRemit(t, "", "diff", "old.yaml").expect(t, ExitError, "usage: remit diff OLD NEW")
	runRemit(t, "", "version", "-o", "xml").
		expect(t, ExitError, "must be one of text, json, yaml", "remit version --help")
}

func TestVersionPrintsAPIVersionAsJSON(t *testing.T) {
	var info map[string]string
	err := json.Unmarshal([]byte(runRemit(t, "", "version", "-o", "json").expect(t, ExitOK).stdout), &info)
	if err != nil || info["api"] != "toolremit.dev/v1alpha1" {
		t.Fatalf("actual %v and error %v, expected the api toolremit.dev/v1alpha1", info, err)
	}
}

func TestKubectlPluginPrintsUsageAndCompletions(t *testing.T) {
	runProgram(t, "/usr/local/bin/kubectl-remit", "", "version", "--help").
		expect(t, ExitOK, "kubectl remit version [flags]")
	runProgram(t, "kubectl_complete-remit", "", "version", "-o", "").expect(t, ExitOK, "json\nyaml\n:4\n")
}
