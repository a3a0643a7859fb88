package textutil

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestEscapeLineEscapesInvisibleCharacters(t *testing.T) {
	for text, expected := range map[string]string{
		"plain café 日本語 🙂":         "plain café 日本語 🙂",
		"a\x1b[2Jb":                `a\u001b[2Jb`,
		"a\r\n\tb\x7f\u009b":       `a\r\n\tb\u007f\u009b`,
		"pay\u202egnp\u200b":       `pay\u202egnp\u200b`,
		"tag\U000e0041":            `tag\udb40\udc41`,
		"\u3164\ufe0f\u2800\u00a0": `\u3164\ufe0f\u2800\u00a0`,
		"bad\xff":                  `bad\ufffd`,
	} {
		if actual := EscapeLine(text); actual != expected {
			t.Errorf("EscapeLine(%q) = %s, expected %s", text, actual, expected)
		}
	}
}

func TestEscapeBlockPreservesJSONValue(t *testing.T) {
	const text = "a\u202e\U000e0041b"
	escaped := EscapeBlock("[\n\t\"" + text + "\"\n]")
	var actual []string
	if err := json.Unmarshal([]byte(escaped), &actual); err != nil || actual[0] != text {
		t.Fatalf("%s decodes to %q with error %v, expected no error and %q", escaped, actual, err, text)
	}
}

func TestInvalidOrDeepJSONIsPrintedOnOneLine(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for value, expected := range map[string]string{
		deep:            deep,
		"{\"a\":\n":     `{"a":\n`,
		`{"a":1,"a":2}`: `{"a":1,"a":2}`,
		"1\n2":          `1\n2`,
		"\"\xff\"":      `"\ufffd"`,
		"":              "",
	} {
		if actual := FormatJSON([]byte(value)); actual != expected {
			t.Errorf("%.40q is shown as %.40q, expected %.40q", value, actual, expected)
		}
	}
}
