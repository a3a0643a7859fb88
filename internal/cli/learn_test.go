package cli

import (
	"strings"
	"testing"
)

func TestLearnFailsWithoutEvidence(t *testing.T) {
	const (
		prefix   = `{"type":"decision","decision":"allow","agent":"sales/bot","user":"user-a","server":"crm",`
		toolCall = prefix + `"tool":"get_lead","arguments":{"site_id":"site-a"}}`
	)
	for name, c := range map[string]struct{ manifests, trail, expected string }{
		"only calls that break a constraint": {
			manifests: strings.Replace(buildCRMPolicy(`{tools: [get_lead], actions: [read], when: "false"}`),
				"{server: crm,",
				"{server: crm, mode: Audit,", 1),
			trail: toolCall, expected: "1 left out as allowed only by mode Audit",
		},
		"only calls that are no tool's": {
			manifests: strings.NewReplacer("protocol: Local", "protocol: MCP\n  url: https://crm.example",
				"{server: crm,", "{server: crm, mcp: {features: [Roots]},").Replace(wideCRM),
			trail: prefix + `"kind":"feature","tool":"roots/list"}`, expected: "held by sales/bot, with no tool call",
		},
		"only a shared permission": {
			manifests: strings.Replace(wideCRM, "[bot]", "[bot, other]", 1),
			trail:     toolCall,
			expected:  "held by sales/other",
		},
		"only truncated calls": {
			manifests: wideCRM,
			trail:     prefix + `"tool":"get_lead","arguments":"{"}`,
			expected:  "recorded only in part",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := runRemit(t, c.trail, "learn", "-f", writeTempFile(t, "policy.yaml", c.manifests))
			result.expect(t, ExitError, "no permission was narrowed", c.expected)
			if result.stdout != "" {
				t.Errorf("printed %q, expected no policy", result.stdout)
			}
		})
	}
}
