package diff_test

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
)

func TestChangesOfHTTPRequestsWiden(t *testing.T) {
	const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: HTTP
  url: https://api.example.com
  tools:
  - {name: protection, http: {method: GET, path: /branches/main/protection}}
  - {name: get, http: {method: GET, path: "/branches/{ref}", parameters: [{name: ref, in: path, multiSegment: true}]}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: get}
spec: {server: api, rules: [{tools: [get], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [get]}
`
	for _, c := range []struct{ old, replacement, expected string }{
		{"true}]", `true}], url: "https://files.example.com"`, "files.example.com"},
		{"  tools:\n", "  parameters: [{name: Sudo, in: header}]\n  tools:\n", "Sudo"},
		{"/branches/main/protection", "/other", "may now match the route of a granted tool"},
	} {
		after := loadManifests(t, strings.Replace(manifests, c.old, c.replacement, 1))
		report := diff.Compare(loadManifests(t, manifests), after)
		if !report.Widens || !strings.Contains(encodeJSON(report), c.expected) {
			t.Errorf("expected a wider change that names %s, actual %s", c.expected, encodeJSON(report))
		}
	}
}
