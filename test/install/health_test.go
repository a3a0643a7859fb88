package install

import (
	"fmt"
	"testing"

	lua "github.com/yuin/gopher-lua"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// getArgoHealth runs config/argocd/health.yaml as Argo CD does: on its Lua interpreter, with only the base library.
func getArgoHealth(t *testing.T, object *unstructured.Unstructured) string {
	t.Helper()
	var patch struct{ Data map[string]string }
	manifest := readRepositoryFile(t, "config/argocd/health.yaml")
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(manifest), &patch))
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	state.SetGlobal("obj", convertToLua(state, object.Object))
	script := patch.Data["resource.customizations.health.toolremit.dev_"+object.GetKind()]
	testutil.RequireNoError(t, state.DoString(script))
	return state.GetField(state.Get(-1), "status").String()
}

func convertToLua(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(convertToLua(state, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, convertToLua(state, item))
		}
	}
	return table
}

func TestArgoAndKstatusReportObjectHealth(t *testing.T) {
	cluster := testenv.StartCluster(t)
	waitForHealth := func(name string, expectedArgo string, expectedKstatus status.Status) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			var object unstructured.Unstructured
			output := runKubectl(t, cluster, "", "get", name, "-o", "json")
			if err := object.UnmarshalJSON([]byte(output)); err != nil {
				return err
			}
			computed, err := status.Compute(&object)
			if err != nil {
				return err
			}
			actual := getArgoHealth(t, &object)
			if actual != expectedArgo || computed.Status != expectedKstatus {
				return fmt.Errorf("%s is %s and %s, expected %s and %s: %v", name, actual, computed.Status,
					expectedArgo, expectedKstatus, object.Object["status"])
			}
			return nil
		})
	}
	applyObject := func(kind, name, spec string) {
		t.Helper()
		const format = "{apiVersion: toolremit.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: %s}"
		cluster.Apply(t, "default", fmt.Sprintf(format, kind, name, spec))
	}

	// An invalid object can be stored only before the webhooks are installed.
	applyObject("ToolGuardrail", "broken", `{rules: [{when: "tool ==", effect: Deny}]}`)
	waitForHealth("toolguardrail/broken", "Progressing", status.InProgressStatus)

	installation, err := cluster.Install()
	testutil.RequireNoError(t, err)
	t.Cleanup(installation.Close)
	_, err = installation.StartManager()
	testutil.RequireNoError(t, err)
	waitForHealth("toolguardrail/broken", "Degraded", status.FailedStatus)
	applyObject("ToolGuardrail", "broken", `{rules: [{when: "tool == 'purge'", effect: Deny}]}`)
	waitForHealth("toolguardrail/broken", "Healthy", status.CurrentStatus)

	applyObject("AgentRole", "reader", `{serviceAccounts: [agent], permissions: [read]}`)
	applyObject("ToolPermission", "read", `{server: notes, rules: [{tools: ["*"], actions: [read]}]}`)
	runKubectl(t, cluster, "", "wait", "agentrole/reader", "toolpermission/read", "--for=condition=Reconciling",
		"--timeout=2m")
	waitForHealth("agentrole/reader", "Progressing", status.InProgressStatus)
	waitForHealth("toolpermission/read", "Progressing", status.InProgressStatus)

	applyObject("ToolServer", "notes",
		`{protocol: MCP, url: "http://notes.example.com", tools: [{name: list, action: read}]}`)
	for _, name := range []string{"toolserver/notes", "toolpermission/read", "agentrole/reader"} {
		waitForHealth(name, "Healthy", status.CurrentStatus)
	}
	applyObject("AgentRole", "reader", `{serviceAccounts: [agent], permissions: [read], suspend: true}`)
	waitForHealth("agentrole/reader", "Suspended", status.CurrentStatus)
}
