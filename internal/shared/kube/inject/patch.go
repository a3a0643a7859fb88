package inject

import (
	"fmt"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// patch is built explicitly. A diff of two decoded pods would match list elements by index, and so move
// fields that this program does not know from one container to the next.
type patch []jsonpatch.Operation

func (p *patch) add(path string, value any) {
	*p = append(*p, jsonpatch.NewOperation("add", path, value))
}

// insertElements puts values at an index of a list, which may be absent if it is empty.
func insertElements[T any](p *patch, path string, length, index int, values ...T) {
	if length == 0 && len(values) > 0 {
		p.add(path, values)
		return
	}
	for i, value := range values {
		p.add(fmt.Sprintf("%s/%d", path, index+i), value)
	}
}

// removeElements removes the elements that match, and returns the number that remain.
func removeElements[T any](p *patch, path string, list []T, match func(T) bool) int {
	remainingCount := len(list)
	for i, element := range slices.Backward(list) {
		if match(element) {
			*p = append(*p, jsonpatch.NewOperation("remove", fmt.Sprintf("%s/%d", path, i), nil))
			remainingCount--
		}
	}
	return remainingCount
}

// Patch returns the JSON patch that makes a new pod an agent. It is empty for a pod that is one
// already. A sidecar that this manager did not inject, as in a copy of an old pod, is replaced.
func (c Config) Patch(pod *corev1.Pod, namespace *corev1.Namespace) ([]jsonpatch.Operation, error) {
	locked := requiresLock(namespace)
	if locked {
		if err := c.checkLockCompatible(pod, namespace); err != nil {
			return nil, err
		}
	}
	containers, err := c.buildInitContainers(pod, locked)
	if err != nil {
		return nil, err
	}
	var p patch
	automaticToken := p.disableAutomaticToken(pod)
	for _, w := range listWorkloads(pod) {
		removeElements(&p, w.getJSONPointer()+"/volumeMounts", w.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name == automaticToken
		})
		if locked || !w.startsBeforeSidecar {
			p.confineContainer(w, locked)
		}
	}
	p.setPodSeccompProfile(pod)
	p.setVolumes(pod, automaticToken)
	// This comes last, because it moves the other init containers.
	p.setContainers(pod, containers, locked, c.Settings)
	return p, nil
}

// PatchEphemeral returns the patch that confines the ephemeral containers which an update adds, so
// that kubectl debug works as it is.
func PatchEphemeral(old, pod *corev1.Pod) []jsonpatch.Operation {
	var p patch
	for _, w := range listAddedEphemeralContainers(old, pod) {
		p.confineContainer(w, IsLocked(pod))
		p.setEphemeralSeccompProfile(pod, w)
	}
	return p
}

// disableAutomaticToken returns the volume to remove, if any: the API server adds the token before
// it calls webhooks, so the field alone would do nothing.
func (p *patch) disableAutomaticToken(pod *corev1.Pod) string {
	if pod.Spec.AutomountServiceAccountToken != nil || needsTokenForVault(pod) {
		return ""
	}
	p.add("/spec/automountServiceAccountToken", false)
	for _, volume := range pod.Spec.Volumes {
		if strings.HasPrefix(volume.Name, "kube-api-access-") && volume.Projected != nil {
			return volume.Name
		}
	}
	return ""
}

var urlVariable = corev1.EnvVar{Name: EnvURL, Value: fmt.Sprintf("http://127.0.0.1:%d", podconfig.ProxyPort)}

// confineContainer sets REMIT_URL in a container, and drops the privileges with which it could bypass the sidecar.
func (p *patch) confineContainer(w workloadContainer, locked bool) {
	// It must be first for the container's own variables to use $(REMIT_URL).
	if len(w.Env) == 0 || w.Env[0] != urlVariable {
		path := w.getJSONPointer() + "/env"
		remainingCount := removeElements(p, path, w.Env, func(v corev1.EnvVar) bool { return v.Name == EnvURL })
		insertElements(p, path, remainingCount, 0, urlVariable)
	}

	path := w.getJSONPointer() + "/securityContext"
	drop := w.listMissingDrops(locked)
	if w.SecurityContext == nil && len(drop) > 0 {
		p.add(path, struct{}{})
	}
	if len(drop) > 0 {
		if w.SecurityContext == nil || w.SecurityContext.Capabilities == nil {
			p.add(path+"/capabilities", struct{}{})
		}
		dropped := len(w.getCapabilities().Drop)
		insertElements(p, path+"/capabilities/drop", dropped, dropped, drop...)
	}
	// Without SETUID, root can still chown a program to the sidecar's user, make it set-user-ID and run it.
	// The API server would reject the field on a privileged container, which would hide the real violation.
	context := w.SecurityContext
	if locked && (context == nil || context.AllowPrivilegeEscalation == nil && !isTrue(context.Privileged)) {
		p.add(path+"/allowPrivilegeEscalation", false)
	}
}

func (p *patch) setVolumes(pod *corev1.Pod, automaticToken string) {
	missing := slices.DeleteFunc(buildVolumes(), func(expected corev1.Volume) bool {
		return containsEqual(pod.Spec.Volumes, expected)
	})
	remainingCount := removeElements(p, "/spec/volumes", pod.Spec.Volumes, func(actual corev1.Volume) bool {
		return actual.Name == automaticToken || slices.ContainsFunc(missing, func(expected corev1.Volume) bool {
			return expected.Name == actual.Name
		})
	})
	insertElements(p, "/spec/volumes", remainingCount, remainingCount, missing...)
}

func (p *patch) setContainers(pod *corev1.Pod, expected []corev1.Container, locked bool, settings Settings) {
	const path = "/spec/" + initList
	actual := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return !isInjected(c.Name)
	})
	allCurrent := slices.EqualFunc(actual, expected, func(h, w corev1.Container) bool {
		return isContainerUpToDate(pod, &h, &w)
	})
	if allCurrent && len(settings.checkVariables(pod)) == 0 {
		// Whatever ran before the lock would run unlocked.
		for to, container := range expected {
			if from := findInitContainer(pod, container.Name); locked && from != to {
				*p = append(*p, jsonpatch.NewOperation("remove", fmt.Sprintf("%s/%d", path, from), nil))
				p.add(fmt.Sprintf("%s/%d", path, to), actual[to])
			}
		}
		p.setLockAnnotation(pod, actual)
		return
	}
	p.setLockAnnotation(pod, expected)
	sidecarIndex := 0
	for _, w := range listWorkloads(pod) {
		if w.startsBeforeSidecar && !locked {
			sidecarIndex++
		}
	}
	remainingCount := removeElements(p, path, pod.Spec.InitContainers, func(c corev1.Container) bool {
		return isInjected(c.Name)
	})
	insertElements(p, path, remainingCount, sidecarIndex, expected...)
}

// isContainerUpToDate does not require equality, because the cluster's own admission plugins may add a user, a pull
// policy or more limits, and reject the pod if those are removed.
func isContainerUpToDate(pod *corev1.Pod, actual, expected *corev1.Container) bool {
	// Each pass generates a new user ID, and checkInjected compares it with the sidecar's.
	constantEnv := slices.DeleteFunc(slices.Clone(expected.Env), isSidecarUserVariable)
	return actual.Name == expected.Name && actual.Image == expected.Image && len(checkInjected(pod, actual)) == 0 &&
		slices.Equal(actual.Args, expected.Args) &&
		slices.ContainsFunc(actual.Env, isSidecarUserVariable) == (actual.Name == LockName) &&
		containsAll(actual.Env, constantEnv) && containsAll(actual.VolumeMounts, expected.VolumeMounts)
}

func containsAll[T any](list, expected []T) bool {
	return !slices.ContainsFunc(expected, func(expected T) bool { return !containsEqual(list, expected) })
}

func containsEqual[T any](list []T, expected T) bool {
	return slices.ContainsFunc(list, func(actual T) bool { return equality.Semantic.DeepEqual(actual, expected) })
}
