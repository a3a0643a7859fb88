package schema

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

func TestFastPathSchemaAcceptsOnlyWhatTheValidatorDoes(t *testing.T) {
	g := generator{Rand: rand.New(rand.NewPCG(1, 2)), applicators: []string{"items", "properties"}}
	g.assertions = []string{
		`{"type":"string"}`, `{"type":"integer"}`, `{"type":["number","null"]}`, `{"type":"object"}`,
		`{"type":"array"}`, `{"type":"boolean"}`,
		`{"enum":["a",1,[]]}`, `{"minimum":1}`, `{"maximum":1}`, `{"minimum":1.5}`, `{"required":["a"]}`,
		`{"additionalProperties":false}`,
		`{"additionalProperties":{"type":"string"}}`, `{"items":false}`, `{"items":[{"type":"string"}]}`,
		`{"minLength":2}`, `{"properties":{"a":false}}`,
		`{"maxLength":1}`, `{"pattern":"^a"}`, `{"pattern":"^(?!a)"}`, `{"minItems":1}`, `{"maxItems":1}`,
		`{"$schema":"http://json-schema.org/draft-07/schema#"}`,
	}
	accepted := 0
	for range 300 {
		raw, _ := json.Marshal(g.generateSchema(g.IntN(3)))
		s, err := Compile(raw, false)
		for i := 0; err == nil && i < 20; i++ {
			if value := g.generateValue(2); s.fastPath.accepts(value) {
				accepted++
				if err := s.getValidator().Validate(value); err != nil {
					t.Fatalf("fast path of %s accepts %s, expected the error %v", raw, strictjson.Encode(value), err)
				}
			}
		}
	}
	if accepted < 1000 {
		t.Errorf("expected the fast path to accept at least 1000 values, got %d", accepted)
	}
}
