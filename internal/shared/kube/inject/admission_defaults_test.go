package inject_test

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestPodLevelResourcesAreAdmitted(t *testing.T) {
	a := startAdmissionFixture(t)
	namespace := a.createNamespace(t, "{}")
	const initContainers = `[
	  {name: native, image: i, restartPolicy: Always, resources: {requests: {memory: 20Mi}}},
	  {name: setup, image: i, resources: {requests: {memory: 100Mi}}}]`
	type requests struct{ CPU, Memory string }
	for _, c := range []struct {
		podResources, agentResources, initContainers string
		expectedRequests                             *requests
	}{
		{"{requests: {cpu: 1, memory: 1Gi}}", "{}", "[]", &requests{"10m", "32Mi"}},
		{"{requests: {cpu: 5m, memory: 20Mi}}", "{}", "[]", &requests{"5m", "20Mi"}},
		{"{requests: {cpu: 1, memory: 1Gi}}", "{requests: {cpu: 1, memory: 1Gi}}", "[]", &requests{"0", "0"}},
		{"{limits: {cpu: 500m, memory: 128Mi}}", "{}", "[]", &requests{"10m", "32Mi"}},
		{"{limits: {cpu: 500m, memory: 128Mi}}", "{limits: {cpu: 500m, memory: 128Mi}}", "[]", &requests{"0", "0"}},
		{"{limits: {cpu: 2, memory: 1Gi}}", "{requests: {cpu: 100m, memory: 64Mi}}", "[]", nil},
		{"{requests: {memory: 128Mi}}", "{requests: {memory: 10Mi}}", initContainers, &requests{"10m", "8Mi"}},
		{"{requests: {memory: 128Mi}}", "{requests: {memory: 104Mi}}", initContainers, &requests{"10m", "4Mi"}},
	} {
		pod := a.newPod(t, namespace, change{path: "/spec/resources", value: c.podResources},
			change{path: agent + "/resources", value: c.agentResources}, change{
				path:  "/spec/initContainers",
				value: c.initContainers,
			})
		if err := a.Client.Create(t.Context(), pod); err != nil {
			t.Errorf("%+v: %v", c, err)
			continue
		}
		// Where expectedRequests is nil, it depends on when the API server defaults the pod-level requests.
		if actual := getSidecar(pod).Resources.Requests; c.expectedRequests != nil {
			testutil.AssertEqual(t, "sidecar requests for "+c.podResources+" and "+c.agentResources,
				*c.expectedRequests, requests{actual.Cpu().String(), actual.Memory().String()})
		}
	}
	pod := a.newPod(t, namespace, change{path: "/spec/resources", value: "{requests: {memory: 64Mi}}"},
		change{path: "/metadata/annotations", value: "{toolremit.dev/proxy-memory-request: 128Mi}"})
	assertErrorOrNil(t, a.Client.Create(t.Context(), pod),
		"more than the 64Mi of memory that spec.resources leaves for the sidecar")
}

func TestAgentsOwnTokenHasNoRightsThatBypassTheSidecar(t *testing.T) {
	a := startAdmissionFixture(t)
	automount := change{path: "/spec/automountServiceAccountToken", value: "true"}
	projected := change{
		path:  "/spec/volumes",
		value: "[{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]",
	}
	accepted := change{path: "/metadata/annotations", value: `{toolremit.dev/allow-sidecar-bypass: "true"}`}
	for rule, expected := range map[string]string{
		`{apiGroups: [""], resources: [secrets], verbs: [list]}`:                           "list secrets",
		`{apiGroups: [""], resources: [secrets], resourceNames: [crm], verbs: [get]}`:      "get secrets crm",
		`{apiGroups: [""], resources: [pods/exec], verbs: [create]}`:                       "create pods/exec",
		`{apiGroups: [batch], resources: [jobs], verbs: [create]}`:                         "create jobs.batch",
		`{apiGroups: [""], resources: [endpoints], verbs: [patch]}`:                        "patch endpoints",
		`{apiGroups: [""], resources: [secrets], verbs: [delete]}`:                         "delete secrets",
		`{apiGroups: [""], resources: [pods, pods/log, configmaps], verbs: [get, list]}`:   "",
		`{apiGroups: [""], resources: [secrets], resourceNames: [ordinary], verbs: [get]}`: "",
	} {
		namespace := a.createNamespace(t, "{}")
		a.Apply(t, namespace, `
{apiVersion: v1, kind: Secret, metadata: {name: crm, labels: {toolremit.dev/credential: "true"}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: agent}, rules: [`+rule+`,
  {apiGroups: [""], resources: [events], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: agent},
  roleRef: {kind: Role, name: agent}, subjects: [{kind: ServiceAccount, name: default}]}`)
		testenv.WaitUntil(t, func() error {
			_, err := a.RunKubectl("", "get", "events", "-n", namespace, "--as",
				"system:serviceaccount:"+namespace+":default")
			return err
		})
		createPod := func(changes ...change) error {
			return a.Client.Create(t.Context(), a.newPod(t, namespace, changes...), client.DryRunAll)
		}
		if expected != "" {
			expected = "bypass the sidecar: " + expected + ". Remove"
		}
		assertErrorOrNil(t, createPod(automount), expected)
		assertErrorOrNil(t, createPod(projected), expected)
		assertErrorOrNil(t, createPod(automount, accepted), "")
		assertErrorOrNil(t, createPod(), "")
	}
}
