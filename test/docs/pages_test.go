package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	codeSpan  = regexp.MustCompile("`[^`]*`")
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link      = regexp.MustCompile(`[^\\]\]\(([^)\s]+)\)`)
	// nonAnchorCharacters matches what GitHub drops from a heading.
	nonAnchorCharacters = regexp.MustCompile(`[^\pL\pN _-]`)
)

// readSources returns the text of the repository's files whose names end in suffix, by path.
func readSources(t *testing.T, suffix string) map[string]string {
	t.Helper()
	root := os.DirFS(testenv.FindModuleRoot())
	contents := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && isIgnoredDirectory(name):
			return fs.SkipDir
		case !strings.HasSuffix(name, suffix):
			return nil
		}
		text, err := fs.ReadFile(root, name)
		contents[name] = string(text)
		return err
	})
	testutil.RequireNoError(t, err)
	return contents
}

func isIgnoredDirectory(name string) bool {
	base := path.Base(name)
	return base == "node_modules" || name == "bin" || name != "." && base[0] == '.'
}

func hasAnchor(page, anchor string) bool {
	for _, title := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := nonAnchorCharacters.ReplaceAllString(strings.ToLower(title[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	root := os.DirFS(testenv.FindModuleRoot())
	pages := readSources(t, ".md")
	checkedCount := 0
	for name, page := range pages {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(page, ""), "code")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			checkedCount++
			file, anchor, anchored := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s links to %s: %v", name, match[1], err)
			} else if anchored && !hasAnchor(pages[target], anchor) {
				t.Errorf("%s links to %s, and %s has no such heading", name, match[1], target)
			}
		}
	}
	if checkedCount == 0 {
		t.Error("found no relative link, expected at least one")
	}
}

// A manifest is complete if it has an apiVersion; the manual omits it from excerpts.
// Warnings are allowed, because a block may name objects that it does not show.
func TestEveryCompleteManifestLints(t *testing.T) {
	apiVersionPattern := regexp.MustCompile(`(?m)^apiVersion:`)
	checkedCount := 0
	for name, page := range readSources(t, ".md") {
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			if block[1] != "yaml" {
				continue
			}
			var files []manifest.File
			for document := range strings.SplitSeq(block[2], "\n---\n") {
				if apiVersionPattern.MatchString(document) {
					// The blank lines make an error's line that of the page.
					precedingLines := strings.Count(page[:strings.Index(page, document)], "\n")
					files = append(files, manifest.File{
						Name: name, Data: []byte(strings.Repeat("\n", precedingLines) + document),
					})
				}
			}
			set, err := manifest.Parse(files, "default")
			if err != nil {
				t.Error(err)
				continue
			}
			checkedCount += set.Len()
			for _, problem := range set.FindProblems() {
				if problem.Severity == policy.Invalid {
					t.Errorf("problem = %s, expected valid manifests", problem.String())
				}
			}
		}
	}
	if checkedCount == 0 {
		t.Error("found no manifest, expected at least one")
	}
}

func TestFrameworkPagesQuoteTheirExamples(t *testing.T) {
	scripts := readSources(t, ".ts")
	removeWhitespace := func(text string) string { return strings.Join(strings.Fields(text), "") }
	checkedCount := 0
	for name, page := range readSources(t, ".md") {
		if path.Dir(name) != "docs/frameworks" {
			continue
		}
		example := "examples/frameworks/" + strings.TrimSuffix(path.Base(name), ".md") + ".ts"
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			checkedCount++
			if !strings.Contains(removeWhitespace(scripts[example]), removeWhitespace(block[2])) {
				t.Errorf("%s has a code block that is not in %s:\n%s", name, example, block[2])
			}
		}
	}
	if checkedCount == 0 {
		t.Error("found no code block, expected at least one")
	}
}
