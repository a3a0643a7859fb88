package inject

import (
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// isLockVerifier reports whether c only verifies a lock that the CNI plugin installs.
func isLockVerifier(c corev1.Container) bool {
	return c.Name == LockName && slices.Equal(c.Args, []string{podconfig.CommandVerify})
}

// formatLockAnnotation returns the value of podconfig.AnnotationLock for a pod with these init containers, or "" if
// the annotation must be absent.
func formatLockAnnotation(initContainers []corev1.Container) string {
	if !slices.ContainsFunc(initContainers, isLockVerifier) {
		return ""
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: initContainers}}
	//nolint:gosec // checkInjected denies an ID that is out of range.
	return podconfig.SidecarOwner{User: uint32(getLockUser(pod)), Group: uint32(getGroupID(pod, LockName))}.String()
}

// setLockAnnotation makes podconfig.AnnotationLock match the containers that the patch leaves in pod.
func (p *patch) setLockAnnotation(pod *corev1.Pod, injected []corev1.Container) {
	path := "/metadata/annotations/" + strings.ReplaceAll(podconfig.AnnotationLock, "/", "~1")
	actual, isPresent := pod.Annotations[podconfig.AnnotationLock]
	switch expected := formatLockAnnotation(injected); {
	case expected == "" && isPresent:
		*p = append(*p, jsonpatch.NewOperation("remove", path, nil))
	case expected == actual:
	case len(pod.Annotations) == 0:
		p.add("/metadata/annotations", map[string]string{podconfig.AnnotationLock: expected})
	default:
		p.add(path, expected)
	}
}

// checkLockAnnotation denies an annotation that would make the CNI plugin exempt another user than the sidecar's.
func checkLockAnnotation(pod *corev1.Pod) (p violations) {
	if pod.Annotations[podconfig.AnnotationLock] != formatLockAnnotation(pod.Spec.InitContainers) {
		p.addf("metadata.annotations: %s must stay as it was injected", podconfig.AnnotationLock)
	}
	return p
}

// checkNodeLockUpdate denies the updates that could run a container outside the CNI plugin's lock.
func checkNodeLockUpdate(old, pod *corev1.Pod) (p violations) {
	if old.Annotations[podconfig.AnnotationLock] != pod.Annotations[podconfig.AnnotationLock] {
		p = checkLockAnnotation(pod)
	}
	isVerified := slices.ContainsFunc(old.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == LockName && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	})
	// The kubelet starts an ephemeral container without waiting for the init containers.
	if !isVerified && slices.ContainsFunc(old.Spec.InitContainers, isLockVerifier) &&
		len(listAddedEphemeralContainers(old, pod)) > 0 {
		p.addf("spec.ephemeralContainers: cannot be added until %s has verified the egress lock; see its log", LockName)
	}
	return p
}
