// Package redact masks the fields and patterns that a rule names, in results of any text format.
package redact

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/compilecache"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Mask replaces a redacted value.
const Mask = "[REDACTED]"

// Redactor masks parts of a result. It is immutable, and a nil one masks nothing.
type Redactor struct {
	fields   []*redactedField
	patterns []*secretPattern
	// labelStarts has each byte that a field's label can start with, in any case.
	labelStarts byteSet
	// values masks prose that repeats what fields selected elsewhere in the same result.
	values []*valueIndex
}

// redactedField selects values by the path of keys to them. Arrays on the path are ignored, so that a result that
// has an array where the author expected an object, or the reverse, is still masked.
type redactedField struct {
	keys []string
	// masksItems is set to keep a selected array and mask each of its elements.
	masksItems bool
	// label is the last key, which names the field in text that is not JSON.
	label string
}

var regexpCache compilecache.Cache[*regexp.Regexp]

func compileRegexp(pattern string) (*regexp.Regexp, error) {
	return regexpCache.GetOrCompile([]byte(pattern), func() (*regexp.Regexp, error) { return regexp.Compile(pattern) })
}

// Compile returns the Redactor for spec, or nil if spec is empty. It skips each invalid field or pattern, after it
// calls reportError with the list's name and the index.
func Compile(spec *v1alpha1.Redact, reportError func(list string, index int, err error)) *Redactor {
	if len(spec.Fields)+len(spec.Patterns) == 0 {
		return nil
	}
	redactor := new(Redactor)
	for i, text := range spec.Fields {
		field, err := compileField(text)
		if err != nil {
			reportError("fields", i, err)
			continue
		}
		redactor.fields = append(redactor.fields, field)
	}
	for i, text := range spec.Patterns {
		pattern, err := compileRegexp(text)
		if err != nil {
			reportError("patterns", i, fmt.Errorf("not an RE2 regular expression: %w", err))
			continue
		}
		redactor.patterns = append(redactor.patterns, newSecretPattern(pattern))
	}
	return redactor.indexLabels()
}

// indexLabels sets labelStarts from fields, and returns r.
func (r *Redactor) indexLabels() *Redactor {
	for _, f := range r.fields {
		first, _ := utf8.DecodeRuneInString(f.label)
		for _, c := range []rune{first, unicode.ToLower(first), unicode.ToUpper(first)} {
			r.labelStarts[string(c)[0]] = true
		}
	}
	return r
}

func compileField(text string) (*redactedField, error) {
	path, err := keypath.ParseSelector(text)
	if err != nil {
		return nil, err
	}
	f := &redactedField{masksItems: path[len(path)-1] == keypath.EveryItem}
	f.keys = slices.DeleteFunc(path, func(step string) bool { return step == keypath.EveryItem })
	if len(f.keys) == 0 {
		return nil, keypath.ErrInvalidSelector
	}
	if f.keys[0] == "$" {
		return nil, errors.New("a selector has no leading $; write one such as leads[*].ssn")
	}
	f.label = f.keys[len(f.keys)-1]
	return f, nil
}

// Merge returns a Redactor that masks what r or other masks.
func (r *Redactor) Merge(other *Redactor) *Redactor {
	if r == nil || other == nil || r == other {
		return cmp.Or(r, other)
	}
	merged := &Redactor{
		fields: unionFunc(r.fields, other.fields, func(a, b *redactedField) bool {
			return a.masksItems == b.masksItems && slices.Equal(a.keys, b.keys)
		}),
		patterns: unionFunc(r.patterns, other.patterns, func(a, b *secretPattern) bool {
			return a.String() == b.String()
		}),
		values: sliceset.Union(slices.Clip(r.values), other.values),
	}
	return merged.indexLabels()
}

// unionFunc returns the union of base and additions. Rules and policy versions often repeat each other's redactions.
func unionFunc[T any](base, additions []T, isEqual func(a, b T) bool) []T {
	all := slices.Clip(base)
	for _, item := range additions {
		if !slices.ContainsFunc(all, func(other T) bool { return isEqual(item, other) }) {
			all = append(all, item)
		}
	}
	return all
}

// RedactJSON masks the selected fields at any depth, also inside strings that hold JSON, and whatever the
// patterns match in a string, a key or a number. The rest keeps its bytes.
func (r *Redactor) RedactJSON(value strictjson.Raw) (strictjson.Raw, error) {
	if r == nil || len(value) == 0 {
		return value, nil
	}
	s := redactionPass{Redactor: r, isProse: value.Kind() == '"'}
	masked, read, _, err := s.maskDocument(make([]byte, 0, len(value)+len(value)/8), string(value), value,
		value.Kind() == '[')
	if err == nil && strings.TrimSpace(string(value[read:])) != "" {
		err = errors.New("unexpected data after the JSON value")
	}
	if err != nil {
		return nil, err
	}
	return masked, nil
}

// RedactText is RedactJSON for text that may be JSON, contain JSON, or have none. It returns Withheld if it cannot
// determine where the value of a field ends.
func (r *Redactor) RedactText(text string) string {
	if r == nil {
		return text
	}
	return (&redactionPass{Redactor: r, isProse: true}).maskString(text)
}

// maskPatterns masks what the patterns match, except inside earlier masks.
func (r *Redactor) maskPatterns(text string) string {
	var spans []byteRange
	for _, pattern := range r.patterns {
		for offset := 0; len(text)-offset >= pattern.minLength; {
			segment, _, _ := strings.Cut(text[offset:], Mask)
			spans = pattern.appendMatches(spans, segment, offset)
			offset += len(segment) + len(Mask)
		}
	}
	return maskSpans(text, spans)
}

// maskSpans replaces each run of spans that overlap with one mask.
func maskSpans(text string, spans []byteRange) string {
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b byteRange) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	out.Grow(len(text))
	copied := 0
	for _, s := range spans {
		if s.start >= copied {
			out.WriteString(text[copied:s.start])
			out.WriteString(Mask)
		}
		copied = max(copied, s.end)
	}
	out.WriteString(text[copied:])
	return out.String()
}
