package redact

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// byteSet is a set of bytes.
type byteSet [256]bool

func newByteSet(members string) *byteSet {
	set := new(byteSet)
	for i := range len(members) {
		set[members[i]] = true
	}
	return set
}

// skipRun returns the end of the run, from offset, of bytes whose membership in the set equals isMember.
func (s *byteSet) skipRun(text string, offset int, isMember bool) int {
	for offset < len(text) && s[text[offset]] == isMember {
		offset++
	}
	return offset
}

// addRunes adds the bytes that may encode the runes from low to high.
func (s *byteSet) addRunes(low, high rune) {
	if high >= utf8.RuneSelf {
		low = min(low, utf8.RuneSelf)
		high = 0xFF
	}
	for c := low; c <= high; c++ {
		s[c] = true
	}
}

// byteRange is a half-open range of byte offsets in a text.
type byteRange struct{ start, end int }

// secretPattern is a regular expression that is run only where it could match, since package regexp
// takes tens of nanoseconds for each byte of input.
type secretPattern struct {
	*regexp.Regexp
	// Every match consists of at least minLength bytes of alphabet, and contains literal.
	alphabet  byteSet
	minLength int
	literal   string
}

func newSecretPattern(compiled *regexp.Regexp) *secretPattern {
	tree, _ := syntax.Parse(compiled.String(), syntax.Perl) // regexp.Compile has parsed it with the same flags.
	p := &secretPattern{Regexp: compiled}
	p.minLength = max(p.analyzeNode(tree, true), 1)
	return p
}

// analyzeNode adds the bytes of part to the alphabet, and returns the minimum number of characters that it matches.
// required is set if every match includes part.
func (p *secretPattern) analyzeNode(part *syntax.Regexp, required bool) (minLength int) {
	switch part.Op {
	case syntax.OpLiteral:
		p.analyzeLiteral(part, required)
		return len(part.Rune)
	case syntax.OpCharClass:
		for pair := range slices.Chunk(part.Rune, 2) {
			p.alphabet.addRunes(pair[0], pair[1])
		}
		return 1
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		p.alphabet.addRunes(0, unicode.MaxRune)
		return 1
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range part.Sub {
			minLength += p.analyzeNode(sub, required)
		}
		return minLength
	case syntax.OpRepeat:
		return part.Min * p.analyzeNode(part.Sub[0], required && part.Min > 0)
	case syntax.OpAlternate:
		minLength = p.analyzeNode(part.Sub[0], false)
		for _, sub := range part.Sub[1:] {
			minLength = min(minLength, p.analyzeNode(sub, false))
		}
		return minLength
	default:
		for _, sub := range part.Sub {
			p.analyzeNode(sub, false)
		}
		return 0
	}
}

func (p *secretPattern) analyzeLiteral(part *syntax.Regexp, required bool) {
	folded := part.Flags&syntax.FoldCase != 0
	for _, c := range part.Rune {
		p.alphabet.addRunes(c, c)
		for other := unicode.SimpleFold(c); folded && other != c; other = unicode.SimpleFold(other) {
			p.alphabet.addRunes(other, other)
		}
	}
	// U+FFFD also matches any byte that is not UTF-8.
	text := string(part.Rune)
	if required && !folded && len(text) > len(p.literal) && !strings.ContainsRune(text, utf8.RuneError) {
		p.literal = text
	}
}

// appendMatches adds the spans that match in text, shifted by offset.
func (p *secretPattern) appendMatches(spans []byteRange, text string, offset int) []byteRange {
	for end := 0; len(text)-end >= p.minLength; {
		start := p.alphabet.skipRun(text, end, false)
		end = p.alphabet.skipRun(text, start, true)
		if end-start < p.minLength || !strings.Contains(text[start:end], p.literal) {
			continue
		}
		// The byte on either side cannot be part of a match, but \b, ^ and $ look at it.
		start = max(start-1, 0)
		for _, found := range p.FindAllStringIndex(text[start:min(end+1, len(text))], -1) {
			if found[0] < found[1] {
				spans = append(spans, byteRange{start: offset + start + found[0], end: offset + start + found[1]})
			}
		}
	}
	return spans
}
