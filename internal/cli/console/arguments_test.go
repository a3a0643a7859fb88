package console

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestPreviewStartsWithTheRecipients(t *testing.T) {
	body := strings.Repeat("word ", 100)
	bodyStart := strings.Repeat("word ", 16) + "…"
	recipients := `"` + strings.Repeat(`someone@example.com","`, 9) + `last@example.com"`
	for arguments, expected := range map[string]string{
		`{"bcc":"x@b.example","body":"` + body + `","from":"me@a.example",` +
			`"subject":"Hi\nthere","to":"y@a.example"}`: "" +
			"to=y@a.example; bcc=x@b.example; subject=Hi there; from=me@a.example; body=" + bodyStart,
		`{"message":{"body":{"content":"Hi"},"toRecipients":[{"emailAddress":{"address":"y@a.example"}}]}}`: "" +
			"toRecipients=y@a.example; content=Hi",
		`{"a":1,"empfaenger":"Yves <y@a.example>"}`:       "empfaenger=Yves <y@a.example>; a=1",
		`{"content":"` + body + `","file":"/etc/passwd"}`: "file=/etc/passwd; content=" + bodyStart,
		`{"body":"Hi","cc":[],"to":"+15550100"}`:          "to=+15550100; body=Hi",
		`{"to":[` + recipients + `]}`: "to=" + strings.Repeat("someone@example.com, ", 2) +
			"someone@example.com, someone@example.com +6",
		`"not an object\u0000"`: `="not an object\u0000"`,
	} {
		var fields []string
		for _, field := range buildPreview([]byte(arguments)) {
			text := field.Name + "=" + strings.Join(field.Text, "")
			if field.OmittedCount > 0 {
				text += fmt.Sprint(" +", field.OmittedCount)
			}
			fields = append(fields, text)
		}
		testutil.AssertEqual(t, "preview of "+arguments, expected, strings.Join(fields, "; "))
	}
}

func TestFormKeepsEveryValueDistinguishable(t *testing.T) {
	for value, expected := range map[string]formField{
		`"a\nb\tc\n"`:               {Kind: "string", Text: markedText{"a\nb\tc\n"}},
		`"a\\u202e\\n"`:             {Kind: "string", Text: markedText{`a\u202e\n`}},
		`"\u202e\u2066a\r\n\u2028"`: {Kind: "string", Text: markedText{"", `\u202e\u2066`, "a", `\r`, "\n", `\u2028`}},
		`"a\udb40\udc41"`:           {Kind: "string", Text: markedText{"a", `\udb40\udc41`}},
		`" a b "`:                   {Kind: "string", Text: markedText{"", `\u0020`, "a b", `\u0020`}},
		`"שלום José"`:               {Kind: "string", Text: markedText{"שלום José"}},
		`"null"`:                    {Kind: "string", Text: markedText{"null"}},
		`null`:                      {Kind: "literal", Text: markedText{"null"}},
		`12345678901234567890.10`:   {Kind: "literal", Text: markedText{"12345678901234567890.10"}},
		`""`:                        {Kind: "literal", Text: markedText{`""`}},
		`{}`:                        {Kind: "literal", Text: markedText{"{}"}},
		`[[]]`: {Kind: "array", Children: []formField{
			{Name: markedText{""}, Kind: "literal", Text: markedText{"[]"}},
		}},
	} {
		expected.Name = markedText{"a", `\n`, "b"}
		testutil.AssertEqual(t, "form of "+value, []formField{expected}, buildForm([]byte(`{"a\nb":`+value+`}`)))
	}
}

func TestFormIsCompleteOrAbsent(t *testing.T) {
	for name, arguments := range map[string]string{
		"duplicate keys":  `{"to":"a","to":"b"}`,
		"trailing value":  `{"to":"a"} {"to":"b"}`,
		"truncated":       `{"to":["a"`,
		"mismatched":      `{"to":["a"}}`,
		"array":           `["a"]`,
		"too deep":        strings.Repeat(`{"a":`, maxFormDepth+1) + "1" + strings.Repeat("}", maxFormDepth+1),
		"too many values": `{"a":[` + strings.Repeat("1,", maxFormElements) + "1]}",
		"too many marks":  `{"a":"` + strings.Repeat(`a\u200b`, maxFormElements) + `"}`,
	} {
		testutil.AssertEqual(t, "form with "+name, nil, buildForm([]byte(arguments)))
	}
}
