//go:build integration

package mcp_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const grantAll = `
rules: [{tools: ["*"], actions: [read, write, delete], confirm: None}]
mcp: {resources: ["**"], prompts: ["*"], features: [Sampling, Elicitation, Roots]}`

// TestConformance compares check by check, because the suite's exit code ignores its unscored
// scenarios, those on headers among them.
func TestConformance(t *testing.T) {
	program := testenv.BuildProgram(t, conformanceServerPackage)
	for _, revision := range []string{mcp.LegacyVersion, mcp.ModernVersion} {
		t.Run(revision, func(t *testing.T) {
			// The suite changes a server's lists, so each run has a server of its own.
			isModern := revision == mcp.ModernVersion
			direct := runConformanceSuite(t, startConformanceServer(t, program, isModern), revision)
			_, endpoint := startSidecar(t, startConformanceServer(t, program, isModern), grantAll)
			proxied := runConformanceSuite(t, endpoint, revision)
			total := 0
			for name, expected := range direct {
				total += expected.passCount
				if proxied[name].passCount < expected.passCount {
					t.Errorf("%s passes %d times directly and %d through the sidecar: %s",
						name, expected.passCount, proxied[name].passCount, proxied[name].failures)
				}
			}
			t.Logf("%d checks pass directly", total)
			if total < 80 {
				t.Errorf("%d checks passed, expected at least 80 in a complete run", total)
			}
		})
	}
}

type checkResult struct {
	passCount int
	failures  string
}

var timestamp = regexp.MustCompile(`-\d{4}-\d\d-\d\dT.*`)

// runConformanceSuite runs the official suite, and returns the result of each check of each scenario.
func runConformanceSuite(t *testing.T, url, revision string) map[string]checkResult {
	t.Helper()
	dir := t.TempDir()
	_, err := runProgram(t, "node_modules/.bin/conformance", "server", "--url", url, "--requirements", revision,
		"-o", dir)
	if err != nil {
		t.Errorf("%.3000v", err)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json"))
	results := map[string]checkResult{}
	for _, file := range files {
		var checks []struct{ ID, Status, ErrorMessage string }
		data, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(data, &checks)
		}
		testutil.RequireNoError(t, err)
		for _, check := range checks {
			name := timestamp.ReplaceAllString(filepath.Base(filepath.Dir(file)), "/") + check.ID
			sum := results[name]
			if check.Status == "SUCCESS" {
				sum.passCount++
			} else {
				sum.failures += check.Status + " " + check.ErrorMessage + "; "
			}
			results[name] = sum
		}
	}
	return results
}
