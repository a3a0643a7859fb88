package openapi

import (
	"maps"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxVisits bounds the work for one operation, whose references can expand exponentially.
const maxVisits = 50_000

// assertionKeywords are copied unchanged. Annotation keywords are omitted to reduce the size.
var assertionKeywords = []string{
	"type", "enum", "const", "format", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
	"exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties",
}

// schemaConverter converts the schemas of one operation to JSON Schema 2020-12 without references. An omission only
// ever makes a schema more permissive.
type schemaConverter struct {
	document   *Document
	operation  *Operation
	visitCount int
	// isTruncated is set if a schema was deeper than requested.
	isTruncated bool
}

// buildInputSchema keeps maxDepth levels below each argument.
func (c *schemaConverter) buildInputSchema(r *request, maxDepth int) (strictjson.Raw, error) {
	properties := jsonObject{}
	var required []any
	for _, a := range r.arguments {
		converted, err := c.convertArgument(a, maxDepth)
		if err != nil {
			return nil, err
		}
		properties[a.getArgumentName()] = converted
		if a.isRequired {
			required = append(required, a.getArgumentName())
		}
	}
	input := jsonObject{"type": "object", "properties": properties}
	if len(required) > 0 {
		input["required"] = required
	}
	if r.allowsAdditional {
		input["additionalProperties"] = true
	}
	return strictjson.Encode(input), nil
}

func (c *schemaConverter) convertArgument(a *argument, depth int) (converted jsonObject, err error) {
	switch {
	case a.File:
		file, _ := strictjson.DecodeObject([]byte(httpcall.FileSchema))
		if c.document.inferKinds(a.schemas...)&kindArray != 0 {
			return jsonObject{"type": "array", "items": file}, nil
		}
		return file, nil
	case a.Name == httpcall.BodyArgument:
		depth++
	case a.In != v1alpha1.InBody:
		depth = max(depth, 1)
	}
	for _, source := range a.schemas {
		alternative, err := c.convertSchema(source, depth, nil)
		switch {
		case err != nil:
			return nil, err
		case converted == nil:
			converted = alternative
		case !strictjson.EqualValues(converted, alternative):
			converted = jsonObject{"anyOf": []any{converted, alternative}}
		}
	}
	for keyword, value := range a.extraKeywords {
		if converted[keyword] == nil {
			converted[keyword] = value
		}
	}
	return converted, nil
}

// convertSchema converts raw to the given depth. ancestorReferences has the references followed at the current
// depth, which detects a schema that is one of its own alternatives.
func (c *schemaConverter) convertSchema(raw any, depth int, ancestorReferences []string) (jsonObject, error) {
	source, err := c.document.resolveSchema(raw)
	converted := jsonObject{}
	reference := valueAs[string](valueAs[jsonObject](raw)["$ref"])
	c.visitCount++
	if err != nil || c.visitCount > maxVisits || reference != "" && slices.Contains(ancestorReferences, reference) {
		return converted, err
	}
	ancestorReferences = append(slices.Clip(ancestorReferences), reference)
	for _, keyword := range assertionKeywords {
		if value, ok := source[keyword]; ok {
			converted[keyword] = value
		}
	}
	c.removeInvalidPattern(converted)
	// Truncated alternatives may overlap, so oneOf becomes anyOf.
	for _, keywords := range [][2]string{{"allOf", "allOf"}, {"anyOf", "anyOf"}, {"oneOf", "anyOf"}} {
		from, to := keywords[0], keywords[1]
		if from == "oneOf" && source["anyOf"] != nil {
			continue
		}
		for _, part := range valueAs[[]any](source[from]) {
			alternative, err := c.convertSchema(part, depth, ancestorReferences)
			if err != nil {
				return nil, err
			}
			converted[to] = append(valueAs[[]any](converted[to]), alternative)
		}
	}
	if err := c.convertChildSchemas(converted, source, depth); err != nil {
		return nil, err
	}
	// A one-item allOf is how OpenAPI 3.0 puts a description beside a reference.
	if parts := valueAs[[]any](converted["allOf"]); len(parts) == 1 && len(converted) == 1 {
		converted = valueAs[jsonObject](parts[0])
	}
	return upgradeKeywords(converted, source["nullable"] == true || source["x-nullable"] == true), nil
}

// removeInvalidPattern removes a pattern in a dialect that the validator does not support, such as Java's.
func (c *schemaConverter) removeInvalidPattern(converted jsonObject) {
	pattern, ok := converted["pattern"].(string)
	if !ok {
		return
	}
	isValid, isKnown := c.document.validPatterns[pattern]
	if !isKnown {
		_, err := schema.Compile(strictjson.Encode(jsonObject{"pattern": pattern}), false)
		isValid = err == nil
		c.document.validPatterns[pattern] = isValid
	}
	if !isValid {
		delete(converted, "pattern")
		c.operation.addNote("left out the pattern %.60q, which is not a valid regular expression", pattern)
	}
}

func (c *schemaConverter) convertChildSchemas(converted, source jsonObject, depth int) error {
	if depth == 0 {
		c.isTruncated = c.isTruncated || source["properties"] != nil || source["items"] != nil
		return nil
	}
	properties, err := c.document.resolveProperties(source)
	if err != nil {
		return err
	}
	for _, keyword := range []string{"items", "additionalProperties"} {
		if source["patternProperties"] != nil {
			continue
		}
		if allowed, isBool := source[keyword].(bool); isBool {
			converted[keyword] = allowed
		} else if valueAs[jsonObject](source[keyword]) != nil && source["prefixItems"] == nil {
			if converted[keyword], err = c.convertSchema(source[keyword], depth-1, nil); err != nil {
				return err
			}
		}
	}
	convertedProperties := jsonObject{}
	var required []any
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if convertedProperties[name], err = c.convertSchema(properties[name], depth-1, nil); err != nil {
			return err
		}
		if c.document.isRequiredInRequest(source, properties, name) {
			required = append(required, name)
		}
	}
	if properties != nil {
		converted["properties"] = convertedProperties
	}
	if required != nil {
		converted["required"] = required
	}
	return nil
}

// upgradeKeywords rewrites the keywords in which Swagger 2.0 and OpenAPI 3.0 differ from JSON Schema.
func upgradeKeywords(converted jsonObject, nullable bool) jsonObject {
	for flag, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if exclusive, isBool := converted[flag].(bool); isBool {
			delete(converted, flag)
			if exclusive && converted[bound] != nil {
				converted[flag] = converted[bound]
				delete(converted, bound)
			}
		}
	}
	if converted["type"] == "file" {
		converted["type"] = "string"
	}
	if !nullable {
		return converted
	}
	if kind, ok := converted["type"].(string); ok && kind != "null" && converted["enum"] == nil &&
		converted["allOf"] == nil && converted["anyOf"] == nil {
		converted["type"] = []any{kind, "null"}
		return converted
	}
	return jsonObject{"anyOf": []any{converted, jsonObject{"type": "null"}}}
}
