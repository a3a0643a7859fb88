package cli

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const restrictedShop = `
{apiVersion: toolremit.dev/v1alpha1, kind: ToolServer, metadata: {name: shop}, spec: {protocol: Local, tools: [
  {name: get, action: read}, {name: list, action: read}, {name: refund, inputSchema: {properties: {cents: {}}}}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: trial}, spec: {server: shop, mode: Audit,
  rules: [{tools: ["*"], actions: [read, write], arguments: {cents: {schema: {maximum: 5}, optional: true}}}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: strict}, spec: {server: shop,
  rules: [{tools: [refund], actions: [write], arguments: {cents: {schema: {maximum: 5}}}}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: shop}, spec: {
  serviceAccounts: [bot], permissions: [trial, strict]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: capped}, spec: {
  serviceAccounts: [bot], limits: [{calls: 1, window: 1m, tools: [get], later: text}]}}
`

func TestClusterQueriesKeepRestrictions(t *testing.T) {
	cluster := testenv.StartCluster(t)
	namespace := cluster.CreateNamespace(t)
	const limitFields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/limits/items/properties"
	_, err := cluster.RunKubectl("", "patch", "crd", "agentroles.toolremit.dev", "--type=json", "-p",
		`[{"op": "add", "path": "`+limitFields+`/later", "value": {"type": "string"}}]`)
	testutil.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		_, err := cluster.TryApply("", namespace, restrictedShop)
		return err
	})
	// No manager runs, so the test reports the missing credential.
	_, err = cluster.RunKubectl("", "patch", "toolpermission", "strict", "-n", namespace, "--subresource=status",
		"--type=merge",
		"-p", `{"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "CredentialUnavailable",
		"message": "no Secret", "observedGeneration": 1, "lastTransitionTime": "2030-01-01T00:00:00Z"}]}}`)
	testutil.RequireNoError(t, err)
	run := func(command string) commandResult {
		return runRemit(t, "",
			strings.Fields(fmt.Sprintf("%s --kubeconfig %s -n %s", command, cluster.Kubeconfig, namespace))...)
	}
	run("can-i refund cents=9999").expect(t, ExitNo, "ResourceNotAllowed", "strict grants nothing for now: no Secret")
	run("can-i refund cents=5").expect(t, ExitOK, "shop/trial/0")
	run("can-i get").expect(t, ExitNo, "Unavailable", `AgentRole "capped"`)
	run("who-can get").expect(t, ExitNo)
	if warning := run("who-can list").expect(t, ExitOK).stderr; !strings.Contains(warning, "limits[0].later") {
		t.Errorf("expected a warning that names the unknown field, actual %q", warning)
	}
}
