// Package secretmask masks credentials that an upstream echoes, under any JSON, percent or Base64 encoding.
package secretmask

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// MinSecretLength is the length of the shortest value that is masked. Shorter values occur by chance in any text.
const MinSecretLength = 6

// Masker replaces each byte of a secret with an asterisk, which preserves lengths and offsets. The zero
// Masker masks nothing.
type Masker struct {
	// groups indexes the secrets by prefix. Tokens of one issuer share a prefix, so a thousand of them cost
	// one search.
	groups []secretGroup
}

// WithSecrets returns a Masker that also masks the secrets, as they are and under any JSON or percent escaping.
func (m Masker) WithSecrets(secrets ...string) Masker {
	m.groups = slices.Clone(m.groups)
	for _, secret := range secrets {
		if len(secret) < MinSecretLength {
			continue
		}
		m.addSecret([]byte(secret), false)
		// Most secrets are JWTs, which normalization does not change.
		if !strings.ContainsFunc(secret, changesWhenNormalized) {
			continue
		}
		quoted := strictjson.Quote(secret)
		hasShortEscape := len(quoted) > len(secret)+len(`""`)
		for _, form := range [][]byte{[]byte(secret), quoted[1 : len(quoted)-1]} {
			m.addSecret(normalizeSecret(form), hasShortEscape)
			m.addSecret(normalizeSecret(bytes.ReplaceAll(form, []byte(" "), []byte("+"))), hasShortEscape)
		}
		// Of a header's whole value, such as "Token abc", a server echoes only the second part.
		scheme, token, _ := strings.Cut(secret, " ")
		if !strings.Contains(token, " ") && strings.TrimFunc(scheme, unicode.IsLetter) == "" {
			m = m.WithSecrets(token)
		}
	}
	return m
}

// NewBase64Masker returns a Masker for secret at any offset of Base64 text, in either alphabet. Each of the three
// byte alignments costs a separate search.
func NewBase64Masker(secret string) (m Masker) {
	if len(secret) < MinSecretLength {
		return m
	}
	var encodings []string
	for alignment := range 3 {
		data := append(make([]byte, alignment), secret...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			// Only the characters whose six bits all come from secret are independent of the surrounding text.
			encodings = append(encodings, encoding.EncodeToString(data)[(alignment*8+5)/6:len(data)*8/6])
		}
	}
	return m.WithSecrets(slices.Compact(encodings)...)
}

// NewBase64TokenMasker is NewBase64Masker for the last 64 bytes of token, without which the rest is unusable. A
// token can be kilobytes long, and some change with every call.
func NewBase64TokenMasker(token string) Masker {
	return NewBase64Masker(token[max(0, len(token)-64):])
}

// Merge returns a Masker for the secrets of both m and other.
func (m Masker) Merge(other Masker) Masker {
	if len(other.groups) > 0 {
		m.groups = slices.Concat(m.groups, other.groups)
	}
	return m
}

// changesWhenNormalized reports whether escaping c and decoding it with escapeDecoder may not give c back.
func changesWhenNormalized(c rune) bool { return c <= ' ' || c == '"' || c == '%' || c == '\\' }

func (m *Masker) addSecret(secret []byte, hasShortEscape bool) {
	if len(secret) < MinSecretLength {
		return
	}
	index := slices.IndexFunc(m.groups, func(g secretGroup) bool { return bytes.HasPrefix(secret, g.getPrefix()) })
	if index < 0 {
		index = len(m.groups)
		m.groups = append(m.groups, secretGroup{})
	}
	group := &m.groups[index]
	group.hasShortEscape = group.hasShortEscape || hasShortEscape
	group.maxLength = max(group.maxLength, len(secret))
	if count := len(group.secrets); count == 0 || !bytes.Equal(group.secrets[count-1], secret) {
		group.secrets = append(slices.Clip(group.secrets), secret)
	}
}

// maskSecrets returns data, or a masked copy if it contains a secret. partialLength is as in scanSecrets.
func (m Masker) maskSecrets(data []byte) (masked []byte, partialLength int) {
	masked, copied := data, false
	partialLength = m.scanSecrets(data, func(start, end int) {
		if !copied {
			masked = bytes.Clone(data)
			copied = true
		}
		for i := start; i < end; i++ {
			masked[i] = '*'
		}
	})
	return masked, partialLength
}

// MaskBytes returns data with the secrets masked. It does not modify data.
func (m Masker) MaskBytes(data []byte) []byte {
	data, _ = m.maskSecrets(data)
	return data
}

// MaskString is MaskBytes for a string.
func (m Masker) MaskString(text string) string {
	if len(text) < MinSecretLength || len(m.groups) == 0 {
		return text
	}
	// Most text has no secret, and is then not copied.
	found := false
	m.scanSecrets([]byte(text), func(int, int) { found = true })
	if !found {
		return text
	}
	return string(m.MaskBytes([]byte(text)))
}

// Reader masks a stream. It buffers only bytes that could begin a secret, so an event that ends in a
// line break is never delayed.
type Reader struct {
	Masker Masker
	Source io.Reader

	// pending is unmasked, and pendingMasked is the same bytes with the secrets found so far overwritten.
	pending, pendingMasked, ready []byte
	err                           error
}

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.Source.Read(p)
		chunk := p[:n]
		if len(r.pending) > 0 {
			chunk = append(r.pending, chunk...)
		}
		masked, partialLength := r.Masker.maskSecrets(chunk)
		if errors.Is(r.err, io.EOF) {
			partialLength = 0
		}
		completeLength := len(chunk) - partialLength
		r.pending = bytes.Clone(chunk[completeLength:])
		for i, b := range r.pendingMasked {
			if b == '*' {
				masked[i] = b
			}
		}
		r.ready = masked[:completeLength]
		r.pendingMasked = bytes.Clone(masked[completeLength:])
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	if len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}
