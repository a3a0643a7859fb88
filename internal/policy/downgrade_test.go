package policy

import (
	"maps"
	"slices"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

// A legacy sidecar drops an object whose CEL it cannot compile, with its restrictions. Downgrade must
// treat an expression that reads a variable which is not listed here as invalid.
func TestCELVariablesAreThoseOfALegacySidecar(t *testing.T) {
	expected := []string{
		"action", "agent.namespace", "agent.serviceAccount", "args", "now", "role.attributes", "role.name",
		"server.name", "server.url", "session.id", "session.labels", "tool", "user",
	}
	variables := getVariableTypes()
	// snapshot.Builder.Downgrade treats a field that reads this one as unknown.
	delete(variables, varNamespaceLabels)
	actual := slices.Sorted(maps.Keys(variables))
	testutil.AssertEqual(t, "CEL variables (Downgrade must handle any new one)", expected, actual)
}
