package redact

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"
)

// FileWithheld replaces a file that redaction cannot read.
const FileWithheld = "(A file is withheld, because it is not UTF-8 text, so its private parts cannot be masked.)"

// minBase64Length is the length of the shortest string that is tested for being Base64.
const minBase64Length = 12

var (
	base64Bytes        = newByteSet(alphanumerics + "+/-_=")
	wrappedBase64Bytes = newByteSet(alphanumerics + "+/-_=\r\n")
	base64Normalizer   = strings.NewReplacer("-", "+", "_", "/", "=", "", " ", "", "\t", "")
	// containerPrefixes are the Base64 of the signatures of PDF, ZIP (and so Office files) and gzip.
	containerPrefixes = []string{"JVBERi0", "UEsDBB", "UEsDBA", "H4sIA", "H4sIC"}
)

// IsText reports whether redaction can read data: it is UTF-8, has no NUL byte as UTF-16 does, and is not a PDF.
func IsText(data []byte) bool {
	return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 && !bytes.HasPrefix(data, []byte("%PDF-"))
}

// IsMediaType reports whether a MIME type is that of an image, audio or video, none of which has text to redact.
func IsMediaType(mimeType string) bool {
	kind, subtype, _ := strings.Cut(strings.ToLower(mimeType), "/")
	return (kind == "image" || kind == "audio" || kind == "video") && !strings.Contains(subtype, "xml")
}

// DecodeBase64 decodes either alphabet, with or without padding and white space.
func DecodeBase64(encoded string) ([]byte, error) {
	if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
		return decoded, nil
	}
	return base64.RawStdEncoding.DecodeString(base64Normalizer.Replace(encoded))
}

// maskBase64 redacts the text that is encoded in a string that is all Base64, or in its data URLs.
func (s *redactionPass) maskBase64(text string) string {
	if len(text) < minBase64Length {
		return text
	}
	if wrappedBase64Bytes.skipRun(text, 0, true) == len(text) {
		return s.maskEncodedText(text, false)
	}
	const marker = ";base64,"
	var output strings.Builder
	for {
		index := strings.Index(text, marker)
		if index < 0 {
			break
		}
		start := index + len(marker)
		end := base64Bytes.skipRun(text, start, true)
		_, mimeType, isURL := strings.CutLast(getTextBefore(text, index), "data:")
		output.WriteString(text[:start])
		if isURL && IsMediaType(mimeType) {
			output.WriteString(text[start:end])
		} else {
			output.WriteString(s.maskEncodedText(text[start:end], isURL))
		}
		text = text[end:]
	}
	if output.Len() == 0 {
		return text
	}
	output.WriteString(text)
	return output.String()
}

// maskEncodedText redacts encoded if it decodes to text. Binary data is withheld if it is known to be a file,
// according to isFile or its signature. Other binary data is often an identifier or a hash, and is kept.
func (s *redactionPass) maskEncodedText(encoded string, isFile bool) string {
	if slices.ContainsFunc(containerPrefixes, func(prefix string) bool { return strings.HasPrefix(encoded, prefix) }) {
		return FileWithheld
	}
	if !isFile && !mayEncodeText(encoded) {
		return encoded
	}
	decoded, err := DecodeBase64(encoded)
	if err != nil || !IsText(decoded) {
		if isFile {
			return FileWithheld
		}
		return encoded
	}
	text := string(decoded)
	if masked := s.maskString(text); masked != text {
		return base64.StdEncoding.EncodeToString([]byte(masked))
	}
	return encoded
}

// mayEncodeText rejects most identifiers by their first bytes, without an allocation.
func mayEncodeText(encoded string) bool {
	if len(encoded) < minBase64Length {
		return false
	}
	var buffer [minBase64Length]byte
	length, _ := base64.StdEncoding.Decode(buffer[:], []byte(encoded[:minBase64Length]))
	for start := buffer[:length]; utf8.FullRune(start); {
		c, size := utf8.DecodeRune(start)
		if c == 0 || c == utf8.RuneError && size == 1 {
			return false
		}
		start = start[size:]
	}
	return true
}
