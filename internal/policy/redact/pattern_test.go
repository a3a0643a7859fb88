package redact

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestSecretPatternAgreesWithRegexp(t *testing.T) {
	atoms := []string{
		`a`, `k`, `ab`, `-`, `é`, `\x{FFFD}`, `\d`, `\w`, `[^a]`, `\pL`, `.`, `\s`, `\b`, `\B`, `^`, `$`, `(?m:^)`,
		`(?m:$)`, `(?i:k)`, `(?i:éa)`, `(a|1-|)`, `(ab|ak)`, `|`,
	}
	repeats := []string{``, ``, ``, `*`, `+`, `?`, `*?`, `{2}`, `{0,2}`}
	alphabet := []string{"a", "a", "b", "k", "K", "\u212A", "1", "1", "-", " ", "\n", "é", "É", "\xff", "\xc3"}
	random := rand.New(rand.NewPCG(1, 2))
	matched := 0
	for range 2000 {
		var expression strings.Builder
		for range 1 + random.IntN(4) {
			expression.WriteString("(?:" + atoms[random.IntN(len(atoms))] + ")" + repeats[random.IntN(len(repeats))])
		}
		pattern := newSecretPattern(regexp.MustCompile(expression.String()))
		for range 10 {
			var text strings.Builder
			for range random.IntN(16) {
				text.WriteString(alphabet[random.IntN(len(alphabet))])
			}
			var expected []byteRange
			for _, found := range pattern.FindAllStringIndex(text.String(), -1) {
				if found[0] < found[1] {
					expected = append(expected, byteRange{start: found[0], end: found[1]})
				}
			}
			if actual := pattern.appendMatches(nil, text.String(), 0); !slices.Equal(actual, expected) {
				t.Fatalf("%s in %q: got %v, expected %v", pattern, &text, actual, expected)
			}
			matched += len(expected)
		}
	}
	if matched < 1000 {
		t.Errorf("expected to compare at least 1000 matches, got %d", matched)
	}
}
