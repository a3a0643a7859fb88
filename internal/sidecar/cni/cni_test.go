package cni_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/sidecar/cni"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	previousResult = `{"cniVersion":"1.0.0","ips":[{"address":"10.0.0.2/24"}],"future":1}`
	originalConfig = `{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","id":12345678901234567890}]}`
)

func formatRequest(annotations string) string {
	return `{"cniVersion":"1.0.0","prevResult":` + previousResult +
		`,"runtimeConfig":{"io.kubernetes.cri.pod-annotations":` + annotations + `}}`
}

func runPlugin(command, namespacePath, request string) (exitCode int, output string) {
	var stdout strings.Builder
	exitCode = cni.RunPlugin(command, namespacePath, strings.NewReader(request), &stdout)
	return exitCode, strings.TrimSpace(stdout.String())
}

func TestPluginNeverFailsForOtherPods(t *testing.T) {
	for _, test := range []struct{ command, request, expected string }{
		{"ADD", formatRequest(`{"a":"b"}`), previousResult},
		{"ADD", formatRequest(`null`), previousResult},
		{"ADD", formatRequest(`["another shape"]`), previousResult},
		{"ADD", `{"cniVersion":"1.0.0"}`, `{"cniVersion":"1.0.0"}`},
		{"DEL", formatRequest(`{"toolremit.dev/lock":"invalid"}`), ""},
		{"CHECK", "not JSON", ""},
		{"STATUS", "", ""},
		{
			"VERSION", `{"cniVersion":"1.2.0"}`,
			`{"cniVersion":"1.2.0","supportedVersions":["0.3.0","0.3.1","0.4.0","1.0.0","1.1.0","1.2.0"]}`,
		},
	} {
		exitCode, output := runPlugin(test.command, "", test.request)
		testutil.AssertEqual(t, "exit code of "+test.command+" "+test.request, 0, exitCode)
		testutil.AssertEqual(t, "output of "+test.command+" "+test.request, test.expected, output)
	}
}

func TestPluginFailsForAnAgentThatItCannotLock(t *testing.T) {
	for _, owner := range []string{"12345:23456", "", "12345", "0:1", "1:0", "-1:1", "1:4294967296"} {
		request := formatRequest(`{"toolremit.dev/lock":"` + owner + `"}`)
		exitCode, output := runPlugin("ADD", filepath.Join(t.TempDir(), "missing"), request)
		var response struct{ Code int }
		testutil.RequireNoError(t, json.Unmarshal([]byte(output), &response))
		testutil.AssertEqual(t, "exit and error codes for "+owner, []int{1, 100}, []int{exitCode, response.Code})
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func readCompactFile(t *testing.T, path string) string {
	t.Helper()
	return strings.Join(strings.Fields(string(testutil.Must(os.ReadFile(path))(t))), "")
}

// newInstaller returns an installer for an empty node, and the path of a network configuration that it has.
func newInstaller(t *testing.T) (installer *cni.Installer, configPath string) {
	installer = &cni.Installer{
		Executable: filepath.Join(t.TempDir(), "program"), BinaryDirectory: t.TempDir(), ConfigDirectory: t.TempDir(),
		ResultDirectory: t.TempDir(), NamespaceDirectory: t.TempDir(),
	}
	configPath = filepath.Join(installer.ConfigDirectory, "10-pods.conflist")
	writeFile(t, installer.Executable, "program")
	writeFile(t, configPath, originalConfig)
	return installer, configPath
}

func TestInstallerRepairsAndRemovesThePlugin(t *testing.T) {
	installer, configPath := newInstaller(t)
	binaryPath := filepath.Join(installer.BinaryDirectory, cni.PluginName)
	expected := strings.TrimSuffix(originalConfig, "]}") +
		`,{"type":"toolremit-cni","capabilities":{"io.kubernetes.cri.pod-annotations":true}}]}`
	for _, modifyNode := range []func(){
		func() {},
		func() { writeFile(t, configPath, originalConfig) },
		func() { writeFile(t, binaryPath, "corrupt program") },
		func() { testutil.RequireNoError(t, os.Remove(binaryPath)) },
		func() {},
	} {
		modifyNode()
		testutil.RequireNoError(t, installer.Sync())
		testutil.RequireNoError(t, installer.CheckInstalled())
		testutil.AssertEqual(t, "configuration", expected, readCompactFile(t, configPath))
		testutil.AssertEqual(t, "binary", "program", readCompactFile(t, binaryPath))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.RequireNoError(t, installer.Run(ctx))
	testutil.AssertEqual(t, "configuration after removal", originalConfig, readCompactFile(t, configPath))
	testutil.AssertEqual(t, "is ready after removal", false, installer.CheckInstalled() == nil)
}

func TestInstallerNeverLeavesAConfigurationThatCannotRun(t *testing.T) {
	installer, configPath := newInstaller(t)
	testutil.RequireNoError(t, installer.Sync())
	testutil.RequireNoError(t, os.RemoveAll(installer.BinaryDirectory))
	testutil.AssertEqual(t, "succeeds without a binary directory", false, installer.Sync() == nil)
	testutil.AssertEqual(t, "configuration", originalConfig, readCompactFile(t, configPath))

	for _, content := range []string{`{"type":"bridge"}`, `{"plugins":[]}`, `{"plugins":[`, `null`} {
		installer, configPath := newInstaller(t)
		writeFile(t, configPath, content)
		testutil.AssertEqual(t, "succeeds with "+content, false, installer.Sync() == nil)
		testutil.AssertEqual(t, "configuration", content, readCompactFile(t, configPath))
	}
}
