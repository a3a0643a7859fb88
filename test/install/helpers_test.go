package install

import (
	"os"
	"path/filepath"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func getRepositoryPath(path string) string { return filepath.Join(testenv.FindModuleRoot(), path) }

func readRepositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(getRepositoryPath(path))
	testutil.RequireNoError(t, err)
	return string(content)
}

func runKubectl(t *testing.T, cluster *testenv.Cluster, stdin string, args ...string) string {
	t.Helper()
	output, err := cluster.RunKubectl(stdin, args...)
	testutil.RequireNoError(t, err)
	return output
}
