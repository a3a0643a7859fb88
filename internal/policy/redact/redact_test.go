package redact_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/testutil"
)

func newRedactor(t testing.TB, spec string) *redact.Redactor {
	t.Helper()
	var decoded v1alpha1.Redact
	testutil.RequireNoError(t, yaml.UnmarshalStrict([]byte(spec), &decoded))
	return redact.Compile(&decoded, func(list string, index int, err error) {
		t.Fatalf("%s[%d]: %v", list, index, err)
	})
}

// expandMasks expands each █ in text to redact.Mask.
func expandMasks(text string) string { return strings.ReplaceAll(text, "█", redact.Mask) }

const leadRedaction = `{fields: ["leads[*].ssn", address, "tags[*]"], patterns: ['\d{16}', 'sk-[a-z]+', '[a-z]+-key']}`

func TestRedactJSON(t *testing.T) {
	r := newRedactor(t, leadRedaction)
	for _, c := range [][2]string{
		{`{"leads":[{"ssn":"1","id":1.0}, {"ssn":null}]}`, `{"leads":[{"ssn":"█","id":1.0}, {"ssn":null}]}`},
		{`{"data":{"Leads":{"s\u0073n":7}},"ssn":"kept"}`, `{"data":{"Leads":{"s\u0073n":"█"}},"ssn":"kept"}`},
		{
			`{"address":{"street":"x"},"address":"y","tags":["a",{"b":1}]}`,
			`{"address":"█","address":"█","tags":["█","█"]}`,
		},
		{`{"text":"Found: {\"leads\":[{\"ssn\":\"1\"}]}."}`, `{"text":"Found: {\"leads\":[{\"ssn\":\"█\"}]}."}`},
		{`{"leads":"[{\"ssn\":1}]"}`, `{"leads":"[{\"ssn\":\"█\"}]"}`},
		{`[4000000000000002,"sk-\u0061bc","sk-ab-key"]`, `["█","█","█"]`},
		{`{"sk-a":1,"sk-b":2}`, `{"█#1":1,"█#2":2}`},
	} {
		if actual, err := r.RedactJSON([]byte(c[0])); err != nil || string(actual) != expandMasks(c[1]) {
			t.Errorf("%s: got %s, %v; expected %s", c[0], actual, err, expandMasks(c[1]))
		}
	}
	for _, broken := range []string{`{"address":"x"`, `{} {"address":"x"}`, `nope`} {
		if actual, err := r.RedactJSON([]byte(broken)); err == nil || actual != nil {
			t.Errorf("%s: got %s, expected an error and a nil result", broken, actual)
		}
	}
}

func TestRedactTextInEveryFieldSyntax(t *testing.T) {
	r := newRedactor(t, leadRedaction)
	for _, text := range []string{
		"```json\n{\n  \"address\": {\n    \"street\": \"SECRET\"\n  }\n}\n```",
		`{"address":"SECRET"}` + "\n" + `{"address":"SECRET"}`,
		"{\"address\": {\n\"street\": \"SECRET\"\n}, \"more\": \"cut sh",
		"{\"address\": {\n\"street\": \"SECRET\",\n\"town\": \"SECRET",
		`{"score": NaN, "address": "SECRET"}`,
		`{"score": NaN, "leads": [{"ssn": "SECRET"}]}`,
		`[{"ssn": "SECRET"}]`,
		`{'leads': [{'ssn': 'SECRET', 'id': 1}]}`,
		`Lead(ssn='SECRET')`,
		"id: 1\nSSN: SECRET, SECRET\n",
		`**Address**: SECRET`,
		`"address": "SECRET"`,
		"address: {\"street\":\n\"SECRET\"}",
		`["5 inch {"leads":[{"ssn":"SECRET"}]}`,
		`body="{\"address\":\"SECRET\"}"`,
		`"{\n \"address\": \"SECRET\"}"`,
	} {
		if actual := r.RedactText(text); strings.Contains(actual, "SECRET") || !strings.Contains(actual, redact.Mask) {
			t.Errorf("expected a mask and no SECRET, but\n%s\nbecame %s", text, actual)
		}
	}
	const harmless = `See [1], {x}, "quoted" and the address of the lesson: none.`
	testutil.AssertEqual(t, "text without a field", harmless, r.RedactText(harmless))
}

func TestSelectedValuesAreMaskedInProse(t *testing.T) {
	r := newRedactor(t, leadRedaction).WithSelectedValues([]byte(
		`{"leads":[{"ssn":"000-11"},{"ssn":"000-11-2222"},{"ssn":42}],"address":{"town":"Exampleton"}}`))
	actual := r.RedactText("000-11-2222 and 42 of 1423 live in the town Exampleton")
	testutil.AssertEqual(t, "text", expandMasks("█ and █ of 1423 live in the town █"), actual)
}

func TestMergeOmitsDuplicates(t *testing.T) {
	r := newRedactor(t, leadRedaction)
	if !reflect.DeepEqual(r.Merge(newRedactor(t, leadRedaction)), r) {
		t.Error("Merge duplicated fields or patterns, expected an equal Redactor")
	}
	both := r.Merge(newRedactor(t, `{fields: [tags], patterns: [other]}`))
	testutil.AssertEqual(t, "text", expandMasks(`{"tags":"█","b":"█ █"}`),
		both.RedactText(`{"tags":["a"],"b":"other sk-a"}`))
}

func FuzzRedact(f *testing.F) {
	r := newRedactor(f, leadRedaction)
	for _, seed := range []string{`{"a":[1,"x"]}`, `"{\"address\":1}"`, `[["`, `{"address":[`, `{"tags":[1,`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		masked := r.WithSelectedValues([]byte(text)).RedactText(text + "\n" + `{"address":"zq7secret"}`)
		if strings.Count(masked, "zq7secret") > strings.Count(text, "zq7secret") {
			t.Errorf("%q became %q, expected the appended secret to be masked", text, masked)
		}
		if actual, err := r.RedactJSON([]byte(text)); err == nil && text != "" && !json.Valid(actual) {
			t.Errorf("%q became %q, expected valid JSON", text, actual)
		}
	})
}

func BenchmarkRedact(b *testing.B) {
	r := newRedactor(b, `{fields: ["leads[*].ssn"], patterns: ['\d{16}']}`)
	leads := `{"leads":[` + strings.Repeat(
		`{"id":1001,"ssn":"000-11-2222","note":"asked about the price of the larger plan"},`, 12000) + `{}]}`
	embedded, _ := json.Marshal(leads)
	prose, _ := json.Marshal(strings.Repeat(
		"- id: 1001\n  ssn: 000-11-2222\n  note: asked about the price of the larger plan\n", 12000))
	for name, value := range map[string][]byte{"structured": []byte(leads), "text": embedded, "prose": prose} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(value)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := r.RedactJSON(value); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
