package audit

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestOpenFileTerminatesAnIncompleteLine(t *testing.T) {
	record := &Record{Type: TypeResult, Call: "call-2"}
	for content, expectedPrefix := range map[string]string{
		"":                  "",
		"{}\n":              "{}\n",
		"{}":                "{}\n",
		"{}\n{\"type\":\"d": "{}\n{\"type\":\"d\n",
	} {
		path := filepath.Join(t.TempDir(), "audit.jsonl")
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		file := testutil.Must(OpenFile(path))(t)
		defer file.Close()
		testutil.RequireNoError(t, file.Record(record))
		actual, err := os.ReadFile(path)
		if diff := cmp.Diff(expectedPrefix+string(record.Append(nil))+"\n", string(actual)); err != nil || diff != "" {
			t.Errorf("after %q: error %v, content (-expected +actual):\n%s", content, err, diff)
		}
	}
}
