package textutil

import "unicode/utf8"

// Truncate truncates text to limit bytes, at a rune boundary, for use in a message.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit] + "…"
}
