package match

import (
	"encoding/hex"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// maxEncodingLayers is the maximum number of layers of percent-encoding that are decoded.
const maxEncodingLayers = 3

var errControlCharacter = errors.New("the value has a control character or a line break")

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

func hasControlCharacter(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool {
		return unicode.IsControl(r) || r == '\u2028' || r == '\u2029'
	})
}

// foldText maps the variants that some file system or server treats as one name to the same text: it
// drops case, Unicode composition, compatibility forms and invisible characters.
func foldText(text string) string {
	if isASCII(text) {
		return strings.ToLower(text)
	}
	visible := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return r
	}, norm.NFKD.String(text))
	// Systems that compare in upper case treat the dotless i as i, which case folding does not.
	return norm.NFKC.String(cases.Fold().String(strings.ToUpper(visible)))
}

// decodePercent decodes each %XX and, as most servers do, leaves any other % unchanged.
func decodePercent(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+2 < len(text) {
			if decoded, err := hex.AppendDecode(out, []byte(text[i+1:i+3])); err == nil {
				out = decoded
				i += 2
				continue
			}
		}
		out = append(out, text[i])
	}
	return string(out)
}

// normalizeSegment returns segment as the most lenient tool would interpret it: decoded and folded.
func normalizeSegment(segment string) (string, error) {
	for range maxEncodingLayers + 1 {
		decoded := decodePercent(segment)
		if !utf8.ValidString(decoded) {
			return "", errors.New("the path has percent-encoding that is not UTF-8")
		}
		decoded = foldText(decoded)
		if decodePercent(decoded) != decoded {
			segment = decoded
			continue
		}
		switch {
		case hasControlCharacter(decoded):
			return "", errControlCharacter
		case strings.Contains(decoded, `\`):
			return "", errors.New("the path has a backslash; separate segments with /")
		}
		return decoded, nil
	}
	return "", errors.New("the path is percent-encoded too many times")
}

// trimNameSuffix drops what some tools ignore at the end of a name: ;parameters, :streams, a query or a fragment.
func trimNameSuffix(name string) string {
	if index := strings.IndexAny(name, ";:?#"); index >= 0 {
		name = name[:index]
	}
	return strings.TrimSpace(name)
}

func isDotSegment(name string) bool { return name == "." || name == ".." }
