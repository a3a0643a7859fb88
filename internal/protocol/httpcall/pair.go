package httpcall

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// maxPairs bounds the parameters of one query or form, and the parts of a multipart body.
const maxPairs = 10_000

// pair is one decoded name and value of a query, a form, a cookie or a header.
type pair struct {
	name, value string
	// isDelimited is set if the commas and spaces in value are delimiters.
	isDelimited bool
}

// parsePairs is url.ParseQuery with the order kept, since servers build arrays in that order.
func parsePairs(encoded string) (pairs []pair, _ error) {
	for text := range strings.FieldsFuncSeq(encoded, func(c rune) bool { return c == '&' }) {
		if len(pairs) == maxPairs {
			return nil, fmt.Errorf("there are more than %d parameters", maxPairs)
		}
		if strings.Contains(text, ";") {
			return nil, errors.New("a semicolon must be percent-encoded, since some servers read it as a separator")
		}
		name, value, _ := strings.Cut(text, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if err := errors.Join(nameErr, valueErr); err != nil {
			return nil, err
		}
		pairs = append(pairs, pair{name: name, value: value})
	}
	return pairs, nil
}

var delimiterEscapes = strings.NewReplacer("%2C", ",", "+", "%20")

func encodePairs(pairs []pair) string {
	var encoded strings.Builder
	for i, p := range pairs {
		if i > 0 {
			encoded.WriteByte('&')
		}
		value := url.QueryEscape(p.value)
		if p.isDelimited {
			value = delimiterEscapes.Replace(value)
		}
		encoded.WriteString(url.QueryEscape(p.name))
		encoded.WriteByte('=')
		encoded.WriteString(value)
	}
	return encoded.String()
}
