package console

import (
	"strings"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

// field is one labeled value of a description list.
type field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// escapeFieldList returns the fields whose values are not empty, with those values escaped.
func escapeFieldList(fields []field) (escaped []field) {
	for _, f := range fields {
		if f.Value != "" {
			escaped = append(escaped, field{Name: f.Name, Value: textutil.EscapeLine(f.Value)})
		}
	}
	return escaped
}

// markedText has plain text at its even indexes, and escapes of invisible characters at its odd ones. The page
// highlights the latter, so they differ from text that only looks like an escape.
type markedText []string

// markText applies escape to each character of text. It also escapes the spaces at either end of a single line.
func markText(text string, escape func(string) string) markedText {
	start := 0
	end := len(text)
	if !strings.Contains(text, "\n") {
		start = len(text) - len(strings.TrimLeft(text, " "))
		end = len(strings.TrimRight(text, " "))
	}
	var parts markedText
	var part strings.Builder
	for offset, r := range text {
		escaped := escape(string(r))
		if offset < start || offset >= end {
			escaped = `\u0020`
		}
		if isEscape := escaped != string(r); isEscape != (len(parts)%2 == 1) {
			parts = append(parts, part.String())
			part.Reset()
		}
		part.WriteString(escaped)
	}
	return append(parts, part.String())
}
