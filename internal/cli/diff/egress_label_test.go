package diff_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestEgressLabelsAreOrderedByStrictness(t *testing.T) {
	labels := []string{"locked", "network-policy", "open"}
	formatNamespace := func(label string) string {
		return "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {toolremit.dev/egress: " +
			label + "}}}\n"
	}
	for oldIndex, oldLabel := range labels {
		for newIndex, newLabel := range labels {
			var expected, actual []diff.Direction
			if newIndex > oldIndex {
				expected = append(expected, diff.Wider)
			} else if newIndex < oldIndex {
				expected = append(expected, diff.Narrower)
			}
			before, after := loadManifests(t, formatNamespace(oldLabel)), loadManifests(t, formatNamespace(newLabel))
			for _, change := range diff.Compare(before, after).Changes {
				actual = append(actual, change.Direction)
			}
			testutil.AssertEqual(t, oldLabel+" to "+newLabel, expected, actual)
		}
	}
}
