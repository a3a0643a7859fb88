package httpcall

import (
	"math"
	"net/url"
	"regexp"
	"strings"
)

// segment is a path segment of alternating literals and parameters.
type segment struct {
	literals, names []string
	// greedy and lazy split a segment that has both literals and parameters, and caseInsensitive matches it
	// ignoring case.
	greedy, lazy, caseInsensitive *regexp.Regexp
	// pieces is set for a multiSegment parameter. It has the first, a middle and the last of several segments.
	pieces *[3]*segment
	// isContinuation is set for a piece whose text continues the parameter of the previous segment.
	isContinuation bool
}

// parseSegment relies on policy having denied unpaired braces.
func parseSegment(text string) *segment {
	var literals, names []string
	for {
		literal, rest, found := strings.Cut(text, "{")
		if decoded, err := url.PathUnescape(literal); err == nil {
			literal = decoded
		}
		literals = append(literals, literal)
		if !found {
			return newSegment(literals, names)
		}
		var name string
		name, text, _ = strings.Cut(rest, "}")
		names = append(names, name)
	}
}

func newSegment(literals, names []string) *segment {
	s := &segment{literals: literals, names: names}
	if len(s.names) > 0 && s.getSpecificity() > 0 {
		quoted := make([]string, len(s.literals))
		for i, literal := range s.literals {
			quoted[i] = regexp.QuoteMeta(strings.ToValidUTF8(literal, "\uFFFD"))
		}
		pattern := "^" + strings.Join(quoted, "(.+)") + "$"
		s.greedy = regexp.MustCompile("(?s)" + pattern)
		s.lazy = regexp.MustCompile("(?sU)" + pattern)
		s.caseInsensitive = regexp.MustCompile("(?si)" + pattern)
	}
	return s
}

// makeMultiSegment lets the only parameter of s span segments.
func (s *segment) makeMultiSegment() {
	s.pieces = &[3]*segment{
		newSegment([]string{s.literals[0], ""}, s.names),
		newSegment([]string{"", ""}, s.names),
		newSegment([]string{"", s.literals[1]}, s.names),
	}
	s.pieces[1].isContinuation = true
	s.pieces[2].isContinuation = true
}

// appendExpansion appends the segments that match a value of s with extraCount slashes.
func (s *segment) appendExpansion(segments []*segment, extraCount int) []*segment {
	if extraCount == 0 {
		return append(segments, s)
	}
	segments = append(segments, s.pieces[0])
	for range extraCount - 1 {
		segments = append(segments, s.pieces[1])
	}
	return append(segments, s.pieces[2])
}

// getSpecificity is highest for a literal segment, and 0 for a bare parameter.
func (s *segment) getSpecificity() (length int) {
	if len(s.names) == 0 {
		return math.MaxInt32
	}
	for _, literal := range s.literals {
		length += len(literal)
	}
	return length
}

func (s *segment) matches(text string, ignoreCase bool) bool {
	switch {
	case len(s.names) == 0:
		return text == s.literals[0] || ignoreCase && strings.EqualFold(text, s.literals[0])
	case s.greedy == nil:
		return true
	case ignoreCase:
		return s.caseInsensitive.MatchString(text)
	}
	return s.greedy.MatchString(text)
}
