//go:build integration

package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

const (
	alertsPath    = "charts/toolremit/files/alerts.yaml"
	dashboardPath = "charts/toolremit/files/dashboard.json"
)

func TestEachAlertFiresOnItsCauseAndIsDocumented(t *testing.T) {
	runCommand(t, "promtool", "test", "rules", "testdata/alerts_test.yaml")
	for _, alert := range regexp.MustCompile(`Toolremit\w+`).FindAllString(readRepositoryFile(t, alertsPath), -1) {
		for _, path := range []string{"test/install/testdata/alerts_test.yaml", "docs/operations.md"} {
			if !strings.Contains(readRepositoryFile(t, path), alert) {
				t.Errorf("%s lacks %s", path, alert)
			}
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testutil.RequireNoError(t, json.Unmarshal([]byte(readRepositoryFile(t, dashboardPath)), &dashboard))
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules = fmt.Appendf(rules, "  - {record: panel_%d_%d, expr: %q}\n", i, j,
				strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, rules, 0o600))
	if output := runCommand(t, "promtool", "check", "rules", path); strings.Contains(output, " 0 rules") {
		t.Error("the dashboard has no queries")
	}
}

func TestMonitoringUsesOnlyDeclaredMetrics(t *testing.T) {
	metric := regexp.MustCompile(`toolremit_[a-z_]+`)
	declared := runCommand(t, "grep", "-rhoE", "--include=*.go", "--exclude=*_test.go", `"toolremit_[a-z_]+"`,
		getRepositoryPath("internal"), getRepositoryPath("cmd"))
	for _, path := range []string{alertsPath, dashboardPath, "docs/operations.md"} {
		for _, name := range metric.FindAllString(readRepositoryFile(t, path), -1) {
			if !strings.Contains(declared, `"`+strings.TrimSuffix(name, "_bucket")+`"`) {
				t.Errorf("%s names %s, which no program declares", path, name)
			}
		}
	}
}
