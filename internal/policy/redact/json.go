package redact

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxEmbeddingDepth is how many levels of JSON inside a string are decoded. A deeper string is masked whole.
const maxEmbeddingDepth = 8

// documentOpeners are the bytes that may open a JSON document.
var documentOpeners = newByteSet(`{["`)

// redactionPass is one pass of a Redactor over a result.
type redactionPass struct {
	*Redactor
	// keys is the path to the current value, across every string that it is embedded in.
	keys           []string
	embeddingDepth int
	// isProse is set if the outermost value is text, rather than a JSON object or array.
	isProse bool
	// matchCount counts the values that fields have masked.
	matchCount int
	// visit, if it is not nil, receives the strings and numbers of JSON documents.
	visit scalarVisitor
}

// scalarVisitor receives a string or a number, and the nearest key above it.
type scalarVisitor func(key, text string, isSelected bool)

// maskString masks the JSON documents and the labelled values in text, and then what the patterns match.
func (s *redactionPass) maskString(text string) string {
	if s.embeddingDepth == maxEmbeddingDepth {
		return Mask
	}
	s.embeddingDepth++
	text = s.maskBase64(text)
	if len(s.fields) > 0 || strings.Contains(text, `\`) {
		text = s.maskFields(text)
	}
	s.embeddingDepth--
	// A pattern may span a key and its value.
	return s.maskPatterns(text)
}

func (s *redactionPass) maskFields(text string) string {
	tracksProse := s.isProse && s.embeddingDepth == 1 && len(s.values) > 0
	scanner := textScanner{redactionPass: s, source: text, tracksProse: tracksProse}
	initialCount := s.matchCount
	text = scanner.maskText()
	isComplete := !scanner.isAmbiguous
	var spans []byteRange
	for i := 0; i < len(s.values) && isComplete; i++ {
		spans, isComplete = s.values[i].appendMatches(spans, text, scanner.proseExtents, s.matchCount > initialCount)
	}
	if !isComplete {
		return Withheld
	}
	return maskSpans(text, spans)
}

// startsDocument reports whether JSON that could hide something from a pattern or a label may start here.
func startsDocument(text string, offset int) bool {
	rest := strings.TrimLeft(text[offset+1:], " \t\r\n")
	switch text[offset] {
	case '{':
		return strings.HasPrefix(rest, `"`)
	case '[':
		return rest != "" && strings.IndexByte(`{["`, rest[0]) >= 0
	}
	return strings.HasPrefix(rest, `{\"`) || strings.HasPrefix(rest, `[{\"`) ||
		offset == 0 && jsontext.Value(text).IsValid()
}

// maskDocument masks the JSON value at the start of text. data is text as bytes. It appends the masked form of
// text[:read] to out. After an error, the search for more JSON continues at resume.
func (s *redactionPass) maskDocument(
	out []byte, text string, data []byte, isFragment bool,
) (masked []byte, read, resume int, err error) {
	d := documentScanner{
		redactionPass: s,
		source:        text,
		decoder:       strictjson.NewScanner(data, lenientOptions...),
		isFragment:    isFragment,
		depth:         len(s.keys),
		out:           out,
	}
	defer d.decoder.Release()
	if err := d.maskValue(nil); err != nil {
		s.keys = s.keys[:d.depth]
		return d.out, d.copied, d.resume, err
	}
	read = int(d.decoder.InputOffset())
	return append(d.out, text[d.copied:read]...), read, read, nil
}

// lenientOptions accept all that an agent's decoder might.
var lenientOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

type documentScanner struct {
	*redactionPass
	decoder *strictjson.Scanner
	source  string
	// isFragment is set if the path to the document is unknown. depth is the index in keys of its first own key.
	isFragment bool
	depth      int
	// out is the masked form of source[:copied].
	out    []byte
	copied int
	// resume is one byte into the last token, because an unpaired quote may make a string of the start of real JSON.
	resume int
}

// replaceValue replaces the last value read, which has length bytes, with text as a JSON string.
func (d *documentScanner) replaceValue(length int, text string) {
	end := int(d.decoder.InputOffset())
	d.spliceString(end-length, end, text)
}

func (d *documentScanner) spliceString(start, end int, text string) {
	d.out = strictjson.AppendQuote(append(d.out, d.source[d.copied:start]...), text)
	d.copied = end
}

// readValue returns the next value whole, and its text if it is a string or a number.
func (d *documentScanner) readValue() (raw jsontext.Value, text string, err error) {
	hasToken := d.decoder.PeekKind() != 0
	if raw, err = d.decoder.ReadValue(); err != nil {
		// The search continues from the error, so that no byte is read repeatedly.
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && hasToken {
			d.resume = max(d.resume, int(syntax.ByteOffset)-1)
		}
		return nil, "", err
	}
	end := int(d.decoder.InputOffset())
	d.resume = end - len(raw) + 1
	switch kind := raw.Kind(); {
	case kind == '0':
		text = d.source[end-len(raw) : end]
	case kind != '"':
	case bytes.IndexByte(raw, '\\') < 0:
		text = d.source[end-len(raw)+1 : end-1]
	default:
		unquoted, _ := jsontext.AppendUnquote(make([]byte, 0, len(raw)), raw)
		text = string(unquoted)
	}
	return raw, text, nil
}

// maskValue reads and masks one value. selectedBy is the field that selects it, or nil.
func (d *documentScanner) maskValue(selectedBy *redactedField) error {
	kind := d.decoder.PeekKind()
	if kind == '[' && (selectedBy == nil || selectedBy.masksItems) || kind == '{' && selectedBy == nil {
		return d.maskContainer(kind, selectedBy)
	}
	before := int(d.decoder.InputOffset())
	raw, text, err := d.readValue()
	switch {
	case selectedBy != nil && (err != nil || !d.isAtValueEnd()):
		d.maskBrokenValue(before)
		return cmp.Or(err, errBrokenValue)
	case err != nil || kind == 'n':
	case selectedBy != nil:
		d.visitSelected(raw)
		d.replaceValue(len(raw), Mask)
		d.matchCount++
	case text != "":
		if d.visit != nil && len(d.keys) > 0 {
			d.visit(d.keys[len(d.keys)-1], text, false)
		}
		if masked := d.maskString(text); masked != text {
			d.replaceValue(len(raw), masked)
		}
	}
	return err
}

var errBrokenValue = errors.New("unexpected data after a selected value")

// isAtValueEnd reports whether what follows the last value ends it. The decoder reads 123-45 as the number 123.
func (d *documentScanner) isAtValueEnd() bool {
	rest := strings.TrimLeft(d.source[d.decoder.InputOffset():], " \t\r\n")
	return rest == "" || startsWithAny(rest, ",]}")
}

// maskBrokenValue masks a selected value after offset that is not JSON, to the end of the line on which
// its quotes and brackets close.
func (d *documentScanner) maskBrokenValue(offset int) {
	start := len(d.source) - len(strings.TrimLeft(d.source[offset:], ":, \t\r\n"))
	end := min(max(start, d.resume), len(d.source))
	if opener := findOpeningDelimiter(d.source, start); opener >= 0 {
		balancedEnd, isClosed := skipDelimitedValue(d.source, opener)
		end = max(end, balancedEnd)
		if !isClosed {
			end = len(d.source)
		}
	}
	d.spliceString(start, findLineEnd(d.source, end), Mask)
	d.matchCount++
}

func (d *documentScanner) maskContainer(kind jsontext.Kind, selectedBy *redactedField) error {
	_, err := d.decoder.ReadToken()
	d.resume = int(d.decoder.InputOffset())
	for count := 1; err == nil; count++ {
		if next := d.decoder.PeekKind(); next == ']' || next == '}' {
			break
		}
		if kind == '[' {
			err = d.maskValue(selectedBy)
		} else {
			err = d.maskMember(count)
		}
	}
	if err == nil {
		_, err = d.decoder.ReadToken()
	}
	return err
}

func (d *documentScanner) maskMember(position int) error {
	raw, key, err := d.readValue()
	if err != nil {
		return err
	}
	if masked := d.maskPatterns(key); masked != key {
		// The position keeps two masked keys distinct.
		d.replaceValue(len(raw), masked+"#"+strconv.Itoa(position))
	}
	d.keys = append(d.keys, key)
	var selectedBy *redactedField
	for _, f := range d.fields {
		if (selectedBy == nil || selectedBy.masksItems) && d.isSelectedBy(f) {
			selectedBy = f
		}
	}
	if err := d.maskValue(selectedBy); err != nil {
		return err
	}
	d.keys = d.keys[:len(d.keys)-1]
	return nil
}

func (d *documentScanner) isSelectedBy(f *redactedField) bool {
	n := len(f.keys)
	if d.isFragment {
		n = min(n, len(d.keys)-d.depth)
	}
	return n <= len(d.keys) && slices.EqualFunc(d.keys[len(d.keys)-n:], f.keys[len(f.keys)-n:], strings.EqualFold)
}

// visitSelected passes the strings and numbers inside a selected value to visit.
func (s *redactionPass) visitSelected(raw jsontext.Value) {
	if s.visit == nil {
		return
	}
	decoder := strictjson.NewScanner(raw, lenientOptions...)
	defer decoder.Release()
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		parent, length := decoder.StackIndex(decoder.StackDepth())
		isKey := parent == '{' && length%2 == 1
		if kind := token.Kind(); (kind == '"' || kind == '0') && !isKey {
			s.visit("", token.String(), true)
		}
	}
}
