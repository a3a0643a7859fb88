package policy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestDocumentedPatternExamples(t *testing.T) {
	page := testutil.Must(os.ReadFile(filepath.Join("..", "..", "docs", "policy.md")))(t)
	code := regexp.MustCompile("`([^`]+)`")
	for heading, kind := range map[string]match.Kind{
		"paths": match.Paths, "urls": match.URLs, "emails": match.Emails,
	} {
		_, table, _ := strings.Cut(string(page), "### "+heading+"\n\n")
		table, _, _ = strings.Cut(table, "\n\n")
		rows := strings.Split(table, "\n")
		if len(rows) < 3 {
			t.Fatalf("no table under %s, expected at least 3 rows", heading)
		}
		for _, row := range rows[2:] {
			cells := strings.Split(row, "|")
			pattern := testutil.Must(match.Parse(kind, strings.Trim(cells[1], " `")))(t)
			set := match.Set{Kind: kind, Allow: []*match.Pattern{pattern}}
			for column, expected := range map[int]bool{2: true, 3: false} {
				for _, value := range code.FindAllStringSubmatch(cells[column], -1) {
					testutil.AssertEqual(t, cells[1]+value[0], expected, set.Check(value[1]) == nil)
				}
			}
		}
	}
}
