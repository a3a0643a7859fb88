package policy

import (
	"fmt"
	"maps"
	"slices"

	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// filledArgument is an argument that some of the caller's rules fill in.
type filledArgument struct {
	path keypath.Selector
	// bindCount counts the rules that bind the argument, and values are the distinct values that they bind.
	bindCount int
	values    []string
}

// schemaEdit removes an argument from a schema if hide is set, and otherwise only from its required list.
type schemaEdit struct {
	path keypath.Selector
	hide bool
}

// buildOffer builds the tool's definition for the model from entries. An argument is hidden only if every rule binds
// it to the same value, because otherwise the model must choose a value.
func (e *evaluation) buildOffer(t *toolAccess, entries []*ruleEntry) Offer {
	offer := Offer{Name: t.tool.Name, Description: t.tool.Description}
	arguments := map[string]*filledArgument{}
	named := map[string]any{}
	for _, entry := range entries {
		e.selectRole(entry.role)
		for _, name := range slices.Concat(entry.argumentNames, t.catalogArguments) {
			named[name] = map[string]any{}
		}
		for _, arg := range entry.arguments {
			if !arg.isFillable() {
				continue
			}
			if arguments[arg.key] == nil {
				arguments[arg.key] = &filledArgument{path: arg.path}
			}
			if f := arguments[arg.key]; arg.isBound() {
				f.bindCount++
				f.values = sliceset.Union(f.values, []string{e.describeExpression(arg.fillExpression)})
			}
		}
	}
	// An inactive rule that binds another value makes the call ambiguous too.
	for _, entry := range t.entries {
		if entry.isActive() || !e.selectRole(entry.role) {
			continue
		}
		for _, arg := range entry.arguments {
			if f := arguments[arg.key]; f != nil && f.bindCount > 0 && arg.isBound() && arg.isFillable() {
				f.values = sliceset.Union(f.values, []string{e.describeExpression(arg.fillExpression)})
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(arguments)) {
		switch f := arguments[key]; {
		case len(f.values) > 1:
		case len(f.path) > 1:
			offer.nestedEdits = append(offer.nestedEdits, schemaEdit{path: f.path, hide: f.bindCount == len(entries)})
		case f.bindCount == len(entries):
			offer.Hidden = append(offer.Hidden, key)
		default:
			offer.Optional = append(offer.Optional, key)
		}
	}
	var err error
	if t.tool.schema != nil {
		source := strictjson.Raw(t.tool.InputSchema.Raw)
		if len(t.tool.schema.Repairs) > 0 {
			source, _ = schema.Repair(source)
		}
		offer.Schema, err = offer.HideArguments(source)
	}
	if t.tool.schema == nil || err != nil {
		offer.Schema, _ = offer.HideArguments(strictjson.Encode(map[string]any{"type": "object", "properties": named}))
	}
	return offer
}

// describeExpression returns an expression's value if it is the same on every call, and otherwise its source.
func (e *evaluation) describeExpression(expr *expression) string {
	if value, err := expr.evaluateValue(e); err == nil {
		return string(strictjson.Encode(value))
	}
	return "${" + expr.source + "}"
}

// HideArguments removes the bound arguments from an input schema, and makes those that are filled in optional.
// The rest keeps its order and its bytes.
func (o Offer) HideArguments(schema strictjson.Raw) (strictjson.Raw, error) {
	edits := slices.Clone(o.nestedEdits)
	for _, name := range o.Hidden {
		edits = append(edits, schemaEdit{path: keypath.Selector{name}, hide: true})
	}
	for _, name := range o.Optional {
		edits = append(edits, schemaEdit{path: keypath.Selector{name}, hide: false})
	}
	for i := 0; i < len(edits) && !strictjson.IsAbsent(schema); i++ {
		var err error
		if schema, err = edits[i].applyToSchema(schema); err != nil {
			return nil, fmt.Errorf("the input schema of %q: %w", o.Name, err)
		}
	}
	return schema, nil
}

func (edit schemaEdit) applyToSchema(schema strictjson.Raw) (strictjson.Raw, error) {
	if kind := schema.Kind(); kind == 't' || kind == 'f' {
		return schema, nil
	}
	object, err := strictjson.ParseObject(schema)
	if err != nil {
		return nil, err
	}
	step := edit.path[0]
	inner := schemaEdit{path: edit.path[1:], hide: edit.hide}
	last := len(inner.path) == 0
	for i := 0; i < len(object) && err == nil; i++ {
		switch member := &object[i]; {
		case member.Name == "allOf" || member.Name == "anyOf" || member.Name == "oneOf":
			member.Value, err = edit.applyToEachSchema(member.Value)
		case member.Name == "items" && step == keypath.EveryItem && !last:
			member.Value, err = inner.applyToEachSchema(member.Value)
		case member.Name == "required" && last && member.Value.Kind() == '[':
			names, _ := strictjson.ParseArray(member.Value)
			member.Value = strictjson.EncodeArray(slices.DeleteFunc(names, func(raw strictjson.Raw) bool {
				name, _ := strictjson.Unquote(raw)
				return name == step
			}))
		case member.Name == "properties" && member.Value.Kind() == '{':
			properties, _ := strictjson.ParseObject(member.Value)
			if property := properties.Get(step); property != nil && !last {
				property, err = inner.applyToSchema(property)
				properties.Set(step, property)
			} else if edit.hide {
				properties.Delete(step)
			}
			member.Value = properties.Encode()
		}
	}
	// Draft 4 does not allow an empty list.
	if string(object.Get("required")) == "[]" {
		object.Delete("required")
	}
	return object.Encode(), err
}

// applyToEachSchema edits a schema, or each of a list of them.
func (edit schemaEdit) applyToEachSchema(schemas strictjson.Raw) (strictjson.Raw, error) {
	if schemas.Kind() != '[' {
		return edit.applyToSchema(schemas)
	}
	items, err := strictjson.ParseArray(schemas)
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = edit.applyToSchema(items[i])
	}
	return strictjson.EncodeArray(items), err
}
