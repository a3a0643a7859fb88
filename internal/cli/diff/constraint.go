package diff

import (
	"bytes"
	"encoding/json"
	"math/big"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

func decodeObject(raw *runtime.RawExtension) map[string]any {
	if raw == nil {
		return nil
	}
	object, err := strictjson.DecodeObject(raw.Raw)
	if err != nil {
		return map[string]any{"$unreadable": string(raw.Raw)}
	}
	return object
}

func isSameJSON(a, b *runtime.RawExtension) bool {
	if a == nil || b == nil {
		return a == b
	}
	return bytes.Equal(a.Raw, b.Raw) || isSameValue(decodeObject(a), decodeObject(b))
}

func isSameValue(a, b any) bool { return bytes.Equal(strictjson.Encode(a), strictjson.Encode(b)) }

// findRelaxation describes how narrow may allow a value that wide does not, or returns "".
func findRelaxation(narrow, wide v1alpha1.Constraint) string {
	switch {
	case wide.Bind != "" && !isSameExpression(narrow.Bind, wide.Bind):
		return "is no longer bound to " + wide.Bind
	case wide.Default != "" && narrow.Bind == "" && !isSameExpression(narrow.Default, wide.Default):
		return "no longer defaults to " + wide.Default
	case narrow.Optional && !wide.Optional:
		return "is now optional"
	case !isSchemaWithin(narrow.Schema, wide.Schema):
		return "no longer has to fit " + string(strictjson.Encode(decodeObject(wide.Schema)))
	case !isSubset(wide.Except, narrow.Except):
		return "no longer excepts " + strings.Join(subtractItems(wide.Except, narrow.Except), ", ")
	}
	for _, lists := range [][2][]string{
		{narrow.Paths, wide.Paths}, {narrow.URLs, wide.URLs}, {narrow.Emails, wide.Emails},
	} {
		patterns := lists[0]
		old := lists[1]
		if old == nil {
			continue
		}
		// A ${...} that fails to evaluate denies the call, so removing its pattern can allow more.
		if patterns == nil || slices.ContainsFunc(subtractItems(old, patterns), hasPlaceholder) {
			return "no longer has to match " + strings.Join(old, ", ")
		}
		for _, pattern := range patterns {
			isContainedBy := func(wider string) bool {
				return isPatternWithin(pattern, wider) ||
					wide.Paths != nil && wider == "**" ||
					wide.Emails != nil && isMailboxWithin(pattern, wider)
			}
			if !slices.ContainsFunc(old, isContainedBy) {
				return "may now match " + pattern
			}
		}
	}
	return ""
}

func isSameExpression(a, b string) bool {
	return a == b || a != "" && slices.Equal(getTerms(a), getTerms(b))
}

func hasPlaceholder(pattern string) bool { return strings.Contains(pattern, "${") }

// isPatternWithin reports whether the path or URL pattern narrow equals wide, or is under its final /**.
func isPatternWithin(narrow, wide string) bool {
	directory, isRecursive := strings.CutSuffix(wide, "/**")
	return narrow == wide || isRecursive && !strings.HasSuffix(directory, "/") &&
		strings.HasPrefix(narrow, directory+"/")
}

func isMailboxWithin(narrow, wide string) bool {
	_, domain, _ := strings.Cut(narrow, "@")
	return wide == "*" || wide == "*@"+domain && !hasPlaceholder(narrow)
}

// isSchemaWithin reports whether each keyword of wide is in narrow, unchanged or stricter. It accepts
// only keywords whose meaning does not depend on sibling keywords, since the proof fails for the others.
func isSchemaWithin(narrow, wide *runtime.RawExtension) bool {
	if wide == nil || isSameJSON(narrow, wide) {
		return true
	}
	narrowSchema := decodeObject(narrow)
	if narrowSchema["$schema"] != nil || narrowSchema["$ref"] != nil {
		return false
	}
	for keyword, bound := range decodeObject(wide) {
		value := narrowSchema[keyword]
		isWithin := false
		switch keyword {
		case "description", "title":
			isWithin = true
		case "type", "const", "pattern", "format", "multipleOf", "uniqueItems", "required":
			isWithin = value != nil && isSameValue(value, bound)
		case "enum":
			values, ok := value.([]any)
			allowed, _ := bound.([]any)
			isWithin = ok && isSubset(encodeJSONValues(values), encodeJSONValues(allowed))
		case "minimum", "exclusiveMinimum", "minLength", "minItems":
			isWithin = isAtMost(bound, value)
		case "maximum", "exclusiveMaximum", "maxLength", "maxItems":
			isWithin = isAtMost(value, bound)
		}
		if !isWithin {
			return false
		}
	}
	return true
}

func encodeJSONValues(values []any) (texts []string) {
	for _, value := range values {
		texts = append(texts, string(strictjson.Encode(value)))
	}
	return texts
}

func isAtMost(a, b any) bool {
	first, _ := a.(json.Number)
	second, _ := b.(json.Number)
	x, okX := new(big.Rat).SetString(string(first))
	y, okY := new(big.Rat).SetString(string(second))
	return okX && okY && x.Cmp(y) <= 0
}

// formatJSON encodes value as one line of JSON.
func formatJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(text.String())
}
