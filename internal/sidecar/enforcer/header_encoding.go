package enforcer

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// decodeLatin1 converts a header's value to UTF-8 if it is in ISO 8859-1, which is what fetch and Python's
// http.client send. It returns value unchanged if that is valid UTF-8, or has a byte that is no printable character.
func decodeLatin1(value string) string {
	if utf8.ValidString(value) {
		return value
	}
	characters := make([]rune, len(value))
	for i := range characters {
		characters[i] = rune(value[i])
		if characters[i] >= utf8.RuneSelf && unicode.IsControl(characters[i]) {
			return value
		}
	}
	return string(characters)
}

// decodeClaimsHeader returns the JSON in a Remit-User header. JSON never starts with a percent sign, so a value that
// does is percent-encoded as a whole.
func decodeClaimsHeader(value string) ([]byte, error) {
	if !strings.HasPrefix(value, "%") {
		if value = decodeLatin1(value); len(value) > maxClaimsBytes {
			return nil, fmt.Errorf("the claims exceed %d bytes in UTF-8", maxClaimsBytes)
		}
		return []byte(value), nil
	}
	if strings.Contains(value, "+") {
		return nil, errors.New(`"+" is ambiguous in a percent-encoded value; write %2B for a plus or %20 for a space`)
	}
	decoded, err := url.PathUnescape(value)
	if err != nil {
		return nil, errors.New("a percent sign is not followed by two hexadecimal digits")
	}
	return []byte(decoded), nil
}
