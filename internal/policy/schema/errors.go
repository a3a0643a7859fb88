package schema

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

const (
	// maxInvalidElements is how many invalid items or members end the validation of an array or object.
	maxInvalidElements = 8
	// maxErrorLeaves is how many errors of a subschema are kept. DescribeError reads no more.
	maxErrorLeaves = 64
)

// newLimitedValidator compiles a schema that has compiled before, and applies limitErrors.
func newLimitedValidator(raw []byte, isRuleSchema bool, engine *patternEngine) *jsonschema.Schema {
	_, compiled, _ := newValidator(raw, isRuleSchema, engine)
	limitErrors(compiled, map[*jsonschema.Schema]bool{})
	return compiled
}

// limitErrors rewrites a compiled schema so that the memory of its errors does not grow with the value.
// The library reports every error of every item under every alternative, which is hundreds of times
// the size of the value. The rewritten schema accepts the same values, but can be used only to validate.
func limitErrors(s *jsonschema.Schema, visited map[*jsonschema.Schema]bool) {
	if s == nil || visited[s] || isMetaschema(s) {
		return
	}
	visited[s] = true
	for _, child := range listSubschemas(s) {
		limitErrors(child, visited)
	}
	for _, alternatives := range [][]*jsonschema.Schema{s.AllOf, s.AnyOf, s.OneOf} {
		for i, alternative := range alternatives {
			alternatives[i] = wrapWithErrorLimit(alternative, maxErrorLeaves)
		}
	}
	// The library must validate every element of these, so each element keeps one error.
	s.Contains = wrapWithErrorLimit(s.Contains, 1)
	s.UnevaluatedItems = wrapWithErrorLimit(s.UnevaluatedItems, 1)
	s.UnevaluatedProperties = wrapWithErrorLimit(s.UnevaluatedProperties, 1)
	moveItemsToExtension(s)
	moveMembersToExtension(s)
}

// isMetaschema reports whether s is shared by all compilers, and so must not change.
func isMetaschema(s *jsonschema.Schema) bool {
	return !strings.HasPrefix(s.Location, schemaLocation)
}

func listSubschemas(s *jsonschema.Schema) []*jsonschema.Schema {
	children := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, []*jsonschema.Schema{
		s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else, s.PropertyNames, s.UnevaluatedProperties,
		s.Contains, s.Items2020, s.UnevaluatedItems,
	})
	if s.DynamicRef != nil {
		children = append(children, s.DynamicRef.Ref)
	}
	children = append(children, collectSchemas(s.Items, s.AdditionalItems, s.AdditionalProperties)...)
	for _, dependency := range s.Dependencies {
		children = append(children, collectSchemas(dependency)...)
	}
	children = slices.AppendSeq(children, maps.Values(s.Properties))
	children = slices.AppendSeq(children, maps.Values(s.DependentSchemas))
	return slices.AppendSeq(children, maps.Values(s.PatternProperties))
}

// wrapWithErrorLimit returns a schema that validates as inner does, and reports at most leafCount errors.
func wrapWithErrorLimit(inner *jsonschema.Schema, leafCount int) *jsonschema.Schema {
	if inner == nil {
		return nil
	}
	// The copy keeps the unexported fields, which dynamic references and the unevaluated keywords read.
	wrapper := *inner
	for field, value := range reflect.ValueOf(&wrapper).Elem().Fields() {
		if field.IsExported() {
			value.SetZero()
		}
	}
	wrapper.DraftVersion = inner.DraftVersion
	wrapper.Location = inner.Location
	wrapper.Extensions = []jsonschema.SchemaExt{errorLimit{schema: inner, leafCount: leafCount}}
	return &wrapper
}

type errorLimit struct {
	schema    *jsonschema.Schema
	leafCount int
}

func (l errorLimit) Validate(ctx *jsonschema.ValidatorContext, value any) {
	ctx.AddErr(truncateErrors(ctx.Validate(l.schema, value, nil), l.leafCount))
}

// truncateErrors returns err with only its leafCount shallowest leaves.
func truncateErrors(err error, leafCount int) error {
	root, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok || len(root.Causes) == 0 {
		return err
	}
	var leaves []*jsonschema.ValidationError
	for pending := root.Causes; len(pending) > 0; pending = pending[1:] {
		if len(leaves) == leafCount {
			root.Causes = leaves
			break
		}
		causes := pending[0].Causes
		if len(causes) == 0 {
			leaves = append(leaves, pending[0])
		}
		// Each cause has a leaf, so one more than leafCount shows that there are too many.
		pending = append(pending, causes[:min(len(causes), leafCount+1)]...)
	}
	return root
}

// itemsExtension validates the items from firstIndex on, and stops after maxInvalidElements errors.
type itemsExtension struct {
	schema     *jsonschema.Schema
	firstIndex int
}

func moveItemsToExtension(s *jsonschema.Schema) {
	items, hasItems := s.Items.(*jsonschema.Schema)
	prefix, _ := s.Items.([]*jsonschema.Schema)
	additional, hasAdditional := s.AdditionalItems.(*jsonschema.Schema)
	switch {
	case s.Items2020 != nil:
		s.Extensions = append(s.Extensions, itemsExtension{schema: s.Items2020, firstIndex: len(s.PrefixItems)})
		s.Items2020 = nil
	case hasItems:
		s.Extensions = append(s.Extensions, itemsExtension{schema: items, firstIndex: 0})
		s.Items = nil
		s.AdditionalItems = nil
	case hasAdditional:
		s.Extensions = append(s.Extensions, itemsExtension{schema: additional, firstIndex: len(prefix)})
		s.AdditionalItems = nil
	}
}

func (e itemsExtension) Validate(ctx *jsonschema.ValidatorContext, value any) {
	items, _ := value.([]any)
	for i, errorCount := e.firstIndex, 0; i < len(items) && errorCount < maxInvalidElements; i++ {
		errorCount += validateElement(ctx, e.schema, items[i], strconv.Itoa(i))
	}
}

// validateElement returns the number of errors that it added, 0 or 1.
func validateElement(ctx *jsonschema.ValidatorContext, s *jsonschema.Schema, element any, key string) int {
	err := ctx.Validate(s, element, []string{key})
	if err == nil {
		return 0
	}
	ctx.AddErr(truncateErrors(err, maxErrorLeaves))
	return 1
}

// membersExtension validates the keywords that apply to any number of an object's members, and stops
// after maxInvalidElements errors.
type membersExtension struct {
	declared map[string]*jsonschema.Schema
	patterns map[jsonschema.Regexp]*jsonschema.Schema
	// additional is nil, a bool or a schema.
	additional any
	names      *jsonschema.Schema
}

func moveMembersToExtension(s *jsonschema.Schema) {
	_, additionalIsSchema := s.AdditionalProperties.(*jsonschema.Schema)
	if !additionalIsSchema && len(s.PatternProperties) == 0 && s.PropertyNames == nil {
		return
	}
	extension := membersExtension{
		declared:   s.Properties,
		patterns:   s.PatternProperties,
		additional: s.AdditionalProperties,
		names:      s.PropertyNames,
	}
	s.Extensions = append(s.Extensions, extension)
	s.PatternProperties = nil
	s.AdditionalProperties = nil
	s.PropertyNames = nil
}

func (e membersExtension) Validate(ctx *jsonschema.ValidatorContext, value any) {
	members, _ := value.(map[string]any)
	errorCount := 0
	for name, member := range members {
		errorCount += e.validateMember(ctx, name, member)
		if errorCount >= maxInvalidElements {
			return
		}
	}
}

func (e membersExtension) validateMember(ctx *jsonschema.ValidatorContext, name string, member any) (errorCount int) {
	if e.names != nil {
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](e.names.Validate(name)); ok {
			ctx.AddErrors(invalid.Causes, &kind.PropertyNames{Property: name})
			errorCount++
		}
	}
	_, evaluated := e.declared[name]
	for pattern, s := range e.patterns {
		if pattern.MatchString(name) {
			evaluated = true
			errorCount += validateElement(ctx, s, member, name)
		}
	}
	if s, isSchema := e.additional.(*jsonschema.Schema); isSchema && !evaluated {
		errorCount += validateElement(ctx, s, member, name)
	} else if e.additional == false && !evaluated {
		ctx.AddError(&kind.AdditionalProperties{Properties: []string{name}})
		errorCount++
	}
	if evaluated || e.additional != nil {
		ctx.EvaluatedProp(name)
	}
	return errorCount
}

// isSmallValue reports whether value has so few parts that all of its errors can be kept.
func isSmallValue(value any) bool {
	const maxValueCount, maxDepth = 64, 3
	return countValues(value, maxValueCount, maxDepth) <= maxValueCount
}

// countValues returns more than limit if value has more than limit values, or is nested deeper than depth.
func countValues(value any, limit, depth int) int {
	if depth < 0 {
		return limit + 1
	}
	count := 1
	switch value := value.(type) {
	case []any:
		for i := 0; i < len(value) && count <= limit; i++ {
			count += countValues(value[i], limit, depth-1)
		}
	case map[string]any:
		for _, member := range value {
			count += countValues(member, limit, depth-1)
			if count > limit {
				break
			}
		}
	}
	return count
}
