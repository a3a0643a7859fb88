package inject_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

var fuzzPodSpecSeeds = []string{
	`{}`,
	`{"containers":[{"name":"agent"}]}`,
	`{"securityContext":{"runAsUser":1000},
	  "containers":[{"name":"agent","securityContext":{"allowPrivilegeEscalation":false}}]}`,
	`{"securityContext":{"runAsUser":0},"initContainers":[{"name":"setup"}],
	  "containers":[{"name":"agent","env":[{"name":"A"},{"name":"REMIT_URL","value":"b"}],
	    "securityContext":{"capabilities":{"add":["CHOWN"],"drop":["net_raw"]}}}]}`,
	`{"volumes":[{"name":"kube-api-access-a","projected":{}}],
	  "containers":[{"name":"agent","volumeMounts":[{"name":"kube-api-access-a","mountPath":"/a"}]}]}`,
	`{"initContainers":[{"name":"istio-init","securityContext":{"capabilities":{"add":["NET_ADMIN"]}}},
	  {"name":"istio-proxy","restartPolicy":"Always"},{"name":"setup"}],"containers":[{"name":"agent"}]}`,
	`{"initContainers":[{"name":"setup"},{"name":"remit-proxy","image":"old"},{"name":"remit-lock"}],
	  "containers":[{"name":"agent"}],"volumes":[{"name":"remit-state","hostPath":{"path":"/"}}]}`,
	`{"resources":{"limits":{"cpu":"500m","memory":"128Mi"}},
	  "containers":[{"name":"agent","resources":{"requests":{"memory":"100Mi"}}}]}`,
	`{"containers":[{"name":"agent","volumeMounts":[{"name":"remit-tokens","mountPath":"/a"}]}]}`,
	`{"containers":[{"name":"remit-proxy","volumeMounts":[{"name":"remit-tokens","mountPath":"/a"}]}]}`,
	`{"initContainers":[{"name":"setup","volumeDevices":[{"name":"remit-state","devicePath":"/a"}]}]}`,
	`{"ephemeralContainers":[{"name":"debug",
	  "env":[{"name":"A","valueFrom":{"fileKeyRef":{"volumeName":"remit-tokens","path":"a","key":"b"}}}]}]}`,
}

// FuzzInjectPod checks that injection is idempotent, and that a pod which passes validation, before or after
// injection, has the sidecar and no other container that uses the sidecar's volumes.
func FuzzInjectPod(f *testing.F) {
	agent := injecttest.Agent(f, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "agent"}}}})
	testutil.RequireNoError(f, inject.Validate(agent, nil))
	seeds := [][]byte{
		testutil.Must(json.Marshal(agent))(f),
		[]byte(`{"metadata":{"annotations":{"` + inject.AnnotationMemoryLimit + `":"64Mi"}}}`),
	}
	for _, spec := range fuzzPodSpecSeeds {
		seeds = append(seeds, []byte(`{"spec":`+spec+`}`))
	}
	for _, seed := range seeds {
		testutil.RequireNoError(f, json.Unmarshal(seed, new(corev1.Pod)))
		f.Add(seed, false)
		f.Add(seed, true)
	}
	// resource.Quantity takes minutes to parse or compare a value such as 1e-999999999.
	largeExponent := regexp.MustCompile(`[\d.][eE][-+]?\d{4}`)

	f.Fuzz(func(t *testing.T, podJSON []byte, isEgressOpen bool) {
		pod := new(corev1.Pod)
		if largeExponent.Match(podJSON) || json.Unmarshal(podJSON, pod) != nil {
			return
		}
		metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelAgent, "true")
		podNamespace := &corev1.Namespace{Name: "team"}
		if isEgressOpen {
			podNamespace.Labels = map[string]string{v1alpha1.LabelEgress: v1alpha1.EgressOpen}
		}
		assertSidecarIsolatedIfValid(t, pod, podNamespace, agent.Spec.Volumes)

		operations, err := injecttest.Config.Patch(pod, podNamespace)
		if err != nil {
			return
		}
		if len(operations) > 0 {
			pod = injecttest.Apply(t, pod, operations)
		}
		if operations, err = injecttest.Config.Patch(pod, podNamespace); err != nil || len(operations) > 0 {
			t.Errorf("Patch of the injected pod = %v, %v; expected no operations and no error", operations, err)
		}
		assertSidecarIsolatedIfValid(t, pod, podNamespace, agent.Spec.Volumes)
	})
}

// assertSidecarIsolatedIfValid fails the test if pod passes validation, but has no sidecar or has a
// non-injected container that uses one of sidecarVolumes.
func assertSidecarIsolatedIfValid(
	t *testing.T, pod *corev1.Pod, podNamespace *corev1.Namespace, sidecarVolumes []corev1.Volume,
) {
	t.Helper()
	createErr := injecttest.Config.ValidateCreate(pod, podNamespace, nil)
	if createErr != nil && inject.Validate(pod, nil) != nil {
		return
	}
	hasSidecar, otherContainers := false, slices.Clone(pod.Spec.Containers)
	for _, container := range pod.Spec.InitContainers {
		switch container.Name {
		case podconfig.SidecarName:
			hasSidecar = true
		case inject.LockName, inject.PinName:
		default:
			otherContainers = append(otherContainers, container)
		}
	}
	if !hasSidecar {
		t.Errorf("validation accepted a pod without the init container %s", podconfig.SidecarName)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		otherContainers = append(otherContainers, corev1.Container(container.EphemeralContainerCommon))
	}
	for _, container := range otherContainers {
		for _, volume := range sidecarVolumes {
			if slices.Contains(listReferencedVolumeNames(&container), volume.Name) {
				t.Errorf("validation accepted container %q, which uses volume %q", container.Name, volume.Name)
			}
		}
	}
}

func listReferencedVolumeNames(container *corev1.Container) (names []string) {
	for _, mount := range container.VolumeMounts {
		names = append(names, mount.Name)
	}
	for _, device := range container.VolumeDevices {
		names = append(names, device.Name)
	}
	for _, variable := range container.Env {
		if source := variable.ValueFrom; source != nil && source.FileKeyRef != nil {
			names = append(names, source.FileKeyRef.VolumeName)
		}
	}
	return names
}
