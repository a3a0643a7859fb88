package diff_test

import (
	"fmt"
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestTokenAudiencesAndCleartextWiden(t *testing.T) {
	formatManifests := func(audiences, tier, allowCleartext string) string {
		return fmt.Sprintf(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: tokens}
spec: {namespaceSelector: {matchLabels: {tier: trusted}}, tokenAudiences: [%s]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {tier: %s}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key, annotations: {toolremit.dev/allow-cleartext: %q}}}`,
			audiences, tier, allowCleartext)
	}
	const first, second = `"https://a.example.com"`, `"https://b.example.com"`
	before := loadManifests(t, formatManifests(first, "untrusted", "false"))
	for after, expected := range map[string]diff.Change{
		formatManifests(first+","+second, "untrusted", "false"): {
			Scope: "cluster", Direction: diff.Wider, Subjects: []string{"guardrail tokens"},
			Detail: "allows issued tokens for https://b.example.com in namespaces with tier=trusted",
		},
		formatManifests(first, "trusted", "false"): {
			Scope: "namespace default", Direction: diff.Wider, Subjects: []string{"guardrail tokens"},
			Detail: "now selects the namespace, and allows issued tokens for https://a.example.com " +
				"in namespaces with tier=trusted",
		},
		formatManifests(first, "untrusted", "true"): {
			Scope: "namespace default", Direction: diff.Wider, Subjects: []string{"Secret key"},
			Detail: "may be sent unencrypted outside the cluster",
		},
	} {
		testutil.AssertEqual(t, "changes", []diff.Change{expected},
			diff.Compare(before, loadManifests(t, after)).Changes)
	}
}
