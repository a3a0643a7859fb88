package strictjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

var ambiguousInputs = []string{
	``, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`, `{"a":[{"b":1,"b":1}]}`, "{\"a\":\"\xff\"}", `{"a":"\ud800"}`,
	`{"a":1}{"a":2}`, `{"a":1} x`, `{"a":1,}`, `{"a":01}`, `{"a":NaN}`, "\ufeff{}", `{"a":1`, `{/**/}`,
}

func TestAmbiguousInputIsRejected(t *testing.T) {
	for _, input := range ambiguousInputs {
		if _, err := ParseObject([]byte(input)); err == nil {
			t.Errorf("ParseObject accepted %q, expected an error", input)
		}
		if _, err := Decode([]byte(input)); err == nil {
			t.Errorf("Decode accepted %q, expected an error", input)
		}
	}
}

func TestLimits(t *testing.T) {
	nestArrays := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	for input, ok := range map[string]bool{
		"[" + strings.Repeat("0,", MaxValues-2) + "0]": true, "[" + strings.Repeat("0,", MaxValues) + "0]": false,
		nestArrays(MaxDepth): true, nestArrays(MaxDepth + 1): false,
		"1e400": true, "1e401": false, "1e-99999999999999999999": false, strings.Repeat("9", 401): false,
	} {
		if _, err := Decode([]byte(input)); (err == nil) != ok {
			t.Errorf("Decode(%.20q): %v, expected accepted = %v", input, err, ok)
		}
	}
}

func TestEncodeSortsKeysAndKeepsNumbers(t *testing.T) {
	value, err := Decode([]byte(`{"z": 9007199254740993, "a": [1.0, "\u00e9", null, true]}`))
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "encoding", `{"a":[1.0,"é",null,true],"z":9007199254740993}`, string(Encode(value)))
}

func TestObjectEditsPreserveOtherMembers(t *testing.T) {
	object, err := ParseObject([]byte(` {"b": [1, 2], "a": "x\n", "c": 1} `))
	testutil.RequireNoError(t, err)
	object.Delete("c")
	object.Set("d", Quote(object.GetString("a")))
	testutil.AssertEqual(t, "encoding", `{"b":[1, 2],"a":"x\n","d":"x\n"}`, string(object.Encode()))
}

func TestCaseVariantsAreRejected(t *testing.T) {
	for _, name := range []string{"Tasks", "tas\u212as", "ta\u017fks"} {
		if (Object{{Name: name}}).RejectCaseVariants("tasks") == nil {
			t.Errorf("%q was accepted, expected an error for a case variant of tasks", name)
		}
	}
	if err := (Object{{Name: "tasks"}, {Name: "other"}}).RejectCaseVariants("tasks"); err != nil {
		t.Error(err)
	}
}

// FuzzDecode checks that Decode agrees with encoding/json, on the input and on each re-encoding of it.
func FuzzDecode(f *testing.F) {
	for _, seed := range append(ambiguousInputs, `{"a":[1.5e3,{"b":null}],"c":"\u2028\""}`, `[true,-0]`) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		object, objectErr := ParseObject(data)
		value, err := Decode(data)
		if err != nil {
			return
		}
		encodings := [][]byte{data, Encode(value)}
		switch value.(type) {
		case map[string]any:
			encodings = append(encodings, object.Encode())
			err = objectErr
		case []any:
			var items []Raw
			items, err = ParseArray(data)
			encodings = append(encodings, EncodeArray(items))
		}
		if err != nil {
			t.Fatalf("Decode succeeded, but ParseObject or ParseArray returned %v, expected no error", err)
		}
		for _, encoded := range encodings {
			decoder := json.NewDecoder(bytes.NewReader(encoded))
			decoder.UseNumber()
			var other any
			if err := decoder.Decode(&other); err != nil || !reflect.DeepEqual(value, other) {
				t.Fatalf("%q decodes to %#v (%v), expected %#v", encoded, other, err, value)
			}
		}
	})
}
