package httpcall

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// formatValue returns the pairs that express raw in the style of p. It fails rather than write text that a server
// would read as another value. As in RFC 6570, null and an empty array or object have no pairs.
func formatValue(p *parameter, node schema.Node, raw strictjson.Raw) ([]pair, error) {
	if p.ContentType != "" {
		return formatDocument(p, raw)
	}
	value, err := strictjson.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("is not valid JSON: %w", err)
	}
	items, isArray := value.([]any)
	object, isObject := value.(map[string]any)
	switch {
	case value == nil || isArray && len(items) == 0 || isObject && len(object) == 0:
		return nil, nil
	case p.Style == v1alpha1.StyleDeepObject || p.Style == "" && (isObject || slices.ContainsFunc(items, isContainer)):
		return appendBrackets(nil, p.Name, value, node)
	case isObject:
		return formatObject(p, node, object)
	}
	// The separator is what a reader would split the text at.
	separator := p.delimiter
	if p.Style == "" {
		separator = ","
	}
	if isArray {
		node = node.GetItems()
	} else if items = []any{value}; !node.HasType("array", "object") {
		separator = ""
	}
	var pairs []pair
	for _, item := range items {
		text, err := formatItem(p, item, node, separator)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, pair{name: p.Name, value: text})
	}
	return joinPairs(p, pairs, isArray), nil
}

func formatDocument(p *parameter, raw strictjson.Raw) ([]pair, error) {
	if p.hasJSONContent() {
		return []pair{{name: p.Name, value: string(raw)}}, nil
	}
	text, isString := strictjson.Unquote(raw)
	if !isString {
		return nil, fmt.Errorf("must be a string to be sent as %s", p.ContentType)
	}
	return []pair{{name: p.Name, value: text}}, nil
}

// joinPairs joins the items of a style that has one text.
func joinPairs(p *parameter, pairs []pair, isDelimited bool) []pair {
	if p.delimiter == "" {
		return pairs
	}
	texts := make([]string, len(pairs))
	for i, item := range pairs {
		texts[i] = item.value
		if p.Style == v1alpha1.StyleMatrix && (i == 0 || p.isExploded) {
			texts[i] = item.name + "=" + item.value
		}
	}
	return []pair{{name: p.Name, value: strings.Join(texts, p.delimiter), isDelimited: isDelimited}}
}

func formatObject(p *parameter, node schema.Node, object map[string]any) (pairs []pair, _ error) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		items, itemNode := []any{object[key]}, node.GetProperty(key)
		if list, isArray := object[key].([]any); isArray && len(list) > 0 && p.delimiter == "" {
			items, itemNode = list, itemNode.GetItems()
		} else if object[key] == nil {
			continue
		}
		_, keyErr := formatItem(p, key, nil, p.delimiter)
		if p.isExploded && strings.Contains(key, "=") {
			keyErr = fmt.Errorf("has the key %.64q, which contains =", key)
		}
		for _, item := range items {
			text, err := formatItem(p, item, itemNode, p.delimiter)
			switch {
			case err != nil || keyErr != nil:
				return nil, cmp.Or(err, keyErr)
			case !p.isExploded:
				pairs = append(pairs, pair{name: p.Name, value: key}, pair{name: p.Name, value: text})
			case p.delimiter == "" || p.Style == v1alpha1.StyleMatrix:
				pairs = append(pairs, pair{name: key, value: text})
			default:
				pairs = append(pairs, pair{value: key + "=" + text})
			}
		}
	}
	if pairs == nil {
		return nil, nil
	}
	return joinPairs(p, pairs, true), nil
}

// formatItem is formatScalar for a text that must not contain separator.
func formatItem(p *parameter, value any, node schema.Node, separator string) (string, error) {
	text, err := formatScalar(value, node)
	switch {
	case err != nil:
		return "", err
	case separator != "" && strings.Contains(text, separator):
		return "", fmt.Errorf("has an item with %q, which a server would read as several items", separator)
	case p.Style == v1alpha1.StyleMatrix && strings.Contains(text, ";"):
		return "", errors.New("has a semicolon, which separates matrix parameters")
	case p.In == v1alpha1.InHeader && strings.Trim(text, " \t") != text:
		return "", errors.New("starts or ends with white space, which a header does not keep")
	}
	return text, nil
}

func formatScalar(value any, node schema.Node) (string, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case json.Number:
		if node.HasType("integer") && parseScalar(value.String(), node.ListTypes()) != value {
			return "", errors.New("is an integer with a fraction or an exponent, which a server may not parse")
		}
		return value.String(), nil
	case bool:
		return string(strictjson.Encode(value)), nil
	}
	return "", errors.New("has a null or nested value, which its style cannot express")
}

func isContainer(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}
