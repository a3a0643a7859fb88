// Package docs checks the manual against the code.
package docs

import (
	"regexp"
	"strings"
	"testing"
)

func TestEachSecurityGuaranteeNamesExistingTest(t *testing.T) {
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	files := map[string]string{}
	for path, source := range readSources(t, "_test.go") {
		for _, match := range declaration.FindAllStringSubmatch(source, -1) {
			files[match[1]] = path
		}
	}
	page := readSources(t, "security.md")["docs/security.md"]
	tables := regexp.MustCompile(`(?m)^\| Promise \| Tests \|\n.*\n((?:\|.*\n)+)`).FindAllStringSubmatch(page, -1)
	if len(tables) == 0 {
		t.Fatal("the page has no table of promises")
	}
	mention := regexp.MustCompile("`(Test\\w+)`(†?)")
	for _, table := range tables {
		for row := range strings.Lines(table[1]) {
			testNames := mention.FindAllStringSubmatch(row, -1)
			if len(testNames) == 0 {
				t.Errorf("this row names no test: %s", row)
			}
			for _, match := range testNames {
				if file := files[match[1]]; file == "" {
					t.Errorf("docs/security.md names %s, which no test file declares", match[1])
				} else if strings.HasPrefix(file, "test/e2e/") != (match[2] == "†") {
					t.Errorf("%s is in %s, and only tests in test/e2e have a dagger", match[1], file)
				}
			}
		}
	}
}
