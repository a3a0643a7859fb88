package schema

import (
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Node is the set of subschemas that can apply to one value. A parser uses it to select the JSON type of a text.
// The zero Node declares nothing.
type Node []*jsonschema.Schema

// GetRoot returns the Node of the arguments object.
func (s *Schema) GetRoot() Node { return appendAlternatives(nil, s.getValidator()) }

func newNode(roots []*jsonschema.Schema) (node Node) {
	for _, root := range roots {
		node = appendAlternatives(node, root)
	}
	return node
}

// GetProperty returns the Node of the property name: that of properties, or else that of additionalProperties.
func (n Node) GetProperty(name string) Node {
	roots := listPropertySchemas(n, name)
	if roots == nil {
		for _, s := range n {
			roots = append(roots, collectSchemas(s.AdditionalProperties)...)
		}
	}
	return newNode(roots)
}

// GetItems returns the Node of an array's items.
func (n Node) GetItems() Node {
	var roots []*jsonschema.Schema
	for _, s := range n {
		roots = append(roots, listItemSchemas(s)...)
	}
	return newNode(roots)
}

// HasProperty reports whether a properties keyword lists name.
func (n Node) HasProperty(name string) bool { return listPropertySchemas(n, name) != nil }

// IsFreeForm reports whether an object is meant to have keys that no properties keyword lists.
func (n Node) IsFreeForm() bool {
	properties := collectProperties(n)
	return !properties.hasKeyword || properties.IsOpen()
}

// ListTypes returns the names in the type keywords.
func (n Node) ListTypes() (types []string) {
	for _, s := range n {
		if s.Types != nil {
			types = append(types, s.Types.ToStrings()...)
		}
	}
	return types
}

// IsExcludedByEnum reports whether n has enum keywords, and none of them lists text.
func (n Node) IsExcludedByEnum(text string) bool {
	hasEnum := false
	for _, s := range n {
		if s.Enum != nil && slices.Contains(s.Enum.Values, any(text)) {
			return false
		}
		hasEnum = hasEnum || s.Enum != nil
	}
	return hasEnum
}

// HasType reports whether a type keyword names one of types.
func (n Node) HasType(types ...string) bool {
	return slices.ContainsFunc(n.ListTypes(), func(name string) bool { return slices.Contains(types, name) })
}
