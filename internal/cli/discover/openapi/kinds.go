package openapi

import (
	"maps"
	"slices"
	"strings"
)

// kindSet is the set of kinds of value that a schema describes. It is empty if the schema specifies none.
type kindSet uint8

const (
	kindScalar kindSet = 1 << iota
	kindArray
	kindObject
	kindFile
)

// resolveSchema follows the $ref of a schema, and applies those keywords beside it that accept more requests.
func (d *Document) resolveSchema(raw any) (jsonObject, error) {
	siblings := valueAs[jsonObject](raw)
	reference, isReference := siblings["$ref"].(string)
	if isReference && siblings["properties"] != nil {
		combined := maps.Clone(siblings)
		delete(combined, "$ref")
		combined["allOf"] = append(slices.Clip(valueAs[[]any](siblings["allOf"])), jsonObject{"$ref": reference})
		return combined, nil
	}
	target, err := d.resolveValue(raw)
	schema := valueAs[jsonObject](target)
	for _, keyword := range []string{"nullable", "x-nullable", "readOnly"} {
		if isReference && schema != nil && siblings[keyword] == true {
			schema = maps.Clone(schema)
			schema[keyword] = true
		}
	}
	return schema, err
}

// resolveProperties returns the properties of schema, which some documents keep in another file.
func (d *Document) resolveProperties(schema jsonObject) (jsonObject, error) {
	properties, err := d.resolveValue(schema["properties"])
	return valueAs[jsonObject](properties), err
}

// isRequiredInRequest reports whether schema requires a property. A readOnly one is required only in responses.
func (d *Document) isRequiredInRequest(schema, properties jsonObject, name string) bool {
	if !slices.Contains(valueAs[[]any](schema["required"]), any(name)) {
		return false
	}
	isReadOnly := false
	_ = d.visitAlternatives(properties[name], func(property jsonObject, _ bool) error {
		isReadOnly = isReadOnly || property["readOnly"] == true
		return nil
	})
	return !isReadOnly
}

// visitAlternatives calls visit for a schema, and for each schema below its allOf, anyOf and oneOf. alwaysApplies is
// true if every valid value matches the visited schema.
func (d *Document) visitAlternatives(root any, visit func(schema jsonObject, alwaysApplies bool) error) error {
	var visitedReferences map[string]bool
	var visitSchema func(raw any, alwaysApplies bool) error
	visitSchema = func(raw any, alwaysApplies bool) error {
		reference := valueAs[string](valueAs[jsonObject](raw)["$ref"])
		if reference != "" && valueAs[jsonObject](raw)["properties"] == nil {
			if visitedReferences[reference] {
				return nil
			}
			if visitedReferences == nil {
				visitedReferences = map[string]bool{}
			}
			visitedReferences[reference] = true
		}
		schema, err := d.resolveSchema(raw)
		if err == nil {
			err = visit(schema, alwaysApplies)
		}
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			parts := valueAs[[]any](schema[keyword])
			for i := 0; i < len(parts) && err == nil; i++ {
				err = visitSchema(parts[i], alwaysApplies && keyword == "allOf")
			}
		}
		return err
	}
	return visitSchema(root, true)
}

// inferKinds returns the kinds of all schemas. A broken reference adds none, and is reported by the conversion.
func (d *Document) inferKinds(schemas ...any) (kinds kindSet) {
	_ = d.visitAlternatives(jsonObject{"anyOf": schemas}, func(schema jsonObject, _ bool) error {
		types, isList := schema["type"].([]any)
		switch {
		case schema["format"] == "binary" || schema["type"] == "file",
			schema["contentMediaType"] != nil && schema["contentEncoding"] == nil && schema["contentSchema"] == nil &&
				!textMediaType.MatchString(valueAs[string](schema["contentMediaType"])):
			kinds |= kindFile
			return nil
		case isList:
		case schema["type"] != nil:
			types = []any{schema["type"]}
		case schema["properties"] != nil || schema["additionalProperties"] != nil:
			kinds |= kindObject
		case schema["items"] != nil:
			kinds |= kindArray
		}
		for _, name := range types {
			switch strings.ToLower(valueAs[string](name)) {
			case "object":
				kinds |= kindObject
			case "array":
				kinds |= kindArray
			case "null", "":
			default:
				kinds |= kindScalar
			}
		}
		return nil
	})
	return kinds
}

// inferItemKinds returns the kinds of the items of the arrays that schemas describe.
func (d *Document) inferItemKinds(schemas ...any) (kinds kindSet) {
	_ = d.visitAlternatives(jsonObject{"anyOf": schemas}, func(schema jsonObject, _ bool) error {
		kinds |= d.inferKinds(schema["items"])
		return nil
	})
	return kinds
}
