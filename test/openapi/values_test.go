//go:build integration

package openapi

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"
)

// maxOptionalDepth is the depth below which only required properties are filled, since some schemas are recursive.
const maxOptionalDepth = 6

// fileContent represents a file in a generated value.
type fileContent []byte

// valueGenerator builds values that are valid for a document's schemas.
type valueGenerator struct {
	*document
	fillsOptional bool
	// variantIndex chooses among alternatives, enum values and media types.
	variantIndex int
	// valueCount makes every value distinct, so that two swapped values are noticed.
	valueCount int
}

// flattenSchema merges a schema with its allOf parts and with one of its alternatives.
func (g *valueGenerator) flattenSchema(raw any) object {
	schema := maps.Clone(g.resolveObject(raw))
	if schema["properties"] != nil {
		schema["properties"] = g.resolveObject(schema["properties"])
	}
	parts := slices.Clone(valueAs[[]any](schema["allOf"]))
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if alternatives := valueAs[[]any](schema[keyword]); len(alternatives) > 0 {
			parts = append(parts, alternatives[g.variantIndex%len(alternatives)])
		}
	}
	for _, part := range parts {
		for keyword, value := range g.flattenSchema(part) {
			switch keyword {
			case "required":
				schema[keyword] = slices.Concat(valueAs[[]any](schema[keyword]), valueAs[[]any](value))
			case "properties":
				properties := object{}
				maps.Copy(properties, valueAs[object](schema[keyword]))
				for name, property := range valueAs[object](value) {
					if properties[name] != nil {
						property = object{"allOf": []any{properties[name], property}}
					}
					properties[name] = property
				}
				schema[keyword] = properties
			default:
				schema[keyword] = value
			}
		}
	}
	return schema
}

// generateValue returns a value for a schema. text is the prefix of a string that has no other constraint.
func (g *valueGenerator) generateValue(raw any, depth int, text string) any {
	schema := g.flattenSchema(raw)
	g.valueCount++
	values := slices.Clone(valueAs[[]any](schema["enum"]))
	values = slices.DeleteFunc(values, func(value any) bool { return value == nil })
	switch {
	case len(values) > 0:
		return values[g.variantIndex%len(values)]
	case schema["format"] == "binary":
		return fileContent("\x89PNG\r\n\x1a\n\x00\xff" + strconv.Itoa(g.valueCount))
	case schema["type"] == "boolean":
		return g.valueCount%2 == 0
	case schema["type"] == "integer" || schema["type"] == "number":
		return generateNumber(schema, float64(g.valueCount))
	case schema["type"] == "array" || schema["items"] != nil:
		return g.generateArray(schema, depth, text)
	case schema["type"] == "object" || schema["properties"] != nil:
		return g.generateObject(schema, depth, text)
	}
	return g.generateString(schema, text)
}

func getLimit(schema object, keyword string, fallback float64) float64 {
	if limit, ok := schema[keyword].(float64); ok {
		return limit
	}
	return fallback
}

func generateNumber(schema object, number float64) float64 {
	if schema["type"] == "number" {
		number += 0.5
	}
	number *= getLimit(schema, "multipleOf", 1)
	return min(max(number, getLimit(schema, "minimum", number)), getLimit(schema, "maximum", 1e18))
}

func (g *valueGenerator) generateString(schema object, text string) string {
	minLength := int(getLimit(schema, "minLength", 1))
	maxLength := int(getLimit(schema, "maxLength", 1000))
	if pattern, ok := schema["pattern"].(string); ok {
		if example, ok := schema["example"].(string); ok && matchesPattern(pattern, example) {
			return example
		}
		return rapid.StringMatching(pattern).Filter(func(text string) bool {
			return len(text) >= max(minLength, 2) && len(text) <= maxLength &&
				!strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
		}).Example(g.valueCount)
	}
	runes := []rune(text + strconv.Itoa(g.valueCount) + strings.Repeat("x", minLength))
	return string(runes[:min(len(runes), maxLength)])
}

func matchesPattern(pattern, text string) bool {
	matches, _ := regexp.MatchString(pattern, text)
	return matches
}

func (g *valueGenerator) generateArray(schema object, depth int, text string) []any {
	itemCount := max(getLimit(schema, "minItems", 0), min(getLimit(schema, "maxItems", 2), 2))
	if schema["uniqueItems"] == true || depth > 2 {
		itemCount = max(getLimit(schema, "minItems", 0), 1)
	}
	items := []any{}
	for range int(itemCount) {
		items = append(items, g.generateValue(schema["items"], depth+1, text))
	}
	return items
}

func (g *valueGenerator) generateObject(schema object, depth int, text string) object {
	value := object{}
	properties := valueAs[object](schema["properties"])
	maxProperties := int(getLimit(schema, "maxProperties", 1000))
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		isRequired := slices.Contains(valueAs[[]any](schema["required"]), any(name))
		if (isRequired || g.fillsOptional && depth < maxOptionalDepth && len(value) < maxProperties) &&
			g.flattenSchema(properties[name])["readOnly"] != true {
			value[name] = g.generateValue(properties[name], depth+1, text)
		}
	}
	// A form cannot express an empty object.
	if len(value) == 0 && len(properties) > 0 && depth > 0 && depth < maxOptionalDepth {
		name := slices.Min(slices.Collect(maps.Keys(properties)))
		value[name] = g.generateValue(properties[name], depth+1, text)
	}
	if additional := schema["additionalProperties"]; len(properties) == 0 && additional != false {
		value["custom_key"] = g.generateValue(additional, depth+1, text)
	}
	return value
}
