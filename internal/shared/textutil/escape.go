// Package textutil makes text from agents, tools and files safe to show to a person, and suggests spellings.
package textutil

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// EscapeLine replaces control and invisible characters with JSON escapes, so that text can neither control a
// terminal nor hide a part of itself. Compact JSON remains JSON with the same value.
func EscapeLine(text string) string { return escapeText(text, false) }

// EscapeBlock is EscapeLine, except that it keeps line feeds and tabs, as in indented JSON.
func EscapeBlock(text string) string { return escapeText(text, true) }

// UnescapeName undoes EscapeLine for a name, which has no line break or tab. An escape sequence that
// EscapeLine would not have written is part of the name.
func UnescapeName(escaped string) string {
	return getEscapePattern().ReplaceAllStringFunc(escaped, func(sequence string) string {
		var text string
		if json.Unmarshal([]byte(`"`+sequence+`"`), &text) != nil || EscapeLine(text) != sequence {
			return sequence
		}
		return text
	})
}

var getEscapePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(\\u[0-9a-f]{4})+`) })

func escapeText(text string, keepLayout bool) string {
	var out strings.Builder
	copied := 0
	for offset := 0; offset < len(text); {
		r, size := utf8.DecodeRuneInString(text[offset:])
		invalid := r == utf8.RuneError && size == 1
		layout := keepLayout && (r == '\n' || r == '\t')
		if invalid || !layout && !isVisible(r) {
			out.WriteString(text[copied:offset])
			out.WriteString(escapeRune(r))
			copied = offset + size
		}
		offset += size
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

const brailleBlank = '\u2800'

func isVisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r >= ' ' && r != 0x7f
	}
	// Fillers and variation selectors are classified as letters and marks, but have no glyph.
	return unicode.IsPrint(r) && r != brailleBlank &&
		!unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

func escapeRune(r rune) string {
	switch r {
	case '\n':
		return `\n`
	case '\r':
		return `\r`
	case '\t':
		return `\t`
	}
	if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	}
	return fmt.Sprintf(`\u%04x`, r)
}
