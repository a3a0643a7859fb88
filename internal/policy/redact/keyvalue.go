package redact

import (
	"regexp"
	"strings"
)

// valueKey is a label that a separator follows, as in YAML, TOML, a Python repr, logfmt or a query string.
type valueKey struct {
	valueStart int
	// column is where the key starts if it is first on its line, and otherwise where the line's content does.
	column            int
	isFirst, isQuoted bool
	isBold            bool
	// separator is ':' or '='.
	separator byte
	// delimiter precedes the next key on the same line. If it is zero, the value takes the rest of the line.
	delimiter byte
}

const inlineEndTag = `</(?:b|strong|em|i|code|span)>`

var (
	// keySuffixPattern matches what follows a label that is a key: subkeys, closing quotes or emphasis, and a
	// separator.
	keySuffixPattern = regexp.MustCompile(`^(?i)(?:\.[\w-]+|\]?\[[\w"']*|%5[BD]\w*)*` +
		`(?:[\\"'*\x60\]]|&quot;|&#\w+;|%2[27]|` + inlineEndTag + `)*(?:\s*:=?|[ \t]*(?:=[=>]?|：|%3[AD]))`)
	closingEmphasisPattern = regexp.MustCompile(`^(?i)(?:\*\*(?:[ \t]|$)|` + inlineEndTag + `)`)
	// memberPattern matches the next key on the same line, and lineKeyPattern a key that starts a line.
	memberPattern  = regexp.MustCompile(`^[ \t]*(?:(['"])[^'"]*['"]|[\pL_][\w.\[\]-]*)[ \t]*(=|:(?:\s|['"{\[\d]))`)
	lineKeyPattern = regexp.MustCompile(`^(?:\[.*\]$|[*'"]*[\pL_][\pL\pN_ .-]{0,40}[*'"]*(?::\**(?:\s|$)|=))`)
	// blockHeaderPattern matches the header of a YAML block scalar, and propertiesPattern a tag or an anchor.
	blockHeaderPattern = regexp.MustCompile(`^[|>][-+\d]{0,2}\s*(?:#.*)?$`)
	propertiesPattern  = regexp.MustCompile(`^(?:[!&]\S*(?:[ \t]+|$))+`)
	anchorPattern      = regexp.MustCompile(`(?:^|[\s\[,])([&*])([\w-]+)(?:$|[\s,\]}])`)

	keyPrefixBytes = newByteSet(alphanumerics + "_.-\\\"'*`")
)

// parseKey reports whether label is a key, and describes its context.
func (t *textScanner) parseKey(label byteRange) (key valueKey, ok bool) {
	after := getTextAfter(t.source, label.end)
	var suffix string
	switch next := strings.TrimLeft(after, " \t\r\n"); {
	case next == "" || alphanumericBytes[next[0]] || startsWithAny(next, ",;|>"):
		return key, false
	case strings.HasPrefix(after, ": "):
		suffix = ":"
	case strings.HasPrefix(trimIndent(after), "{") && label.start == t.line.contentStart:
		// HCL and the protobuf text format have no separator before a block.
	default:
		suffix = keySuffixPattern.FindString(after)
		if suffix == "" {
			return key, false
		}
	}
	before := getTextBefore(t.source, label.start)
	prefixStart := len(before)
	for prefixStart > 0 && keyPrefixBytes[before[prefixStart-1]] {
		prefixStart--
	}
	prefix := before[prefixStart:]
	before = before[:prefixStart]
	keyStart := label.start - len(prefix)
	key = valueKey{
		valueStart: label.end + len(suffix),
		column:     t.line.contentStart - t.line.start,
		isFirst:    keyStart <= t.line.contentStart,
		isQuoted:   startsWithAny(suffix, `"'`),
		isBold:     strings.HasPrefix(prefix, "**"),
		separator:  '=',
	}
	if strings.HasSuffix(suffix, ":") {
		key.separator = ':'
	}
	key.delimiter = key.findDelimiter(before, prefix, suffix)
	return key, true
}

// findDelimiter infers from the text before the key what separates it from the next one.
func (key valueKey) findDelimiter(before, prefix, suffix string) byte {
	trimmed := strings.TrimRight(before, " \t")
	lastLine := trimmed[strings.LastIndexByte(trimmed, '\n')+1:]
	switch {
	case strings.Contains(prefix, `\`):
		return 0 // The key is inside an escaped string, whose syntax is not tracked.
	case key.isQuoted, !key.isFirst && endsWithAny(trimmed, ",({"):
		return ','
	case suffix != "=":
		return 0
	case endsWithAny(before, "?&"):
		return '&'
	case key.isFirst, endsWithAny(before, " ") && strings.Contains(lastLine, "="):
		return ' '
	}
	return 0
}

// maskKeyValue masks the whole value of key, which may span lines.
func (t *textScanner) maskKeyValue(key valueKey) {
	source := t.source
	t.seekLine(key.valueStart - 1)
	start := key.valueStart
	if startsWithAny(source[start:], "*<") {
		start += len(closingEmphasisPattern.FindString(getTextAfter(source[:t.line.end], start)))
	}
	start = indentBytes.skipRun(source, start, true)
	contentStart := start
	if startsWithAny(source[start:], "!&") && key.separator == ':' {
		contentStart += len(propertiesPattern.FindString(getTextAfter(source[:t.line.end], start)))
	}
	var end int
	switch content := source[contentStart:t.line.end]; {
	case content == "" || content == "#" || strings.HasPrefix(content, "# "):
		end = t.findBlockEnd(key)
	case startsWithAny(content, "|>") && blockHeaderPattern.MatchString(getTextAfter(content, 0)):
		end = t.findIndentedEnd(t.line.end, key.column, false)
		t.isAmbiguous = end == t.line.end && !isBlank(source[end:])
	case strings.HasPrefix(content, "</"), strings.HasPrefix(content, "<<"), strings.HasPrefix(content, "-----BEGIN"):
		t.isAmbiguous = true // The value is in another element, a here-document or a PEM block.
	default:
		end = t.findInlineEnd(key, contentStart)
	}
	if t.isAmbiguous || start >= end {
		return
	}
	value := source[start:end]
	if t.hasUnmaskedAlias(value) {
		t.isAmbiguous = true
		return
	}
	replacement := Mask
	if len(value) > 1 && startsWithAny(value, `"'`) && value[len(value)-1] == value[0] {
		start = start + 1
		end = end - 1
	} else if startsWithAny(value, "\r\n") {
		replacement = " " + Mask
	}
	t.replaceRange(start, end, replacement)
}

// findInlineEnd returns the end of a value that starts on its key's line.
func (t *textScanner) findInlineEnd(key valueKey, start int) int {
	source := t.source
	end := start
	if opener := findOpeningDelimiter(source, start); opener >= 0 {
		var isClosed bool
		end, isClosed = skipDelimitedValue(source, opener)
		if !isClosed {
			// On the last line, the text was truncated. Otherwise the rest of the text may or may not be the value.
			t.isAmbiguous = !isBlank(source[t.line.end:])
			return t.line.end
		}
		if key.delimiter == ',' {
			end = skipAdjacentStrings(source, end)
		}
		t.seekLine(end - 1)
		if key.endsAtClosingDelimiter(source, end, t.line.end) {
			return end
		}
	}
	end = key.findPlainEnd(source[:t.line.end], end)
	if end < t.line.end {
		return end
	}
	for strings.HasSuffix(source[:end], `\`) {
		next, ok := findNextLine(source, end)
		// In YAML, a backslash does not continue a line.
		nextContent := getTextAfter(trimListMarkers(source[next.start:next.end]), 0)
		if !ok ||
			key.separator == ':' && strings.Contains(nextContent, ":") && lineKeyPattern.MatchString(nextContent) {
			break
		}
		end = next.end
	}
	return t.findIndentedEnd(end, key.column, false)
}

// skipAdjacentStrings returns the end of the string literals after offset, which Python concatenates.
func skipAdjacentStrings(source string, offset int) int {
	for {
		rest := strings.TrimLeft(source[offset:], " \t\r\n")
		if !startsWithAny(rest, `'"`) || memberPattern.MatchString(getTextAfter(rest, 0)) {
			return offset
		}
		end, isClosed := skipString(source, len(source)-len(rest))
		if !isClosed {
			return offset
		}
		offset = end
	}
}

// endsAtClosingDelimiter reports whether the value ends with the quote or bracket before offset.
func (key valueKey) endsAtClosingDelimiter(source string, offset, lineEnd int) bool {
	rest := trimIndent(source[offset:lineEnd])
	switch {
	case rest == "":
		// An indented line continues the value, unless it has a key.
		next, _ := findNextLine(source, lineEnd)
		return memberPattern.MatchString(getTextAfter(source[:next.end], next.start)) && !key.isFirst
	case rest == ",", rest[0] == ',' && key.isQuoted:
		return true
	case startsWithAny(rest, ")]}>") || strings.HasPrefix(rest, "/>"):
		return key.isQuoted || !key.isFirst || key.separator == '='
	case startsWithAny(rest, ",;&"):
		rest = rest[1:]
	}
	return memberPattern.MatchString(getTextAfter(rest, 0))
}

// findPlainEnd returns the end of an unquoted value in a source that ends with the value's line.
func (key valueKey) findPlainEnd(source string, start int) int {
	if key.delimiter == 0 {
		return len(source)
	}
	depth := 0
	for offset := start; offset < len(source); offset++ {
		rest := source[offset+1:]
		switch c := source[offset]; {
		case c == '(' || c == '[' || c == '{':
			depth++
		case c == ')' || c == ']' || c == '}':
			if depth == 0 && key.delimiter == ',' && (rest == "" || startsWithAny(rest, ",)]}")) {
				return offset
			}
			depth = max(depth-1, 0)
		case depth > 0:
		case c == key.separator && !key.isQuoted:
			return len(source) // The value has keys of its own, as a connection string does.
		case c == key.delimiter && (rest == "" && key.isQuoted || key.startsSibling(rest)):
			return offset
		}
	}
	return len(source)
}

// startsSibling reports whether text starts with another key in the same style.
func (key valueKey) startsSibling(text string) bool {
	match := memberPattern.FindStringSubmatch(getTextAfter(text, 0))
	return match != nil && match[2][0] == key.separator && (match[1] != "") == key.isQuoted
}

// findIndentedEnd extends a value that ends its line at end over the lines that are indented past column.
// With allowsSequence, it also includes YAML sequence items at column.
func (t *textScanner) findIndentedEnd(end, column int, allowsSequence bool) int {
	isKeyInComment := strings.HasPrefix(t.source[t.line.contentStart:], "#")
	for line, ok := findNextLine(t.source, end); ok; line, ok = findNextLine(t.source, line.end) {
		content := trimIndent(t.source[line.start:line.end])
		indent := line.end - line.start - len(content)
		isItem := allowsSequence && indent == column && (content == "-" || trimListMarkers(content) != content)
		switch {
		case content == "":
		case indent > column || isItem:
			end = line.end
		case content[0] != '#' || isKeyInComment:
			return end
		}
	}
	return end
}

// findBlockEnd returns the end of a value that starts on a line after its key.
func (t *textScanner) findBlockEnd(key valueKey) int {
	source := t.source
	end := t.line.end
	if blockEnd := t.findIndentedEnd(end, key.column, true); blockEnd > end {
		// A quoted or bracketed value may continue on lines that are not indented.
		return max(blockEnd, t.findBalancedEnd(end))
	}
	if balancedEnd := t.findBalancedEnd(end); balancedEnd > end {
		return balancedEnd
	}
	// Otherwise the value is the next paragraph, up to another key.
	hasContent := false
	for line, ok := findNextLine(source, end); ok; line, ok = findNextLine(source, line.end) {
		content := trimListMarkers(source[line.start:line.end])
		isKey := lineKeyPattern.MatchString(getTextAfter(content, 0)) &&
			(!key.isBold || strings.HasPrefix(content, "**"))
		if isKey || content == "" && hasContent {
			break
		}
		if content != "" {
			end = line.end
			hasContent = true
		}
	}
	return end
}

// findBalancedEnd returns the end of the line on which a quoted, fenced or bracketed value after offset closes.
// It returns offset if there is no such value.
func (t *textScanner) findBalancedEnd(offset int) int {
	rest := strings.TrimLeft(t.source[offset:], " \t\r\n")
	if !startsWithAny(rest, "\"'`[{(") || memberPattern.MatchString(getTextAfter(rest, 0)) {
		return offset
	}
	end, isClosed := skipDelimitedValue(t.source, len(t.source)-len(rest))
	if !isClosed {
		t.isAmbiguous = true
		return offset
	}
	return findLineEnd(t.source, end)
}

// hasUnmaskedAlias reports whether value has a YAML alias whose anchor, and so whose content, is not masked.
func (t *textScanner) hasUnmaskedAlias(value string) bool {
	if !strings.ContainsAny(value, "&*") || !t.containsSubstring("&") {
		return false
	}
	for {
		match := anchorPattern.FindStringSubmatchIndex(value)
		if match == nil {
			return false
		}
		name := value[match[4]:match[5]]
		if value[match[2]] == '&' {
			if t.maskedAnchors == nil {
				t.maskedAnchors = map[string]bool{}
			}
			t.maskedAnchors[name] = true
		} else if !t.maskedAnchors[name] {
			return true
		}
		value = value[match[5]:]
	}
}

func isBlank(text string) bool { return strings.TrimLeft(text, " \t\r\n") == "" }
