package redact

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Withheld replaces a whole text in which the end of a redacted value cannot be determined.
const Withheld = Mask + " (All of this text is withheld, because its private parts cannot be masked reliably.)"

// textScanner masks one text from left to right. JSON documents go to maskDocument. Between them, each
// label (the last key of a field, as a whole word) is classified as a key, a tag, a table cell or a mention.
type textScanner struct {
	*redactionPass
	source string
	// output is the masked form of source[:copied].
	output []byte
	copied int
	// proseExtents are the parts of output that were copied from outside JSON documents. They are
	// recorded only if tracksProse is set.
	proseExtents []byteRange
	tracksProse  bool
	// isTableBody is set for rows whose columns are already masked.
	isTableBody bool
	// isAmbiguous is set when the text must be withheld.
	isAmbiguous bool

	line sourceLine
	// substrings caches which constant substrings occur in source.
	substrings map[string]bool
	// maskedAnchors are the YAML anchors that are defined inside masked values.
	maskedAnchors map[string]bool
}

// sourceLine is the line of the current label.
type sourceLine struct {
	// end excludes the line break, and contentStart is past the indentation and list markers.
	start, contentStart, end int
	isClassified             bool
}

// maskText returns the masked source. It is meaningless if isAmbiguous is set afterwards.
func (t *textScanner) maskText() string {
	var data, masked []byte
	source := t.source
	label := t.findLabel(0)
	documentStart := findDocument(source, 0)
	for min(label.start, documentStart) < len(source) && !t.isAmbiguous {
		if label.start < documentStart {
			t.maskLabel(label)
			label = t.findLabel(max(label.end, t.copied))
		} else {
			if data == nil {
				data = []byte(source)
			}
			// Of truncated or invalid JSON, the masked prefix is kept. In the rest, fields are found by label.
			start := documentStart
			var read, resume int
			isFragment := start > 0 || source[0] != '{'
			masked, read, resume, _ = t.maskDocument(masked[:0], source[start:], data[start:], isFragment)
			isSubscript := source[start] == '[' && strings.HasPrefix(trimIndent(source[start+read:]), "=")
			if read > 0 && !isSubscript {
				t.copySourceUpTo(start)
				t.output = append(t.output, masked...)
				t.copied = start + read
			}
			documentStart = findDocument(source, start+max(read, resume, 1))
		}
		if label.start < t.copied {
			label = t.findLabel(t.copied)
		}
		if documentStart < t.copied {
			documentStart = findDocument(source, t.copied)
		}
	}
	if t.output == nil && !t.tracksProse {
		return source
	}
	t.copySourceUpTo(len(source))
	return string(t.output)
}

func findDocument(text string, offset int) int {
	offset = documentOpeners.skipRun(text, offset, false)
	for offset < len(text) && !startsDocument(text, offset) {
		offset = documentOpeners.skipRun(text, offset+1, false)
	}
	return min(offset, len(text))
}

// copySourceUpTo copies the source up to end.
func (t *textScanner) copySourceUpTo(end int) {
	if t.output == nil {
		t.output = make([]byte, 0, len(t.source)+len(t.source)/8)
	}
	prose := t.source[t.copied:end]
	if t.tracksProse && strings.TrimSpace(prose) != "" {
		t.proseExtents = append(t.proseExtents, byteRange{start: len(t.output), end: len(t.output) + len(prose)})
	}
	t.output = append(t.output, prose...)
	t.copied = end
}

// replaceRange replaces source[start:end], which is the value of a field.
func (t *textScanner) replaceRange(start, end int, replacement string) {
	if start < t.copied {
		t.isAmbiguous = true
	} else if start < end {
		t.copySourceUpTo(start)
		t.output = append(t.output, replacement...)
		t.copied = end
		t.matchCount++
	}
}

// findLabel returns the first label at or after offset, or an empty range at the end of the source.
func (t *textScanner) findLabel(offset int) byteRange {
	source := t.source
	for offset = t.labelStarts.skipRun(source, offset, false); offset < len(source); {
		end := 0
		for _, f := range t.fields {
			candidate := offset + len(f.label)
			if candidate > end && hasPrefixFold(source[offset:], f.label) && isWholeWord(source, offset, candidate) {
				end = candidate
			}
		}
		if end > 0 {
			return byteRange{start: offset, end: end}
		}
		offset = t.labelStarts.skipRun(source, offset+1, false)
	}
	return byteRange{start: len(source), end: len(source)}
}

// isWholeWord also accepts a word directly after an escape, as in \nssn or %22ssn.
func isWholeWord(text string, start, end int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	followsEscape := start >= 2 && text[start-2] == '\\' && strings.ContainsRune("nrt", before) ||
		start >= 3 && text[start-3] == '%'
	return !isWordRune(after) && (!isWordRune(before) || followsEscape)
}

// maskLabel masks the value that label introduces, if it introduces one.
func (t *textScanner) maskLabel(label byteRange) {
	t.seekLine(label.start)
	if key, ok := t.parseKey(label); ok {
		t.maskKeyValue(key)
		return
	}
	if t.maskMarkup(label) {
		return
	}
	if t.isNestedRow(label) {
		t.isAmbiguous = true
	} else if !t.line.isClassified && !t.isTableBody {
		t.line.isClassified = true
		t.maskByLayout(label)
	}
}

// seekLine makes the line of offset the current one. Offsets only increase, so each line is measured once.
func (t *textScanner) seekLine(offset int) {
	if offset < t.line.end {
		return
	}
	start := strings.LastIndexByte(t.source[:offset], '\n') + 1
	end := findLineEnd(t.source, offset)
	t.line = sourceLine{start: start, contentStart: end - len(trimListMarkers(t.source[start:end])), end: end}
}

// containsSubstring reports whether the source contains a constant substring.
func (t *textScanner) containsSubstring(substring string) bool {
	found, isKnown := t.substrings[substring]
	if !isKnown {
		if t.substrings == nil {
			t.substrings = map[string]bool{}
		}
		found = strings.Contains(t.source, substring)
		t.substrings[substring] = found
	}
	return found
}

// findLineEnd returns the offset of the line break, LF or CRLF, at or after offset.
func findLineEnd(text string, offset int) int {
	line, _, _ := strings.Cut(text[offset:], "\n")
	return offset + len(strings.TrimRight(line, "\r"))
}

// findNextLine returns the line after the one that contains offset. ok is false at the end of text.
func findNextLine(text string, offset int) (line byteRange, ok bool) {
	index := strings.IndexByte(text[offset:], '\n')
	if index < 0 || offset+index+1 == len(text) {
		return byteRange{start: len(text), end: len(text)}, false
	}
	start := offset + index + 1
	return byteRange{start: start, end: findLineEnd(text, start)}, true
}

var indentBytes = newByteSet(" \t")
var digitBytes = newByteSet("0123456789")

func trimIndent(text string) string { return text[indentBytes.skipRun(text, 0, true):] }

// trimListMarkers removes the indentation and markers such as "- " and "1. " from the start of line.
func trimListMarkers(line string) string {
	for {
		line = trimIndent(line)
		digitCount := digitBytes.skipRun(line, 0, true)
		markers := "-*+"
		if digitCount > 0 {
			markers = ".)"
		}
		if rest := line[digitCount:]; len(rest) < 2 || rest[1] != ' ' || strings.IndexByte(markers, rest[0]) < 0 {
			return line
		}
		line = line[digitCount+2:]
	}
}

func isWordRune(c rune) bool { return c == '_' || unicode.IsLetter(c) || unicode.IsNumber(c) }

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

// startsWithAny reports whether the first byte of text is one of candidates.
func startsWithAny(text, candidates string) bool {
	return text != "" && strings.IndexByte(candidates, text[0]) >= 0
}

// endsWithAny reports whether the last byte of text is one of candidates.
func endsWithAny(text, candidates string) bool {
	return text != "" && strings.IndexByte(candidates, text[len(text)-1]) >= 0
}

// maxContext bounds how far from a label its syntax is searched, which keeps a scan linear.
const maxContext = 256

func getTextBefore(text string, offset int) string { return text[max(0, offset-maxContext):offset] }

func getTextAfter(text string, offset int) string {
	return text[offset:min(len(text), offset+maxContext)]
}
