package match

import (
	"errors"
	"slices"
	"strings"
)

// SplitRequestPath splits the escaped path of an HTTP request into decoded segments, in which an encoded
// slash is literal. interpretations has the other, folded, segment lists that a lenient server might use.
func SplitRequestPath(escaped string) (segments []string, interpretations [][]string, err error) {
	if strings.Contains(escaped, "//") || slices.ContainsFunc(strings.Split(escaped, "/"), isDotSegment) {
		return nil, nil, errors.New("the path has an empty, . or .. segment")
	}
	p, err := parsePath(escaped, true)
	return p.segments, p.listInterpretations(), err
}
