package inject_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

func isCredential(secret string) bool { return secret == "credential" }

// A change sets the YAML value at a path of an injected pod. expectedError is a substring of the denial, or "".
type change struct{ path, value, expectedError string }

func (c change) apply(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	return injecttest.Apply(t, pod, []any{
		map[string]any{"op": "add", "path": c.path, "value": parseYAML[any](t, c.value)},
	})
}

func assertChangeValidation(t *testing.T, ns *corev1.Namespace, changes []change) {
	for _, c := range changes {
		t.Run(c.path+"="+c.value, func(t *testing.T) {
			assertErrorOrNil(t, config.ValidateCreate(c.apply(t, injectPod(t, newPlainPod(t), ns)), ns, isCredential),
				c.expectedError)
		})
	}
}

const (
	agent = "/spec/containers/0"
	lock  = "/spec/initContainers/0"
	proxy = "/spec/initContainers/1"
)

func TestNoOtherContainerGetsACredentialOrTheSidecarsVolumes(t *testing.T) {
	const secret = `the Secret "credential"`
	for _, ns := range []*corev1.Namespace{locked, open} {
		assertChangeValidation(t, ns, []change{
			{
				agent + "/env/-",
				`{name: A, valueFrom: {secretKeyRef: {name: credential, key: k, optional: true}}}`, secret,
			},
			{agent + "/env/-", `{name: A, valueFrom: {secretKeyRef: {name: ordinary, key: k}}}`, ""},
			{agent + "/envFrom", `[{secretRef: {name: credential}}]`, secret},
			{"/spec/initContainers/-", `{name: setup, envFrom: [{secretRef: {name: credential}}]}`, secret},
			{"/spec/volumes/-", `{name: v, secret: {secretName: credential}}`, secret},
			{"/spec/volumes/-", `{name: v, secret: {secretName: ordinary}}`, ""},
			{
				"/spec/volumes/-", `{name: v, projected: {sources: [{configMap: {name: c}}, ` +
					`{secret: {name: credential}}]}}`, secret,
			},
			{"/spec/volumes/-", `{name: v, csi: {driver: d, nodePublishSecretRef: {name: credential}}}`, secret},
			{"/spec/volumes/-", `{name: v, flexVolume: {driver: d, secretRef: {name: credential}}}`, secret},
			{"/spec/volumes/-", `{name: v, iscsi: {secretRef: {name: credential}}}`, secret},
			{"/spec/volumes/-", `{name: v, azureFile: {secretName: credential}}`, secret},
			{
				"/spec/volumes/-", `{name: v, projected: {sources: [{serviceAccountToken: {audience: ` +
					`toolremit.dev/feed}}]}}`, "audience toolremit.dev/feed",
			},
			{
				"/spec/volumes/-", `{name: v, projected: {sources: [{serviceAccountToken: {audience: ` +
					`toolremit.dev/ledger}}]}}`, "audience toolremit.dev/ledger",
			},
			{"/spec/volumes/-", `{name: v, projected: {sources: [{serviceAccountToken: {audience: vault}}]}}`, ""},
			{agent + "/volumeMounts", `[{name: remit-tokens, mountPath: /t, subPath: feed}]`, "volume remit-tokens"},
			{agent + "/volumeMounts", `[{name: remit-state, mountPath: /s}]`, "volume remit-state"},
			{agent + "/volumeDevices", `[{name: remit-state, devicePath: /s}]`, "volume remit-state"},
			{
				agent + "/env/-", `{name: A, valueFrom: {fileKeyRef: {volumeName: remit-state, path: p, key: k}}}`,
				"volume remit-state",
			},
		})
	}
}

func TestNoContainerReachesTheSidecarThroughTheNode(t *testing.T) {
	for _, ns := range []*corev1.Namespace{locked, open} {
		assertChangeValidation(t, ns, []change{
			{"/spec/hostNetwork", "true", "its loopback is the node's"},
			{"/spec/hostPID", "true", "spec.hostPID"},
			{"/spec/hostIPC", "true", "spec.hostIPC"},
			{"/spec/shareProcessNamespace", "true", "spec.shareProcessNamespace"},
			{"/spec/volumes/-", `{name: v, hostPath: {path: /}}`, "hostPath"},
			{agent + "/securityContext/privileged", "true", "privileged"},
			{agent + "/securityContext/procMount", "Unmasked", "procMount"},
			{agent + "/securityContext/capabilities/add", "[ALL]", "ALL is not allowed"},
			{agent + "/securityContext/capabilities/add", "[cap_sys_admin]", "cap_sys_admin is not allowed"},
			{agent + "/securityContext/capabilities/add", "[DAC_READ_SEARCH]", "DAC_READ_SEARCH is not allowed"},
			{agent + "/securityContext/capabilities/add", "[NET_ADMIN]", "NET_ADMIN is not allowed"},
			{agent + "/securityContext/capabilities/add", "[NET_RAW]", "NET_RAW is not allowed"},
			{agent + "/securityContext/capabilities/add", "[NET_BIND_SERVICE]", ""},
			// Runtimes add the prefix themselves, so this drops nothing.
			{agent + "/securityContext/capabilities/drop", "[CAP_NET_RAW]", "must include"},
		})
	}
}

func TestOrdinaryInitContainerCannotReadTheSidecarsRequests(t *testing.T) {
	assertChangeValidation(t, open, []change{
		{"/spec/initContainers/-", `{name: setup}`, "must include [NET_RAW]"},
		{"/spec/initContainers/-", `{name: setup, securityContext: {capabilities: {drop: [NET_RAW]}}}`, ""},
		{
			"/spec/initContainers/-",
			`{name: istio-init, securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}}`, "",
		},
	})
}

func TestPodCannotOverrideNameResolution(t *testing.T) {
	assertChangeValidation(t, open, []change{
		{"/spec/hostAliases", `[{ip: 127.0.0.1, hostnames: [api.example.com]}]`, "spec.hostAliases"},
		{"/spec/hostnameOverride", "api.example.com", "spec.hostnameOverride"},
		{"/spec/dnsPolicy", "None", "spec.dnsPolicy"},
		{"/spec/dnsConfig", `{nameservers: [127.0.0.1]}`, "spec.dnsConfig"},
		{"/spec/dnsConfig", `{searches: [example.com]}`, "spec.dnsConfig"},
		{"/spec/dnsConfig", `{options: [{name: ndots, value: "2"}]}`, ""},
	})
}

func TestNoContainerBypassesLock(t *testing.T) {
	assertChangeValidation(t, locked, []change{
		{agent + "/securityContext/allowPrivilegeEscalation", "true", "must be false"},
		{agent + "/securityContext/capabilities/add", "[SETUID]", "SETUID is not allowed"},
		{agent + "/securityContext/capabilities/add", "[setgid]", "setgid is not allowed"},
		{
			lock, `{name: early, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}`,
			"remit-lock must be first",
		},
		{
			"/spec/initContainers/-", `{name: late, securityContext: {capabilities: {add: [NET_ADMIN]}}}`,
			"NET_ADMIN is not allowed",
		},
	})
	assertErrorOrNil(t, config.ValidateCreate(injectPod(t, newPlainPod(t), open), locked, nil), "remit-lock is missing")
}

func TestForgedSidecarIsReplacedOrDenied(t *testing.T) {
	forgeries := []change{
		{proxy + "/image", "example.com/other:dev", ".image"},
		{lock + "/image", "localhost/toolremit/remit-proxy-other:dev", ".image"},
		{proxy + "/command", "[sh]", ".command"},
		{proxy + "/args", "[--listen, '0.0.0.0:7364']", ".args"},
		{lock + "/args", "[pin]", ".args"},
		{lock + "/securityContext/runAsGroup", "1000", ".securityContext"},
		{proxy + "/securityContext/runAsGroup", "null", ".securityContext"},
		{lock + "/env", "null", ".securityContext"},
		{lock + "/env/0/value", `"0"`, ".securityContext"},
		{proxy + "/env/-", `{name: REMIT_SPOOL_DURING_OUTAGE, value: "true"}`, ".env"},
		{proxy + "/env/-", "{name: REMIT_HTTP_PROXY, value: 'http://127.0.0.1:3128'}", ".env"},
		{proxy + "/env/-", "{name: REMIT_NO_PROXY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}", ".env"},
		{proxy + "/restartPolicy", "null", ".restartPolicy"},
		{proxy + "/env/0/value", "https://example.com", ".env"},
		{proxy + "/env/-", "{name: REMIT_FEED_URL, value: 'https://example.com'}", ".env"},
		{proxy + "/env/-", "{name: http_proxy, value: 'http://127.0.0.1:3128'}", ".env"},
		{proxy + "/env/-", "{name: GODEBUG, value: http2debug=2}", ".env"},
		{proxy + "/env/-", "{name: A, valueFrom: {secretKeyRef: {name: ordinary, key: k}}}", ".env"},
		{proxy + "/envFrom", "[{configMapRef: {name: c}}]", ".envFrom"},
		{proxy + "/lifecycle", "{postStart: {exec: {command: [sh]}}}", ".lifecycle"},
		{proxy + "/startupProbe", "null", ".startupProbe"},
		{proxy + "/livenessProbe", "{exec: {command: [sh]}}", ".livenessProbe"},
		{proxy + "/readinessProbe", "{httpGet: {host: example.com, port: 80}}", ".readinessProbe"},
		{proxy + "/terminationMessagePath", "/var/run/toolremit/tokens/feed", ".terminationMessagePath"},
		{proxy + "/volumeMounts/-", "{name: v, mountPath: /remit-proxy, subPath: program}", ".volumeMounts"},
		{proxy + "/volumeMounts/-", "{name: v, mountPath: /var/run/secrets/../../../etc/ssl}", ".volumeMounts"},
		{proxy + "/volumeMounts/0/name", "shared", ".volumeMounts"},
		{proxy + "/securityContext/runAsUser", "1000", ".securityContext"},
		{proxy + "/securityContext/capabilities/add", "[NET_ADMIN]", ".securityContext"},
		{proxy + "/securityContext", "null", ".securityContext"},
		{"/spec/volumes/1/emptyDir", "null", "spec.volumes[remit-state]"},
	}
	assertChangeValidation(t, locked, forgeries)
	// Injection repairs each of them, and an old CA too.
	for _, c := range append(forgeries, change{path: proxy + "/env/2/value", value: "another CA"}) {
		genuine := injectPod(t, newPlainPod(t), locked)
		if actual := injectPod(t, c.apply(t, genuine),
			locked); formatWithoutGeneratedIDs(actual) != formatWithoutGeneratedIDs(genuine) {
			t.Errorf("%s=%s remains after injection, expected Patch to revert it", c.path, c.value)
		}
	}
}

func formatWithoutGeneratedIDs(pod *corev1.Pod) string {
	for _, c := range pod.Spec.InitContainers {
		c.SecurityContext.RunAsGroup = nil
	}
	// injectPod has validated that these two agree.
	pod.Spec.InitContainers[0].Env, getSidecar(pod).SecurityContext.RunAsUser = nil, nil
	return pod.String()
}

func TestPodWithoutInjectionFailsValidation(t *testing.T) {
	assertErrorOrNil(t, inject.Validate(newPlainPod(t), nil), "has no remit-proxy sidecar")
	pod := injectPod(t, newPlainPod(t), locked)
	pod.Labels = nil
	assertErrorOrNil(t, inject.Validate(pod, nil), "lacks the label")
}

func TestOlderManagersPodKeepsWorking(t *testing.T) {
	pod := injectPod(t, newPlainPod(t), locked)
	newer := config
	newer.Image = "localhost/toolremit/remit-proxy:next@sha256:0123"
	assertErrorOrNil(t, newer.ValidateCreate(pod, locked, nil), "")

	getSidecar(pod).Image = "example.com/old/remit-proxy:v0"
	assertErrorOrNil(t, inject.Validate(pod, isCredential), "")
	// It stays updatable even if the current rules would deny it.
	pod.Spec.HostIPC = true
	assertErrorOrNil(t, inject.ValidateUpdate(pod, change{path: "/metadata/finalizers", value: "[]"}.apply(t, pod),
		isCredential), "")
}

func TestValidateUpdateDeniesOnlyUnsafeChanges(t *testing.T) {
	const ephemeral = "/spec/ephemeralContainers"
	old := injectPod(t, newPlainPod(t), locked)
	for _, c := range []change{
		{agent + "/image", "example.com/agent:2", ""},
		{"/metadata/labels/team", "a", ""},
		{"/metadata/labels", "{}", "cannot be added to or taken from"},
		{proxy + "/image", "localhost/toolremit/remit-proxy:other", "cannot be changed"},
		{lock + "/image", "example.com/other", "cannot be changed"},
		{
			ephemeral, "[{name: debug, targetContainerName: agent, " +
				"securityContext: {capabilities: {add: [SYS_PTRACE]}}}]", "",
		},
		{ephemeral, "[{name: debug, targetContainerName: remit-proxy}]", "cannot be a target"},
		{ephemeral, "[{name: debug, volumeMounts: [{name: remit-tokens, mountPath: /t}]}]", "volume remit-tokens"},
		{ephemeral, "[{name: debug, envFrom: [{secretRef: {name: credential}}]}]", `the Secret "credential"`},
		{
			ephemeral, "[{name: debug, securityContext: {capabilities: {add: [NET_ADMIN]}}}]",
			"NET_ADMIN is not allowed",
		},
	} {
		pod := c.apply(t, old)
		pod = injecttest.Apply(t, pod, inject.PatchEphemeral(old, pod))
		assertErrorOrNil(t, inject.ValidateUpdate(old, pod, isCredential), c.expectedError)
	}
	assertErrorOrNil(t, inject.ValidateUpdate(&corev1.Pod{}, newPlainPod(t), nil), "cannot be added to or taken from")
}
