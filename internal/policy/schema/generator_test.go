package schema

import (
	"encoding/json"
	"math/rand/v2"
)

// generator generates the schemas and values of property tests.
type generator struct {
	*rand.Rand
	// assertions are schemas without subschemas, in JSON. applicators are keywords that take subschemas.
	assertions, applicators []string
}

func (g generator) generateSchema(depth int) map[string]any {
	generated := map[string]any{}
	for range g.IntN(3) {
		_ = json.Unmarshal([]byte(g.assertions[g.IntN(len(g.assertions))]), &generated)
	}
	for range min(depth, 1) * (1 + g.IntN(3)) {
		keyword := g.applicators[g.IntN(len(g.applicators))]
		child := g.generateSubschema(depth)
		switch keyword {
		case "allOf", "anyOf", "oneOf", "prefixItems":
			child = []any{child, g.generateSubschema(depth)}
		case "properties", "patternProperties":
			child = map[string]any{[]string{"a", "b"}[g.IntN(2)]: child}
		}
		generated[keyword] = child
	}
	return generated
}

func (g generator) generateSubschema(parentDepth int) any {
	if g.IntN(8) == 0 {
		return g.IntN(2) == 0
	}
	return g.generateSchema(g.IntN(parentDepth))
}

func (g generator) generateValue(depth int) any {
	items := []any{}
	members := map[string]any{}
	for range min(depth, 1) * g.IntN(4) {
		items = append(items, g.generateValue(depth-1))
		members[[]string{"a", "b", "ab", "c"}[g.IntN(4)]] = items[len(items)-1]
	}
	scalars := []any{
		nil, true, "a", "b", "é", "ab", json.Number("1"), json.Number("5"), json.Number("-1"), json.Number("1.5"),
		json.Number("1e30"),
	}
	return []any{items, members, scalars[g.IntN(len(scalars))]}[g.IntN(3)]
}
