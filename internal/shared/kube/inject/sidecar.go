// Package inject adds the sidecar to a pod, and validates that the pod's other containers cannot read the
// sidecar's secrets. It does no I/O.
package inject

import (
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// The names of what injection adds, beside podconfig.SidecarName.
const (
	// LockName is the init container that installs or verifies the egress lock.
	LockName = "remit-lock"
	// PinName replaces LockName in an unlocked pod that may run a container as root.
	PinName = "remit-pin"
	// EnvURL tells the agent where its sidecar listens.
	EnvURL = "REMIT_URL"

	tokensVolume = "remit-tokens"
	stateVolume  = "remit-state"
)

// Config describes the containers that a manager injects.
type Config struct {
	Image string
	// PullPolicy may be empty, which leaves it to Kubernetes.
	PullPolicy         corev1.PullPolicy
	FeedURL, LedgerURL string
	// CA returns the current PEM CA certificates that verify the manager and the ledger.
	CA       func() []byte
	Settings Settings
	// UseCNI makes the CNI plugin install the egress lock, which the init container then only verifies.
	UseCNI bool
}

// IsAgent reports whether the pod has the agent label.
func IsAgent(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.LabelAgent] == "true" }

// IsLocked reports whether an injected pod has the egress lock.
func IsLocked(pod *corev1.Pod) bool { return findInitContainer(pod, LockName) >= 0 }

func findInitContainer(pod *corev1.Pod, name string) int {
	return slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}

func isInjected(container string) bool {
	return container == podconfig.SidecarName || container == LockName || container == PinName
}

func isSidecarVolume(volume string) bool { return volume == tokensVolume || volume == stateVolume }

var (
	tokensMount = corev1.VolumeMount{Name: tokensVolume, MountPath: path.Dir(podconfig.FeedTokenFile), ReadOnly: true}
	stateMount  = corev1.VolumeMount{Name: stateVolume, MountPath: podconfig.StateDir}

	// All of a pod's containers share these two files, and root in any of them can write to them. That
	// would send the sidecar, with a credential, to an address of the writer's choice. So the sidecar
	// reads copies that were made before any other container ran.
	pinnedMounts = []corev1.VolumeMount{
		{Name: stateVolume, MountPath: "/etc/hosts", SubPath: "hosts", ReadOnly: true},
		{Name: stateVolume, MountPath: "/etc/resolv.conf", SubPath: "resolv.conf", ReadOnly: true},
	}
)

// buildInitContainers returns the init containers that the pod needs, in their order.
func (c Config) buildInitContainers(pod *corev1.Pod, locked bool) ([]corev1.Container, error) {
	resources, err := computeSidecarResources(pod)
	if err != nil {
		return nil, err
	}
	base := corev1.Container{
		Image:           c.Image,
		ImagePullPolicy: c.PullPolicy,
		Resources:       resources,
		SecurityContext: newRestrictedContext(pod),
		VolumeMounts:    []corev1.VolumeMount{stateMount},
		// kubectl describe then shows why the container could not start. Its log has no arguments or results.
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if locked {
		base.SecurityContext.RunAsUser = new(generateUserID(pod))
		base.SecurityContext.RunAsGroup = new(generateID())
	}
	sidecar := c.buildSidecar(*base.DeepCopy(), locked)
	// The sidecar reads its memory limit when it starts. A pod that never restarts cannot have this policy.
	if pod.Spec.RestartPolicy != corev1.RestartPolicyNever {
		sidecar.ResizePolicy = []corev1.ContainerResizePolicy{
			{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer},
		}
	}
	setup := base
	switch {
	case locked:
		setup.Name = LockName
		setup.Args = []string{podconfig.CommandLock}
		user := strconv.FormatInt(*sidecar.SecurityContext.RunAsUser, 10)
		setup.Env = []corev1.EnvVar{{Name: podconfig.EnvSidecarUser, Value: user}}
		if c.UseCNI {
			setup.Args = []string{podconfig.CommandVerify}
			// The lock must not exempt the verifier. generateID never returns this user.
			setup.SecurityContext.RunAsUser = new(int64(podconfig.SidecarUID))
			break
		}
		// Kubernetes gives added capabilities to root only.
		setup.SecurityContext.RunAsUser = new(int64(0))
		setup.SecurityContext.RunAsNonRoot = new(false)
		setup.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
	case mayRunAsRoot(pod):
		setup.Name = PinName
		setup.Args = []string{podconfig.CommandPin}
	default:
		return []corev1.Container{sidecar}, nil
	}
	sidecar.VolumeMounts = append(sidecar.VolumeMounts, pinnedMounts...)
	return []corev1.Container{setup, sidecar}, nil
}

func (c Config) buildSidecar(sidecar corev1.Container, locked bool) corev1.Container {
	sidecar.Name = podconfig.SidecarName
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	sidecar.Ports = []corev1.ContainerPort{{Name: "remit-metrics", ContainerPort: podconfig.AdminPort}}
	sidecar.VolumeMounts = append(sidecar.VolumeMounts, tokensMount)
	sidecar.Env = []corev1.EnvVar{
		{Name: podconfig.EnvFeedURL, Value: c.FeedURL},
		{Name: podconfig.EnvLedgerURL, Value: c.LedgerURL},
		{Name: podconfig.EnvCA, Value: string(c.CA())},
		{Name: podconfig.EnvPod, ValueFrom: &corev1.EnvVarSource{
			FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.name"},
		}},
		// The Go runtime detects the CPU limit, but not the memory limit.
		{Name: memory.Env, ValueFrom: &corev1.EnvVarSource{
			ResourceFieldRef: &corev1.ResourceFieldSelector{
				Resource: "limits.memory", Divisor: resource.MustParse("1"),
			},
		}},
	}
	if locked {
		sidecar.Env = append(sidecar.Env, corev1.EnvVar{Name: podconfig.EnvEgress, Value: podconfig.EgressLocked})
	}
	sidecar.Env = append(sidecar.Env, c.Settings.getVariables()...)
	// The agent starts after the first probe that succeeds, so it runs as often as Kubernetes allows.
	// A postStart hook would save a second, but a kubelet that restarts during one skips it, and a pod
	// cannot be stopped while it waits. A restart does not help while the manager is unavailable, so the
	// failure threshold is high.
	sidecar.StartupProbe = newProbe("/readyz", 1, 3600)
	sidecar.LivenessProbe = newProbe("/healthz", 10, 6)
	return sidecar
}

func newProbe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		HTTPGet:       &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(podconfig.AdminPort)},
		PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 5,
	}
}

// newRestrictedContext returns a context that satisfies the Pod Security profile "restricted".
func newRestrictedContext(pod *corev1.Pod) *corev1.SecurityContext {
	context := &corev1.SecurityContext{
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	// Without the lock the user is the cluster's to choose, unless the sidecar would inherit root.
	if inherited := getRunAsUser(pod, nil); inherited != nil && *inherited == 0 {
		context.RunAsUser = new(int64(podconfig.SidecarUID))
	}
	return context
}

// getRunAsUser returns the effective runAsUser of a container with context, or nil if the image's USER applies.
func getRunAsUser(pod *corev1.Pod, context *corev1.SecurityContext) *int64 {
	if context != nil && context.RunAsUser != nil {
		return context.RunAsUser
	}
	if pod.Spec.SecurityContext != nil {
		return pod.Spec.SecurityContext.RunAsUser
	}
	return nil
}

func mayRunAsRoot(pod *corev1.Pod) bool {
	return slices.ContainsFunc(listWorkloads(pod), func(w workloadContainer) bool {
		if w.startsBeforeSidecar {
			return false
		}
		context := w.SecurityContext
		if context == nil || !isFalse(context.AllowPrivilegeEscalation) {
			return true
		}
		if user := getRunAsUser(pod, context); user != nil {
			return *user == 0
		}
		if context.RunAsNonRoot == nil && pod.Spec.SecurityContext != nil {
			return !isTrue(pod.Spec.SecurityContext.RunAsNonRoot)
		}
		return !isTrue(context.RunAsNonRoot)
	})
}

func isTrue(b *bool) bool  { return b != nil && *b }
func isFalse(b *bool) bool { return b != nil && !*b }

// buildVolumes sets the API server's defaults explicitly, so that a second pass changes nothing.
func buildVolumes() []corev1.Volume {
	newTokenProjection := func(audience, file string) corev1.VolumeProjection {
		return corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
			Audience: audience, Path: path.Base(file), ExpirationSeconds: new(int64(3600)),
		}}
	}
	return []corev1.Volume{
		{Name: tokensVolume, Projected: &corev1.ProjectedVolumeSource{
			DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
			Sources: []corev1.VolumeProjection{
				newTokenProjection(podconfig.FeedAudience, podconfig.FeedTokenFile),
				newTokenProjection(podconfig.LedgerAudience, podconfig.LedgerTokenFile),
			},
		}},
		{Name: stateVolume, EmptyDir: &corev1.EmptyDirVolumeSource{}},
	}
}
