package secretmask

import (
	"bytes"
	"unicode/utf16"
	"unicode/utf8"
)

// These limits bound the work for one character of hostile input. Three layers that each escape every
// character are within them, as are six layers of JSON that escape only punctuation.
const (
	maxEscapeDepth  = 16
	maxEscapeSteps  = 512
	maxBackslashRun = 64
)

// A symbol is a byte, or a UTF-16 code unit above U+007F with codeUnitFlag set.
type symbol int32

const (
	noSymbol     symbol = -1
	codeUnitFlag symbol = 1 << 16
)

// escapeDecoder decodes JSON and percent escapes that are mixed and nested in any order.
//
// A backslash that starts no \u escape is skipped, so \/ and \\\/ both decode to a slash, and \n decodes
// to the letter n. Secrets are normalized by the same rules before they are compared.
type escapeDecoder struct {
	data []byte
	// truncated is set when more data could change a result.
	truncated bool
	stepCount int
}

func isEscapeStart(c byte) bool { return c == '%' || c == '\\' }

// decodeSymbol returns the symbol that starts at offset, and its end. expected selects between the two
// readings of an escaped "u" that four hexadecimal digits follow.
func (d *escapeDecoder) decodeSymbol(offset int, expected symbol) (decoded symbol, end int) {
	d.stepCount = 0
	return d.decodeNested(offset, expected, 0)
}

func (d *escapeDecoder) decodeNested(offset int, expected symbol, depth int) (decoded symbol, end int) {
	if offset == len(d.data) {
		d.truncated = true
		return noSymbol, offset
	}
	decoded = symbol(d.data[offset])
	end = offset + 1
	// unusedCount counts the backslashes of a run that may still belong to a "u" that is itself escaped.
	unusedCount := 0
	for decoded == '\\' && end < len(d.data) && d.data[end] == '\\' {
		if unusedCount++; unusedCount == maxBackslashRun {
			return decoded, offset + 1
		}
		end++
	}
	for depth < maxEscapeDepth && d.stepCount < maxEscapeSteps {
		next, nextEnd := noSymbol, end
		switch {
		case decoded == '%':
			d.stepCount++
			next, nextEnd = d.decodeHex(end, 2, depth)
		case decoded == '\\':
			d.stepCount++
			next, nextEnd = d.decodeNested(end, expected, depth+1)
			next, nextEnd = d.decodeUnicode(next, nextEnd, expected, depth)
		case decoded == 'u' && unusedCount > 0:
			d.stepCount++
			unusedCount--
			next, nextEnd = d.decodeUnicode(decoded, end, expected, depth)
		}
		if next == noSymbol || nextEnd == end {
			break
		}
		decoded, end = next, nextEnd
	}
	return decoded, end
}

// decodeUnicode decodes the four digits at offset if letter is "u". Otherwise it returns letter and offset.
func (d *escapeDecoder) decodeUnicode(letter symbol, offset int, expected symbol, depth int) (symbol, int) {
	if letter != 'u' {
		return letter, offset
	}
	unit, end := d.decodeHex(offset, 4, depth)
	switch {
	case unit == noSymbol, expected == 'u' && unit != 'u' && unit != '%' && unit != '\\':
		return letter, offset
	case unit >= utf8.RuneSelf:
		return unit | codeUnitFlag, end
	}
	return unit, end
}

// decodeHex decodes digitCount hexadecimal digits, each of which may be escaped.
func (d *escapeDecoder) decodeHex(offset, digitCount, depth int) (value symbol, end int) {
	end = offset
	for range digitCount {
		var digit symbol
		switch digit, end = d.decodeNested(end, noSymbol, depth+1); {
		case '0' <= digit && digit <= '9':
			value = value<<4 | (digit - '0')
		case 'a' <= digit|0x20 && digit|0x20 <= 'f':
			value = value<<4 | (digit | 0x20 - 'a' + 10)
		default:
			return noSymbol, offset
		}
	}
	return value, end
}

// matchSecret returns the end of the normalized secret if some escaping of it starts at offset, or else -1.
func (d *escapeDecoder) matchSecret(offset int, secret []byte) int {
	for len(secret) > 0 {
		decoded, end := d.decodeSymbol(offset, symbol(secret[0]))
		size := 1
		if decoded >= codeUnitFlag {
			actual := rune(decoded - codeUnitFlag)
			if utf16.IsSurrogate(actual) {
				decoded, end = d.decodeSymbol(end, noSymbol)
				actual = utf16.DecodeRune(actual, rune(decoded-codeUnitFlag))
			}
			if expected, runeSize := utf8.DecodeRune(secret); actual == expected {
				size = runeSize
			} else if actual != rune(secret[0]) { // Some servers decode headers as Latin-1.
				return -1
			}
		} else if decoded != symbol(secret[0]) {
			return -1
		}
		offset = end
		secret = secret[size:]
	}
	return offset
}

// normalizeSecret decodes every escape sequence in secret, as matchSecret does in data.
func normalizeSecret(secret []byte) []byte {
	decoder := escapeDecoder{data: secret}
	var normalized []byte
	for offset := 0; offset < len(secret); {
		decoded, end := decoder.decodeSymbol(offset, noSymbol)
		if decoder.truncated && secret[offset] == '%' && len(normalized) >= MinSecretLength {
			break // The text after the secret could complete this escape.
		}
		if decoded >= codeUnitFlag {
			normalized = utf8.AppendRune(normalized, rune(decoded-codeUnitFlag))
		} else {
			normalized = append(normalized, byte(decoded))
		}
		offset = end
	}
	return bytes.TrimRight(normalized, `\`)
}
