package openapi

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Selection matches the operations that match one value of each of its lists that is not empty.
type Selection struct {
	// Tags and Methods are compared without regard to case.
	Tags    []string `json:"tags,omitempty"`
	Methods []string `json:"methods,omitempty"`
	// Paths are path templates, in which * matches within one segment and ** matches any number of segments.
	Paths []string `json:"paths,omitempty"`
}

// IsEmpty reports whether s has no criterion.
func (s Selection) IsEmpty() bool { return len(s.Tags)+len(s.Methods)+len(s.Paths) == 0 }

func (s Selection) compileMatcher() func(*Operation) bool {
	expressions := make([]string, len(s.Paths))
	globReplacer := strings.NewReplacer(`/\*\*`, `(/.*)?`, `\*\*`, `.*`, `\*`, `[^/]*`)
	for i, pattern := range s.Paths {
		expressions[i] = globReplacer.Replace(regexp.QuoteMeta(normalizePath(pattern)))
	}
	pathPattern := regexp.MustCompile("^(" + strings.Join(expressions, "|") + ")$")
	matchesAny := func(expected []string, values ...string) bool {
		return len(expected) == 0 || slices.ContainsFunc(expected, func(text string) bool {
			return slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(text, value) })
		})
	}
	return func(o *Operation) bool {
		return matchesAny(s.Tags, o.Tags...) && matchesAny(s.Methods, o.Method) &&
			(len(s.Paths) == 0 || pathPattern.MatchString(normalizePath(o.Path)))
	}
}

// normalizePath removes the names of the parameters, and a trailing slash.
func normalizePath(template string) string {
	return strings.TrimSuffix(placeholderPattern.ReplaceAllString(strings.ToValidUTF8(template, ""), "{}"), "/")
}

// validate returns an error if s, or one of its values, matches no operation. That is usually a misspelling.
func (s Selection) validate(operations []*Operation) error {
	matchesNone := func(part Selection) bool { return !slices.ContainsFunc(operations, part.compileMatcher()) }
	tags := map[string]bool{}
	for _, o := range operations {
		for _, tag := range o.Tags {
			tags[tag] = true
		}
	}
	for _, tag := range s.Tags {
		if matchesNone(Selection{Tags: []string{tag}}) {
			return fmt.Errorf("no operation has the tag %q%s", tag,
				textutil.FormatSuggestion(tag, slices.Sorted(maps.Keys(tags))))
		}
	}
	for _, method := range s.Methods {
		if matchesNone(Selection{Methods: []string{method}}) {
			return fmt.Errorf("no operation has the method %q", method)
		}
	}
	for _, path := range s.Paths {
		if matchesNone(Selection{Paths: []string{path}}) {
			return fmt.Errorf("no operation's path matches %q; a pattern that ends in /** includes the paths below it",
				path)
		}
	}
	if !s.IsEmpty() && matchesNone(s) {
		return fmt.Errorf("none of the %d operations matches all of the selection's tags, paths and methods together",
			len(operations))
	}
	return nil
}

// selectOperations sets Selected on each operation that is in existing, or that matches selection or one of
// existing.Selections. Without any selection, it selects all.
func selectOperations(operations []*Operation, selection Selection, existing *ExistingCatalog) {
	var matchers []func(*Operation) bool
	for _, s := range append(slices.Clip(existing.Selections), selection) {
		if !s.IsEmpty() {
			matchers = append(matchers, s.compileMatcher())
		}
	}
	for _, o := range operations {
		o.Selected = len(matchers) == 0 || existing.ToolNames[o.Name] ||
			slices.ContainsFunc(matchers, func(matches func(*Operation) bool) bool { return matches(o) })
	}
}

// describeUnselected returns a warning that names the operations that are not selected, or "" if there is none. If
// there are many, it counts them by tag.
func describeUnselected(operations []*Operation) string {
	var names []string
	countsByTag := map[string]int{}
	for _, o := range operations {
		if !o.Selected {
			names = append(names, o.Name)
			tag := "no tag"
			if len(o.Tags) > 0 {
				tag = o.Tags[0]
			}
			countsByTag[tag]++
		}
	}
	if len(names) == 0 {
		return ""
	}
	prefix := fmt.Sprintf("left out %d of %d operations, which are not selected", len(names), len(operations))
	if len(names) <= maxListedNames {
		return prefix + ": " + formatNames(names)
	}
	var groups []string
	for _, tag := range slices.Sorted(maps.Keys(countsByTag)) {
		groups = append(groups, fmt.Sprintf("%s (%d)", tag, countsByTag[tag]))
	}
	return prefix + "; --list names each. By tag: " + strings.Join(groups, ", ")
}
