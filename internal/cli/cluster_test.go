package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	clistatus "toolremit.dev/toolremit/internal/cli/status"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar/feedclient"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestNoKubeconfigIsAnError(t *testing.T) {
	t.Setenv("KUBECONFIG", writeTempFile(t, "config", ""))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	a := app{kube: genericclioptions.NewConfigFlags(true)}
	if _, err := a.loadRESTConfig(); err == nil || !strings.Contains(err.Error(), "no cluster is configured") {
		t.Fatalf("actual error %v, expected one that says no cluster is configured", err)
	}
}

// TestOnACluster runs the commands against a real API server and manager.
func TestOnACluster(t *testing.T) {
	withLedger := testenv.StartControlPlane(t)
	withLedger.StartLedger(t, t.TempDir())
	installation := withLedger.Installation
	t.Run("status", func(t *testing.T) { testStatus(t, installation) })
	t.Run("block", func(t *testing.T) { testBlock(t, withLedger) })
	t.Run("expiry", func(t *testing.T) { testExpiry(t, withLedger) })
	t.Run("questions", func(t *testing.T) { testPolicyQueries(t, installation) })
}

func testStatus(t *testing.T, installation *testenv.Installation) {
	namespace := installation.CreateNamespace(t)
	runStatus := func(args ...string) commandResult {
		return runRemit(t, "", append([]string{
			"status", "--kubeconfig", installation.Kubeconfig, "-n", namespace,
		}, args...)...)
	}
	waitForCodes := func(expected ...string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			result := runStatus("assistant", "-o", "json")
			var codes []string
			for _, finding := range decodeStdout[[]clistatus.Report](t, result)[0].Findings {
				codes = append(codes, finding.Code)
			}
			slices.Sort(codes)
			if !slices.Equal(slices.Compact(codes), expected) {
				return fmt.Errorf("expected %v in %s", expected, result.stdout)
			}
			return nil
		})
	}
	runStatus().expect(t, ExitOK, "No agents")

	unlabelledPod := testenv.NewPod(namespace, "assistant")
	testutil.RequireNoError(t, installation.Client.Create(t.Context(), unlabelledPod))
	waitForCodes("NoLabel", "NoRole")
	runStatus("pod/"+unlabelledPod.Name).expect(t, ExitNo, namespace+"/assistant does not work",
		"lacks the label toolremit.dev/agent")
	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), unlabelledPod, client.GracePeriodSeconds(0)))

	pinned, _ := replaceInFile(t, campusPolicyPath, "  - name: get_roster\n",
		"  - name: get_roster\n    digest: sha256:"+strings.Repeat("0", 64)+"\n")
	installation.Apply(t, namespace, pinned)
	waitForCodes(v1alpha1.ReasonCredentialUnavailable, "NoPods")
	runStatus().expect(t, ExitNo, `there is no Secret "registrar-read"`)
	canI := func(call ...string) commandResult {
		return runRemit(t, "", append([]string{
			"can-i", "--kubeconfig", installation.Kubeconfig, "-n", namespace, "--claim", "role=admin",
		}, call...)...)
	}
	testenv.WaitUntil(t, func() error {
		result := canI("get_roster", "course_id=c1")
		if result.code != ExitNo || !strings.Contains(result.stdout, "read-student-records grants nothing for now") {
			return fmt.Errorf("actual %+v, expected a denial that names the missing credential", result)
		}
		return nil
	})

	installation.Apply(t, namespace, readText(t, examplesDirectory+"/campus/credentials.yaml"))
	agent := installation.CreateDefaultAgent(t, namespace, "assistant")
	waitForCodes("SidecarNotReady", "StaleSidecar")

	// There is no kubelet, so the test reports the container and connects as the sidecar would.
	agent.Pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: podconfig.SidecarName, Ready: true}}
	testutil.RequireNoError(t, installation.Client.Status().Update(t.Context(), agent.Pod))
	feed := connectFeed(t, installation, agent)
	waitForCodes()
	runStatus().expect(t, ExitOK, "works (3 roles, 1 pod)")
	runStatus("-A").expect(t, ExitOK, namespace+"/assistant works")

	feed.ReportChangedTools("registrar", []string{"get_roster"})
	waitForCodes("ToolChanged")
	canI("get_roster", "course_id=c1").expect(t, ExitNo, "ToolChanged")
	feed.ReportChangedTools("registrar", nil)

	for _, command := range []string{
		`patch agentrole student --type merge -p {"spec":{"suspend":true}}`, "delete toolpermission cancel-enrollments",
	} {
		_, err := installation.RunKubectl("", append(strings.Fields(command), "-n", namespace)...)
		testutil.RequireNoError(t, err)
	}
	waitForCodes("MissingPermission", "Suspended")
}

func connectFeed(t *testing.T, installation *testenv.Installation, agent *testenv.Agent) *feedclient.Client {
	t.Helper()
	feed := testutil.Must(feedclient.New(feedclient.Config{
		URL:       installation.FeedURL,
		TokenFile: agent.FeedTokenFile,
		CA:        agent.Env[podconfig.EnvCA],
		StateDir:  agent.StateDir,
	}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	t.Cleanup(func() { cancel(); <-done })
	go func() {
		defer close(done)
		_ = feed.Run(ctx, func(*feedapi.Snapshot) {})
	}()
	return feed
}

func testPolicyQueries(t *testing.T, installation *testenv.Installation) {
	namespace := installation.CreateNamespace(t)
	credentials := readText(t, examplesDirectory+"/campus/credentials.yaml")
	installation.Apply(t, namespace, credentials+"---\n"+readText(t, campusPolicyPath))
	installation.Apply(t, "", guardrailManifest+"  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "+
		namespace+"}}\n")
	installation.Apply(t, namespace, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules: [{apiGroups: [toolremit.dev], resources: ["*"], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: tenant}]`)
	run := func(args ...string) commandResult {
		return runRemit(t, "", append(args, "--kubeconfig", installation.Kubeconfig, "-n", namespace)...)
	}
	fromCluster := run("matrix").expect(t, ExitOK).stdout
	fromFiles := run("matrix", "-f", campusPolicyPath, "-f", writeTempFile(t, "g.yaml", guardrailManifest)).stdout
	testutil.AssertEqual(t, "matrix from the cluster", fromFiles, fromCluster)
	run("who-can", "get_roster", "-A").expect(t, ExitOK, namespace+"/assistant")
	cancelArgs := []string{"can-i", "cancel_enrollment", "student_id=s1", "course_id=c1", "--claim", "role=admin"}
	testenv.WaitUntil(t, func() error {
		admin := run(cancelArgs...)
		tenant := run(append(cancelArgs, "--as", "tenant")...)
		if !strings.Contains(admin.stdout, "guardrail careful") || tenant.code != ExitError ||
			!strings.HasPrefix(tenant.stdout, "maybe") ||
			!strings.Contains(tenant.stderr, "ToolGuardrails are left out") {
			return fmt.Errorf("an administrator gets %+v, and a tenant %+v", admin, tenant)
		}
		return nil
	})
	run("matrix", "--as", "stranger").expect(t, ExitError, "forbidden")

	trail := fmt.Sprintf(`{"type":"decision","decision":"allow","agent":"%s/assistant","server":"registrar",`+
		`"tool":"search_courses",`+
		`"arguments":{"query":"art"},"claims":{"role":"student"}}`, namespace)
	installation.Apply(t, namespace, run("learn", writeTempFile(t, "audit.jsonl", trail)).expect(t, ExitOK).stdout)
	run("who-can", "get_enrollments").expect(t, ExitNo)
	run("who-can", "search_courses").expect(t, ExitOK)
}
