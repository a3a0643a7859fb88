//go:build integration

package mcp_test

import (
	"slices"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// The Go client is tested beside the adapter, as it needs no other program.
func TestOfficialClientsContinueAfterDenial(t *testing.T) {
	const (
		permission = `
rules:
- {tools: [test_simple_text], actions: [write], confirm: None}
- {tools: [test_image_content], actions: [write], confirm: User}`
		expected = `tools: test_image_content test_simple_text
test_simple_text: ok
test_audio_content: ToolNotAllowed
test_image_content: ConfirmationRequired
test_simple_text: ok
`
	)
	program := testenv.BuildProgram(t, conformanceServerPackage)
	for name, c := range map[string]struct {
		client    []string
		stateless bool
	}{
		"TypeScript 1":            {[]string{"node", "client.ts", "v1"}, false},
		"TypeScript 1, stateless": {[]string{"node", "client.ts", "v1"}, true},
		"TypeScript 2":            {[]string{"node", "client.ts", "v2"}, false},
		"TypeScript 2, modern":    {[]string{"node", "client.ts", "v2-modern"}, true},
		"Python":                  {[]string{"python", "client.py"}, false},
		"Python, stateless":       {[]string{"python", "client.py"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			_, endpoint := startSidecar(t, startConformanceServer(t, program, c.stateless), permission)
			tools := []string{"test_simple_text", "test_audio_content", "test_image_content", "test_simple_text"}
			actual, err := runProgram(t, slices.Concat(c.client, []string{endpoint}, tools)...)
			if err != nil || actual != expected {
				t.Errorf("got %v and\n%s\nexpected\n%s", err, actual, expected)
			}
		})
	}
}
