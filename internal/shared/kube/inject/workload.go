package inject

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// workloadContainer is a container of any kind that injection did not add.
type workloadContainer struct {
	*corev1.Container
	list  string
	index int
	// startsBeforeSidecar is true for an init container that precedes the sidecar, as a service mesh's proxy must.
	startsBeforeSidecar bool
	// target is the container whose process namespace an ephemeral one shares.
	target string
}

const (
	initList      = "initContainers"
	ephemeralList = "ephemeralContainers"
)

func listWorkloads(pod *corev1.Pod) []workloadContainer {
	var all []workloadContainer
	sidecarIndex := getSidecarIndex(pod)
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; !isInjected(c.Name) {
			all = append(all, workloadContainer{
				Container: c, list: initList, index: i, startsBeforeSidecar: i < sidecarIndex,
			})
		}
	}
	for i := range pod.Spec.Containers {
		all = append(all, workloadContainer{Container: &pod.Spec.Containers[i], list: "containers", index: i})
	}
	for i := range pod.Spec.EphemeralContainers {
		c := &pod.Spec.EphemeralContainers[i]
		all = append(all, workloadContainer{
			Container: (*corev1.Container)(&c.EphemeralContainerCommon),
			list:      ephemeralList,
			index:     i,
			target:    c.TargetContainerName,
		})
	}
	return all
}

// listAddedEphemeralContainers returns the ephemeral containers that an update adds.
func listAddedEphemeralContainers(old, pod *corev1.Pod) []workloadContainer {
	return slices.DeleteFunc(listWorkloads(pod), func(w workloadContainer) bool {
		return w.list != ephemeralList || slices.ContainsFunc(old.Spec.EphemeralContainers,
			func(c corev1.EphemeralContainer) bool { return c.Name == w.Name })
	})
}

// getSidecarIndex returns the sidecar's index among the init containers, or the index at which an unlocked
// pod needs it: after a mesh's containers, without which it could not reach the manager.
func getSidecarIndex(pod *corev1.Pod) int {
	if i := findInitContainer(pod, podconfig.SidecarName); i >= 0 {
		return i
	}
	i := 0
	for i < len(pod.Spec.InitContainers) && meshContainers[pod.Spec.InitContainers[i].Name] != "" {
		i++
	}
	return i
}

func (w workloadContainer) getJSONPointer() string {
	return fmt.Sprintf("/spec/%s/%d", w.list, w.index)
}
func (w workloadContainer) getFieldPath() string { return fmt.Sprintf("spec.%s[%s]", w.list, w.Name) }

// mayConfigureNetwork reports whether the container may belong to a mesh, which needs NET_ADMIN and NET_RAW.
// A container that starts after the sidecar must request them explicitly.
func (w workloadContainer) mayConfigureNetwork(locked bool) bool {
	return !locked && w.list == initList &&
		(w.startsBeforeSidecar ||
			w.RestartPolicy == nil && slices.ContainsFunc(w.getCapabilities().Add, isNetworkCapability))
}

func isNetworkCapability(capability corev1.Capability) bool {
	name := normalizeCapability(capability)
	return name == "NET_ADMIN" || name == "NET_RAW"
}

func normalizeCapability(capability corev1.Capability) string {
	return strings.TrimPrefix(strings.ToUpper(string(capability)), "CAP_")
}

// listRequiredDrops returns the capabilities that the container must drop, since runtimes grant them by
// default. NET_RAW is dropped even without the lock, because it can capture the sidecar's requests on the
// pod's network.
func (w workloadContainer) listRequiredDrops(locked bool) []corev1.Capability {
	switch {
	case locked:
		return []corev1.Capability{"NET_ADMIN", "NET_RAW", "SETGID", "SETUID"}
	case w.mayConfigureNetwork(locked):
		return nil
	}
	return []corev1.Capability{"NET_RAW"}
}

func (w workloadContainer) getCapabilities() corev1.Capabilities {
	if w.SecurityContext == nil || w.SecurityContext.Capabilities == nil {
		return corev1.Capabilities{}
	}
	return *w.SecurityContext.Capabilities
}

// listMissingDrops returns the capabilities of listRequiredDrops that the container still has.
func (w workloadContainer) listMissingDrops(locked bool) []corev1.Capability {
	dropped := w.getCapabilities().Drop
	return slices.DeleteFunc(w.listRequiredDrops(locked), func(c corev1.Capability) bool {
		return slices.ContainsFunc(dropped, func(d corev1.Capability) bool {
			return strings.EqualFold(string(d), "ALL") || strings.EqualFold(string(d), string(c))
		})
	})
}
