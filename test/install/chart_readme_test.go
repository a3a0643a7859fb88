package install

import (
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/testutil"
)

var valueRowPattern = regexp.MustCompile("(?m)^\\| `([\\w.]+)` \\| `(.*?)` \\| .+ \\|$")

// TestChartReadmeListsEveryValueWithItsDefault rebuilds values.yaml from the rows of the README's table.
func TestChartReadmeListsEveryValueWithItsDefault(t *testing.T) {
	documented := map[string]any{}
	for _, row := range valueRowPattern.FindAllStringSubmatch(readRepositoryFile(t, "charts/toolremit/README.md"), -1) {
		keys := strings.Split(row[1], ".")
		parent := documented
		for _, key := range keys[:len(keys)-1] {
			if parent[key] == nil {
				parent[key] = map[string]any{}
			}
			parent = parent[key].(map[string]any)
		}
		var value any
		testutil.RequireNoError(t, yaml.Unmarshal([]byte(row[2]), &value))
		parent[keys[len(keys)-1]] = value
	}
	var expected map[string]any
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(readRepositoryFile(t, "charts/toolremit/values.yaml")), &expected))
	testutil.AssertEqual(t, "the values in charts/toolremit/README.md", expected, documented)
}
