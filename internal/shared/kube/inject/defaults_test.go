package inject_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

func TestPodWithNoSeccompProfileGetsRuntimeDefault(t *testing.T) {
	for podContext, expected := range map[string]string{
		"null":              "{seccompProfile: {type: RuntimeDefault}}",
		"{runAsUser: 1000}": "{runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}",
		"{seccompProfile: {type: Localhost, localhostProfile: a}}": "" +
			"{seccompProfile: {type: Localhost, localhostProfile: a}}",
	} {
		for _, namespace := range []*corev1.Namespace{locked, open} {
			pod := change{path: "/spec/securityContext", value: podContext}.apply(t, newPlainPod(t))
			actual := injectPod(t, pod, namespace).Spec.SecurityContext
			if diff := cmp.Diff(parseYAML[corev1.PodSecurityContext](t, expected), actual); diff != "" {
				t.Errorf("securityContext %s (-expected +actual):\n%s", podContext, diff)
			}
		}
	}
}

func readStoredPod(t *testing.T, name string) *corev1.Pod {
	text := testutil.Must(os.ReadFile("testdata/" + name + ".yaml"))(t)
	return parseYAML[corev1.Pod](t, string(text))
}

func TestPodsOfTheFirstReleaseStayValid(t *testing.T) {
	for name, namespace := range map[string]*corev1.Namespace{
		"first-release-locked": locked,
		"first-release-open":   open,
	} {
		old := readStoredPod(t, name)
		assertErrorOrNil(t, inject.Validate(old, isCredential), "")
		// An older replica may inject what this one validates.
		assertErrorOrNil(t, config.ValidateCreate(old, namespace, isCredential), "")

		pod := change{path: "/spec/ephemeralContainers", value: "[{name: debug}]"}.apply(t, old)
		pod = injecttest.Apply(t, pod, inject.PatchEphemeral(old, pod))
		assertErrorOrNil(t, inject.ValidateUpdate(old, pod, isCredential), "")
		expected := &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
		if diff := cmp.Diff(expected, pod.Spec.EphemeralContainers[0].SecurityContext.SeccompProfile); diff != "" {
			t.Errorf("%s: the ephemeral container's profile (-expected +actual):\n%s", name, diff)
		}
	}
}

func TestEachLockedPodHasRandomUser(t *testing.T) {
	users := map[int64]bool{}
	for range 5 {
		users[*getSidecar(injectPod(t, readStoredPod(t, "first-release-locked"),
			locked)).SecurityContext.RunAsUser] = true
	}
	if len(users) == 1 {
		t.Errorf("got the single user %v, expected one for each pod", users)
	}
}

func TestNoContainerRunsAsTheSidecarsUser(t *testing.T) {
	for _, old := range []*corev1.Pod{injectPod(t, newPlainPod(t), locked), readStoredPod(t, "first-release-locked")} {
		user := fmt.Sprint(*getSidecar(old).SecurityContext.RunAsUser)
		for _, c := range []change{
			{path: agent + "/securityContext/runAsUser", value: user},
			{path: "/spec/securityContext", value: "{runAsUser: " + user + "}"},
		} {
			assertErrorOrNil(t, config.ValidateCreate(c.apply(t, old), locked, nil), "the sidecar's user")
		}
		debug := change{
			path:  "/spec/ephemeralContainers",
			value: "[{name: debug, securityContext: {runAsUser: " + user + "}}]",
		}
		assertErrorOrNil(t, inject.ValidateUpdate(old, debug.apply(t, old), nil), "the sidecar's user")
	}
}

func TestSettingsReachTheSidecar(t *testing.T) {
	configured := config
	configured.Settings = inject.Settings{
		SpoolDuringOutage: true, MetricsServerLabels: true, HTTPProxy: "http://proxy.test:3128", NoProxy: "10.0.0.0/8",
	}
	unconfigured := injectPod(t, newPlainPod(t), locked)
	assertErrorOrNil(t, configured.ValidateCreate(unconfigured, locked, nil),
		"only the chart's values may set REMIT_HTTP_PROXY")

	patch := testutil.Must(configured.Patch(unconfigured, locked))(t)
	pod := injecttest.Apply(t, unconfigured, patch)
	assertErrorOrNil(t, configured.ValidateCreate(pod, locked, nil), "")
	expected := slices.Concat(getSidecar(unconfigured).Env, []corev1.EnvVar{
		{Name: "REMIT_SPOOL_DURING_OUTAGE", Value: "true"},
		{Name: "REMIT_METRICS_SERVER_LABELS", Value: "true"},
		{Name: "REMIT_HTTP_PROXY", Value: "http://proxy.test:3128"},
		{Name: "REMIT_NO_PROXY", Value: "10.0.0.0/8"},
	})
	testutil.AssertEqual(t, "the sidecar's variables", expected, getSidecar(pod).Env)
}
