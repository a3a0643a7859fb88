package match_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestIsExternalCleartext(t *testing.T) {
	isNamespace := func(label string) bool { return label == "sales" }
	for rawURL, expected := range map[string]bool{
		"https://example.com/keys":           false,
		"http://127.0.0.1:8080":              false,
		"http://localhost":                   false,
		"http://crm":                         false,
		"http://crm.sales":                   false,
		"http://crm.other.svc":               false,
		"http://crm.other.svc.cluster.local": false,
		"not a URL":                          false,
		"http://example.com":                 true,
		"http://api.example.com":             true,
		"http://auth.prod.svc.example.com":   true,
		"http://192.0.2.1":                   true,
		"http://user@example.com/keys":       true,
		"HTTP://example.com//keys":           true,
		"http://example.com/a b":             true,
	} {
		testutil.AssertEqual(t, rawURL, expected, match.IsExternalCleartext(rawURL, isNamespace))
	}
}
