package schema

import (
	"maps"
	"slices"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/nametable"
)

// appendAlternatives adds s to set, with every subschema that applies to the same value as s.
func appendAlternatives(set []*jsonschema.Schema, s *jsonschema.Schema) []*jsonschema.Schema {
	if s == nil || slices.Contains(set, s) {
		return set
	}
	set = append(set, s)
	others := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	others = slices.AppendSeq(others, maps.Values(s.DependentSchemas))
	for _, dependency := range s.Dependencies {
		others = append(others, collectSchemas(dependency)...)
	}
	if s.DynamicRef != nil {
		others = append(others, s.DynamicRef.Ref)
	}
	for _, other := range others {
		set = appendAlternatives(set, other)
	}
	return set
}

// collectSchemas returns the schemas in fields, each of which is a schema, a list of schemas or something else.
func collectSchemas(fields ...any) (found []*jsonschema.Schema) {
	for _, field := range fields {
		switch field := field.(type) {
		case *jsonschema.Schema:
			if field != nil {
				found = append(found, field)
			}
		case []*jsonschema.Schema:
			found = append(found, field...)
		}
	}
	return found
}

func listItemSchemas(s *jsonschema.Schema) []*jsonschema.Schema {
	return collectSchemas(s.Items, s.Items2020, s.PrefixItems, s.AdditionalItems, s.UnevaluatedItems, s.Contains)
}

// buildShape finds the keys that a schema reads.
func buildShape(root *jsonschema.Schema, known map[*jsonschema.Schema]*keypath.Shape) *keypath.Shape {
	if known[root] != nil {
		return known[root]
	}
	result := &keypath.Shape{}
	known[root] = result
	set := appendAlternatives(nil, root)
	for i := 0; i < len(set); i++ {
		s := set[i]
		set = appendAlternatives(appendAlternatives(set, s.Not), s.If)
		for name, property := range s.Properties {
			result.AddKey(name, buildInnerShape(property, known)...)
		}
		names := slices.Clone(s.Required)
		for name, requiredNames := range s.DependentRequired {
			names = append(append(names, name), requiredNames...)
		}
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(s.DependentSchemas)), maps.Keys(s.Dependencies))
		if s.PropertyNames != nil {
			names = append(names, listPropertyNames(s.PropertyNames)...)
		}
		for _, name := range names {
			result.AddKey(name)
		}
		members := append(listItemSchemas(s), collectSchemas(s.AdditionalProperties, s.UnevaluatedProperties)...)
		for _, member := range slices.AppendSeq(members, maps.Values(s.PatternProperties)) {
			result.Members = append(result.Members, buildInnerShape(member, known)...)
		}
	}
	return result
}

// buildInnerShape omits a shape that has no keys. A shape that is already in known may be incomplete, so it is kept.
func buildInnerShape(s *jsonschema.Schema, known map[*jsonschema.Schema]*keypath.Shape) []*keypath.Shape {
	if known[s] != nil {
		return []*keypath.Shape{known[s]}
	}
	return keypath.FilterNonEmptyShapes(buildShape(s, known))
}

// listPropertyNames returns the strings that a propertyNames schema allows or forbids one by one.
func listPropertyNames(root *jsonschema.Schema) (names []string) {
	for _, s := range appendAlternatives(appendAlternatives(nil, root), root.Not) {
		var values []any
		if s.Enum != nil {
			values = append(values, s.Enum.Values...)
		}
		if s.Const != nil {
			values = append(values, *s.Const)
		}
		for _, value := range values {
			if name, ok := value.(string); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

// Properties are the keys that a schema declares for an object.
type Properties struct {
	// hasKeyword is set if the schema has a properties keyword, even an empty one.
	hasKeyword bool
	Named      nametable.Table[struct{}]
	patterns   []jsonschema.Regexp
	// AllowsAdditional is set if additionalProperties explicitly allows other keys.
	AllowsAdditional bool
}

func collectProperties(set []*jsonschema.Schema) (p Properties) {
	for _, s := range set {
		p.hasKeyword = p.hasKeyword || s.Properties != nil
		for name := range s.Properties {
			p.Named.Add(name)
		}
		p.patterns = slices.AppendSeq(p.patterns, maps.Keys(s.PatternProperties))
		allowed, _ := s.AdditionalProperties.(bool)
		p.AllowsAdditional = p.AllowsAdditional || allowed || len(collectSchemas(s.AdditionalProperties)) > 0
	}
	return p
}

// listPropertySchemas returns the schemas of the property name in each of set.
func listPropertySchemas(set []*jsonschema.Schema, name string) (found []*jsonschema.Schema) {
	for _, s := range set {
		found = append(found, collectSchemas(s.Properties[name])...)
	}
	return found
}

// IsOpen reports whether the schema admits keys that it does not name.
func (p *Properties) IsOpen() bool { return p.AllowsAdditional || len(p.patterns) > 0 }

// DeclaresKey reports whether name is a named property or matches a pattern property.
func (p *Properties) DeclaresKey(name string, elapsed *time.Duration) bool {
	return p.Named.Find(name) != nil || slices.ContainsFunc(p.patterns, func(pattern jsonschema.Regexp) bool {
		if backtracking, ok := pattern.(backtrackingRegexp); ok {
			matched, _ := backtracking.matchText(name, elapsed)
			return matched
		}
		return pattern.MatchString(name)
	})
}

// FindUndeclaredKey returns the first key of path that the schema does not declare, and the keys that it declares at
// that depth. A key that is merely tolerated is undeclared: the tool would ignore it, so a constraint on it
// would restrict nothing.
func (s *Schema) FindUndeclaredKey(path keypath.Selector) (key string, declaredKeys []string) {
	var set []*jsonschema.Schema
	current := s.Properties
	for depth, step := range path {
		freeForm := !current.hasKeyword && (current.AllowsAdditional || depth > 0)
		if step != keypath.EveryItem && !freeForm && !current.DeclaresKey(step, new(time.Duration)) {
			return step, slices.Collect(current.Named.ListNames())
		}
		if depth == len(path)-1 {
			break
		}
		if depth == 0 {
			set = appendAlternatives(nil, s.getValidator())
		}
		next := listPropertySchemas(set, step)
		if step == keypath.EveryItem {
			for _, list := range set {
				next = append(next, listItemSchemas(list)...)
			}
		}
		set = nil
		for _, inner := range next {
			set = appendAlternatives(set, inner)
		}
		current = collectProperties(set)
	}
	return "", nil
}
