package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The keywords of JSON Schema from draft 4 to 2020-12, by the kind of their value.
const (
	keywordsWithSchemas = "additionalItems additionalProperties allOf anyOf contains contentSchema else if " +
		"items not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties"
	keywordsWithNamedSchemas = "$defs definitions dependencies dependentSchemas patternProperties properties"
	keywordsWithValues       = "$anchor $comment $dynamicAnchor $dynamicRef $id $recursiveAnchor $recursiveRef " +
		"$ref $schema const contentEncoding contentMediaType default dependentRequired deprecated description " +
		"enum examples exclusiveMaximum exclusiveMinimum format id maxContains maximum maxItems maxLength " +
		"maxProperties minContains minimum minItems minLength minProperties multipleOf pattern readOnly required " +
		"title type uniqueItems writeOnly"
)

// knownFormats are those that the validator checks.
const knownFormats = "date date-time duration email hostname ipv4 ipv6 iri iri-reference json-pointer period regex " +
	"relative-json-pointer semver time uri uri-reference uri-template uuid"

// checkKeywords rejects a misspelled keyword or format in a rule's schema. JSON Schema would ignore it, and the
// rule would then allow what it was written to deny.
func checkKeywords(document any) error {
	nested := strings.Fields(keywordsWithSchemas)
	named := strings.Fields(keywordsWithNamedSchemas)
	all := slices.Concat(nested, named, strings.Fields(keywordsWithValues))
	for pending := []any{document}; len(pending) > 0; pending = pending[1:] {
		list, _ := pending[0].([]any)
		object, _ := pending[0].(map[string]any)
		pending = append(pending, list...)
		if format, ok := object["format"].(string); ok && !slices.Contains(strings.Fields(knownFormats), format) {
			return fmt.Errorf("%q is not a known format, so it would check nothing%s", format,
				textutil.FormatSuggestion(format, strings.Fields(knownFormats)))
		}
		for _, keyword := range slices.Sorted(maps.Keys(object)) {
			switch members, _ := object[keyword].(map[string]any); {
			case slices.Contains(nested, keyword):
				pending = append(pending, object[keyword])
			case slices.Contains(named, keyword):
				pending = slices.AppendSeq(pending, maps.Values(members))
			case !slices.Contains(all, keyword) && !strings.HasPrefix(keyword, "x-"):
				return fmt.Errorf("%q is not a keyword of JSON Schema, so it would check nothing%s", keyword,
					textutil.FormatSuggestion(keyword, slices.Sorted(slices.Values(all))))
			}
		}
	}
	return nil
}

// keywordsByType pairs each type with the keywords that ignore values of any other type.
var keywordsByType = [][2]string{
	{"number", "exclusiveMaximum exclusiveMinimum maximum minimum multipleOf"},
	{"string", "format maxLength minLength pattern"},
	{"array", "contains items maxItems minItems prefixItems uniqueItems"},
	{"object", "additionalProperties dependentRequired maxProperties minProperties patternProperties properties " +
		"propertyNames required"},
}

// Narrowing a subschema under one of narrowingKeywords narrows the whole schema. Under one of
// twoWayKeywords, it can also widen it.
var (
	narrowingKeywords    = []string{"allOf", "anyOf", "then", "else"}
	nonMonotonicKeywords = []string{"oneOf", "if", "$defs", "definitions"}
)

// buildTypedResources returns a rule's schema with its types implied, as one document and as the compiler's
// resources. If an implied type could widen the schema, a value must match both with and without that type.
func buildTypedResources(raw []byte) (document any, resources map[string]any) {
	decodeWithTypes := func(traversedKeywords []string) any {
		document, _ := strictjson.Decode(raw)
		addImpliedTypes(document, traversedKeywords, false, false)
		return document
	}
	partly := decodeWithTypes(narrowingKeywords)
	fully := decodeWithTypes(slices.Concat(narrowingKeywords, nonMonotonicKeywords))
	if strictjson.EqualValues(partly, fully) {
		return partly, map[string]any{schemaLocation: partly}
	}
	// Each is a separate resource, so that its references resolve to its own definitions.
	both := map[string]any{
		"allOf": []any{map[string]any{"$ref": partlyTypedLocation}, map[string]any{"$ref": fullyTypedLocation}},
	}
	return map[string]any{"allOf": []any{partly, fully}}, map[string]any{
		schemaLocation:      both,
		partlyTypedLocation: partly,
		fullyTypedLocation:  fully,
	}
}

// addImpliedTypes gives each subschema that has no type the types of its keywords, because {maximum: 500} would
// otherwise allow "900". hasType is set if an enclosing schema declares the type of the same value.
func addImpliedTypes(document any, traversedKeywords []string, hasType, nullable bool) {
	list, _ := document.([]any)
	for _, item := range list {
		addImpliedTypes(item, traversedKeywords, hasType, nullable)
	}
	object, _ := document.(map[string]any)
	var types []any
	for _, group := range keywordsByType {
		if slices.ContainsFunc(strings.Fields(group[1]), func(keyword string) bool { return object[keyword] != nil }) {
			types = append(types, group[0])
		}
	}
	hasType = hasType || object["type"] != nil
	if !hasType && types != nil {
		object["type"] = types
		if nullable {
			object["type"] = append(types, "null")
		}
	}
	for keyword, inner := range object {
		switch members, _ := inner.(map[string]any); keyword {
		case "items", "prefixItems", "additionalItems", "additionalProperties":
			addImpliedTypes(inner, traversedKeywords, false, false)
		case "properties", "patternProperties":
			// Models send null for a property that they omit.
			addImpliedTypes(slices.Collect(maps.Values(members)), traversedKeywords, false, true)
		case "$defs", "definitions":
			if slices.Contains(traversedKeywords, keyword) {
				addImpliedTypes(slices.Collect(maps.Values(members)), traversedKeywords, false, true)
			}
		default:
			if slices.Contains(traversedKeywords, keyword) {
				addImpliedTypes(inner, traversedKeywords, hasType, nullable)
			}
		}
	}
}
