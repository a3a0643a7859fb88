package status

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/cli/status"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// notesPolicy takes the server's URL. The user viewer may read the namespace, but no guardrail.
const notesPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: HTTP
  url: %s
  tools:
  - {name: read, action: read, http: {method: GET, path: /read}}
  - {name: purge, action: delete, http: {method: DELETE, path: /purge}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: notes}
spec: {server: notes, rules: [{tools: ["*"], actions: [read, delete]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: writer}
spec: {serviceAccounts: [bot, other], permissions: [notes]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules: [{apiGroups: ["", toolremit.dev], resources: ["*"], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: viewer}]`

// fixture is a namespace with one agent pod, whose server echoes the Authorization header's scheme.
type fixture struct {
	*testing.T
	site      *testenv.ControlPlane
	namespace string
	agent     *testenv.Agent
	sidecar   *testenv.Sidecar
	// statusArgs are added to each remit status.
	statusArgs []string
}

func newFixture(t *testing.T, site *testenv.ControlPlane) *fixture {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, _, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		fmt.Fprint(w, "scheme="+scheme)
	}))
	t.Cleanup(server.Close)
	f := &fixture{T: t, site: site, namespace: site.CreateNamespace(t)}
	site.Apply(t, f.namespace, fmt.Sprintf(notesPolicy, server.URL))
	f.agent = site.CreateDefaultAgent(t, f.namespace, "bot")
	// There is no kubelet to report the container.
	f.agent.Pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: podconfig.SidecarName, Ready: true}}
	testutil.RequireNoError(f, site.Client.Status().Update(t.Context(), f.agent.Pod))
	return f
}

func (f *fixture) startSidecar(wrapper ...string) {
	f.Helper()
	f.sidecar = f.site.StartSidecar(f, f.agent, wrapper...)
}

func (f *fixture) runKubectl(args ...string) string {
	f.Helper()
	output, err := f.site.RunKubectl("", append(args, "-n", f.namespace)...)
	testutil.RequireNoError(f, err)
	return output
}

func (f *fixture) applyGuardrail(spec string) {
	f.Helper()
	f.site.Apply(f, "", fmt.Sprintf(`{apiVersion: toolremit.dev/v1alpha1, kind: ToolGuardrail, metadata: {name: %[1]s},
		spec: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, %[2]s}}`, f.namespace, spec))
}

func (f *fixture) callRead() (string, error) {
	return testenv.GetBody(f.sidecar.URL + "/servers/notes/read")
}

func (f *fixture) waitForResponse(expected string) {
	f.Helper()
	testenv.WaitUntil(f, func() error {
		if body, err := f.callRead(); err != nil || body != expected {
			return fmt.Errorf("got %q and %w, expected %q", body, err, expected)
		}
		return nil
	})
}

// roleState is the ENFORCING column, and the status and reason of the condition Available.
type roleState struct {
	EnforcingPods     int32
	Available, Reason string
}

var availableRole = roleState{EnforcingPods: 1, Available: "True", Reason: v1alpha1.ReasonAvailable}

func (f *fixture) getRole() (roleState, v1alpha1.AgentRoleStatus) {
	f.Helper()
	var role v1alpha1.AgentRole
	key := client.ObjectKey{Namespace: f.namespace, Name: "writer"}
	testutil.RequireNoError(f, f.site.Client.Get(f.Context(), key, &role))
	state := roleState{EnforcingPods: role.Status.EnforcingPods}
	if available := meta.FindStatusCondition(role.Status.Conditions, v1alpha1.ConditionAvailable); available != nil {
		state.Available = string(available.Status)
		state.Reason = available.Reason
	}
	return state, role.Status
}

func (f *fixture) waitForRole(expected roleState, expectedWarnings ...string) {
	f.Helper()
	testenv.WaitUntil(f, func() error {
		state, status := f.getRole()
		if diff := cmp.Diff(expected, state) + cmp.Diff(expectedWarnings, status.Warnings); diff != "" {
			return fmt.Errorf("role status (-expected +actual):\n%s\nconditions: %+v", diff, status.Conditions)
		}
		return nil
	})
}

// expectFaults runs remit status once, as a user who has no rights outside the namespace.
func (f *fixture) expectFaults(serviceAccount string, expectedCodes ...string) {
	f.Helper()
	var stdout, stderr bytes.Buffer
	exitCode := cli.Run(f.Context(), append([]string{
		"remit", "status", serviceAccount, "-o", "json", "-n", f.namespace,
		"--kubeconfig", f.site.Kubeconfig, "--cache-dir", f.TempDir(), "--as", "viewer",
	}, f.statusArgs...), genericiooptions.IOStreams{In: strings.NewReader(""), Out: &stdout, ErrOut: &stderr})
	var reports []status.Report
	if err := json.Unmarshal(stdout.Bytes(), &reports); err != nil {
		f.Fatalf("remit status exited with %d: %s", exitCode, &stderr)
	}
	var codes []string
	for _, finding := range reports[0].Findings {
		if !finding.Warning {
			codes = append(codes, finding.Code)
		}
	}
	slices.Sort(codes)
	expectedExitCode := cli.ExitNo
	if len(expectedCodes) == 0 {
		expectedExitCode = cli.ExitOK
	}
	if !slices.Equal(codes, expectedCodes) || exitCode != expectedExitCode {
		f.Errorf("got exit code %d and %s, expected %d and the faults %v", exitCode, &stdout, expectedExitCode,
			expectedCodes)
	}
}
