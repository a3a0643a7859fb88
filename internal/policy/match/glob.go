// Package match compares names, file paths, URLs and mail addresses with patterns. A value is parsed
// and normalized first, and one that two tools could interpret differently is rejected.
//
// The errors about a value are clauses of the denial that a model reads. The caller names the argument
// before them, so they refer to the value as "it".
package match

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Glob is the literal text around each * of a pattern. A * matches any run of characters.
type Glob []string

// NewGlob reads a pattern over names, in which only * is special.
func NewGlob(pattern string) Glob { return strings.Split(pattern, "*") }

// IsLiteral reports whether the glob has no wildcard.
func (g Glob) IsLiteral() bool { return len(g) == 1 }

// Match reports whether the glob matches all of text.
func (g Glob) Match(text string) bool {
	if g.IsLiteral() {
		return g[0] == text
	}
	text, ok := strings.CutPrefix(text, g[0])
	for _, literal := range g[1 : len(g)-1] {
		if ok {
			_, text, ok = strings.Cut(text, literal)
		}
	}
	return ok && strings.HasSuffix(text, g[len(g)-1])
}

func (g Glob) isSingleWildcard() bool { return len(g) == 2 && g[0] == "" && g[1] == "" }

func (g Glob) mapLiterals(transform func(string) string) Glob {
	transformed := slices.Clone(g)
	for i, literal := range transformed {
		transformed[i] = transform(literal)
	}
	return transformed
}

// Globs matches what any of its members does.
type Globs []Glob

// NewGlobs reads patterns over names.
func NewGlobs(patterns []string) Globs {
	globs := make(Globs, len(patterns))
	for i, pattern := range patterns {
		globs[i] = NewGlob(pattern)
	}
	return globs
}

// Match reports whether some glob matches all of text.
func (gs Globs) Match(text string) bool {
	return slices.ContainsFunc(gs, func(g Glob) bool { return g.Match(text) })
}

// reservedCharacters must be escaped in a pattern to match literally.
const reservedCharacters = `\*?[]{}`

// parseGlob reads one segment of a pattern. The wildcards of other glob dialects are errors: taken
// literally, they would make an exception silently match nothing.
func parseGlob(text string) (Glob, error) {
	if !strings.ContainsAny(text, reservedCharacters) {
		return Glob{text}, nil
	}
	var glob Glob
	var literal []byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
			if i == len(text) || !strings.Contains(reservedCharacters+"$!", text[i:i+1]) {
				return nil, errors.New(
					`a backslash may only come before one of * ? [ ] { } $ !; separate segments with /`,
				)
			}
			literal = append(literal, text[i])
		case c == '*' && strings.HasPrefix(text[i+1:], "*"):
			return nil, errors.New("** must be a whole segment, as in a/**/*.txt")
		case c == '*':
			glob = append(glob, string(literal))
			literal = literal[:0]
		case strings.IndexByte(reservedCharacters, c) >= 0:
			return nil, fmt.Errorf(
				`only * and ** are wildcards; list each alternative as a pattern, `+
					`or write \%c for the character itself`,
				c,
			)
		default:
			literal = append(literal, c)
		}
	}
	return append(glob, string(literal)), nil
}

// globSequence is a pattern over the segments of a path or the labels of a host. A nil member is **,
// which matches any number of them.
type globSequence []Glob

func (s globSequence) matchSegments(parts []string) bool {
	// Only the latest ** ever needs backtracking, which bounds the work by len(s) * len(parts).
	globIndex := 0
	doubleStarIndex := -1
	resumeIndex := 0
	for i := 0; i < len(parts); {
		switch {
		case globIndex < len(s) && s[globIndex] == nil:
			doubleStarIndex = globIndex
			resumeIndex = i
			globIndex++
		case globIndex < len(s) && s[globIndex].Match(parts[i]):
			globIndex++
			i++
		case doubleStarIndex >= 0:
			resumeIndex++
			globIndex = doubleStarIndex + 1
			i = resumeIndex
		default:
			return false
		}
	}
	for globIndex < len(s) && s[globIndex] == nil {
		globIndex++
	}
	return globIndex == len(s)
}

// countLiteralPrefix counts the leading members that have no wildcard.
func (s globSequence) countLiteralPrefix() int {
	if n := slices.IndexFunc(s, func(g Glob) bool { return !g.IsLiteral() }); n >= 0 {
		return n
	}
	return len(s)
}

func (s globSequence) hasLeadingDoubleStar() bool { return len(s) > 0 && s[0] == nil }
