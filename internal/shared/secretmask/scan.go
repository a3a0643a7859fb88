package secretmask

import (
	"bytes"
	"encoding/hex"
	"unicode/utf8"
)

// secretGroup holds the secrets that share their first MinSecretLength bytes.
type secretGroup struct {
	secrets   [][]byte
	maxLength int
	// hasShortEscape is true if JSON may write a secret with a two-character escape other than \/.
	hasShortEscape bool
}

func (g *secretGroup) getPrefix() []byte { return g.secrets[0][:MinSecretLength] }

// secretScanner finds secrets in data. An occurrence either starts with its literal prefix, or has an
// escape within that prefix, so only those two kinds of offset are decoded.
type secretScanner struct {
	groups []secretGroup
	data   []byte
	// partialLength is how many bytes at the end of data could start a secret.
	partialLength int
}

// scanSecrets calls found for each secret in data, and returns how many bytes at the end could begin one.
func (m Masker) scanSecrets(data []byte, found func(start, end int)) (partialLength int) {
	if len(m.groups) == 0 {
		return 0
	}
	scanner := secretScanner{groups: m.groups, data: data}
	for i := range m.groups {
		scanner.scanPrefix(&m.groups[i], found)
	}
	if bytes.IndexByte(data, '%') >= 0 || bytes.IndexByte(data, '\\') >= 0 {
		var filter prefixFilter
		filter.addGroups(m.groups)
		scanner.scanPercentEscapes(&filter, found)
		scanner.scanBackslashEscapes(&filter, found)
	}
	return scanner.partialLength
}

// scanPrefix finds the occurrences that start with the group's literal prefix.
func (s *secretScanner) scanPrefix(group *secretGroup, found func(start, end int)) {
	data := s.data
	prefix := group.getPrefix()
	// bytes.Index is fast when the first byte is rare, and lowercase letters are common in text.
	skip := max(0, bytes.IndexFunc(prefix, func(c rune) bool { return c < 'a' || c > 'z' }))
	for offset := 0; offset+skip < len(data); offset++ {
		next := bytes.Index(data[offset+skip:], prefix[skip:])
		if next < 0 {
			break
		}
		if offset += next; bytes.HasPrefix(data[offset:], prefix) {
			s.matchGroup(group, offset, found)
		}
	}
	for length := min(MinSecretLength-1, len(data)); length > s.partialLength; length-- {
		if bytes.HasSuffix(data, prefix[:length]) {
			s.partialLength = length
		}
	}
}

// prefixFilter summarizes the prefixes of all groups, so that most escapes are rejected without decoding.
type prefixFilter struct {
	hasByte                     [utf8.RuneSelf]bool
	hasNonASCII, hasShortEscape bool
}

func (f *prefixFilter) addGroups(groups []secretGroup) {
	for i := range groups {
		f.hasShortEscape = f.hasShortEscape || groups[i].hasShortEscape
		for _, c := range groups[i].getPrefix() {
			if c < utf8.RuneSelf {
				f.hasByte[c] = true
			} else {
				f.hasNonASCII = true
			}
		}
	}
}

// rejectsUnicode reports whether the digits after \u encode a non-ASCII character, and no prefix has one.
func (f *prefixFilter) rejectsUnicode(digits []byte) bool {
	if f.hasNonASCII || len(digits) < 2 || isEscapeStart(digits[0]) || isEscapeStart(digits[1]) {
		return false
	}
	return digits[0] != '0' || digits[1] != '0'
}

// rejectsPercent reports whether the digits after % encode an ASCII character that no prefix has.
func (f *prefixFilter) rejectsPercent(digits []byte) bool {
	var decoded [1]byte
	if len(digits) < 2 {
		return false
	}
	_, err := hex.Decode(decoded[:], digits[:2])
	return err == nil && decoded[0] < utf8.RuneSelf && !f.hasByte[decoded[0]] && !isEscapeStart(decoded[0])
}

// scanPercentEscapes finds the occurrences whose prefix has a percent escape as its first escape.
func (s *secretScanner) scanPercentEscapes(filter *prefixFilter, found func(start, end int)) {
	for offset := 0; ; offset++ {
		next := bytes.IndexByte(s.data[offset:], '%')
		if next < 0 {
			return
		}
		offset += next
		if offset > 0 && s.data[offset-1] == '\\' {
			s.matchEscape(s.findRunStart(offset), filter, found)
		}
		if !filter.rejectsPercent(s.data[offset+1:]) {
			s.matchEscape(offset, filter, found)
		}
	}
}

// scanBackslashEscapes finds the occurrences whose prefix has a JSON escape as its first escape. It
// searches for the byte after the backslash, because JSON in a JSON string has a backslash every few bytes.
func (s *secretScanner) scanBackslashEscapes(filter *prefixFilter, found func(start, end int)) {
	if filter.hasShortEscape {
		for offset, c := range s.data {
			if c == '\\' && !bytes.HasPrefix(s.data[offset+1:], []byte{'\\'}) {
				s.matchEscape(s.findRunStart(offset+1), filter, found)
			}
		}
		return
	}
	operands := []byte("u/")
	if !filter.hasByte['/'] {
		operands = operands[:1]
	}
	for _, operand := range operands {
		for offset := 1; ; offset++ {
			next := bytes.IndexByte(s.data[offset:], operand)
			if next < 0 {
				break
			}
			offset += next
			if s.data[offset-1] == '\\' && (operand != 'u' || !filter.rejectsUnicode(s.data[offset+1:])) {
				s.matchEscape(s.findRunStart(offset), filter, found)
			}
		}
	}
	if start := s.findRunStart(len(s.data)); start < len(s.data) {
		s.matchEscape(start, filter, found)
	}
}

// findRunStart returns the start of the run of backslashes that ends at end. Masking only part of a run
// would leave invalid JSON.
func (s *secretScanner) findRunStart(end int) int {
	start := end
	for start > 0 && end-start < maxBackslashRun && s.data[start-1] == '\\' {
		start--
	}
	return start
}

// matchEscape tries each start from which the escape at offset continues a prefix.
func (s *secretScanner) matchEscape(offset int, filter *prefixFilter, found func(start, end int)) {
	decoder := escapeDecoder{data: s.data}
	decoded, end := decoder.decodeSymbol(offset, noSymbol)
	// An escaped "u" may have been decoded together with the digits that follow it.
	mayBeLetterU := filter.hasByte['u'] && end-offset > len(`\u0075`)
	isNonASCII := decoded >= utf8.RuneSelf
	mayMatch := isNonASCII && filter.hasNonASCII || !isNonASCII && filter.hasByte[decoded]
	if !mayMatch && !mayBeLetterU && !decoder.truncated {
		return
	}
	for i := range s.groups {
		prefix := s.groups[i].getPrefix()
		for index, c := range prefix {
			continues := symbol(c) == decoded || c >= utf8.RuneSelf && isNonASCII || c == 'u' && mayBeLetterU
			if (continues || decoder.truncated) && bytes.HasSuffix(s.data[:offset], prefix[:index]) {
				s.matchGroup(&s.groups[i], offset-index, found)
			}
		}
	}
}

// matchGroup compares each secret of group with the data at start.
func (s *secretScanner) matchGroup(group *secretGroup, start int, found func(start, end int)) {
	rest := s.data[start:]
	unescaped := rest[:min(len(rest), group.maxLength)]
	unescaped, _, _ = bytes.Cut(unescaped, []byte{'%'})
	unescaped, _, _ = bytes.Cut(unescaped, []byte{'\\'})
	for _, secret := range group.secrets {
		if bytes.HasPrefix(rest, secret) {
			found(start, start+len(secret))
			continue
		}
		if !bytes.HasPrefix(secret, unescaped) {
			continue
		}
		decoder := escapeDecoder{data: s.data}
		if end := decoder.matchSecret(start+len(unescaped), secret[len(unescaped):]); end >= 0 {
			found(start, end)
		}
		if decoder.truncated || bytes.HasPrefix(secret, rest) {
			s.partialLength = max(s.partialLength, len(rest))
		}
	}
}
