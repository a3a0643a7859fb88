package redact

import "strings"

const alphanumerics = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

var alphanumericBytes = newByteSet(alphanumerics)
var identifierBytes = newByteSet(alphanumerics + "_.")

// findOpeningDelimiter returns the offset of the quote or bracket that opens the value at start, or -1 if the value
// is plain. A string prefix or a type name may come first, as in b'x', Decimal('1') and Address { … }.
func findOpeningDelimiter(text string, start int) int {
	offset := identifierBytes.skipRun(text, start, true)
	switch rest := text[offset:]; {
	case startsWithAny(rest, "([{"), startsWithAny(rest, "\"'`") && isOpeningQuote(text, offset):
		return offset
	case strings.HasPrefix(rest, " {"):
		return offset + 1
	case offset == start && len(rest) > 1 && rest[0] == '<' && alphanumericBytes[rest[1]] && !digitBytes[rest[1]]:
		return offset
	}
	return -1
}

// isOpeningQuote distinguishes an opening quote at offset from an apostrophe or an inch mark.
func isOpeningQuote(text string, offset int) bool {
	start := offset
	for start > 0 && offset-start < 2 && strings.IndexByte("bruf", text[start-1]) >= 0 {
		start--
	}
	return start == 0 || !alphanumericBytes[text[start-1]]
}

// skipDelimitedValue returns the end of the string or bracketed value that opens at start, which may span lines.
func skipDelimitedValue(text string, start int) (end int, isClosed bool) {
	openingBrackets := "([{"
	closingBrackets := ")]}"
	if text[start] == '<' {
		openingBrackets = "<"
		closingBrackets = ">"
	}
	var expectedClosers []byte
	for offset := start; offset < len(text); {
		c := text[offset]
		offset++
		switch opening := strings.IndexByte(openingBrackets, c); {
		case (c == '"' || c == '\'' || c == '`') && (offset-1 == start || isOpeningQuote(text, offset-1)):
			offset, isClosed = skipString(text, offset-1)
			if !isClosed {
				return len(text), false
			}
		case opening >= 0:
			expectedClosers = append(expectedClosers, closingBrackets[opening])
		case len(expectedClosers) > 0 && c == expectedClosers[len(expectedClosers)-1]:
			expectedClosers = expectedClosers[:len(expectedClosers)-1]
		case c == '#' && endsWithAny(text[:offset-1], " \t\n") && startsWithAny(text[offset:], " "):
			offset = findLineEnd(text, offset) // A bracket in a comment closes nothing.
		}
		if len(expectedClosers) == 0 {
			return offset, true
		}
	}
	return len(text), false
}

// skipString returns the end of the string that opens at start with one quote or with three.
func skipString(text string, start int) (end int, isClosed bool) {
	quote := text[start : start+1]
	if len(text) > start+2 && text[start+1] == quote[0] && text[start+2] == quote[0] {
		quote = text[start : start+3]
	}
	for offset := start + len(quote); offset < len(text); offset++ {
		switch {
		case text[offset] == '\\':
			offset++
		case !strings.HasPrefix(text[offset:], quote):
		case len(quote) == 1 && strings.HasPrefix(text[offset+1:], quote):
			offset++ // YAML and SQL escape a quote by doubling it.
		default:
			end = offset + len(quote)
			for end < len(text) && text[end] == quote[0] {
				end++
			}
			// A letter after the quote shows that it does not close this string.
			return end, end == len(text) || !alphanumericBytes[text[end]]
		}
	}
	return len(text), false
}
