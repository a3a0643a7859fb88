package inject_test

import (
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")

	config = injecttest.Config
	locked = newNamespace(nil)
	open   = newNamespace(map[string]string{v1alpha1.LabelEgress: v1alpha1.EgressOpen})
)

func newNamespace(labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{Name: "team", Labels: labels}
}

func parseYAML[T any](t testing.TB, text string) *T {
	t.Helper()
	value := new(T)
	testutil.RequireNoError(t, yaml.UnmarshalStrict([]byte(text), value))
	return value
}

func newPlainPod(t testing.TB) *corev1.Pod {
	return parseYAML[corev1.Pod](t,
		`{metadata: {labels: {toolremit.dev/agent: "true"}}, spec: {containers: [{name: agent}]}}`)
}

// injectPod also checks that the result is valid, and that a second pass changes nothing.
func injectPod(t testing.TB, pod *corev1.Pod, ns *corev1.Namespace) *corev1.Pod {
	t.Helper()
	patch := testutil.Must(config.Patch(pod, ns))(t)
	pod = injecttest.Apply(t, pod, patch)
	if err := config.ValidateCreate(pod, ns, nil); err != nil {
		t.Fatalf("the injected pod is denied: %v", err)
	}
	if secondPatch, err := config.Patch(pod, ns); err != nil || len(secondPatch) > 0 {
		t.Fatalf("a second pass gives %v, %v, expected an empty patch", secondPatch, err)
	}
	return pod
}

func joinInitNames(pod *corev1.Pod) string {
	var names []string
	for _, c := range pod.Spec.InitContainers {
		names = append(names, c.Name)
	}
	return strings.Join(names, " ")
}

func getSidecar(pod *corev1.Pod) *corev1.Container {
	return &pod.Spec.InitContainers[slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == podconfig.SidecarName
	})]
}

func assertErrorOrNil(t *testing.T, err error, expected string) {
	t.Helper()
	if expected == "" && err != nil || expected != "" && (err == nil || !strings.Contains(err.Error(), expected)) {
		t.Errorf("got error %v, expected %q", err, expected)
	}
}

func TestInjectionMatchesGoldenFiles(t *testing.T) {
	for name, ns := range map[string]*corev1.Namespace{"locked": locked, "open-restricted": open, "open-mesh": open} {
		t.Run(name, func(t *testing.T) {
			input := testutil.Must(os.ReadFile("testdata/" + name + ".yaml"))(t)
			actual, _ := yaml.Marshal(injectPod(t, parseYAML[corev1.Pod](t, string(input)), ns))
			actual = regexp.MustCompile(`runAsGroup: \d+`).ReplaceAll(actual, []byte("runAsGroup: RANDOM"))
			actual = regexp.MustCompile(`(runAsUser|value): "?[1-5]\d{4}"?\n`).ReplaceAll(actual,
				[]byte("$1: RANDOM\n"))
			golden := "testdata/" + name + ".golden.yaml"
			if *update {
				testutil.RequireNoError(t, os.WriteFile(golden, actual, 0o644))
			}
			if expected, _ := os.ReadFile(golden); string(actual) != string(expected) {
				t.Errorf("differs from %s (run with -update and read the change):\n%s", golden, actual)
			}
		})
	}
}

func TestAnyOrdinaryPodIsInjectedOnce(t *testing.T) {
	contexts := []string{"null", "{}", "{capabilities: {}}", "{capabilities: {drop: [all]}}", "{runAsUser: 0}",
		"{capabilities: {add: [CHOWN], drop: [SETUID]}}", "{runAsUser: 1000, allowPrivilegeEscalation: false}"}
	envs := []string{
		"null", "[{name: A}]", "[{name: REMIT_URL, value: x}]", "[{name: A}, {name: REMIT_URL}, {name: REMIT_URL}]",
	}
	rapid.Check(t, func(r *rapid.T) {
		generateContainer := func(name string) corev1.Container {
			return *parseYAML[corev1.Container](t,
				"{name: "+name+", securityContext: "+rapid.SampledFrom(contexts).Draw(r, "context")+
					", env: "+rapid.SampledFrom(envs).Draw(r, "env")+"}")
		}
		pod := newPlainPod(t)
		pod.Spec.Containers[0] = generateContainer("agent")
		pod.Spec.SecurityContext = parseYAML[corev1.PodSecurityContext](t,
			rapid.SampledFrom([]string{"{}", "{runAsUser: 0}", "{runAsNonRoot: true}"}).Draw(r, "pod"))
		for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{
			"a", "b", podconfig.SidecarName, inject.LockName, inject.PinName,
		}), rapid.ID).Draw(r, "init") {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, generateContainer(name))
		}
		// The second iteration simulates a copy of the pod in another namespace.
		for range 2 {
			pod = injectPod(t, pod, rapid.SampledFrom([]*corev1.Namespace{locked, open}).Draw(r, "namespace"))
			if first := pod.Spec.Containers[0].Env[0]; first.Name != "REMIT_URL" ||
				first.Value != "http://127.0.0.1:7364" {
				r.Fatalf("the first variable is %v, expected Name REMIT_URL and Value http://127.0.0.1:7364", first)
			}
		}
	})
}

func TestEachLockedPodHasRandomGroup(t *testing.T) {
	groups := map[int64]bool{}
	for range 5 {
		groups[*getSidecar(injectPod(t, newPlainPod(t), locked)).SecurityContext.RunAsGroup] = true
	}
	if len(groups) == 1 {
		t.Errorf("got the single group %v, expected a random group for each pod", groups)
	}
}

func TestAnotherWebhooksContainerNeverRunsBeforeTheLock(t *testing.T) {
	pod := injectPod(t, newPlainPod(t), locked)
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, corev1.Container{Name: "other"})
	testutil.AssertEqual(t, "init containers", "remit-lock remit-proxy other",
		joinInitNames(injectPod(t, pod, locked)))
}

func TestMeshMayReorderAnOpenPod(t *testing.T) {
	pod := injectPod(t, newPlainPod(t), open)
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, corev1.Container{Name: "other"})
	if patch, err := config.Patch(pod, open); err != nil || len(patch) > 0 {
		t.Errorf("a second pass gives %v, %v, expected an empty patch", patch, err)
	}
}

func TestClusterAdditionsToTheSidecarAreKept(t *testing.T) {
	pod := injectPod(t, newPlainPod(t), open)
	c := getSidecar(pod)
	c.ImagePullPolicy = corev1.PullAlways
	c.SecurityContext.RunAsUser = new(int64(200000))
	c.Env = append(c.Env, corev1.EnvVar{Name: "AWS_ROLE_ARN", Value: "role"})
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "cloud", MountPath: "/var/run/secrets/cloud"})
	if patch, err := config.Patch(pod, open); err != nil || len(patch) > 0 {
		t.Errorf("a second pass gives %v, %v, expected an empty patch", patch, err)
	}
}

func TestPatchPreservesUnknownFields(t *testing.T) {
	const text = `{metadata: {labels: {toolremit.dev/agent: "true"}}, spec: {laterFeature: true,
	  initContainers: [{name: first, later: 1}], containers: [{name: agent, env: [{name: A, later: 2}]}]}}`
	var pod corev1.Pod
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(text), &pod))
	patch := testutil.Must(config.Patch(&pod, locked))(t)
	injecttest.Apply(t, injecttest.Apply(t, parseYAML[any](t, text), patch), parseYAML[any](t, `[
	  {op: test, path: /spec/laterFeature, value: true},
	  {op: test, path: /spec/initContainers/2/later, value: 1},
	  {op: test, path: /spec/containers/0/env/1, value: {name: A, later: 2}}]`))
}

func TestSidecarResourcesFollowAnnotationsAndPodLimits(t *testing.T) {
	for annotations, expected := range map[string]string{
		`{}`:                                          "10m 1 32Mi 256Mi",
		`{toolremit.dev/proxy-cpu-request: "2"}`:      "2 2 32Mi 256Mi",
		`{toolremit.dev/proxy-cpu-limit: 5m}`:         "5m 5m 32Mi 256Mi",
		`{toolremit.dev/proxy-memory-limit: 1Gi}`:     "10m 1 32Mi 1Gi",
		`{toolremit.dev/proxy-memory-limit: 128m}`:    `proxy-memory-limit: "128m" is not a quantity of at least 16Mi`,
		`{toolremit.dev/proxy-memory-limit: 1 GB}`:    `proxy-memory-limit: "1 GB" is not`,
		`{toolremit.dev/proxy-cpu-limit: "1e999999"}`: `proxy-cpu-limit: "1e999999" is not`,
		`{toolremit.dev/proxy-cpu-request: "2", toolremit.dev/proxy-cpu-limit: "1"}`: "proxy-cpu-request (2) " +
			"is more than",
	} {
		pod := newPlainPod(t)
		pod.Annotations = *parseYAML[map[string]string](t, annotations)
		if _, err := config.Patch(pod, locked); err != nil {
			assertErrorOrNil(t, err, expected)
			continue
		}
		for _, c := range injectPod(t, pod, locked).Spec.InitContainers {
			r := c.Resources
			actual := strings.Join([]string{
				r.Requests.Cpu().String(), r.Limits.Cpu().String(), r.Requests.Memory().String(),
				r.Limits.Memory().String(),
			}, " ")
			if actual != expected {
				t.Errorf("%s: %s has %s, expected %s", annotations, c.Name, actual, expected)
			}
		}
	}

	pod := newPlainPod(t)
	pod.Spec.Resources = parseYAML[corev1.ResourceRequirements](t, `{limits: {cpu: 500m}}`)
	testutil.AssertEqual(t, "under a pod's own limit of 500m, the CPU limit", "500m",
		getSidecar(injectPod(t, pod, locked)).Resources.Limits.Cpu().String())
}

func TestAdmissionExplainsWhereTheLockCannotWork(t *testing.T) {
	for _, c := range []struct{ namespace, pod, expected string }{
		{`{labels: {pod-security.kubernetes.io/enforce: baseline}}`, `{}`, `level "baseline" forbids`},
		{`{labels: {pod-security.kubernetes.io/enforce: privileged}}`, `{}`, ""},
		{`{labels: {istio-injection: enabled}}`, `{}`, "(Istio)"},
		{`{labels: {istio-injection: enabled}}`, `{sidecar.istio.io/inject: "false"}`, ""},
		{`{labels: {istio.io/dataplane-mode: ambient}}`, `{}`, "(Istio ambient)"},
		{`{annotations: {linkerd.io/inject: enabled}}`, `{}`, "(Linkerd)"},
		{`{}`, `{consul.hashicorp.com/connect-inject: "true"}`, "(Consul)"},
	} {
		ns := &corev1.Namespace{ObjectMeta: *parseYAML[metav1.ObjectMeta](t, c.namespace)}
		pod := newPlainPod(t)
		ns.Name = "team"
		pod.Annotations = *parseYAML[map[string]string](t, c.pod)
		_, err := config.Patch(pod, ns)
		assertErrorOrNil(t, err, c.expected)
		if c.expected != "" {
			assertErrorOrNil(t, err, "kubectl label namespace team toolremit.dev/egress=open")
			metav1.SetMetaDataLabel(&ns.ObjectMeta, v1alpha1.LabelEgress, v1alpha1.EgressOpen)
			injectPod(t, pod, ns)
		}
	}
}

func init() { _ = flag.Set("rapid.seed", "1") }
