package schema

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"toolremit.dev/toolremit/internal/policy/internal/nametable"
)

// fastPathKeywords are those that a fastPathSchema checks, and those that check nothing.
const fastPathKeywords = " type properties required items enum minimum maximum minLength maxLength pattern" +
	" minItems maxItems additionalProperties $schema title description default examples "

// fastPathSchema accepts a typical valid value without allocating. The validator, with its exact arithmetic and
// its error trees, would take most of a decision's time. A fastPathSchema never rejects: a value that it does
// not accept goes to the validator.
type fastPathSchema struct {
	types            typeSet
	enum             *jsonschema.Enum
	minimum, maximum int64
	// length bounds a string's characters, and itemCount an array's items.
	length, itemCount intRange
	pattern           *regexp.Regexp
	required          []string
	// properties has nil for one that only the validator can check.
	properties       nametable.Table[*fastPathSchema]
	deniesAdditional bool
	items            *fastPathSchema
	hasItems         bool
}

type typeSet uint8

const (
	typeString typeSet = 1 << iota
	typeBoolean
	typeInteger
	typeArray
	typeObject
	typeNull
)

// typesByName leaves numbers with a fraction to the validator.
var typesByName = map[string]typeSet{
	"string": typeString, "boolean": typeBoolean, "integer": typeInteger, "number": typeInteger, "array": typeArray,
	"object": typeObject, "null": typeNull,
}

// intRange is an inclusive range. A nil bound is open.
type intRange struct{ minimum, maximum *int }

func (s intRange) contains(n int) bool {
	return (s.minimum == nil || n >= *s.minimum) && (s.maximum == nil || n <= *s.maximum)
}

// newFastPathSchema returns nil unless it knows every keyword of the document.
func newFastPathSchema(document any, s *jsonschema.Schema) *fastPathSchema {
	object, ok := document.(map[string]any)
	for keyword := range object {
		ok = ok && !strings.Contains(keyword, " ") && strings.Contains(fastPathKeywords, " "+keyword+" ")
	}
	if !ok || s == nil {
		return nil
	}
	minimum, isMinimumInteger := convertIntegerBound(s.Minimum, math.MinInt64)
	maximum, isMaximumInteger := convertIntegerBound(s.Maximum, math.MaxInt64)
	if !isMinimumInteger || !isMaximumInteger {
		return nil
	}
	q := &fastPathSchema{
		enum:             s.Enum,
		minimum:          minimum,
		maximum:          maximum,
		required:         s.Required,
		deniesAdditional: object["additionalProperties"] != nil && object["additionalProperties"] != true,
	}
	q.length = intRange{minimum: s.MinLength, maximum: s.MaxLength}
	q.itemCount = intRange{minimum: s.MinItems, maximum: s.MaxItems}
	q.pattern, ok = s.Pattern.(*regexp.Regexp)
	if s.Pattern != nil && !ok {
		return nil
	}
	q.types = math.MaxUint8
	if s.Types != nil {
		q.types = 0
		for _, name := range s.Types.ToStrings() {
			q.types |= typesByName[name]
		}
	}
	if declared, ok := object["properties"].(map[string]any); ok {
		for name, property := range declared {
			*q.properties.Add(name) = newFastPathSchema(property, s.Properties[name])
		}
	}
	if items := listItemSchemas(s); len(items) > 0 {
		q.items = newFastPathSchema(object["items"], items[0])
	}
	q.hasItems = object["items"] != nil
	if reflect.DeepEqual(q, &fastPathSchema{types: q.types, minimum: math.MinInt64, maximum: math.MaxInt64}) {
		shared, _ := typeOnlySchemas.LoadOrStore(q.types, q)
		return shared.(*fastPathSchema)
	}
	return q
}

// typeOnlySchemas maps a typeSet to the shared fastPathSchema that checks only the type, as most properties do.
var typeOnlySchemas sync.Map

func convertIntegerBound(bound *big.Rat, fallback int64) (int64, bool) {
	if bound == nil {
		return fallback, true
	}
	return bound.Num().Int64(), bound.IsInt() && bound.Num().IsInt64()
}

func (q *fastPathSchema) allowsType(jsonType typeSet) bool { return q.types&jsonType != 0 }

func (q *fastPathSchema) accepts(value any) bool {
	if q == nil {
		return false
	}
	if text, isText := value.(string); isText || q.enum != nil {
		return isText && q.allowsType(typeString) &&
			(q.enum == nil || slices.Contains(q.enum.Values, value)) &&
			(q.length == intRange{} || q.length.contains(utf8.RuneCountInString(text))) &&
			(q.pattern == nil || q.pattern.MatchString(text))
	}
	switch value := value.(type) {
	case bool:
		return q.allowsType(typeBoolean)
	case json.Number:
		integer, err := value.Int64()
		return err == nil && q.allowsType(typeInteger) && q.minimum <= integer && integer <= q.maximum
	case []any:
		return q.allowsType(typeArray) && q.itemCount.contains(len(value)) &&
			(!q.hasItems || !slices.ContainsFunc(value, func(item any) bool { return !q.items.accepts(item) }))
	case map[string]any:
		return q.allowsType(typeObject) && q.acceptsMembers(value)
	}
	return value == nil && q.allowsType(typeNull)
}

func (q *fastPathSchema) acceptsMembers(object map[string]any) bool {
	for name, member := range object {
		property := q.properties.Find(name)
		if property != nil && !(*property).accepts(member) || property == nil && q.deniesAdditional {
			return false
		}
	}
	return !slices.ContainsFunc(q.required, func(name string) bool {
		_, present := object[name]
		return !present
	})
}
