package localproxy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func buildManifests(tools string) string {
	return `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: app}
spec: {protocol: Local, tools: [{name: a}, {name: b}, {name: c}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [some]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: some}
spec:
  server: app
  rules:
  - actions: [write]
    tools: [` + tools + `]
`
}

var testAgent = policy.Agent{Namespace: "default", ServiceAccount: "agent"}

// pollAndBuild polls pollCount times, and returns the tools that are then granted and the policy's version.
func pollAndBuild(t *testing.T, s *fileSource, pollCount int) (tools, version string) {
	t.Helper()
	for range pollCount {
		now := s.debouncer.lastSample.Add(pollInterval)
		s.updateLoadStatus(s.pollFiles(now))
	}
	testutil.RequireNoError(t, s.buildSnapshot(t.Context(), time.Now()))
	snapshot := s.current.Load().snapshot
	return strings.Join(snapshot.Objects.Permissions[0].Spec.Rules[0].Tools, ""), snapshot.Version
}

func TestConfigMapSymlinkSwapIsReloaded(t *testing.T) {
	dir := t.TempDir()
	swapSymlink := func(name, tools string) {
		testutil.RequireNoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name, "policy.yaml"), []byte(buildManifests(tools)),
			0o600))
		testutil.RequireNoError(t, os.Symlink(name, filepath.Join(dir, "..data_tmp")))
		testutil.RequireNoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	swapSymlink("..abc", "a, b, c")
	testutil.RequireNoError(t, os.Symlink("..data/policy.yaml", filepath.Join(dir, "policy.yaml")))
	s := testutil.Must(newFileSource([]string{dir}, nil, testAgent, "http://127.0.0.1"))(t)
	_, previous := pollAndBuild(t, s, 0)
	for _, expected := range []string{"ab", "a"} {
		swapSymlink(".."+expected, strings.Join(strings.Split(expected, ""), ", "))
		tools, version := pollAndBuild(t, s, 2)
		if tools != expected || version == previous {
			t.Errorf("granted %s at version %s, expected %s at a new version", tools, version, expected)
		}
		previous = version
	}
}

func TestFailedReloadNeverWidensAccess(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	writePolicy := func(text string) { testutil.RequireNoError(t, os.WriteFile(file, []byte(text), 0o600)) }
	writePolicy(buildManifests("a"))
	s := testutil.Must(newFileSource([]string{file}, nil, testAgent, "http://127.0.0.1"))(t)

	for _, invalidLine := range []string{"    whenn: 'false'\n", "    when: 'user.('\n", "    when: [\n"} {
		writePolicy(buildManifests("a, b") + invalidLine)
		if tools, _ := pollAndBuild(t, s, 3); tools != "a" || s.lastErrorText == "" {
			t.Errorf("with %q, granted %s, expected a and an error", invalidLine, tools)
		}
		_, err := newFileSource([]string{file}, nil, testAgent, "")
		if err == nil || !strings.Contains(err.Error(), "policy.yaml:") {
			t.Errorf("newFileSource with %q returned %v, expected an error containing policy.yaml:", invalidLine, err)
		}
	}
	// The file is sampled once while it is being saved, before its condition has been written.
	writePolicy(buildManifests("a, c"))
	if tools, _ := pollAndBuild(t, s, 1); tools != "a" {
		t.Errorf("a partially written file granted %s, expected a", tools)
	}
	writePolicy(buildManifests("b"))
	if tools, _ := pollAndBuild(t, s, 2); tools != "b" || s.lastErrorText != "" {
		t.Errorf("after the fix, granted %s: %s, expected b and no error", tools, s.lastErrorText)
	}
}

func TestFilesAreReloadedBesideStandardInput(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a, b")), 0o600))
	s := testutil.Must(newFileSource([]string{file, "-"},
		strings.NewReader("{apiVersion: v1, kind: Secret, metadata: {name: piped}}"), testAgent, "http://127.0.0.1"))(t)
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a")), 0o600))
	if tools, _ := pollAndBuild(t, s, 2); tools != "a" || s.set.GetSecret(testAgent.Namespace, "piped") == nil {
		t.Errorf("granted %s, with the Secrets %v, expected a and the Secret piped", tools, s.set.Secrets)
	}
}
