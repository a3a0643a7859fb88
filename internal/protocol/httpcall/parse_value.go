package httpcall

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxTextValues bounds the items and properties that are built from the text of one request. Each takes many times
// the memory of its text.
const maxTextValues = 50_000

// The errors of parsing and formatting a value are predicates, to which the caller adds the parameter's name.
var (
	errRepeated      = errors.New("is repeated, and the tool's schema does not make it an array")
	errTooManyValues = fmt.Errorf("takes the request past %d values", maxTextValues)
)

// valueParser converts the text of a request's parameters to JSON values.
type valueParser struct{ valueCount int }

func (v *valueParser) addValueCount(count int) error {
	if v.valueCount += count; v.valueCount > maxTextValues {
		return errTooManyValues
	}
	return nil
}

// parseValue returns the value of p, whose pairs are all those that belong to it.
func (v *valueParser) parseValue(p *parameter, node schema.Node, pairs []pair) (strictjson.Raw, error) {
	var texts []string
	for _, item := range pairs {
		if !utf8.ValidString(item.name) || !utf8.ValidString(item.value) {
			return nil, errors.New("is not valid UTF-8")
		}
		if item.name == p.Name {
			texts = append(texts, item.value)
		}
	}
	var value any
	var err error
	hasOtherNames := len(texts) < len(pairs)
	switch {
	case p.ContentType != "":
		return parseDocument(p, pairs)
	case p.Style == v1alpha1.StyleDeepObject || p.Style == "" && hasOtherNames:
		value, err = v.parseBrackets(p.Name, node, pairs)
	case hasOtherNames || p.isExploded && p.delimiter == "" && node.HasProperty(p.Name):
		value, err = v.parseProperties(node, pairs)
	case p.Style == "":
		// With no style, a list is encoded as a=1&a=2 or as a=1,2, so each item of either form must be checked.
		value, err = v.parseList(node, texts, ",")
	default:
		value, err = v.parseStyled(p, node, texts)
	}
	if err != nil {
		return nil, err
	}
	return strictjson.Encode(value), nil
}

func parseDocument(p *parameter, pairs []pair) (strictjson.Raw, error) {
	text := pairs[0].value
	switch {
	case len(pairs) > 1:
		return nil, errors.New("is repeated, and must be one document")
	case !p.hasJSONContent():
		return strictjson.Quote(text), nil
	case !strictjson.Raw(text).IsValid():
		return nil, errors.New("is not valid JSON")
	}
	return strictjson.Raw(text), nil
}

func (p *parameter) hasJSONContent() bool {
	mediaType, _ := policy.ParseMediaType(p.ContentType)
	return isJSON(mediaType)
}

func (v *valueParser) parseStyled(p *parameter, node schema.Node, texts []string) (any, error) {
	isObject := p.delimiter != "" && node.HasType("object") && !node.HasType("array") &&
		(!node.HasType("string", "integer", "number") || strings.ContainsAny(texts[0], p.delimiter+"="))
	isList := isObject || node.HasType("array")
	if p.Style == v1alpha1.StyleMatrix && (!isObject || !p.isExploded) {
		var err error
		if texts, err = trimMatrixNames(p, texts[0]); err != nil {
			return nil, err
		}
	}
	if !isList {
		return v.parseList(node, texts, "")
	}
	items, err := v.splitTexts(texts, p.delimiter)
	if err != nil {
		return nil, err
	}
	if p.In == v1alpha1.InHeader {
		for i, item := range items {
			items[i] = strings.Trim(item, " \t")
		}
	}
	if !isObject {
		return parseArrayOrString(node, items), nil
	}
	pairs, err := parseObjectItems(items, p.isExploded)
	if err != nil {
		return nil, err
	}
	return v.parseProperties(node, pairs)
}

// trimMatrixNames returns the values of the text name=1;name=2.
func trimMatrixNames(p *parameter, text string) (values []string, _ error) {
	for item := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(item, "=")
		if name != p.Name {
			return nil, fmt.Errorf("must be written as ;%s=VALUE", p.Name)
		}
		values = append(values, value)
	}
	return values, nil
}

// parseObjectItems reads the items of an object, which are key=value if it is exploded, and alternate otherwise.
func parseObjectItems(items []string, isExploded bool) (pairs []pair, _ error) {
	for len(items) > 0 {
		key, value, hasValue := strings.Cut(items[0], "=")
		itemCount := 1
		if !isExploded {
			key, hasValue, itemCount = items[0], len(items) > 1, 2
		}
		if !hasValue {
			return nil, fmt.Errorf("has no value for the key %.64q", key)
		}
		if !isExploded {
			value = items[1]
		}
		pairs = append(pairs, pair{name: key, value: value})
		items = items[itemCount:]
	}
	return pairs, nil
}

func (v *valueParser) parseProperties(node schema.Node, pairs []pair) (any, error) {
	texts := map[string][]string{}
	for _, item := range pairs {
		texts[item.name] = append(texts[item.name], item.value)
	}
	object := make(map[string]any, len(texts))
	for key, values := range texts {
		var err error
		if object[key], err = v.parseList(node.GetProperty(key), values, ""); err != nil {
			return nil, err
		}
	}
	return object, nil
}

// parseList returns an array if node admits one, and otherwise the scalar that is the only text.
func (v *valueParser) parseList(node schema.Node, texts []string, delimiter string) (any, error) {
	if node.HasType("array") {
		items, err := v.splitTexts(texts, delimiter)
		return parseArrayOrString(node, items), err
	}
	if len(texts) > 1 {
		return nil, errRepeated
	}
	return parseScalar(texts[0], node.ListTypes()), nil
}

func (v *valueParser) splitTexts(texts []string, delimiter string) (items []string, _ error) {
	if delimiter == "" {
		return texts, nil
	}
	for _, text := range texts {
		if err := v.addValueCount(1 + strings.Count(text, delimiter)); err != nil {
			return nil, err
		}
		items = slices.AppendSeq(items, strings.SplitSeq(text, delimiter))
	}
	return items, nil
}

// parseArrayOrString returns a single text as a string if node admits it only as one.
func parseArrayOrString(node schema.Node, texts []string) any {
	items := parseItems(node, texts)
	if len(items) == 1 && node.HasType("string") {
		if text, isString := items[0].(string); isString && node.GetItems().IsExcludedByEnum(text) {
			return text
		}
	}
	return items
}

func parseItems(node schema.Node, texts []string) []any {
	types := node.GetItems().ListTypes()
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = parseScalar(text, types)
	}
	return items
}

// parseScalar returns text as a string unless it is exactly a JSON value of one of types. The schema then rejects
// the string.
func parseScalar(text string, types []string) any {
	if slices.Contains(types, "boolean") && (text == "true" || text == "false") {
		return text == "true"
	}
	// A server that expects an integer may stop parsing 1e3 at the e.
	isNumeric := slices.Contains(types, "number") ||
		slices.Contains(types, "integer") && !strings.ContainsAny(text, ".eE")
	if isNumeric && strings.TrimSpace(text) == text && strictjson.Raw(text).Kind() == '0' {
		value, _ := strictjson.Decode([]byte(text))
		if number, ok := value.(json.Number); ok {
			return number
		}
	}
	return text
}
