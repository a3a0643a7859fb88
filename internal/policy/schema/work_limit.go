package schema

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// References let the validator apply one subschema to one value many times: a recursive anyOf with two
// alternatives doubles the work for each level of the value. Such a schema is validated with a limit on its
// steps, which unlike a timeout gives the same result on every machine and in a replay.
const (
	// maxUnmeteredSubschemas bounds the size, with references expanded, of a schema that needs no limit.
	maxUnmeteredSubschemas = 4096
	// A validation may take baseSteps, plus stepsPerValue for each step that reading its value once takes.
	baseSteps, stepsPerValue, maxSteps = 500_000, 100, 10_000_000
	// stringBytesPerStep is how much of a string a pattern reads in about the time of a subschema's other checks.
	stringBytesPerStep = 64
)

var errTooManySteps = errors.New("the value takes too many steps to compare with its schema; nest it less deeply")

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// countExpandedSubschemas returns the size of s with references expanded, or more than maxUnmeteredSubschemas if it is
// larger or recursive. counts has the results so far.
func countExpandedSubschemas(s *jsonschema.Schema, counts map[*jsonschema.Schema]int) int {
	const unbounded = maxUnmeteredSubschemas + 1
	if count, isKnown := counts[s]; isKnown || s == nil || isMetaschema(s) {
		return count
	}
	counts[s] = unbounded // A reference to s from within s finds this.
	if s.DynamicRef != nil || s.RecursiveRef != nil {
		return unbounded
	}
	count := 1
	for _, child := range listSubschemas(s) {
		count = min(count+countExpandedSubschemas(child, counts), unbounded)
	}
	counts[s] = count
	return count
}

// compileDynamicAnchors returns the subschemas of document, which is at location, that have a $dynamicAnchor.
// A $dynamicRef can lead to them although no other subschema does.
func compileDynamicAnchors(compiler *jsonschema.Compiler, document any, location string) (found []*jsonschema.Schema) {
	switch document := document.(type) {
	case []any:
		for i, item := range document {
			found = append(found, compileDynamicAnchors(compiler, item, location+"/"+strconv.Itoa(i))...)
		}
	case map[string]any:
		if _, hasAnchor := document["$dynamicAnchor"].(string); hasAnchor {
			// An object that does not compile is data, such as a default.
			if compiled, err := compiler.Compile(location); err == nil {
				found = append(found, compiled)
			}
		}
		for name, member := range document {
			memberLocation := location + "/" + url.PathEscape(pointerEscaper.Replace(name))
			found = append(found, compileDynamicAnchors(compiler, member, memberLocation)...)
		}
	}
	return found
}

// stepMeter counts the steps of one validation at a time.
type stepMeter struct{ remainingSteps int }

func (m *stepMeter) resetStepLimit(value any) {
	m.remainingSteps = min(baseSteps+stepsPerValue*countSteps(value, true), maxSteps)
}

// instrumentSchema makes s and its subschemas charge m. It uses the format keyword, which is the only hook that the
// library calls before it descends.
func (m *stepMeter) instrumentSchema(s *jsonschema.Schema, visited map[*jsonschema.Schema]bool) {
	if s == nil || visited[s] || isMetaschema(s) {
		return
	}
	visited[s] = true
	for _, child := range listSubschemas(s) {
		m.instrumentSchema(child, visited)
	}
	format := jsonschema.Format{Validate: func(any) error { return nil }}
	if s.Format != nil {
		format = *s.Format
	}
	alternativeCount := len(s.AllOf) + len(s.AnyOf) + len(s.OneOf)
	readsWholeValue := s.UniqueItems || s.Ref != nil && isMetaschema(s.Ref)
	s.Format = &jsonschema.Format{Name: format.Name, Validate: func(value any) error {
		m.remainingSteps -= alternativeCount + countSteps(value, readsWholeValue)
		if m.remainingSteps < 0 {
			panic(errTooManySteps) // An error would satisfy a "not" schema.
		}
		return format.Validate(value)
	}}
}

// countSteps returns the cost of reading the top level of value, or all of it if isDeep.
func countSteps(value any, isDeep bool) int {
	steps := 1
	switch value := value.(type) {
	case string:
		steps += len(value) / stringBytesPerStep
	case []any:
		steps += len(value)
		for i := 0; isDeep && i < len(value); i++ {
			steps += countSteps(value[i], true)
		}
	case map[string]any:
		for name, member := range value {
			steps += 1 + len(name)/stringBytesPerStep
			if isDeep {
				steps += countSteps(member, true)
			}
		}
	}
	return steps
}
