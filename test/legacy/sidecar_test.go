//go:build integration

package legacy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func formatObject(kind, name, spec string) string {
	const format = "---\n{apiVersion: toolremit.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}\n"
	return fmt.Sprintf(format, kind, name, spec)
}

const (
	refundRule     = `{tools: [refund], actions: [write], confirm: None, arguments: {cents: {schema: {maximum: 5}}}}`
	secretManifest = `---
{apiVersion: v1, kind: Secret, stringData: {token: the-strict-token},
 metadata: {name: key, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: caller}}}
`
	strictRoleSpec = `serviceAccounts: [bot], permissions: [strict]`
)

var manifests = secretManifest +
	formatObject("ToolServer", "shop", `protocol: Local, tools: [{name: get, action: read}, {name: list, action: read},
  {name: refund, inputSchema: {properties: {cents: {type: integer}}}}]`) +
	formatObject("ToolPermission", "reader", `server: shop, rules: [{tools: [get, list], actions: [read]}]`) +
	formatObject("ToolPermission", "trial", `server: shop, mode: Audit, rules: [`+refundRule+`]`) +
	formatObject("ToolPermission", "strict", `server: shop, credential: {secret: {name: key, key: token}},
  rules: [{tools: [get], actions: [read], redact: {fields: [ssn]}}, `+refundRule+`]`) +
	formatObject("AgentRole", "unrestricted", `serviceAccounts: [bot], permissions: [reader, trial]`) +
	formatObject("AgentRole", "strict", strictRoleSpec)

type checkResponse struct {
	Allowed               bool
	Call, Reason, Message string
	Credential            string
	Result                json.RawMessage
}

func postJSON(t *testing.T, url, body string) (decoded checkResponse) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body)) //nolint:gosec // loopback URL
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	testutil.RequireNoError(t, json.NewDecoder(response.Body).Decode(&decoded))
	return decoded
}

// callTool returns the reason of a denial, or the result as the model receives it and the call's credential.
func callTool(t *testing.T, sidecar *testenv.Sidecar, tool, arguments string) string {
	t.Helper()
	body := fmt.Sprintf(`{"server":"shop","tool":%q,"arguments":%s}`, tool, arguments)
	decision := postJSON(t, sidecar.URL+"/v1/check", body)
	if !decision.Allowed {
		return decision.Reason
	}
	reported := postJSON(t, sidecar.URL+"/v1/calls/"+decision.Call+"/result", `{"result":{"ssn":"123-45-6789"}}`)
	return string(reported.Result) + decision.Credential
}

type outcomes struct{ Get, List, SmallRefund, LargeRefund string }

func waitForOutcomes(t *testing.T, sidecar *testenv.Sidecar, expected outcomes) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		actual := outcomes{
			Get:         callTool(t, sidecar, "get", `{}`),
			List:        callTool(t, sidecar, "list", `{}`),
			SmallRefund: callTool(t, sidecar, "refund", `{"cents":5}`),
			LargeRefund: callTool(t, sidecar, "refund", `{"cents":9999}`),
		}
		if diff := cmp.Diff(expected, actual); diff != "" {
			return fmt.Errorf("(-expected +actual):\n%s", diff)
		}
		return nil
	})
}

func TestReleasedSidecarLosesNoRestriction(t *testing.T) {
	releasedProgram := testenv.BuildRelease(t, "./cmd/remit-proxy")
	site := testenv.StartControlPlane(t)
	site.StartLedger(t, t.TempDir())
	namespace := site.CreateNamespace(t)
	site.Apply(t, namespace, manifests)
	current := site.StartSidecar(t, site.CreateDefaultAgent(t, namespace, "bot"))
	// The wrapper replaces the first argument, which is the current program.
	released := site.StartSidecar(t, site.CreateDefaultAgent(t, namespace, "bot"), "sh", "-c", `shift; exec "$0" "$@"`,
		releasedProgram)

	const unredacted = `{"ssn":"123-45-6789"}`
	const redacted = `{"ssn":"[REDACTED]"}`
	restricted := outcomes{
		Get:         redacted,
		List:        unredacted,
		SmallRefund: unredacted,
		LargeRefund: "ResourceNotAllowed",
	}
	denied := outcomes{
		Get:         "GuardrailDenied",
		List:        unredacted,
		SmallRefund: "GuardrailDenied",
		LargeRefund: "GuardrailDenied",
	}
	// The role strict comes first by name, so it provides the credential while it is active.
	active := outcomes{
		Get:         redacted + "the-strict-token",
		List:        unredacted,
		SmallRefund: unredacted + "the-strict-token",
		LargeRefund: "ResourceNotAllowed",
	}
	for _, disableStrict := range []func(){
		func() {
			site.Apply(t, namespace, formatObject("AgentRole", "strict", strictRoleSpec+", suspend: true"))
		},
		func() {
			_, err := site.RunKubectl("", "delete", "secret", "key", "-n", namespace)
			testutil.RequireNoError(t, err)
		},
	} {
		site.Apply(t, namespace, formatObject("AgentRole", "strict", strictRoleSpec+", suspend: false"))
		waitForOutcomes(t, current, active)
		waitForOutcomes(t, released, active)
		disableStrict()
		waitForOutcomes(t, current, restricted)
		waitForOutcomes(t, released, denied)
	}
}
