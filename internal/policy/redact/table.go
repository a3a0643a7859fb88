package redact

import (
	"slices"
	"strings"
)

// maxHeaderLength is the length of the longest line that is read as a table row with labels.
const maxHeaderLength = 64 << 10

var cellDelimiters = []string{"|", "│", "┃", "\t", ",", ";"}

// tableRow is one record of a CSV, TSV, Markdown or box-drawn table.
type tableRow struct {
	cells []byteRange
	// isUnterminated is set if a quoted cell has no closing quote.
	isUnterminated bool
}

func (r tableRow) getEnd() int { return r.cells[len(r.cells)-1].end }

// tableScanner masks a delimited table, starting from the row that has a label.
type tableScanner struct {
	*textScanner
	delimiter string
	row       tableRow
	// columns are the indexes of the cells of row that name a field.
	columns []int
}

// isBordered distinguishes tables with vertical bars, whose cells are never quoted, from CSV.
func (t *tableScanner) isBordered() bool { return !startsWithAny(t.delimiter, "\t,;") }

func (t *tableScanner) getCell(cell byteRange) string {
	return strings.TrimSpace(t.source[cell.start:cell.end])
}

// parseRow splits the record at start. A quoted cell may span lines up to limit.
func (t *tableScanner) parseRow(start, limit int) (row tableRow) {
	source := t.source[:limit]
	lineEnd := findLineEnd(source, start)
	for offset := start; ; {
		cellStart := offset
		if rest := strings.TrimLeft(source[offset:lineEnd], " "); !t.isBordered() && strings.HasPrefix(rest, `"`) {
			offset, row.isUnterminated = skipCSVString(source, lineEnd-len(rest))
			if offset > lineEnd {
				lineEnd = findLineEnd(source, offset)
			}
		}
		index := strings.Index(source[offset:lineEnd], t.delimiter)
		for t.isBordered() && index > 0 && source[offset+index-1] == '\\' {
			offset += index + len(t.delimiter)
			index = strings.Index(source[offset:lineEnd], t.delimiter)
		}
		// One cell more than any header has is enough to show that a row does not fit.
		if index < 0 || len(row.cells) > maxHeaderLength {
			row.cells = append(row.cells, byteRange{start: cellStart, end: lineEnd})
			return row
		}
		row.cells = append(row.cells, byteRange{start: cellStart, end: offset + index})
		offset += index + len(t.delimiter)
	}
}

func skipCSVString(text string, start int) (end int, isUnterminated bool) {
	for offset := start + 1; offset < len(text); offset++ {
		if text[offset] == '"' {
			offset++
			if !strings.HasPrefix(text[offset:], `"`) {
				return offset, false
			}
		}
	}
	return len(text), true
}

// maskTable masks the column or the row that a cell of the current line names. It reports whether there is
// such a cell.
func (t *textScanner) maskTable(delimiter string) bool {
	current := tableScanner{textScanner: t, delimiter: delimiter}
	current.row = current.parseRow(t.line.start, t.line.end)
	for i, cell := range current.row.cells {
		if t.isFieldName(current.getCell(cell)) {
			current.columns = append(current.columns, i)
		}
	}
	if len(current.columns) == 0 || current.isListInSentence() {
		return false
	}
	next, hasNext := findNextLine(t.source, t.line.end)
	nextLine := t.source[next.start:next.end]
	earlierCells := t.source[t.line.start:current.row.cells[current.columns[0]].start]
	isFirstCell := isBlank(strings.ReplaceAll(earlierCells, delimiter, ""))
	hasData := slices.ContainsFunc(current.row.cells, func(cell byteRange) bool {
		return isDataCell(current.getCell(cell))
	})
	isBody := current.hasPrecedingRow()
	switch {
	case isBody && current.isBordered() && (isFirstCell || hasData || !isHorizontalRule(nextLine)):
		current.maskRestOfRow()
	case isBody && (hasData || !hasNext):
		current.maskRestOfRow()
	case isBody:
		t.isAmbiguous = true // This is either a header below a title, or a row of keys and values.
	case isFirstCell && current.countNonEmptyCells() == 2 && hasData:
		current.maskRestOfRow()
	default:
		// Without a rule below it, a first row of two cells may be either a header or a key with its value.
		mayBeKey := current.countNonEmptyCells() == 2 && hasNext && !isHorizontalRule(nextLine) &&
			!isDataCell(strings.TrimPrefix(nextLine, delimiter))
		if isFirstCell && (hasData || mayBeKey) {
			current.maskCells(current.row.cells[current.columns[0]+1:])
		}
		current.maskColumns()
	}
	return true
}

// isListInSentence reports whether the row is an enumeration in a sentence, such as "name, ssn, and address".
func (t *tableScanner) isListInSentence() bool {
	line := strings.TrimSpace(t.source[t.line.start:t.line.end])
	if !startsWithAny(t.delimiter, ",;") {
		return t.countNonEmptyCells() == 1 && t.delimiter == "\t"
	}
	if strings.Count(line+" ", t.delimiter+" ") < strings.Count(line, t.delimiter) {
		return false
	}
	isPhrase := func(cell byteRange) bool {
		words := strings.Fields(t.getCell(cell))
		return len(words) == 0 || len(words) > maxLabelWords || words[0] == "and" || words[0] == "or"
	}
	if endsWithAny(line, ".!?:") || slices.ContainsFunc(t.row.cells, isPhrase) {
		return true
	}
	next, ok := findNextLine(t.source, t.line.end)
	return !ok || len(t.parseRow(next.start, len(t.source[:next.end])).cells) < len(t.row.cells)
}

func (t *tableScanner) countNonEmptyCells() (count int) {
	for _, cell := range t.row.cells {
		if t.getCell(cell) != "" {
			count++
		}
	}
	return count
}

// hasPrecedingRow reports whether a row with as many cells precedes this one, so that this one may not be a header.
func (t *tableScanner) hasPrecedingRow() bool {
	for end := t.line.start - 1; end > 0; {
		start := strings.LastIndexByte(t.source[:end], '\n') + 1
		if line := strings.TrimSpace(t.source[start:end]); !isHorizontalRule(line) {
			isSentence := !t.isBordered() && endsWithAny(line, ".!?:")
			return !isSentence && len(t.parseRow(start, end).cells) == len(t.row.cells)
		}
		end = start - 1
	}
	return false
}

// maskRestOfRow masks the cells after a key, and those of following rows that have no key of their own.
func (t *tableScanner) maskRestOfRow() {
	keyIndex := t.columns[0]
	for row := t.parseRow(t.line.start, len(t.source)); len(row.cells) > keyIndex; {
		t.maskCells(row.cells[keyIndex+1:])
		t.isAmbiguous = t.isAmbiguous || row.isUnterminated
		next, ok := findNextLine(t.source, row.getEnd())
		if !ok || !t.isBordered() {
			return
		}
		row = t.parseRow(next.start, next.end)
		if len(row.cells) > keyIndex && t.getCell(row.cells[keyIndex]) != "" {
			return
		}
	}
}

func (t *tableScanner) maskCells(cells []byteRange) {
	for _, cell := range cells {
		if content := t.getCell(cell); content != "" {
			start := cell.start + strings.Index(t.source[cell.start:cell.end], content)
			t.replaceRange(start, start+len(content), Mask)
		}
	}
}

// maskColumns masks the named columns in the rows below the header, and then what is labelled in other cells.
func (t *tableScanner) maskColumns() {
	start := t.line.end
	body := *t
	body.textScanner = &textScanner{redactionPass: t.redactionPass, source: t.source, copied: start, output: []byte{}}
	end := start
	isInterrupted := false
	for line, ok := findNextLine(t.source, start); ok; line, ok = findNextLine(t.source, line.end) {
		content := strings.TrimSpace(t.source[line.start:line.end])
		if isHorizontalRule(content) && (t.isBordered() || !strings.Contains(content, t.delimiter)) {
			continue
		}
		row := t.parseRow(line.start, len(t.source))
		if len(row.cells) == 1 && !row.isUnterminated {
			if t.isBordered() || strings.HasPrefix(content, "```") {
				break
			}
			// CSV may have blank lines, and a truncated last row.
			isInterrupted = true
			if t.columns[0] == 0 && content != "" && !endsWithAny(content, ".!?:)") {
				body.maskCells(row.cells)
				end = row.getEnd()
			}
			continue
		}
		if len(row.cells) != len(t.row.cells) || row.isUnterminated {
			// Only a last row may have too few cells. In any other, the value may be in another column.
			isTruncated := len(row.cells) <= len(t.row.cells) && isBlank(t.source[line.end:])
			if isInterrupted && strings.Contains(content, t.delimiter+" ") {
				break
			}
			if !isTruncated {
				t.isAmbiguous = true
				return
			}
		}
		for _, column := range t.columns {
			body.maskCells(row.cells[min(column, len(row.cells)):min(column+1, len(row.cells))])
		}
		line.end = row.getEnd()
		end = line.end
		isInterrupted = false
	}
	if end > start {
		body.copySourceUpTo(end)
		rows := textScanner{redactionPass: t.redactionPass, source: string(body.output), isTableBody: true}
		t.replaceRange(start, end, rows.maskText())
		t.isAmbiguous = t.isAmbiguous || rows.isAmbiguous
	}
}

// isHorizontalRule reports whether line only draws a horizontal border.
func isHorizontalRule(line string) bool {
	isBorder := func(c rune) bool { return '─' <= c && c <= '╿' || strings.ContainsRune("-=+|: \t\r", c) }
	return strings.TrimLeftFunc(line, isBorder) == "" &&
		(strings.Contains(line, "--") || strings.ContainsAny(line, "=─━═") ||
			strings.Contains(line, "|-") || strings.Contains(line, ":-"))
}

// isDataCell reports whether cell starts with a number or a mask, as the name of a column rarely does.
func isDataCell(cell string) bool {
	cell = strings.TrimLeft(cell, ` "'+-($`)
	return startsWithAny(cell, "0123456789") || strings.HasPrefix(cell, Mask)
}
