package schema

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

const draft4 = `"$schema":"http://json-schema.org/draft-04/schema#"`

func TestRepairRewritesInvalidKeywords(t *testing.T) {
	for _, c := range [][2]string{
		{`{"type":"object","required":null,"properties":[ ]}`, `{"type":"object","properties":{}}`},
		{`{"description":null,"enum":null,"items":null,"title":7,"default":null}`, `{"default":null}`},
		{`{"minimum":0,"exclusiveMinimum":true}`, `{"exclusiveMinimum":0}`},
		{`{"maximum":"9.5","exclusiveMaximum":false}`, `{"maximum":9.5}`},
		{`{"exclusiveMinimum":true}`, `{}`},
		{`{` + draft4 + `,"exclusiveMinimum":3,"required":[]}`, `{` + draft4 + `,"exclusiveMinimum":true,"minimum":3}`},
		{`{"required":{},"additionalProperties":[],"anyOf":[]}`, `{"additionalProperties":{}}`},
		{`{"required":"a","additionalProperties":"false"}`, `{"required":["a"],"additionalProperties":false}`},
		{`{"required":["a","a"],"uniqueItems":"true"}`, `{"required":["a"],"uniqueItems":true}`},
		{
			`{"required":["b"],"properties":{"a":{"required":true},"b":"str","c":{"required":false},"d":null}}`,
			`{"required":["b","a"],"properties":{"a":{},"b":{"type":"string"},"c":{},"d":{}}}`,
		},
		{`{"anyOf":[{"type":"OBJECT"},{"type":["int",null]},{"type":"any"}]}`,
			`{"anyOf":[{"type":"object"},{"type":["integer","null"]},{}]}`},
		{`{"items":[{"type":"float"}],"additionalItems":false}`, `{"prefixItems":[{"type":"number"}],"items":false}`},
		{`{"$defs":{"a":{"$id":"#/$defs/a","examples":"x","items":[]}}}`, `{"$defs":{"a":{"items":{}}}}`},
	} {
		repaired, repairs := Repair(strictjson.Raw(c[0]))
		testutil.AssertEqual(t, "repair of "+c[0], c[1], string(repaired))
		compiled := testutil.Must(Compile([]byte(c[0]), false))(t)
		testutil.AssertEqual(t, "repairs of the compiled "+c[0], repairs, compiled.Repairs)
		if _, err := Compile([]byte(c[0]), true); err == nil {
			t.Errorf("expected an error for the rule schema %s", c[0])
		}
	}
}

func TestRepairKeepsValidAndAmbiguousSchemas(t *testing.T) {
	for source, isValid := range map[string]bool{
		`{ "properties": {"required": {"const": null}, "type": true}, "required": [], "enum": [] }`: true,
		`{"default":{"required":null},"examples":[{"type":"int"}],"x-a":{"properties":[]}}`:         true,
		`{` + draft4 + `,"minimum":0,"exclusiveMinimum":true,"items":[{}]}`:                         true,
		`{"maximum":"ten"}`:    false,
		`{"type":"customer"}`:  false,
		`{"properties":["a"]}`: false,
	} {
		repaired, repairs := Repair(strictjson.Raw(source))
		testutil.AssertEqual(t, "schema", source, string(repaired))
		testutil.AssertEqual(t, "repairs of "+source, nil, repairs)
		_, err := Compile([]byte(source), false)
		testutil.AssertEqual(t, "validity of "+source, isValid, err == nil)
	}
}

func TestRepairedSchemaIsEnforced(t *testing.T) {
	compiled := testutil.Must(Compile([]byte(
		`{"required":null,"properties":{"n":{"required":true,"minimum":0,"exclusiveMinimum":true}}}`), false))(t)
	testutil.AssertEqual(t, "repairs", []string{
		"required: null is ignored",
		"properties.n.required: true is ignored",
		"properties.n.exclusiveMinimum: true is read as 0",
		`required: [] is read as ["n"]`,
	}, compiled.Repairs)
	for arguments, expected := range map[string]bool{`{"n":1}`: true, `{"n":0}`: false, `{}`: false} {
		err := compiled.Validate(testutil.Must(strictjson.Decode([]byte(arguments)))(t), new(time.Duration))
		testutil.AssertEqual(t, "validity of "+arguments, expected, err == nil)
	}
}
