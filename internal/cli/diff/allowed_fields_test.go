package diff_test

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
)

func TestAllowedFieldsWidenWhenAddedAndNarrowWhenRemoved(t *testing.T) {
	const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: model}
spec: {protocol: OpenAI, url: "https://llm.example.com", allowedFields: [FIELDS], tools: [{name: get, action: read}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: get}
spec: {server: model, rules: [{tools: [get], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [get]}
`
	withoutField := loadManifests(t, strings.Replace(manifests, "FIELDS", "preset", 1))
	withField := loadManifests(t, strings.Replace(manifests, "FIELDS", "preset, plugins", 1))
	report := diff.Compare(withoutField, withField)
	if !report.Widens || !strings.Contains(encodeJSON(report), "now forwards plugins") {
		t.Errorf("expected a wider change that names plugins, actual %s", encodeJSON(report))
	}
	report = diff.Compare(withField, withoutField)
	if report.Widens || !strings.Contains(encodeJSON(report), "no longer forwards plugins") {
		t.Errorf("expected a narrower change that names plugins, actual %s", encodeJSON(report))
	}
}
