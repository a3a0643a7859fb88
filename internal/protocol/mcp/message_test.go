package mcp

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const callPrefix = `{"jsonrpc":"2.0","id":1,"method":"tools/call",`

// parseCases maps each request body to a substring of its error, or to "" if it is accepted.
var parseCases = map[string]string{
	callPrefix + `"params" : {"name":"a","arguments":{"n":12345678901234567890}}}`: "",
	`{"jsonrpc":"2.0","method":"notifications/initialized","params":null}`:         "",
	`{"jsonrpc":"2.0","id":"srv-9","result":{}}`:                                   "",
	`{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"m"}}`:                 "",

	"\n[" + callPrefix + `"params":{"name":"a"}}]`:                                     "batches",
	callPrefix + `"params":{"name":"a","nAme":"b"}}`:                                   "only in case",
	callPrefix + `"params":{"name":"a","argumentſ":{}}}`:                               "only in case",
	callPrefix + `"Method":"ping"}`:                                                    "only in case",
	callPrefix + `"params":{"name":"a","n\u0061me":"b"}}`:                              "duplicate",
	callPrefix + `"params":{"arguments":{"a":[{"p":1,"p":2}]}}}`:                       "duplicate",
	callPrefix + "\"params\":{\"name\":\"a\xff\"}}":                                    "UTF-8",
	callPrefix + `"params":{"name":"a\ud800"}}`:                                        "surrogate",
	callPrefix + `"params":["a"]}`:                                                     "must be objects",
	callPrefix + `"result":{}}`:                                                        "both",
	callPrefix + `"params":{}}{}`:                                                      "after the JSON value",
	`{"jsonrpc":"2.0","id":null,"method":"tools/call"}`:                                `"id" must be`,
	`{"jsonrpc":"2.0","id":1,"method":["tools/call"]}`:                                 `"method" must be`,
	`{"jsonrpc":"2.0","id":1,"result":{},"params":{"name":"a"}}`:                       "exactly one",
	`{"jsonrpc":"2.0","method":"ping","id":` + strings.Repeat("1", maxIDBytes+1) + `}`: "at most 1024 bytes",

	`{"id":1,"method":"ping"}`:                                 `"jsonrpc" must be`,
	"\ufeff" + callPrefix + `"params":{}}`:                     "invalid character",
	callPrefix + `"params":{"a":` + strings.Repeat("[", 1<<20): "depth",
}

func TestParseRejectsAmbiguousMessages(t *testing.T) {
	for body, expected := range parseCases {
		_, err := Parse([]byte(body))
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%.100s: got %.200v, expected %q", body, err, expected)
		}
	}
}

func TestParseServerMessagesRepairsSurrogatesAndSplitsBatches(t *testing.T) {
	actual, err := ParseServerMessages(nil,
		[]byte(`[{"method":"a"},{"id":1,"error":null,"result":{"t":"x\ud83d","n":1.10}}]`))
	if err != nil || len(actual) != 2 || string(actual[1].Result) != "{\"t\":\"x\ufffd\",\"n\":1.10}" {
		t.Errorf("got %v, %v, expected 2 messages, the second with U+FFFD and the number 1.10", actual, err)
	}
	if _, err := ParseServerMessages(nil, []byte(`{"id":1,"result":{"tools":[],"tools":[{}]}}`)); err == nil {
		t.Error("ParseServerMessages accepted a duplicate key, expected an error")
	}
}

func TestSameID(t *testing.T) {
	for pair, expected := range map[[2]string]bool{
		{`1`, `"1"`}: true, {`1`, `1.0`}: true, {`10`, `"1e1"`}: true, {`"a"`, `"\u0061"`}: true,
		{`1`, `1.5`}: true, {`0`, `-0`}: true, {`9007199254740993`, `9007199254740992`}: true, {`1e19`, `-1e999`}: true,
		{`1`, `2`}: false, {`1`, `-1`}: false, {`9007199254740991`, `9007199254740992`}: false,
		{`"9007199254740993"`, `"9007199254740992"`}: false,
	} {
		if IsSameID([]byte(pair[0]), []byte(pair[1])) != expected {
			t.Errorf("IsSameID(%s) returned the opposite of the expected %v", pair, expected)
		}
	}
}

func TestArgumentHeadersMatchArguments(t *testing.T) {
	argument := ParseArgumentHeaders([]byte(`{"properties":{"a":{"properties":{"b":{"x-mcp-header":"the-b"}}}}}`))[0]
	for value, expected := range map[string]string{
		`"eu"`: "eu", `" eu"`: "=?base64?IGV1?=", `"a\r\nb"`: "=?base64?YQ0KYg==?=",
		`4.0`: "4", `9007199254740993`: "9007199254740993",
		`true`: "true", `null`: "",
	} {
		arguments, _ := strictjson.DecodeObject([]byte(`{"a":{"b":` + value + `}}`))
		header := http.Header{"Mcp-Param-The-B": {"stale"}}
		if argument.Check(header, arguments) == nil {
			t.Errorf("%s: a header that differs was accepted, expected an error", value)
		}
		argument.Set(header, arguments)
		if actual := header.Get("Mcp-Param-The-B"); actual != expected || argument.Check(header, arguments) != nil {
			t.Errorf("%s: got %q, expected %q", value, actual, expected)
		}
	}
}

func TestDigestIgnoresFormatting(t *testing.T) {
	computeDigest := func(definition string) string {
		object, _ := strictjson.ParseObject([]byte(definition))
		sum, err := ComputeToolDigest(object)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	pin := computeDigest(`{"name":"a","inputSchema":{"maximum":1}}`)
	if computeDigest(`{"inputSchema": {"maximum": 1.0}, "name": "\u0061", "_meta": {}, "icons": []}`) != pin {
		t.Error("JSON formatting, _meta or icons changed the digest, expected the same digest")
	}
	if computeDigest(`{"name":"a","inputSchema":{"maximum":1},"title":"t"}`) == pin {
		t.Error("the digest is unchanged after adding a title, expected a different digest")
	}
}

// FuzzParse compares Parse with encoding/json, which ignores key case and accepts duplicates, as a server may.
func FuzzParse(f *testing.F) {
	for body := range parseCases {
		f.Add([]byte(body[:min(len(body), 1000)]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, _ := ParseServerMessages(nil, data)
		for _, message := range messages {
			if !json.Valid(message.Encode()) {
				t.Fatalf("wrote %s, expected valid JSON", message.Encode())
			}
		}
		m, err := Parse(data)
		if err != nil {
			id, _, _ := ParseLeniently(data)
			if denial := NewErrorResponse(
				id, CodeInvalidRequest, err.Error(), nil,
			); !strictjson.Raw(denial.Encode()).IsValid() {
				t.Fatalf("the error response is %s, expected valid JSON", denial.Encode())
			}
			return
		}
		for _, text := range [][]byte{data, m.Encode()} {
			var lax struct {
				Method string
				Params struct{ Name, URI, Arguments json.RawMessage }
			}
			if err := json.Unmarshal(text, &lax); err != nil || lax.Method != m.Method {
				t.Fatalf("%s: encoding/json decoded method %q, %v, expected no error and Method %v",
					text, lax.Method, err, m.Method)
			}
			for name, value := range map[string][]byte{
				"name": lax.Params.Name, "uri": lax.Params.URI, "arguments": lax.Params.Arguments,
			} {
				if !m.IsResponse() && string(value) != string(m.Members.Get(name)) {
					t.Fatalf("%s: encoding/json decoded %s %s, expected %s", text, name, value, m.Members.Get(name))
				}
			}
		}
	})
}
