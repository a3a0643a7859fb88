package inject_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
	"toolremit.dev/toolremit/internal/webhook"
)

// admissionFixture is a real API server that calls the pod webhooks as config/webhook specifies. After
// those it calls a third-party webhook, which prepends an init container to pods labelled other.
type admissionFixture struct {
	*testenv.Cluster
	stopWebhooks func()
}

func startAdmissionFixture(t *testing.T) *admissionFixture {
	cluster := testenv.StartCluster(t, testenv.WithServiceAccountAdmission)
	options := envtest.WebhookInstallOptions{
		Paths: []string{filepath.Join(testenv.FindModuleRoot(), "config/webhook/manifests.yaml")},
		MutatingWebhooks: []*admissionv1.MutatingWebhookConfiguration{
			parseYAML[admissionv1.MutatingWebhookConfiguration](t, `
{metadata: {name: zz-other}, webhooks: [{name: other.example.com, admissionReviewVersions: [v1], sideEffects: None,
  clientConfig: {service: {path: /other}}, objectSelector: {matchLabels: {other: "true"}},
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}`),
		},
	}
	testutil.RequireNoError(t, options.Install(cluster.Config))
	t.Cleanup(func() { os.RemoveAll(options.LocalServingCertDir) })
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{
		Host:    options.LocalServingHost,
		Port:    options.LocalServingPort,
		CertDir: options.LocalServingCertDir,
	})
	(&webhook.Pods{Config: config, Cache: cluster.Client, Live: cluster.Client}).Register(server)
	server.Register("/other",
		&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			container := json.RawMessage(`{"name": "other", "image": "example.com/other"}`)
			return admission.Patched("", jsonpatch.NewOperation("add", "/spec/initContainers/0", container))
		})})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Start(ctx) })
	t.Cleanup(running.Wait)
	a := &admissionFixture{Cluster: cluster, stopWebhooks: func() {
		stop()
		running.Wait()
	}}

	namespace := a.createNamespace(t, "{}")
	testenv.WaitUntil(t, func() error {
		pod := a.newPod(t, namespace)
		if err := a.Client.Create(ctx, pod, client.DryRunAll); err != nil {
			return err
		}
		return inject.Validate(pod, nil)
	})
	return a
}

func (a *admissionFixture) createNamespace(t *testing.T, labels string) string {
	name := a.CreateNamespace(t)
	a.Apply(t, name, "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+", labels: "+labels+"}}\n---\n"+
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	return name
}

func (a *admissionFixture) newPod(t *testing.T, namespace string, changes ...change) *corev1.Pod {
	pod := newPlainPod(t)
	pod.Namespace = namespace
	pod.GenerateName = "agent-"
	pod.Spec.Containers[0].Image = "example.com/agent"
	for _, c := range changes {
		pod = c.apply(t, pod)
	}
	return pod
}

func (a *admissionFixture) createPod(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	testutil.RequireNoError(t, a.Client.Create(t.Context(), pod))
	return pod
}

func (a *admissionFixture) runKubectl(pod *corev1.Pod, verb string, args ...string) error {
	_, err := a.RunKubectl("", append([]string{verb, "--namespace", pod.Namespace, "pod/" + pod.Name}, args...)...)
	return err
}

func (a *admissionFixture) patchPod(pod *corev1.Pod, patch string, flags ...string) error {
	text, err := yaml.YAMLToJSON([]byte(patch))
	return errors.Join(err, a.runKubectl(pod, "patch", append(flags, "--patch", string(text))...))
}

func TestAdmissionOnARealAPIServer(t *testing.T) {
	a := startAdmissionFixture(t)
	namespace := a.createNamespace(t, "{}")

	t.Run("the automatic token is removed unless the pod requests it", func(t *testing.T) {
		if pod := a.createPod(t, a.newPod(t, namespace)); strings.Contains(pod.String(), "kube-api-access") {
			t.Errorf("volumes = %v, expected no kube-api-access volume", pod.Spec.Volumes)
		}
		pod := a.createPod(t, a.newPod(t, namespace, change{
			path:  "/spec/automountServiceAccountToken",
			value: "true",
		}))
		if len(pod.Spec.Containers[0].VolumeMounts) != 1 {
			t.Error("expected exactly 1 volume mount, the token's, with automountServiceAccountToken: true")
		}
	})

	t.Run("a stored pod needs no second injection, and can be copied", func(t *testing.T) {
		pod := a.createPod(t, a.newPod(t, namespace))
		if patch, err := config.Patch(pod, locked); err != nil || len(patch) > 0 {
			t.Errorf("a second Patch returned %v, %v, expected an empty patch", patch, err)
		}
		old := a.newPod(t, namespace)
		old.Spec = pod.Spec
		getSidecar(old).Image = "example.com/old/remit-proxy:v0"
		if actual := getSidecar(a.createPod(t, old)).Image; actual != config.Image {
			t.Errorf("the copy's sidecar is %s, expected %v", actual, config.Image)
		}
	})

	t.Run("a later webhook's container is confined", func(t *testing.T) {
		pod := a.createPod(t, a.newPod(t, namespace, change{path: "/metadata/labels/other", value: `"true"`}))
		testutil.AssertEqual(t, "init containers", "remit-lock remit-proxy other", joinInitNames(pod))
	})

	t.Run("denials state their reason", func(t *testing.T) {
		a.Apply(t, namespace,
			`{apiVersion: v1, kind: Secret, metadata: {name: credential, labels: {toolremit.dev/credential: "true"}}}`)
		for _, c := range []change{
			{"/spec/hostNetwork", "true", "its loopback is the node's"},
			{agent + "/securityContext", "{privileged: true}", "privileged"},
			{agent + "/envFrom", "[{secretRef: {name: credential}}]", `the Secret "credential"`},
			{agent + "/envFrom", "[{secretRef: {name: missing}}]", ""},
			{agent + "/volumeMounts", "[{name: remit-tokens, mountPath: /t}]", "volume remit-tokens"},
			{"/metadata/annotations", "{toolremit.dev/proxy-cpu-limit: lots}", "is not a quantity"},
		} {
			assertErrorOrNil(t, a.Client.Create(t.Context(), a.newPod(t, namespace, c)), c.expectedError)
		}
	})

	t.Run("the label and the sidecar cannot change", func(t *testing.T) {
		pod := a.createPod(t, a.newPod(t, namespace))
		ordinary := a.createPod(t, a.newPod(t, namespace, change{path: "/metadata/labels", value: "{}"}))
		const label = `{"metadata": {"labels": {"toolremit.dev/agent": "true"}}}`
		const denial = "cannot be added to or taken from"
		assertErrorOrNil(t, a.runKubectl(pod, "label", "toolremit.dev/agent-"), denial)
		assertErrorOrNil(t, a.patchPod(ordinary, label), denial)
		assertErrorOrNil(t, a.patchPod(ordinary, label, "--subresource", "status"), denial)
		assertErrorOrNil(t, a.patchPod(pod, `{spec: {initContainers: [{name: remit-proxy, image: other}]}}`),
			"cannot be changed")
		assertErrorOrNil(t, a.patchPod(pod, `{spec: {containers: [{name: agent, image: newer}]}}`), "")
	})

	t.Run("ephemeral containers", func(t *testing.T) {
		pod := a.createPod(t, a.newPod(t, namespace))
		debug := func(fields string) error {
			return a.patchPod(pod, "{spec: {ephemeralContainers: [{image: shell, "+fields+"}]}}", "--subresource",
				"ephemeralcontainers")
		}
		assertErrorOrNil(t, debug("name: a, targetContainerName: remit-proxy"), "cannot be a target")
		assertErrorOrNil(t, debug("name: a, volumeMounts: [{name: remit-tokens, mountPath: /t}]"), "volume remit-tokens")
		assertErrorOrNil(t, debug("name: a, targetContainerName: agent"), "")
		assertErrorOrNil(t, debug("name: b"), "")
		assertErrorOrNil(t, a.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), pod), "")
		assertErrorOrNil(t, inject.Validate(pod, nil), "")
	})

	t.Run("Pod Security restricted and a ResourceQuota", func(t *testing.T) {
		const restricted = "pod-security.kubernetes.io/enforce: restricted"
		hardened := []change{
			{
				path:  "/spec/securityContext",
				value: "{runAsNonRoot: true, runAsUser: 200000, seccompProfile: {type: RuntimeDefault}}",
			},
			{
				path:  agent + "/securityContext",
				value: "{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}",
			},
			{path: agent + "/resources", value: "{limits: {cpu: 1, memory: 1Gi}}"},
		}
		assertErrorOrNil(t, a.Client.Create(t.Context(),
			a.newPod(t, a.createNamespace(t, "{"+restricted+"}"), hardened...)), "toolremit.dev/egress=open")

		open := a.createNamespace(t, "{toolremit.dev/egress: open, "+restricted+"}")
		quota := parseYAML[corev1.ResourceQuota](t,
			`{metadata: {name: quota, namespace: `+open+`}, spec: {hard: {limits.cpu: 4, limits.memory: 4Gi}}}`)
		assertErrorOrNil(t, a.Client.Create(t.Context(), quota), "")
		// No controller runs here to set the status, without which a quota is not enforced.
		quota.Status = *parseYAML[corev1.ResourceQuotaStatus](t,
			`{hard: {limits.cpu: 4, limits.memory: 4Gi}, used: {limits.cpu: 0, limits.memory: 0}}`)
		assertErrorOrNil(t, a.Client.Status().Update(t.Context(), quota), "")
		testenv.WaitUntil(t, func() error {
			if a.Client.Create(t.Context(), a.newPod(t, open, hardened[:2]...), client.DryRunAll) == nil {
				return errors.New("the quota is not in force")
			}
			return nil
		})
		pod := a.createPod(t, a.newPod(t, open, hardened...))
		if user := getSidecar(pod).SecurityContext.RunAsUser; user != nil || joinInitNames(pod) != "remit-proxy" {
			t.Errorf("the sidecar's user is %v, and the init containers are %s, expected nil and remit-proxy",
				user, joinInitNames(pod))
		}
	})

	t.Run("with no manager, only new agents are denied", func(t *testing.T) {
		pod := a.createPod(t, a.newPod(t, namespace, change{
			path:  "/metadata/finalizers",
			value: "[example.com/hold]",
		}))
		a.stopWebhooks()
		assertErrorOrNil(t, a.Client.Create(t.Context(), a.newPod(t, namespace)), "failed calling webhook")
		a.createPod(t, a.newPod(t, namespace, change{path: "/metadata/labels", value: "{}"}))
		assertErrorOrNil(t, a.patchPod(pod, "{status: {phase: Running}}", "--subresource", "status"), "")
		assertErrorOrNil(t, a.runKubectl(pod, "delete", "--wait=false"), "")
		assertErrorOrNil(t, a.patchPod(pod, "{metadata: {finalizers: null}}"), "")
		assertErrorOrNil(t, a.runKubectl(pod, "get"), "not found")
	})
}
