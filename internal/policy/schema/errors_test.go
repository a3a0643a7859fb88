package schema

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

func countErrors(err *jsonschema.ValidationError) int {
	count := 1
	for _, cause := range err.Causes {
		count += countErrors(cause)
	}
	return count
}

func TestValidationErrorsDoNotGrowWithTheValue(t *testing.T) {
	const elementCount, maxErrorCount = 10_000, 1000
	var shapes, members []string
	for i := range 6 {
		shapes = append(shapes, fmt.Sprintf(`{"required":["k%d"],"properties":{"next":{"$ref":"#/$defs/shape"}}}`, i))
	}
	for i := range elementCount {
		members = append(members, fmt.Sprintf(`"m%d":{}`, i))
	}
	const shape, draft7 = `{"$ref":"#/$defs/shape"}`, `"$schema":"http://json-schema.org/draft-07/schema#",`
	array := "[" + strings.Repeat("{},", elementCount-1) + "{}]"
	object := "{" + strings.Join(members, ",") + "}"
	nested := strings.Repeat(`{"next":`, 5) + "{}" + strings.Repeat("}", 5)
	for name, test := range map[string]struct{ keywords, value, expectedCause string }{
		"items":                {`"items":` + shape, array, "at '/0': missing property 'k0'"},
		"draft 7 items":        {draft7 + `"items":` + shape, array, "at '/0': missing property 'k0'"},
		"additionalItems":      {draft7 + `"items":[true],"additionalItems":` + shape, array, "at '/1': missing"},
		"additionalProperties": {`"additionalProperties":` + shape, object, "missing property 'k0'"},
		"patternProperties":    {`"patternProperties":{"^m":` + shape + "}", object, "missing property 'k0'"},
		"propertyNames":        {`"propertyNames":{"maxLength":1}`, object, "maxLength"},
		"recursive anyOf":      {`"$ref":"#/$defs/shape"`, nested, "missing property"},
		"contains under anyOf": {`"anyOf":[{"contains":` + shape + `},false]`, array, "missing property"},
	} {
		t.Run(name, func(t *testing.T) {
			text := fmt.Sprintf(`{%s,"$defs":{"shape":{"anyOf":[%s]}}}`, test.keywords, strings.Join(shapes, ","))
			compiled := testutil.Must(Compile([]byte(text), false))(t)
			value := testutil.Must(strictjson.Decode([]byte(test.value)))(t)
			invalid, ok := errors.AsType[*jsonschema.ValidationError](compiled.Validate(value, new(time.Duration)))
			if !ok {
				t.Fatal("expected Validate to return a ValidationError")
			}
			if count := countErrors(invalid); count > maxErrorCount {
				t.Errorf("validation kept %d errors, expected at most %d", count, maxErrorCount)
			}
			if cause := DescribeError(invalid); !strings.Contains(cause, test.expectedCause) {
				t.Errorf("the cause is %q, expected it to contain %q", cause, test.expectedCause)
			}
		})
	}
}

func TestLimitingErrorsPreservesValidationResult(t *testing.T) {
	g := generator{
		Rand: rand.New(rand.NewPCG(1, 2)),
		assertions: []string{
			`{"type":"string"}`, `{"type":"object"}`, `{"const":"a"}`, `{"required":["a"]}`, `{"$ref":"#"}`,
		},
		applicators: strings.Fields(`items additionalItems contains unevaluatedItems additionalProperties propertyNames
			unevaluatedProperties not if then else allOf anyOf oneOf prefixItems properties patternProperties`),
	}
	dialects := []string{
		"https://json-schema.org/draft/2020-12/schema", "https://json-schema.org/draft/2019-09/schema",
		"http://json-schema.org/draft-07/schema#",
	}
	verdictCounts := map[bool]int{}
	for i := range 900 {
		document := g.generateSchema(3)
		document["$schema"] = dialects[i%len(dialects)]
		raw := strictjson.Encode(document)
		_, original, err := newValidator(raw, false, new(patternEngine))
		if err != nil {
			t.Fatalf("%s: %v", raw, err)
		}
		limited := newLimitedValidator(raw, false, new(patternEngine))
		for range 20 {
			value := g.generateValue(2)
			expected := original.Validate(value) == nil
			verdictCounts[expected]++
			if valid := limited.Validate(value) == nil; valid != expected {
				t.Fatalf("%s against %s: valid is %t, expected %t", strictjson.Encode(value), raw, valid, expected)
			}
		}
	}
	if verdictCounts[true] < 1000 || verdictCounts[false] < 1000 {
		t.Errorf("the verdicts were %v, expected at least 1000 of each", verdictCounts)
	}
}
