//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

func TestPermissionDeletionStopsCallsWithinOneSecond(t *testing.T) {
	n := newNamespace(t)
	n.startCampus()
	listCalls := n.startTraffic()
	requireAllHavePrefix(t, waitForCalls(t, listCalls, 5), "allowed: ")

	n.runKubectl("delete", "toolpermission/read-own-enrollments", "--wait=false")
	time.Sleep(time.Second)
	// The call that is in flight may have been authorized before the second elapsed.
	firstDeniedIndex := len(listCalls()) + 1

	requireAllHavePrefix(t, waitForCalls(t, listCalls, firstDeniedIndex+5)[firstDeniedIndex:],
		"refused (ToolNotAllowed)")
}

func TestJobFinishes(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.startCampus()
	n.apply(fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {toolremit.dev/agent: "true"}
    spec:
      serviceAccountName: assistant
      restartPolicy: Never
      # Longer than the test waits, so a sidecar that ignored SIGTERM would fail it.
      terminationGracePeriodSeconds: 3600
      containers:
      - name: agent
        image: localhost/toolremit/example-agent:dev
        args: [--server, registrar, --user, %q, --session, the-job, call, get_enrollments, "{}"]
`, student))
	n.waitForCondition("Complete", "job/once")
	requireContains(t, n.runKubectl("logs", "job/once", "--container", "agent"), "allowed: ")
	n.waitForAuditOutput([]string{"--session", "the-job", "-o", "json"}, `"get_enrollments"`, `"outcome":"ok"`)
}

func TestAgentContainerHasNoCredential(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.startCampus()
	// The plain Secret shows that the search would find a credential that was there.
	n.apply(`
apiVersion: v1
kind: Secret
metadata: {name: plain}
stringData: {token: example-plain-token}
---
apiVersion: v1
kind: Pod
metadata:
  name: scanner
  labels: {toolremit.dev/agent: "true"}
spec:
  serviceAccountName: assistant
  containers:
  - name: agent
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    securityContext: {runAsUser: 0}
    volumeMounts: [{name: plain, mountPath: /plain}]
  volumes: [{name: plain, secret: {secretName: plain}}]
`)
	n.waitForCondition("Ready", "pod/scanner")
	// Each JWT, such as a ServiceAccount's token, has two parts that start as JSON objects do.
	found := n.execInPod("pod/scanner", "/e2e-probe", "find", `example-[a-z-]+-token|eyJ[\w-]+\.eyJ`)
	if !strings.HasPrefix(found, "/plain/") || strings.Contains(found, "\n") {
		t.Errorf("expected only the plain Secret, but found:\n%s", found)
	}
}

func TestFeedRejectsPodImpersonatingSidecar(t *testing.T) {
	n := newNamespace(t)
	// Where NetworkPolicies are enforced they stop the pod first, but it is the feed's own check that is tested.
	upgradeChart(t, "--set", "networkPolicies.enabled=false")
	resetInstallAfterTest(t)
	n.startCampus()
	// The pod is not an agent, so no webhook mutates it, but it has the agent's ServiceAccount and the sidecar's
	// container name and token.
	const impersonatingPod = `
apiVersion: v1
kind: Pod
metadata: {name: impersonator, labels: {toolremit.dev/agent: "false"}}
spec:
  serviceAccountName: assistant
  containers:
  - name: remit-proxy
    image: localhost/toolremit/e2e-probe:dev
    args: [wait]
    volumeMounts: [{name: tokens, mountPath: /tokens}]
  volumes:
  - name: tokens
    projected:
      sources: [{serviceAccountToken: {audience: toolremit.dev/feed, path: feed}}]
`
	unlabelled := strings.Replace(impersonatingPod, `toolremit.dev/agent: "false"`, "", 1)
	requireContains(t, fmt.Sprint(n.tryApply(unlabelled)), "names this pod's ServiceAccount")
	n.apply(impersonatingPod)
	n.waitForCondition("Ready", "pod/impersonator")
	const feed = "https://toolremit-manager." + systemNamespace + ".svc:8443" + feedapi.StreamPath
	for _, token := range []string{"/tokens/feed", "/var/run/secrets/kubernetes.io/serviceaccount/token"} {
		status := n.execInPod("pod/impersonator", "/e2e-probe", "feed", feed, token)
		if !strings.HasPrefix(status, "401") && !strings.HasPrefix(status, "403") {
			t.Errorf("with %s the feed responded %s, expected 401 or 403", token, status)
		}
	}
	if _, err := n.tryKubectl("", "label", "--overwrite", "pod/impersonator", "toolremit.dev/agent=true"); err == nil {
		t.Error("adding the agent label to an admitted pod succeeded, expected an error")
	}
}
