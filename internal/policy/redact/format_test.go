package redact_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy/redact"
)

const personFields = `{fields: [ssn, address, age]}`

func TestRedactMasksWholeValueInText(t *testing.T) {
	r := newRedactor(t, personFields)
	for _, c := range [][2]string{
		// YAML.
		{"ssn: |\n  S\n\n  S\nid: 1\n", "ssn: █\nid: 1\n"},
		{"- id: 1\n  ssn: >-\n    S\n  name: Ada\n", "- id: 1\n  ssn: █\n  name: Ada\n"},
		{"- ssn: S\n    S\n  name: Ada", "- ssn: █\n  name: Ada"},
		{"address:\r\n  street: S\r\n# note\r\n  town: S\r\nid: 1", "address: █\r\nid: 1"},
		{"ssn:\n- S\n- a: S\n  b: S\nid: 1", "ssn: █\nid: 1"},
		{"ssn: 'S''S\nS'\nid: 1", "ssn: '█'\nid: 1"},
		{"ssn: !!binary |\n  S\nid: 1", "ssn: █\nid: 1"},
		{"ssn: [S,\nS]\nid: 1", "ssn: █\nid: 1"},
		{"ssn: |\n  {\"a\": \"S\"}\n  S\nid: 1", "ssn: █\nid: 1"},
		{"address: &a\n  town: S\nb:\n  address: *a", "address: █\nb:\n  address: █"},
		{"? ssn\n: S\nid: 1", "? ssn\n: █\nid: 1"},
		{"{id: 34, age: 34, total: 34.50}", "{id: 34, age: █, total: 34.50}"},
		{"ssn:\nid: 1", "ssn:\nid: 1"},
		// Python, JavaScript, Ruby and the protobuf text format.
		{`{'ssn': {'a': {'b': 'S}'}, 'c': ["S'"]}, 'id': 1}`, `{'ssn': █, 'id': 1}`},
		{
			`[{'id': 34, 'age': 34, 'total': '34.50'}, {'age': 3}]`,
			`[{'id': 34, 'age': █, 'total': '34.50'}, {'age': █}]`,
		},
		{"{'ssn': 'S '\n        'S',\n 'id': 1}", "{'ssn': '█',\n 'id': 1}"},
		{`Lead(ssn=Number(a=(1, 2), b='S'), age=34, id=34)`, `Lead(ssn=█, age=█, id=34)`},
		{`{'ssn': <Number a='S>', b=2>, 'age': b'S\'S'}`, `{'ssn': █, 'age': █}`},
		{"{\n  address: Address {\n town: 'S'\n},\n  id: 1\n}", "{\n  address: █,\n  id: 1\n}"},
		{`{:ssn=>"S", "age" => 34}`, `{:ssn=>"█", "age" => █}`},
		{"address {\n  town: \"S\"\n}\nid: 1", "address █\nid: 1"},
		{`lead["ssn"] = "S"`, `lead["ssn"] = "█"`},
		{`'id: 1\nssn: |\n  S'`, `'id: 1\nssn: █`},
		// Broken JSON.
		{"{\"ssn\": [NaN,\n\"S\"]}\nend", "{\"ssn\": \"█\"\nend"},
		{"{\"ssn\": 123-45-6789}\nend", "{\"ssn\": \"█\"\nend"},
		{"{\"ssn\": \"S\nS\"}\nend", "{\"ssn\": \"█\"\nend"},
		// TOML and key=value.
		{"ssn = \"\"\"\nS\n\"S\"\"\"\nid = 1", "ssn = \"█\"\nid = 1"},
		{"ssn = [\n\"S\", # ]\n[2],\n]\nid = 1", "ssn = █\nid = 1"},
		{"[lead.address]\na = [\n[1]\n]\nb = \"S\"\n\n[other]\nid = 1", "[lead.address]\n█\n\n[other]\nid = 1"},
		{"address.town = \"S\"\nid = 1", "address.town = \"█\"\nid = 1"},
		{"ssn=S \\\nS\nid=1", "ssn=█\nid=1"},
		{"id=34 age=34 address=12 S St name=Ada", "id=34 age=█ address=█ name=Ada"},
		{"address=host=S port=S", "address=█"},
		{"/leads?age=34&lead[ssn]=S", "/leads?age=█&lead[ssn]=█"},
		// XML and HTML.
		{
			"<a><x:SSN k=\"S\">\n<b>S</b><![CDATA[</x:ssn>]]>S</x:SSN><id>1</id></a>",
			"<a><x:SSN>█</x:SSN><id>1</id></a>",
		},
		{"<address><address>S</address>S</address>", "<address>█</address>"},
		{`<a ssn="S" id="1"><age value="S"/></a>`, `<a ssn="█" id="1"><age █/></a>`},
		{`<field name="ssn">S</field>`, `<field name="ssn">█</field>`},
		{`<b>SSN:</b> S`, `<b>SSN:</b> █`},
		// Tables and Markdown.
		{"id,age,total\n34,34,34.50\n2,\"S,\"\"\nS\",3\n", "id,age,total\n34,█,34.50\n2,█,3\n"},
		{"Leads:\n\"id\";\"ssn\"\r\n1;S\r\n\r\n2;S\r\nDone, thanks.",
			"Leads:\n\"id\";\"ssn\"\r\n1;█\r\n\r\n2;█\r\nDone, thanks."},
		{"ssn\tnote\n123\tage: 3", "ssn\tnote\n█\tage: █"},
		{"id, ssn\n1, S", "id, ssn\n1, █"},
		{"name,Ada\nssn,123\nid,1", "name,Ada\nssn,█\nid,1"},
		{"| id | **SSN** |\n|--|--|\n| 1 | S\\|S |\n\n| a | b |", "| id | **SSN** |\n|--|--|\n| 1 | █ |\n\n| a | b |"},
		{"| Key | Value |\n|-|-|\n| ssn | S |\n| | S |\n| id | 1 |",
			"| Key | Value |\n|-|-|\n| ssn | █ |\n| | █ |\n| id | 1 |"},
		{" id | ssn\n----+----\n 1 | S\n(1 row)", " id | ssn\n----+----\n 1 | █\n(1 row)"},
		{"**Address:**\nStreet: S\nS\n\nBye", "**Address:** █\n\nBye"},
		{"## Address\nS\n### More\nS\n## Name\nAda", "## Address\n█\n## Name\nAda"},
		{"id     1\nssn    123\nname   Ada", "id     1\nssn    █\nname   Ada"},
	} {
		expected := expandMasks(c[1])
		if actual := r.RedactText(c[0]); actual != expected {
			t.Errorf("RedactText(%q) = %q, expected %q", c[0], actual, expected)
		} else if actual := r.RedactText(expected); actual != expected {
			t.Errorf("a second pass changed %q to %q, expected no change", expected, actual)
		}
	}
}

func TestRedactWithholdsTextWithUnlocatableValue(t *testing.T) {
	r := newRedactor(t, personFields)
	for _, text := range []string{
		"base: &a S\nssn: *a",
		"ssn: 'S\nS\nid: 1",
		"1\tssn: |\n2\t  S",
		"ssn = <<EOF\nS\nEOF",
		"OrderedDict([('id', 1), ('ssn', 'S')])",
		"[['id', 'ssn'], [1, 'S']]",
		`'id,ssn\n1,S'`,
		"<a><ssn>S",
		"<tr><th>SSN</th></tr><tr><td>S</td></tr>",
		"<td>SSN:</td>\n<td>S</td>",
		`<form><input value="S" name="ssn"></form>`,
		"&lt;ssn&gt;S&lt;/ssn&gt;",
		"id,ssn\n1,Ada,S\n2,S",
		"Report,Q1\nname,ssn\nAda,S",
		"   id name  ssn\n0   1  Ada    S",
		"ssn\nS\nS",
	} {
		if actual := r.RedactText(text); !strings.Contains(actual, "is withheld") || actual != redact.Withheld {
			t.Errorf("RedactText(%q) = %q, expected it to be withheld", text, actual)
		}
	}
}

func TestRedactPreservesProseThatMentionsField(t *testing.T) {
	r := newRedactor(t, personFields)
	for _, text := range []string{
		"We store the name, ssn, and address.\nAsk Bob, Ann, or Joe.",
		"The ssn is never shown.  Address changes take a day.\nThe page has an image.",
		"Required: name, ssn, address\nOptional: phone",
		"name, ssn, address",
		"id,ssn,address",
		"Missing fields ['ssn', 'age'] in \"address\" (ssn)\nRetry",
		"Usage: lookup <ssn> [age]\nPrints a lead",
		"Columns:\n- ssn\n- age\n- name",
		"Please confirm your\naddress.\nThanks",
		"Check the address; then the age; then stop.\nOne; two; three.",
		"## How to change an address\nCall us",
		`<p>Enter an <b>address</b> or see <a href="/">Address</a></p>`,
		"ssn_verified: true\npage: 3\nmessage: the ssn was checked",
		"\tAddress the letter\n\tPost it",
		redact.Withheld,
	} {
		if actual := r.RedactText(text); actual != text {
			t.Errorf("RedactText(%q) = %q, expected no change", text, actual)
		}
	}
}

func TestRedactReadsBase64(t *testing.T) {
	r := newRedactor(t, personFields)
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(expandMasks(text))) }
	original := encode("id,ssn\n1,123-45-6789\n")
	masked := encode("id,ssn\n1,█\n")
	const png = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="
	for _, c := range [][2]string{
		{original[:20] + "\n" + original[20:] + "\n", masked},
		{base64.RawURLEncoding.EncodeToString([]byte("ssn: ???>>>S")), encode("ssn: █")},
		{"See data:text/csv;base64," + original + " now", "See data:text/csv;base64," + masked + " now"},
		{encode("%PDF-1.7 ssn"), redact.FileWithheld},
		{png, png},
		{"3f15b5e7a20ef65ba40cd", "3f15b5e7a20ef65ba40cd"},
	} {
		if actual := r.RedactText(c[0]); actual != c[1] {
			t.Errorf("RedactText(%q) = %q, expected %q", c[0], actual, c[1])
		}
	}
}
