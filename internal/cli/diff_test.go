package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestDiff(t *testing.T) {
	directory := filepath.Join(testenv.FindModuleRoot(), "examples", "crm")
	readOnly := filepath.Join(directory, "policy.yaml")
	runRemit(t, "", "diff", readOnly, directory).
		expect(t, ExitOK, "agent default/assistant", "+ wider", "send_email", "Access widens")
	runRemit(t, "", "diff", readOnly, directory, "--fail-on-widen", "-o", "markdown").expect(t, ExitNo, "| **wider** |")
	runRemit(t, "", "diff", directory, readOnly, "--fail-on-widen").
		expect(t, ExitOK, "- narrower", "Access does not widen")
	runRemit(t, "", "diff", directory, directory, "--fail-on-widen").expect(t, ExitOK, "No agent's access changes.")
	runRemit(t, "", "diff", "-", directory, "--fail-on-widen", "-o", "json").expect(t, ExitNo, `"widens": true`)
	runRemit(t, "", "diff", directory, "-", "--fail-on-widen").expect(t, ExitOK, "loses")
	runRemit(t, "", "diff", t.TempDir(), "-").expect(t, ExitError)

	invalid := strings.ReplaceAll(readText(t, readOnly), "user.site_id", "usr.site_id")
	runRemit(t, invalid, "diff", readOnly, "-").expect(t, ExitError, "not valid CEL")
}

func TestManifestTextIsEscapedInMarkdown(t *testing.T) {
	for text, expected := range map[string]string{
		"a || <b> @user-1": "`a \\|\\| <b> @user-1`",
		"`x` ``y":          "``` `x` ``y ```",
		`a\|b`:             "`a\\ \\|b`",
		"a\nb":             "`a\\nb`",
	} {
		testutil.AssertEqual(t, "code span", expected, formatCodeSpan(text))
	}
}
