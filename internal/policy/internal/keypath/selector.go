// Package keypath selects values inside a call's arguments, and records which keys a check reads.
package keypath

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Selector is a path to values inside JSON. Each step is a key, or EveryItem.
type Selector []string

// EveryItem is the step that selects each item of a list.
const EveryItem = ""

// The errors of parsing and applying a selector.
var (
	ErrInvalidSelector = errors.New("write a name, or a selector such as options.path or files[*].path; " +
		"only [*] may stand in brackets")
	ErrWrongType = errors.New(
		"the value has the wrong type; send objects and arrays as JSON, not as text")
	errBindConflict = errors.New("the value is set for you and cannot be changed; leave it out")
)

// ParseSelector parses text such as options.path or files[*].path.
func ParseSelector(text string) (Selector, error) {
	var path Selector
	for part := range strings.SplitSeq(text, ".") {
		wildcardCount := 0
		for ; strings.HasSuffix(part, "[*]"); wildcardCount++ {
			part = strings.TrimSuffix(part, "[*]")
		}
		if part == "" && (wildcardCount == 0 || len(path) > 0) || strings.ContainsAny(part, "[]*") {
			return nil, ErrInvalidSelector
		}
		if part != "" {
			path = append(path, part)
		}
		path = append(path, make(Selector, wildcardCount)...)
	}
	return path, nil
}

// Visit calls check on each selected value, with nil for one that is absent or null. An empty list
// counts as absent, since many tools take it to mean "all".
func (s Selector) Visit(value any, check func(any) error) error {
	if len(s) == 0 || value == nil {
		return check(value)
	}
	if s[0] != EveryItem {
		object, ok := value.(map[string]any)
		if !ok {
			return ErrWrongType
		}
		return s[1:].Visit(object[s[0]], check)
	}
	items, ok := value.([]any)
	if !ok {
		return ErrWrongType
	}
	if len(items) == 0 {
		return check(nil)
	}
	for _, item := range items {
		if err := s[1:].Visit(item, check); err != nil {
			return err
		}
	}
	return nil
}

// SelectValues returns the values that Visit would check.
func (s Selector) SelectValues(root any) (found []any) {
	_ = s.Visit(root, func(value any) error {
		found = append(found, value)
		return nil
	})
	return found
}

// IsAbsent reports whether every selected value in root is absent or null.
func (s Selector) IsAbsent(root any) bool {
	return !slices.ContainsFunc(s.SelectValues(root), func(value any) bool { return value != nil })
}

// Filler sets value at each location that a selector matches and that has no value.
type Filler struct {
	Value any
	// IsBind is set if a different existing value is a conflict.
	IsBind   bool
	Conflict error
}

// FillValue returns value with the absent values at path set. It copies what it changes, and creates missing objects.
func (f *Filler) FillValue(value any, present bool, path Selector) (filled any, changed bool) {
	if len(path) == 0 {
		if !present || value == nil && !f.IsBind {
			return f.Value, true
		}
		if f.IsBind && !strictjson.EqualValues(value, f.Value) {
			f.Conflict = errBindConflict
			return value, false
		}
		// A server may round 9007199254740993.0, so an equal number is forwarded in the bound value's notation.
		if _, isText := value.(string); f.IsBind && !isText {
			return f.Value, true
		}
		return value, false
	}
	object, isObject := value.(map[string]any)
	items, isList := value.([]any)
	switch {
	case path[0] == EveryItem && isList:
		for i, item := range items {
			if item, itemChanged := f.FillValue(item, true, path[1:]); itemChanged {
				if !changed {
					items = slices.Clone(items)
					changed = true
				}
				items[i] = item
			}
		}
		return items, changed
	case path[0] != EveryItem && (isObject || value == nil):
		member, found := object[path[0]]
		member, changed = f.FillValue(member, found, path[1:])
		if changed {
			copied := make(map[string]any, len(object)+1)
			maps.Copy(copied, object)
			copied[path[0]] = member
			return copied, true
		}
	case value != nil && f.IsBind:
		f.Conflict = ErrWrongType
	}
	return value, false
}

// BuildShape returns the keys that the selector reads, with leaf as the shapes of what it selects.
func (s Selector) BuildShape(leaf ...*Shape) *Shape {
	for _, step := range slices.Backward(s) {
		outer := &Shape{}
		if step == EveryItem {
			outer.Members = leaf
		} else {
			outer.AddKey(step, leaf...)
		}
		leaf = []*Shape{outer}
	}
	return leaf[0]
}
