package inject

import (
	"math/rand/v2"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// generateID returns a random user or group ID, by which the egress lock recognizes the sidecar. Admission
// cannot read an image's USER, but an image cannot predict these IDs. The result is below 65536, where a user
// namespace's IDs end.
func generateID() int64 {
	return 10000 + rand.Int64N(50000) //nolint:gosec // The generator is ChaCha8, with the system's seed.
}

// generateUserID returns a random user ID that no other container of pod specifies.
func generateUserID(pod *corev1.Pod) int64 {
	for {
		user := generateID()
		if !slices.ContainsFunc(listWorkloads(pod), func(w workloadContainer) bool {
			return ptr.Deref(getRunAsUser(pod, w.SecurityContext), 0) == user
		}) {
			return user
		}
	}
}

// getLockUser returns the user that a locked pod's lock exempts, or -1 if podconfig.EnvSidecarUser is invalid.
func getLockUser(pod *corev1.Pod) int64 {
	variables := pod.Spec.InitContainers[findInitContainer(pod, LockName)].Env
	index := slices.IndexFunc(variables, isSidecarUserVariable)
	if index < 0 {
		return podconfig.SidecarUID
	}
	user, err := strconv.ParseUint(variables[index].Value, 10, 31)
	if err != nil || user == 0 {
		return -1
	}
	return int64(user)
}

func isSidecarUserVariable(variable corev1.EnvVar) bool {
	return variable.Name == podconfig.EnvSidecarUser
}

// getGroupID returns the group of an init container, or 0 if it specifies none.
func getGroupID(pod *corev1.Pod, name string) int64 {
	if i := findInitContainer(pod, name); i >= 0 && pod.Spec.InitContainers[i].SecurityContext != nil {
		return ptr.Deref(pod.Spec.InitContainers[i].SecurityContext.RunAsGroup, 0)
	}
	return 0
}
