package diff_test

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestValidityIsComparedAtEveryLaterTime(t *testing.T) {
	withRole := func(fields string) string {
		return strings.Replace(baseManifests, "permissions: [own],", "permissions: [own], "+fields+",", 1)
	}
	withGuardrail := func(fields string) string {
		return baseManifests + "\n---\napiVersion: toolremit.dev/v1alpha1\nkind: ToolGuardrail\n" +
			"metadata: {name: stop}\nspec: {block: {user: a}, " + fields + "}\n"
	}
	const (
		past    = `expiresAt: "2020-01-01T00:00:00Z"`
		earlier = `expiresAt: "2990-01-01T00:00:00Z"`
		later   = `expiresAt: "2995-01-01T00:00:00Z"`
	)
	for _, c := range []struct {
		name, before, after string
		widens              bool
		detail              string
	}{
		{"a role gets an expiry", baseManifests, withRole(earlier), false, "from 2990-01-01T00:00:00Z, "},
		{"a role is extended", withRole(earlier), withRole(later), true, "from 2990-01-01T00:00:00Z, "},
		{"a role is revived later", withRole(past), withRole(`notBefore: "2990-01-01T00:00:00Z"`), true, "from 2990"},
		{"a block is added", baseManifests, withGuardrail(""), false, "will block the user a"},
		{"a block is removed", withGuardrail(""), baseManifests, true, "no longer sure to block the user a"},
		{"a block is shortened", withGuardrail(later), withGuardrail(earlier), true, "from 2990"},
		{"an expired block is removed", withGuardrail(past), baseManifests, false, `"changes":[]`},
	} {
		report := diff.Compare(loadManifests(t, c.before), loadManifests(t, c.after))
		testutil.AssertEqual(t, c.name+": widens", c.widens, report.Widens)
		if !strings.Contains(encodeJSON(report), c.detail) {
			t.Errorf("%s: expected %q in %s", c.name, c.detail, encodeJSON(report))
		}
	}
}
