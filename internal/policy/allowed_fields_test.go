package policy_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAllowedFieldsAreValidated(t *testing.T) {
	for spec, expected := range map[string]string{
		"protocol: OpenAI, allowedFields: [plugins]":    "[]",
		"protocol: MCP, allowedFields: [plugins]":       "needs protocol Anthropic or OpenAI",
		`protocol: OpenAI, allowedFields: ["*"]`:        "is not a top-level field name",
		"protocol: OpenAI, allowedFields: [background]": "is checked even if it is listed",
	} {
		actual := fmt.Sprint(listProblems(parseObjects(t, `server x: {url: "http://x/", `+spec+`}`)))
		if !strings.Contains(actual, expected) {
			t.Errorf("%s: got the problems %s, expected %q", spec, actual, expected)
		}
	}
}
