package inject_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

func TestVaultAgentKeepsTheTokenAndStartsAfterTheLock(t *testing.T) {
	pod := parseYAML[corev1.Pod](t, `
metadata: {labels: {toolremit.dev/agent: "true"}, annotations: {vault.hashicorp.com/agent-inject: "true"}}
spec:
  containers:
  - name: agent
    volumeMounts: [{name: kube-api-access-x, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
  volumes: [{name: kube-api-access-x, projected: {}}]`)
	injected := injectPod(t, pod, locked)
	testutil.AssertEqual(t, "mounts", pod.Spec.Containers[0].VolumeMounts, injected.Spec.Containers[0].VolumeMounts)

	// Vault's injector mounts its volume in every container, and can put its init container first.
	for i := range injected.Spec.InitContainers {
		mounts := &injected.Spec.InitContainers[i].VolumeMounts
		*mounts = append(*mounts, corev1.VolumeMount{Name: "vault-secrets", MountPath: "/vault/secrets"})
	}
	vaultContainers := []corev1.Container{{Name: "vault-agent-init"}}
	injected.Spec.InitContainers = slices.Concat(vaultContainers, injected.Spec.InitContainers)
	testutil.AssertEqual(t, "init containers", "remit-lock remit-proxy vault-agent-init",
		joinInitNames(injectPod(t, injected, locked)))

	pod.Annotations["vault.hashicorp.com/agent-service-account-token-volume-name"] = "vault-token"
	testutil.AssertEqual(t, "mount count with a token for Vault alone", 0,
		len(injectPod(t, pod, locked).Spec.Containers[0].VolumeMounts))
}

func TestDenialNamesTheFixForAnotherInjectorsField(t *testing.T) {
	for manifest, expected := range map[string]string{
		`spec: {volumes: [{name: datadog, hostPath: {path: /var/run/datadog}}]}`: "config.mode: service",
		`{metadata: {ownerReferences: [{apiVersion: agents.x-k8s.io/v1alpha1}]}, ` +
			`spec: {dnsPolicy: None}}`: "ClusterFirst in the SandboxTemplate",
	} {
		pod := injecttest.Agent(t, parseYAML[corev1.Pod](t, manifest))
		assertErrorOrNil(t, config.ValidateCreate(pod, locked, nil), expected)
	}
}

func TestMemoryResizeRestartsTheSidecarWherePossible(t *testing.T) {
	for restartPolicy, expected := range map[corev1.RestartPolicy][]corev1.ContainerResizePolicy{
		corev1.RestartPolicyAlways: {{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer}},
		corev1.RestartPolicyNever:  nil,
	} {
		pod := newPlainPod(t)
		pod.Spec.RestartPolicy = restartPolicy
		testutil.AssertEqual(t, "resize policy", expected, getSidecar(injectPod(t, pod, locked)).ResizePolicy)
	}
}
