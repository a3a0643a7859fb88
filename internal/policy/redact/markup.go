package redact

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// tagPattern matches a start or end tag. Its groups are the slash, the name and the attributes.
	tagPattern = regexp.MustCompile(`^<(/?)([\pL_][\pL\pN_:.-]*)((?:\s(?:[^<>"']|"[^"]*"|'[^']*')*)?/?)>`)
	// cellEndPattern matches the end tag after a label that is all of an element's text.
	cellEndPattern = regexp.MustCompile(`^(?i)(?:\s|` + inlineEndTag + `)*</([\w:]+)`)

	// proseElements are the HTML elements whose text does not name a value in another element.
	proseElements = []string{
		"a", "p", "li", "title", "button", "option", "b", "strong", "em", "i", "code", "span",
	}
	namespaceBytes = newByteSet(alphanumerics + "_-:")
)

// maxTagLength bounds the search for the end of one tag.
const maxTagLength = 4096

// maskMarkup masks the XML or HTML element that label names, and reports whether label is part of markup.
func (t *textScanner) maskMarkup(label byteRange) bool {
	before := getTextBefore(t.source, label.start)
	after := getTextAfter(t.source, label.end)
	nameStart := len(before)
	for strings.HasSuffix(before, ":") && nameStart > 0 && namespaceBytes[before[nameStart-1]] {
		nameStart--
	}
	opening := before[:nameStart]
	switch {
	case strings.HasSuffix(opening, "<") && (after == "" || startsWithAny(after, "> \t\r\n/")):
		t.maskElement(label.start-(len(before)-nameStart)-1, false)
	case strings.HasSuffix(opening, "</"):
	case strings.HasSuffix(opening, "&lt;") || strings.HasSuffix(opening, `\u003c`):
		// The markup is itself escaped. Without an end tag it is a placeholder.
		t.isAmbiguous = t.containsSubstring("&lt;/") || t.containsSubstring(`\u003c/`)
	case (strings.HasSuffix(before, `="`) || strings.HasSuffix(before, `='`)) && startsWithAny(after, `"'`):
		index := strings.LastIndexAny(before, "<>")
		if index < 0 || before[index] != '<' {
			return false
		}
		t.maskElement(label.start-len(before)+index, true)
	case strings.HasSuffix(strings.TrimSpace(before), ">"):
		// A header cell or a property list's key has its value in some other element.
		match := cellEndPattern.FindStringSubmatch(after)
		t.isAmbiguous = match != nil && !slices.Contains(proseElements, strings.ToLower(match[1]))
		return match != nil
	default:
		return false
	}
	return true
}

// parseTag returns the submatches of tagPattern at offset, or nil.
func parseTag(text string, offset int) []string {
	candidate := text[offset:min(len(text), offset+maxTagLength)]
	if next := strings.IndexByte(candidate[1:], '<'); next >= 0 {
		candidate = candidate[:next+1]
	}
	return tagPattern.FindStringSubmatch(candidate)
}

// maskElement masks the attributes and the content of the element at start. isNamedByAttribute is set if
// the label is an attribute's value, as in <field name="ssn">.
func (t *textScanner) maskElement(start int, isNamedByAttribute bool) {
	source := t.source
	tag := parseTag(source, start)
	if tag == nil {
		// This is either a malformed tag, or a comparison such as 18<age.
		t.isAmbiguous = isNamedByAttribute || t.containsSubstring("</") || t.containsSubstring(`="`)
		return
	}
	name := tag[2]
	attributes := tag[3]
	nameEnd := start + 1 + len(name)
	contentStart := start + len(tag[0])
	if strings.HasSuffix(attributes, "/") {
		if isNamedByAttribute {
			t.isAmbiguous = true // The element may declare a column whose values are elsewhere.
		} else if !isBlank(attributes[:len(attributes)-1]) {
			t.replaceRange(nameEnd, contentStart, " "+Mask+"/>")
		}
		return
	}
	if !t.containsSubstring("</") {
		// Without any end tag, this is a placeholder in prose, or else truncated markup.
		before := strings.TrimSpace(getTextBefore(source, start))
		isPlaceholder := before != "" && !strings.HasSuffix(before, ">") && !strings.Contains(attributes, "=") &&
			(contentStart == len(source) || startsWithAny(source[contentStart:], " \r\n.,;)/`'\""))
		t.isAmbiguous = !isPlaceholder
		return
	}
	end := findEndTag(source, contentStart, name)
	switch {
	case end < 0:
		t.isAmbiguous = true
	case isNamedByAttribute && strings.Count(attributes, "=") == 1:
		t.replaceRange(contentStart, end, Mask)
	case attributes != "" || end > contentStart:
		t.replaceRange(nameEnd, end, ">"+Mask)
	}
}

// findEndTag returns the offset of the end tag for an element whose content starts at offset, or -1.
func findEndTag(text string, offset int, name string) int {
	for depth := 1; ; offset++ {
		index := strings.IndexByte(text[offset:], '<')
		if index < 0 {
			return -1
		}
		offset += index
		var terminator string
		switch rest := text[offset+1:]; {
		case strings.HasPrefix(rest, "![CDATA["):
			terminator = "]]>"
		case strings.HasPrefix(rest, "!--"):
			terminator = "-->"
		case hasPrefixFold(strings.TrimPrefix(rest, "/"), name):
			switch tag := parseTag(text, offset); {
			case tag == nil:
				return -1
			case !strings.EqualFold(tag[2], name) || strings.HasSuffix(tag[3], "/"):
			case tag[1] == "":
				depth++
			case depth == 1:
				return offset
			default:
				depth--
			}
		}
		index = strings.Index(text[offset:], terminator)
		if index < 0 {
			return -1
		}
		offset += index
	}
}
