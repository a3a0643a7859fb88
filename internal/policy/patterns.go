package policy

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/match"
)

var errNotString = errors.New("the value must be a string, or an array of strings")

// placeholderError reports a ${...} placeholder whose value cannot be used in its pattern.
type placeholderError struct {
	error
	expression *expression
}

// evaluatePatterns evaluates the placeholders in the constraint's patterns. e may be nil if there are none.
func (c *constraint) evaluatePatterns(e *evaluation) (set *match.Set, err error) {
	set = &match.Set{Kind: c.kind}
	if set.Allow, err = fillTemplates(c.allow, e); err == nil {
		set.Except, err = fillTemplates(c.except, e)
	}
	return set, err
}

func fillTemplates(templates []patternTemplate, e *evaluation) (patterns []*match.Pattern, err error) {
	patterns = make([]*match.Pattern, len(templates))
	for i := 0; i < len(templates) && err == nil; i++ {
		patterns[i], err = templates[i].evaluatePattern(e)
	}
	return patterns, err
}

func (t patternTemplate) readsVariable(variable string) bool {
	return slices.ContainsFunc(t.placeholders, func(expr *expression) bool { return expr.readsVariable(variable) })
}

func (t patternTemplate) evaluatePattern(e *evaluation) (*match.Pattern, error) {
	values := make([]string, len(t.placeholders))
	for i, placeholder := range t.placeholders {
		value, err := placeholder.evaluateValue(e)
		switch value := value.(type) {
		case string:
			values[i] = value
		case json.Number:
			values[i] = string(value)
		default:
			if err == nil {
				err = errors.New("the value is not a string or a number")
			}
			return nil, &placeholderError{error: err, expression: placeholder}
		}
	}
	pattern, err := t.Fill(values)
	if err != nil {
		return nil, &placeholderError{error: err, expression: t.placeholders[0]}
	}
	return pattern, nil
}

// isEmpty reports whether value names no resource. An empty path does name one: the
// tool's working directory.
func (c *constraint) isEmpty(value any) bool {
	items, isList := value.([]any)
	text, isText := value.(string)
	return isList && len(items) == 0 || isText && text == "" && c.kind != match.Paths
}

func checkPatterns(set *match.Set, value any) error {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok {
			return errNotString
		}
		// Some servers parse a string that contains JSON, and would act on its content.
		if strings.IndexAny(text, `["{`) == 0 && json.Valid([]byte(text)) {
			return keypath.ErrWrongType
		}
		if err := set.Check(text); err != nil {
			return err
		}
	}
	return nil
}
