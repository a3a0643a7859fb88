// Package schema compiles the JSON Schemas of tools and rules, and validates arguments in bounded time and memory.
package schema

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"toolremit.dev/toolremit/internal/policy/internal/compilecache"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The resource URLs of a schema, and of the two variants that buildTypedResources derives from one.
const (
	schemaLocation      = "https://toolremit.invalid/schema"
	partlyTypedLocation = schemaLocation + "-partly-typed"
	fullyTypedLocation  = schemaLocation + "-fully-typed"
)

var locationRemover = strings.NewReplacer(partlyTypedLocation, "", fullyTypedLocation, "", schemaLocation, "")

// ErrExternal marks a schema that may be valid, but needs an external document, which is never fetched.
var ErrExternal = errors.New("is not known here and is never fetched; use JSON Schema draft 4, 6, 7, " +
	"2019-09 or 2020-12, and put what $ref names under $defs")

// Schema is a compiled JSON Schema. It is immutable and shared.
type Schema struct {
	Shape      *keypath.Shape
	Properties Properties
	// Repairs is empty unless the source is invalid, and was compiled as Repair rewrites it.
	Repairs []string
	// fastPath is nil unless the schema uses only fastPathKeywords.
	fastPath *fastPathSchema
	// getValidator takes ten times the memory of the rest, so if fastPath is set, it is compiled on first use.
	getValidator func() *jsonschema.Schema
	// getLimitedValidator is rewritten by limitErrors. It is compiled for the first value that fails isSmallValue.
	getLimitedValidator func() *jsonschema.Schema
	// meteredValidators is nil unless a pattern backtracks or references can multiply the work. It then provides a
	// *meteredValidator for each concurrent call.
	meteredValidators *sync.Pool
}

// meteredValidator validates one call at a time. The library passes no state to a pattern or a format, so they find
// that of the current call in engine and steps.
type meteredValidator struct {
	schema *jsonschema.Schema
	engine patternEngine
	steps  stepMeter
}

// newMeteredValidator compiles a schema that has compiled before.
func newMeteredValidator(raw []byte, isRuleSchema bool) *meteredValidator {
	v := new(meteredValidator)
	_, compiler, resources, _ := newCompiler(raw, isRuleSchema, &v.engine)
	v.schema, _ = compiler.Compile(schemaLocation)
	roots := []*jsonschema.Schema{v.schema}
	for location, resource := range resources {
		roots = append(roots, compileDynamicAnchors(compiler, resource, location+"#")...)
	}
	metered, limited := map[*jsonschema.Schema]bool{}, map[*jsonschema.Schema]bool{}
	for _, root := range roots {
		v.steps.instrumentSchema(root, metered)
	}
	for _, root := range roots {
		limitErrors(root, limited)
	}
	return v
}

var toolSchemaCache, ruleSchemaCache compilecache.Cache[*Schema]

// Compile reads a schema in its declared dialect, or else 2020-12. The author of a rule means
// every keyword as a check, so there a format is asserted, a type is implied and an unknown keyword is an error.
// An invalid schema of a tool is repaired if possible.
func Compile(raw []byte, isRuleSchema bool) (*Schema, error) {
	schemas := &toolSchemaCache
	if isRuleSchema {
		schemas = &ruleSchemaCache
	}
	return schemas.GetOrCompile(raw, func() (*Schema, error) {
		var engine patternEngine
		document, compiled, err := newValidator(raw, isRuleSchema, &engine)
		var repairs []string
		if err != nil && !isRuleSchema {
			if raw, repairs = Repair(raw); len(repairs) > 0 {
				document, compiled, err = newValidator(raw, isRuleSchema, &engine)
			}
		}
		if err == nil && isRuleSchema {
			err = checkKeywords(document)
		}
		if err != nil {
			return nil, err
		}
		s := &Schema{
			Shape:        buildShape(compiled, map[*jsonschema.Schema]*keypath.Shape{}),
			Properties:   collectProperties(appendAlternatives(nil, compiled)),
			Repairs:      repairs,
			fastPath:     newFastPathSchema(document, compiled),
			getValidator: func() *jsonschema.Schema { return compiled },
		}
		raw := bytes.Clone(raw) // The cache outlives the object, whose buffer a decoder may use again.
		s.getLimitedValidator = sync.OnceValue(func() *jsonschema.Schema {
			return newLimitedValidator(raw, isRuleSchema, new(patternEngine))
		})
		if s.fastPath != nil {
			s.getValidator = sync.OnceValue(func() *jsonschema.Schema {
				_, recompiled, _ := newValidator(raw, isRuleSchema, new(patternEngine))
				return recompiled
			})
		}
		if engine.hasBacktracking.Load() ||
			countExpandedSubschemas(compiled, map[*jsonschema.Schema]int{}) > maxUnmeteredSubschemas {
			s.meteredValidators = &sync.Pool{New: func() any { return newMeteredValidator(raw, isRuleSchema) }}
		}
		return s, nil
	})
}

func newValidator(
	raw []byte, isRuleSchema bool, engine *patternEngine,
) (document any, compiled *jsonschema.Schema, err error) {
	document, compiler, _, err := newCompiler(raw, isRuleSchema, engine)
	if err != nil {
		return nil, nil, err
	}
	if compiled, err = compiler.Compile(schemaLocation); err != nil {
		return nil, nil, convertSchemaError(err)
	}
	return document, compiled, nil
}

// newCompiler returns a compiler that has the resources of raw, which are keyed by location.
func newCompiler(
	raw []byte, isRuleSchema bool, engine *patternEngine,
) (document any, compiler *jsonschema.Compiler, resources map[string]any, err error) {
	if document, err = strictjson.Decode(raw); err != nil {
		return nil, nil, nil, fmt.Errorf("not JSON: %w", err)
	}
	compiler = jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	compiler.UseRegexpEngine(engine.compilePattern)
	resources = map[string]any{schemaLocation: document}
	if isRuleSchema {
		compiler.AssertFormat()
		document, resources = buildTypedResources(raw)
	}
	for location, resource := range resources {
		if err := compiler.AddResource(location, resource); err != nil {
			return nil, nil, nil, convertSchemaError(err)
		}
	}
	return document, compiler, resources, nil
}

func convertSchemaError(err error) error {
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("%q %w", strings.TrimPrefix(load.URL, "https://toolremit.invalid/"), ErrExternal)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = invalid.Err
	}
	return fmt.Errorf("not a valid JSON Schema: %s", locationRemover.Replace(DescribeError(err)))
}

// Validate checks value, and adds the time that backtracking patterns take to elapsed.
func (s *Schema) Validate(value any, elapsed *time.Duration) (err error) {
	if s.fastPath.accepts(value) {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if s.meteredValidators == nil && isSmallValue(value) {
		return s.getValidator().Validate(value)
	}
	if s.meteredValidators == nil {
		return s.getLimitedValidator().Validate(value)
	}
	v := s.meteredValidators.Get().(*meteredValidator)
	defer s.meteredValidators.Put(v)
	v.engine.elapsed = elapsed
	v.steps.resetStepLimit(value)
	return v.schema.Validate(value)
}

// DescribeError formats an error as one short line. The validator's own text is a tree.
func DescribeError(err error) string {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err.Error()
	}
	const maxListedCauses = 3
	var lines []string
	pending := []*jsonschema.ValidationError{invalid}
	for ; len(pending) > 0 && len(lines) < maxErrorLeaves; pending = pending[1:] {
		pending = append(pending, pending[0].Causes...)
		if len(pending[0].Causes) == 0 {
			lines = append(lines, textutil.Truncate(strings.TrimPrefix(pending[0].Error(), "at '': "), 300))
		}
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	return strings.Join(lines[:min(len(lines), maxListedCauses)], "; ")
}
