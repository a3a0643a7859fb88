package redact

import (
	"regexp"
	"slices"
	"strings"
)

// maxLabelWords is how many words a table cell or a heading may have and still name a field.
const maxLabelWords = 3

var (
	sectionPattern = regexp.MustCompile(`^\[\[?[^\[\],]+\]\]?\s*(?:#.*)?$`)
	headingPattern = regexp.MustCompile(`^#{1,6} `)
	// escapedCellPattern matches the text on both sides of a label that is a cell inside an escaped string.
	escapedCellPattern = regexp.MustCompile(`(?:\\[nt]|[,;|'"]) ?\x00 ?(?:\\[nrt]|[,;|]\S|\|)`)
)

// isFieldName reports whether text is a label, a dotted path through one, or a short phrase that ends in one.
func (t *textScanner) isFieldName(text string) bool {
	text = strings.Trim(text, " \t\"'`*_\uFEFF")
	if len(text) > maxContext || strings.Count(text, " ") >= maxLabelWords && !t.isLabel(text) {
		return false
	}
	lastWord := text[strings.LastIndexAny(text, " -")+1:]
	isPath := !strings.HasSuffix(text, ".")
	return t.isLabel(text) || isPath && slices.ContainsFunc(strings.Split(lastWord, "."), t.isLabel)
}

func (t *textScanner) isLabel(text string) bool {
	text = strings.Trim(text, "\"'`*")
	return slices.ContainsFunc(t.fields, func(f *redactedField) bool { return strings.EqualFold(f.label, text) })
}

// isNestedRow reports whether label is a header in a list of tuples or lists, or in a table inside an
// escaped string. The values of such a label cannot be located.
func (t *textScanner) isNestedRow(label byteRange) bool {
	before := getTextBefore(t.source, label.start)
	after := getTextAfter(t.source, label.end)
	if endsWithAny(before, `'"`) && startsWithAny(after, `'"`) && startsWithAny(after[1:], ",)]") {
		opening := strings.TrimSpace(before[:len(before)-1])
		if strings.HasSuffix(opening, "(") && after[1] == ',' {
			return true
		}
		if endsWithAny(opening, "([,") &&
			(t.containsSubstring("[(") || t.containsSubstring("[[") || t.containsSubstring("), (")) {
			return true
		}
	}
	return strings.Contains(getTextAfter(t.source[:t.line.end], label.end), `\n`) &&
		escapedCellPattern.MatchString(before[max(0, len(before)-3):]+"\x00"+after[:min(len(after), 3)])
}

// maskByLayout masks the values that the current line names through its position: as a table row, a TOML
// table header or a Markdown heading.
func (t *textScanner) maskByLayout(label byteRange) {
	line := strings.TrimSpace(t.source[t.line.start:t.line.end])
	if len(line) > maxHeaderLength {
		return
	}
	if sectionPattern.MatchString(line) {
		if name, _, _ := strings.Cut(strings.TrimLeft(line, "["), "]"); t.isFieldName(name) {
			t.maskSection()
		}
		return
	}
	if marker := headingPattern.FindString(line); marker != "" && t.isLabel(strings.TrimSpace(line[len(marker):])) {
		t.maskHeadingBody(len(marker))
		return
	}
	for _, delimiter := range cellDelimiters {
		if strings.Contains(line, delimiter) && t.maskTable(delimiter) {
			return
		}
	}
	t.maskAlignedColumns(line, label)
}

// maskSection masks the body of a TOML or INI table.
func (t *textScanner) maskSection() {
	source := t.source
	end := t.line.end
	for line, ok := findNextLine(source, end); ok; line, ok = findNextLine(source, line.end) {
		content := strings.TrimSpace(source[line.start:line.end])
		if sectionPattern.MatchString(content) {
			break
		}
		if index := strings.IndexByte(source[line.start:line.end], '='); index >= 0 && content[0] != '#' {
			valueStart := indentBytes.skipRun(source, line.start+index+1, true)
			if opener := findOpeningDelimiter(source, valueStart); opener >= 0 {
				valueEnd, isClosed := skipDelimitedValue(source, opener)
				if !isClosed {
					t.isAmbiguous = true
					return
				}
				line.end = findLineEnd(source, valueEnd)
			}
		}
		if content != "" {
			end = line.end
		}
	}
	t.replaceRange(t.line.end, end, "\n"+Mask)
}

// maskHeadingBody masks a Markdown section, up to a heading whose marker is no longer than markerLength.
func (t *textScanner) maskHeadingBody(markerLength int) {
	end := t.line.end
	isFenced := false
	for line, ok := findNextLine(t.source, end); ok; line, ok = findNextLine(t.source, line.end) {
		content := t.source[line.start:line.end]
		isFenced = isFenced != strings.HasPrefix(content, "```")
		if marker := headingPattern.FindString(content); marker != "" && len(marker) <= markerLength && !isFenced {
			break
		}
		if !isBlank(content) {
			end = line.end
		}
	}
	t.replaceRange(t.line.end, end, "\n"+Mask)
}

// maskAlignedColumns handles a line whose cells are separated only by spaces, or that is only a label.
// Cells may contain spaces too, so the values below such a header cannot be located.
func (t *textScanner) maskAlignedColumns(line string, label byteRange) {
	rest := trimIndent(t.source[label.end:t.line.end])
	isKey := label.start == t.line.contentStart && len(rest) < t.line.end-label.end
	if isKey && isDataCell(rest) &&
		(!strings.Contains(rest, " ") || strings.HasPrefix(t.source[label.end:], "  ")) {
		t.maskKeyValue(valueKey{valueStart: label.end, column: label.start - t.line.start, isFirst: true})
		return
	}
	isHeader := t.isLabel(strings.TrimPrefix(line, "\uFEFF"))
	if strings.Contains(line, "  ") && !endsWithAny(line, ".!?:,") {
		for cell := range strings.SplitSeq(line, "  ") {
			words := strings.Fields(cell)
			isHeader = isHeader || t.isFieldName(cell) ||
				len(words) <= maxLabelWords && slices.ContainsFunc(words, t.isLabel)
		}
	}
	t.isAmbiguous = isHeader && (!isBlank(t.source[t.line.end:]) || isKey && rest != "")
}
