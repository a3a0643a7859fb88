// Package mcp_test runs the sidecar between real MCP clients and servers.
package mcp_test

import (
	"bytes"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// runRemit runs a remit command that must succeed, and returns its output.
func runRemit(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	streams := genericiooptions.IOStreams{Out: &out, ErrOut: t.Output()}
	if code := cli.Run(t.Context(), append([]string{"remit"}, args...), streams); code != cli.ExitOK {
		t.Fatalf("remit %s exited with %d, expected %d\n%s", args, code, cli.ExitOK, &out)
	}
	return out.String()
}

// startSidecar starts a sidecar in front of the server at url, with the catalog that remit discover writes
// and a ToolPermission whose spec has the fields in permission. It returns the sidecar's endpoint for that server.
func startSidecar(t *testing.T, url, permission string) (*sidecartest.Sidecar, string) {
	t.Helper()
	sidecar := sidecartest.Start(t, runRemit(t, "discover", url, "--name", "subject")+`---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [subject]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: subject}
spec:
  server: subject`+strings.ReplaceAll(permission, "\n", "\n  "))
	return sidecar, sidecar.URL + "/servers/subject"
}
