package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// violations are validation messages, each of which names a field and its fix.
type violations []string

func (p *violations) addf(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

func (p violations) toError() error {
	const maxReported = 10
	if len(p) == 0 {
		return nil
	}
	if len(p) > maxReported {
		p = append(p[:maxReported:maxReported], fmt.Sprintf("and %d more", len(p)-maxReported))
	}
	return errors.New(strings.Join(p, "; "))
}

// Validate checks that an injected pod is an agent whose other containers cannot access the sidecar or its
// credentials. It accepts the pods of every version of the manager, so only ValidateCreate checks the
// sidecar's image. isCredential is nil for a caller that cannot read Secrets.
func Validate(pod *corev1.Pod, isCredential IsCredential) error {
	if !IsAgent(pod) {
		return fmt.Errorf("the pod lacks the label %s: \"true\"", v1alpha1.LabelAgent)
	}
	if findInitContainer(pod, podconfig.SidecarName) < 0 {
		return fmt.Errorf("the pod has no %s sidecar, which is added only when a pod is created; create it again",
			podconfig.SidecarName)
	}
	p := slices.Concat(checkHostNamespaces(pod), checkNameResolution(pod), checkVolumes(pod, isCredential),
		checkLockAnnotation(pod))
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; isInjected(c.Name) {
			p = append(p, checkInjected(pod, c)...)
		}
	}
	if findInitContainer(pod, LockName) > 0 {
		p.addf("spec.initContainers: %s must be first, or what runs before it is not locked", LockName)
	}
	for _, w := range listWorkloads(pod) {
		p = append(p, checkWorkloadContainer(pod, w, isCredential)...)
	}
	return p.toError()
}

// ValidateCreate is Validate for a new pod, which must also have this manager's sidecar, and the
// egress lock unless its namespace is open.
func (c Config) ValidateCreate(pod *corev1.Pod, namespace *corev1.Namespace, isCredential IsCredential) error {
	if requiresLock(namespace) {
		if err := c.checkLockCompatible(pod, namespace); err != nil {
			return err
		}
	}
	if err := Validate(pod, isCredential); err != nil {
		return err
	}
	p := c.Settings.checkVariables(pod)
	if requiresLock(namespace) && !IsLocked(pod) {
		p.addf("spec.initContainers: %s is missing, and the namespace is not labelled %s: %s", LockName,
			v1alpha1.LabelEgress, v1alpha1.EgressOpen)
	}
	for _, container := range pod.Spec.InitContainers {
		// The tag may differ: during an upgrade, one replica can inject and another validate.
		if isInjected(container.Name) && getImageRepository(container.Image) != getImageRepository(c.Image) {
			p.addf("spec.initContainers[%s].image: must be %s; if another webhook rewrites images, "+
				"install Toolremit with the rewritten one", container.Name, c.Image)
		}
	}
	addresses := []corev1.EnvVar{
		{Name: podconfig.EnvFeedURL, Value: c.FeedURL}, {Name: podconfig.EnvLedgerURL, Value: c.LedgerURL},
	}
	if !containsAll(pod.Spec.InitContainers[findInitContainer(pod, podconfig.SidecarName)].Env, addresses) {
		p.addf("spec.initContainers[%s].env: %s and %s must stay as they were injected", podconfig.SidecarName,
			podconfig.EnvFeedURL, podconfig.EnvLedgerURL)
	}
	return p.toError()
}

// getImageRepository returns an image's name without its tag and digest.
func getImageRepository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon]
	}
	return image
}

// ValidateUpdate checks only the fields that change, so that a pod which the current rules would deny can
// still be annotated, have its finalizers removed and be deleted.
func ValidateUpdate(old, pod *corev1.Pod, isCredential IsCredential) error {
	p := checkNodeLockUpdate(old, pod)
	if IsAgent(old) != IsAgent(pod) {
		p.addf("metadata.labels: %s cannot be added to or taken from a pod that exists; "+
			"change the pod's template, or create it again", v1alpha1.LabelAgent)
	}
	// The image is all that the API server lets an update change in a container.
	for _, container := range pod.Spec.InitContainers {
		i := findInitContainer(old, container.Name)
		if isInjected(container.Name) && (i < 0 || old.Spec.InitContainers[i].Image != container.Image) {
			p.addf("spec.initContainers[%s].image: cannot be changed; "+
				"create the pod again to get the current sidecar", container.Name)
		}
	}
	added := listAddedEphemeralContainers(old, pod)
	for _, w := range added {
		p = append(p, checkWorkloadContainer(pod, w, isCredential)...)
	}
	// A new container could mount a Secret that became a credential after the pod was admitted.
	if slices.ContainsFunc(added, func(w workloadContainer) bool { return len(w.VolumeMounts) > 0 }) {
		p = append(p, checkVolumes(pod, isCredential)...)
	}
	return p.toError()
}

func checkHostNamespaces(pod *corev1.Pod) (p violations) {
	if pod.Spec.HostNetwork {
		p.addf("spec.hostNetwork: not allowed in an agent, because its loopback is the node's, " +
			"where anyone could use the sidecar")
	}
	if pod.Spec.HostPID {
		p.addf("spec.hostPID: not allowed in an agent, because it shows the sidecar's memory and files")
	}
	if pod.Spec.HostIPC {
		p.addf("spec.hostIPC: not allowed in an agent, because it reaches outside the pod")
	}
	if isTrue(pod.Spec.ShareProcessNamespace) {
		p.addf("spec.shareProcessNamespace: not allowed in an agent, because it shows the sidecar's memory and files")
	}
	return p
}

// checkNameResolution denies the fields that could change the address to which a server's name resolves.
func checkNameResolution(pod *corev1.Pod) (p violations) {
	const reason = "not allowed in an agent, " +
		"because the sidecar sends credentials to names that the cluster's DNS must answer"
	if len(pod.Spec.HostAliases) > 0 {
		p.addf("spec.hostAliases: %s", reason)
	}
	// The kubelet writes it to /etc/hosts, and unlike hostname it may be a whole domain name.
	if pod.Spec.HostnameOverride != nil {
		p.addf("spec.hostnameOverride: %s", reason)
	}
	if policy := pod.Spec.DNSPolicy; policy == corev1.DNSNone || policy == corev1.DNSDefault {
		p.addf("spec.dnsPolicy: %s is %s%s", policy, reason, getDNSPolicyHint(pod))
	}
	if config := pod.Spec.DNSConfig; config != nil && len(config.Nameservers)+len(config.Searches) > 0 {
		p.addf("spec.dnsConfig: nameservers and searches are %s", reason)
	}
	return p
}

func checkVolumes(pod *corev1.Pod, isCredential IsCredential) (p violations) {
	for _, volume := range pod.Spec.Volumes {
		field := fmt.Sprintf("spec.volumes[%s]", volume.Name)
		switch {
		case volume.HostPath != nil:
			p.addf(
				"%s: hostPath is not allowed in an agent, because the node's files include the sidecar's tokens%s",
				field, getHostPathHint(&volume))
		case volume.Name == stateVolume && volume.EmptyDir == nil, volume.Name == tokensVolume &&
			volume.Projected == nil:
			p.addf("%s: must stay as it was injected", field)
		case volume.Name != tokensVolume && volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				token := source.ServiceAccountToken
				if token != nil &&
					(token.Audience == podconfig.FeedAudience || token.Audience == podconfig.LedgerAudience) {
					p.addf("%s: only the sidecar may have a token for the audience %s", field, token.Audience)
				}
			}
		}
		p.denyCredentials(field, listVolumeSecrets(&volume.VolumeSource), isCredential)
	}
	return p
}
