package match

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Template is a pattern that may have ${EXPRESSION} placeholders. The caller evaluates the expressions.
type Template struct {
	// Expressions has the text inside each placeholder.
	Expressions []string

	kind Kind
	// literals has the text before, between and after the placeholders.
	literals      []string
	staticPattern *Pattern
}

// ParseTemplate parses a pattern, and validates it with a sample value in each placeholder.
func ParseTemplate(kind Kind, text string) (*Template, error) {
	t := &Template{kind: kind}
	start := 0
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if strings.HasPrefix(text[i:], "${") {
			length := findExpressionEnd(text[i+2:])
			if length < 0 {
				return nil, errors.New("a ${ has no closing }")
			}
			t.literals = append(t.literals, text[start:i])
			t.Expressions = append(t.Expressions, text[i+2:i+2+length])
			i += 2 + length
			start = i + 1
		}
	}
	t.literals = append(t.literals, text[start:])
	sample := strings.Join(t.literals, "x")
	if t.isWholeAddressPlaceholder() {
		sample = "x@x"
	}
	pattern, err := Parse(kind, sample)
	if err == nil && kind == URLs && !strings.Contains(t.literals[0], ":") && len(t.Expressions) > 0 {
		err = errors.New("${...} can stand in the host or the path, not in the scheme")
	}
	if len(t.Expressions) == 0 {
		t.staticPattern = pattern
	}
	return t, err
}

// findExpressionEnd returns the index of the } that ends an expression, or -1. It skips the braces in
// the expression's strings and maps.
func findExpressionEnd(text string) int {
	depth := 0
	quote := byte(0)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'':
			quote = c
		case c == '{':
			depth++
		case c == '}':
			depth--
			if depth < 0 {
				return i
			}
		}
	}
	return -1
}

func (t *Template) isWholeAddressPlaceholder() bool {
	return t.kind == Emails && len(t.literals) == 2 && t.literals[0] == "" && t.literals[1] == ""
}

// Fill returns the pattern with one literal value in each placeholder. A value that is empty, or that
// would act as a separator or a dot segment, is an error.
func (t *Template) Fill(values []string) (*Pattern, error) {
	if t.staticPattern != nil {
		return t.staticPattern, nil
	}
	text := t.literals[0]
	for i, value := range values {
		literal, ok := t.escapeValue(text, value, t.literals[i+1], i == len(values)-1)
		if !ok || strings.Trim(value, ". ") == "" || len(value) > MaxValueLength || strings.ContainsAny(value, `/\`) {
			return nil, fmt.Errorf("the value of ${%s} is empty or has a separator", t.Expressions[i])
		}
		text += literal + t.literals[i+1]
	}
	return Parse(t.kind, text)
}

// escapeValue escapes value so that it matches literally between before and after. It returns false if
// that is not possible.
func (t *Template) escapeValue(before, value, after string, last bool) (string, bool) {
	// A value may have dots only if it is the whole host, or the whole of it after a dot.
	endsHost := after == "" && last || strings.IndexAny(after, "/:") == 0
	checkHostValue := func() (string, bool) {
		name, err := toASCIIName(value)
		isWholeHost := endsHost && strings.ContainsAny(before[len(before)-1:], "/@.")
		// A variant of a name, such as one in full-width letters, would resolve to that name's host.
		isCanonical := foldText(value) == toLowerASCII(value)
		hasValidDots := isWholeHost || !strings.Contains(name, ".")
		return value, err == nil && hasOnlyHostCharacters(name) && isCanonical && hasValidDots
	}
	switch {
	case t.isWholeAddressPlaceholder():
		local, domain, _ := strings.Cut(value, "@")
		isLiteralDomain := !strings.Contains(domain, "*") && foldText(domain) == toLowerASCII(domain)
		return escapeGlob(local) + "@" + domain, isLiteralDomain
	case t.kind == Emails && strings.Contains(before, "@"):
		return checkHostValue()
	case t.kind == Emails:
		return escapeGlob(value), !strings.Contains(value, "@")
	case t.kind == URLs && strings.Contains(before, "://") && strings.Count(before, "/") == 2:
		return checkHostValue()
	case t.kind == URLs:
		return url.PathEscape(value), true
	}
	return escapeGlob(value), true
}

func escapeGlob(value string) string {
	var out strings.Builder
	for _, r := range value {
		if strings.ContainsRune(reservedCharacters+"!", r) {
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}
