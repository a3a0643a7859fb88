package schema

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

func validateText(t *testing.T, schemaText, valueText string, isRuleSchema bool) string {
	compiled := testutil.Must(Compile([]byte(schemaText), isRuleSchema))(t)
	err := compiled.Validate(testutil.Must(strictjson.Decode([]byte(valueText)))(t), new(time.Duration))
	if err == nil {
		return ""
	}
	return DescribeError(err)
}

func TestExponentialValidationIsDenied(t *testing.T) {
	// Many steps of a long string exhaust the limit sooner than as many of a short one, which keeps the test fast.
	leaf := `"` + strings.Repeat("x", 8<<10) + `"`
	nested := strings.Repeat(`{"next":`, 40) + leaf + strings.Repeat("}", 40)
	formatAlternatives := func(keyword, reference string) string {
		return fmt.Sprintf(`"minLength":10000,"%s":[{"properties":{"next":%s}},{"properties":{"next":%[2]s}}]`,
			keyword, reference)
	}
	var chain strings.Builder
	for i := range 40 {
		fmt.Fprintf(&chain, `"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]},`, i, i+1)
	}
	const root, draft7 = `{"$ref":"#"}`, `"$schema":"http://json-schema.org/draft-07/schema#",`
	for name, c := range map[string]struct{ schema, value string }{
		"anyOf":   {"{" + formatAlternatives("anyOf", root) + "}", nested},
		"draft 7": {"{" + draft7 + formatAlternatives("oneOf", root) + "}", nested},
		"under not": {
			`{"not":{"$ref":"#/$defs/a"},"$defs":{"a":{` + formatAlternatives("anyOf", `{"$ref":"#/$defs/a"}`) + "}}}",
			nested,
		},
		"no recursion": {`{"$ref":"#/$defs/d0","$defs":{` + chain.String() + `"d40":{}}}`, leaf},
		"dynamic anchor": {
			`{"$ref":"inner","$defs":{"inner":{"$id":"inner","$dynamicRef":"#node",` +
				`"$defs":{"base":{"$dynamicAnchor":"node"}}},` +
				`"a/b c":{"$dynamicAnchor":"node",` + formatAlternatives("anyOf", `{"$dynamicRef":"#node"}`) + "}}}",
			nested,
		},
	} {
		testutil.AssertEqual(t, name, errTooManySteps.Error(), validateText(t, c.schema, c.value, false))
	}
	testutil.AssertEqual(t, "rule schema", errTooManySteps.Error(), validateText(t,
		`{"anyOf":[{"items":`+root+`,"type":"array"},{"items":`+root+`,"type":"array"},{"const":1}]}`,
		strings.Repeat("[", 40)+leaf+strings.Repeat("]", 40), true))
}

func TestOrdinaryRecursiveValueIsValidated(t *testing.T) {
	const filter = `{"anyOf":[
		{"required":["op"],"properties":{"op":{"const":"and"},"args":{"items":{"$ref":"#"}}}},
		{"required":["op"],"properties":{"op":{"const":"or"},"args":{"items":{"$ref":"#"}}}},
		{"required":["field"],"properties":{"field":{"type":"string"}}}]}`
	formatFilter := func(leaves string) string {
		return strings.Repeat(`{"op":"or","args":[`, 4) + leaves + strings.Repeat("]}", 4)
	}
	leaves := strings.Repeat(`{"field":"a"},`, 199) + `{"field":"a"}`
	for range 2 { // The second validation must not inherit the steps of the first.
		testutil.AssertEqual(t, "valid filter", "", validateText(t, filter, formatFilter(leaves), false))
	}
	const dates = `{"type":["array","string"],"format":"date","items":{"$ref":"#"}}`
	testutil.AssertEqual(t, "valid date", "", validateText(t, dates, `[["2027-01-08"]]`, true))
	if cause := validateText(t, dates, `[["soon"]]`, true); !strings.Contains(cause, "is not valid date") {
		t.Errorf("got %q, expected the format to be asserted", cause)
	}
}
