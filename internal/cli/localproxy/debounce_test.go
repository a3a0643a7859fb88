package localproxy

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/testutil"
)

// TestPollSelectsCompleteVersions simulates writers for 6 s, and lists each state that comes into force.
func TestPollSelectsCompleteVersions(t *testing.T) {
	const condition, denied = "    when: 'false'\n", "all denied"
	initial := buildManifests("a, b") + condition
	revoked := buildManifests("a") + condition
	addCounter := func(ms int, text string) string { return fmt.Sprintf("# %d\n%s", ms/100, text) }
	for name, c := range map[string]struct {
		// getFiles returns the content of each file at a time in milliseconds, or nil if a read fails.
		getFiles func(ms int) []string
		expected []string
	}{
		"rewritten every 100 ms": {
			getFiles: func(ms int) []string { return []string{addCounter(ms, revoked)} },
			expected: []string{"a,b if false", "a if false"},
		},
		"rewritten in three steps": {
			getFiles: func(ms int) []string {
				return []string{[]string{"", addCounter(ms, buildManifests("a")), addCounter(ms, revoked)}[ms%100/34]}
			},
			expected: []string{"a,b if false", "a if false"},
		},
		"removed before each write": {
			getFiles: func(ms int) []string {
				if ms%100 < 20 {
					return nil
				}
				return []string{addCounter(ms, revoked)}
			},
			expected: []string{"a,b if false", "a if false"},
		},
		"comments appended": {
			getFiles: func(ms int) []string { return []string{revoked + strings.Repeat("# touched\n", ms/100)} },
			expected: []string{"a,b if false", "a if false"},
		},
		"another file rewritten": {
			getFiles: func(ms int) []string { return []string{revoked, addCounter(ms, "")} },
			expected: []string{"a,b if false", "a if false"},
		},
		"growing without end": {
			getFiles: func(ms int) []string { return []string{revoked + strings.Repeat("---\n", ms/100)} },
			expected: []string{"a,b if false", denied},
		},
		"invalid and rewritten": {
			getFiles: func(ms int) []string { return []string{addCounter(ms, revoked+"    when: [\n")} },
			expected: []string{"a,b if false", denied},
		},
		"removed, then restored": {
			getFiles: func(ms int) []string {
				if ms < 1000 {
					return nil
				}
				return []string{initial}
			},
			expected: []string{"a,b if false", denied, "a,b if false"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := testutil.Must(newFileSource([]string{manifest.Stdin}, strings.NewReader(initial), testAgent, ""))(t)
			s.debouncer.files[0].name = "0.yaml"
			var actual []string
			for elapsed := time.Duration(0); elapsed < 6*time.Second; elapsed += s.getPollInterval() {
				s.readFiles = func() (files []manifest.File, err error) {
					for i, text := range c.getFiles(int(elapsed.Milliseconds())) {
						files = append(files, manifest.File{Name: fmt.Sprint(i, ".yaml"), Data: []byte(text)})
					}
					if files == nil {
						return nil, fs.ErrNotExist
					}
					return files, nil
				}
				s.updateLoadStatus(s.pollFiles(time.Unix(0, 0).Add(elapsed)))
				state := denied
				if rule := s.set.Permissions[0].Spec.Rules[0]; s.lastErrorText == "" {
					state = strings.Join(rule.Tools, ",") + " if " + rule.When
				}
				if len(actual) == 0 || actual[len(actual)-1] != state {
					actual = append(actual, state)
				}
			}
			testutil.AssertEqual(t, "states", c.expected, actual)
		})
	}
}
