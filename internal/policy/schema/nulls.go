package schema

import (
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// RemoveRejectedNulls returns arguments without the null properties, at any depth, that s declares and for which it
// does not allow null. A model in strict mode must send every property, and sends null for one that it omits.
// arguments is not modified.
func (s *Schema) RemoveRejectedNulls(arguments map[string]any) map[string]any {
	if !containsNull(arguments) {
		return arguments
	}
	root := newSchemaCursor([]*jsonschema.Schema{s.getValidator()})
	return root.removeNulls(arguments).(map[string]any)
}

func containsNull(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			if containsNull(member) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, containsNull)
	}
	return value == nil
}

// schemaCursor has the subschemas that apply at one path. It caches its children, so that the items of a long list
// share them.
type schemaCursor struct {
	alternatives []*jsonschema.Schema
	rejectsNull  bool
	items        *schemaCursor
	properties   map[string]*schemaCursor
}

func newSchemaCursor(schemas []*jsonschema.Schema) *schemaCursor {
	cursor := &schemaCursor{rejectsNull: len(schemas) > 0, properties: map[string]*schemaCursor{}}
	for _, s := range schemas {
		cursor.alternatives = appendAlternatives(cursor.alternatives, s)
		cursor.rejectsNull = cursor.rejectsNull && s.Validate(nil) != nil
	}
	return cursor
}

// findProperty returns nil for a name that no alternative declares.
func (c *schemaCursor) findProperty(name string) *schemaCursor {
	if c.properties[name] == nil {
		if schemas := listPropertySchemas(c.alternatives, name); schemas != nil {
			c.properties[name] = newSchemaCursor(schemas)
		}
	}
	return c.properties[name]
}

func (c *schemaCursor) getItems() *schemaCursor {
	if c.items == nil {
		var schemas []*jsonschema.Schema
		for _, list := range c.alternatives {
			schemas = append(schemas, listItemSchemas(list)...)
		}
		c.items = newSchemaCursor(schemas)
	}
	return c.items
}

// removeNulls copies only the objects and lists that contain a null.
func (c *schemaCursor) removeNulls(value any) any {
	if len(c.alternatives) == 0 || !containsNull(value) {
		return value
	}
	switch value := value.(type) {
	case map[string]any:
		object := maps.Clone(value)
		for name, member := range value {
			switch property := c.findProperty(name); {
			case property == nil:
			case member == nil && property.rejectsNull:
				delete(object, name)
			default:
				object[name] = property.removeNulls(member)
			}
		}
		return object
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = c.getItems().removeNulls(item)
		}
		return items
	}
	return value
}
