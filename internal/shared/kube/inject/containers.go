package inject

import (
	"math"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// allowedCapabilities affect only their own container: Pod Security's baseline, and those that databases and
// debuggers need.
var allowedCapabilities = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETFCAP",
	"SETGID", "SETPCAP", "SETUID", "SYS_CHROOT", "IPC_LOCK", "SYS_NICE", "SYS_PTRACE", "SYS_RESOURCE",
}

func checkWorkloadContainer(pod *corev1.Pod, w workloadContainer, isCredential IsCredential) violations {
	p := checkPrivilege(pod, w)
	if isInjected(w.target) {
		p.addf("%s.targetContainerName: %s cannot be a target, because that exposes its memory and filesystem",
			w.getFieldPath(), w.target)
	}
	var volumes []string
	for _, mount := range w.VolumeMounts {
		volumes = append(volumes, mount.Name)
	}
	for _, device := range w.VolumeDevices {
		volumes = append(volumes, device.Name)
	}
	for _, variable := range w.Env {
		if from := variable.ValueFrom; from != nil && from.FileKeyRef != nil {
			volumes = append(volumes, from.FileKeyRef.VolumeName)
		}
	}
	for _, volume := range volumes {
		if isSidecarVolume(volume) {
			p.addf("%s: only the sidecar may use the volume %s", w.getFieldPath(), volume)
		}
	}
	p.denyCredentials(w.getFieldPath(), w.listSecrets(), isCredential)
	return p
}

func checkPrivilege(pod *corev1.Pod, w workloadContainer) (p violations) {
	field := w.getFieldPath() + ".securityContext"
	locked := IsLocked(pod)
	context := w.SecurityContext
	if context == nil {
		context = &corev1.SecurityContext{}
	}
	if isTrue(context.Privileged) {
		return violations{
			field + ".privileged: not allowed in an agent, because it reaches the sidecar through the node",
		}
	}
	if context.ProcMount != nil && *context.ProcMount != corev1.DefaultProcMount {
		p.addf("%s.procMount: %s is not allowed in an agent", field, *context.ProcMount)
	}
	for _, capability := range w.getCapabilities().Add {
		name := normalizeCapability(capability)
		allowed := slices.Contains(allowedCapabilities, name) ||
			w.mayConfigureNetwork(locked) && isNetworkCapability(capability)
		if !allowed || slices.Contains(w.listRequiredDrops(locked), corev1.Capability(name)) {
			p.addf("%s.capabilities.add: %s is not allowed in an agent, because it bypasses the sidecar", field,
				capability)
		}
	}
	if missingDrops := w.listMissingDrops(locked); len(missingDrops) > 0 {
		p.addf("%s.capabilities.drop: must include %v", field, missingDrops)
	}
	if !locked {
		return p
	}
	if !isFalse(context.AllowPrivilegeEscalation) {
		p.addf("%s.allowPrivilegeEscalation: must be false, "+
			"or the container could switch to the sidecar's user and bypass the egress lock", field)
	}
	if user := getRunAsUser(pod, context); user != nil && *user == getLockUser(pod) {
		p.addf("%s.runAsUser: %d is the sidecar's user, which is exempt from the egress lock; choose another",
			field, *user)
	}
	return p
}

// checkInjected reports each change that could make an injected container run other code, trust another CA or
// leak its tokens. It allows what clusters add to every container, such as a cloud identity.
func checkInjected(pod *corev1.Pod, c *corev1.Container) (p violations) {
	sidecar := c.Name == podconfig.SidecarName
	args := map[string][]string{LockName: {podconfig.CommandLock}, PinName: {podconfig.CommandPin}}[c.Name]
	for _, field := range []struct {
		name   string
		intact bool
	}{
		{"command", len(c.Command) == 0},
		{"args", slices.Equal(c.Args, args) || isLockVerifier(*c)},
		{
			"restartPolicy", sidecar == (c.RestartPolicy != nil) &&
				(!sidecar || *c.RestartPolicy == corev1.ContainerRestartPolicyAlways),
		},
		{"lifecycle", c.Lifecycle == nil},
		{"startupProbe", sidecar == (c.StartupProbe != nil) && isNilOrLocalHTTPProbe(c.StartupProbe)},
		{"livenessProbe", isNilOrLocalHTTPProbe(c.LivenessProbe)},
		{"readinessProbe", isNilOrLocalHTTPProbe(c.ReadinessProbe)},
		// The kubelet copies that file into the pod's status.
		{
			"terminationMessagePath",
			c.TerminationMessagePath == "" || c.TerminationMessagePath == corev1.TerminationMessagePathDefault,
		},
		{"envFrom", len(c.EnvFrom) == 0},
		{"env", isEnvIntact(c.Env, sidecar && IsLocked(pod))},
		{"volumeMounts", areMountsIntact(pod, c)},
		{"volumeDevices", len(c.VolumeDevices) == 0},
		{"securityContext", isSecurityContextIntact(pod, c)},
	} {
		if !field.intact {
			p.addf("spec.initContainers[%s].%s: must stay as it was injected; "+
				"exclude this container from whatever changed it", c.Name, field.name)
		}
	}
	return p
}

func isNilOrLocalHTTPProbe(probe *corev1.Probe) bool {
	return probe == nil || probe.HTTPGet != nil && probe.HTTPGet.Host == ""
}

// forbiddenVariables make Go's runtime and libraries redirect, log or misverify the sidecar's traffic.
var forbiddenVariables = []string{
	"GODEBUG", "GOTRACEBACK", "HTTP_PROXY", "HTTPS_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE",
}

func isEnvIntact(env []corev1.EnvVar, runsRelay bool) bool {
	seen := map[string]bool{}
	for _, variable := range env {
		from := variable.ValueFrom
		if seen[variable.Name] || slices.Contains(forbiddenVariables, strings.ToUpper(variable.Name)) ||
			from != nil && from.FieldRef == nil && from.ResourceFieldRef == nil {
			return false
		}
		seen[variable.Name] = true
	}
	return runsRelay == slices.Contains(env, corev1.EnvVar{Name: podconfig.EnvEgress, Value: podconfig.EgressLocked})
}

func areMountsIntact(pod *corev1.Pod, c *corev1.Container) bool {
	expected := []corev1.VolumeMount{stateMount}
	if c.Name == podconfig.SidecarName {
		expected = append(expected, tokensMount)
		if IsLocked(pod) || findInitContainer(pod, PinName) >= 0 {
			expected = append(expected, pinnedMounts...)
		}
	}
	// Kubernetes and the clouds mount identities under /var/run/secrets, where the sidecar reads nothing.
	return containsAll(c.VolumeMounts, expected) &&
		!slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
			return !strings.HasPrefix(path.Clean(m.MountPath), "/var/run/secrets/") && !containsEqual(expected, m)
		})
}

func isSecurityContextIntact(pod *corev1.Pod, c *corev1.Container) bool {
	context := c.SecurityContext
	if context == nil || context.Capabilities == nil || isTrue(context.Privileged) ||
		!isFalse(context.AllowPrivilegeEscalation) ||
		!isTrue(context.ReadOnlyRootFilesystem) || !slices.Contains(context.Capabilities.Drop, "ALL") {
		return false
	}
	if c.Name == LockName {
		group := getGroupID(pod, LockName)
		capabilities := []corev1.Capability{"NET_ADMIN"}
		if isLockVerifier(*c) {
			capabilities = nil
		}
		return slices.Equal(context.Capabilities.Add, capabilities) && group > 0 && group <= math.MaxInt32 &&
			group == getGroupID(pod, podconfig.SidecarName)
	}
	user := getRunAsUser(pod, context)
	return len(context.Capabilities.Add) == 0 && (!IsLocked(pod) || user != nil && *user == getLockUser(pod))
}
