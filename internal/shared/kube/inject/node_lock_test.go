package inject_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

// injectWithCNI is injectPod with the CNI plugin, in a namespace under Pod Security restricted.
func injectWithCNI(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	cniConfig := config
	cniConfig.UseCNI = true
	restricted := newNamespace(map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})
	pod = injecttest.Apply(t, pod, testutil.Must(cniConfig.Patch(pod, restricted))(t))
	testutil.RequireNoError(t, cniConfig.ValidateCreate(pod, restricted, nil))
	testutil.AssertEqual(t, "operations of a second pass", 0, len(testutil.Must(cniConfig.Patch(pod, restricted))(t)))
	return pod
}

func TestCNILockNeedsNoPrivilegeAndNamesTheSidecar(t *testing.T) {
	withOwnAnnotation := newPlainPod(t)
	withOwnAnnotation.Annotations = map[string]string{podconfig.AnnotationLock: "1000:1000"}
	for _, input := range []*corev1.Pod{newPlainPod(t), withOwnAnnotation, injectPod(t, newPlainPod(t), locked)} {
		pod := injectWithCNI(t, input)
		sidecar := getSidecar(pod).SecurityContext
		testutil.AssertEqual(t, "annotation", fmt.Sprintf("%d:%d", *sidecar.RunAsUser, *sidecar.RunAsGroup),
			pod.Annotations[podconfig.AnnotationLock])
		verifier := pod.Spec.InitContainers[0]
		expected := sidecar.DeepCopy()
		expected.RunAsUser = new(int64(podconfig.SidecarUID))
		testutil.AssertEqual(t, "arguments", []string{"verify"}, verifier.Args)
		testutil.AssertEqual(t, "security context", expected, verifier.SecurityContext)
		for _, namespace := range []*corev1.Namespace{locked, open} {
			testutil.AssertEqual(t, "annotations of a copy without the plugin", 0,
				len(injectPod(t, pod, namespace).Annotations))
		}
	}
}

func TestCNILockAnnotationCannotChange(t *testing.T) {
	old := injectWithCNI(t, newPlainPod(t))
	for _, annotations := range []map[string]string{nil, {podconfig.AnnotationLock: "1000:1000"}} {
		pod := old.DeepCopy()
		pod.Annotations = annotations
		assertErrorOrNil(t, inject.Validate(pod, nil), "toolremit.dev/lock must stay")
		assertErrorOrNil(t, inject.ValidateUpdate(old, pod, nil), "toolremit.dev/lock must stay")
	}
}

func TestEphemeralContainerWaitsForTheCNILock(t *testing.T) {
	old := injectWithCNI(t, newPlainPod(t))
	pod := old.DeepCopy()
	pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{Name: "debug"}}
	pod = injecttest.Apply(t, pod, inject.PatchEphemeral(old, pod))
	assertErrorOrNil(t, inject.ValidateUpdate(old, pod, nil), "until remit-lock has verified")
	for exitCode, expected := range []string{"", "until remit-lock has verified"} {
		state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(exitCode)}}
		old.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: inject.LockName, State: state}}
		assertErrorOrNil(t, inject.ValidateUpdate(old, pod, nil), expected)
	}
}
