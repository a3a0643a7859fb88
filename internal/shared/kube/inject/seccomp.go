package inject

import corev1 "k8s.io/api/core/v1"

var defaultSeccompProfile = corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}

func hasSeccompProfile(pod *corev1.Pod) bool {
	return pod.Spec.SecurityContext != nil && pod.Spec.SecurityContext.SeccompProfile != nil
}

// setPodSeccompProfile confines every container that names no profile, which Kubernetes would run unconfined.
func (p *patch) setPodSeccompProfile(pod *corev1.Pod) {
	if hasSeccompProfile(pod) {
		return
	}
	if pod.Spec.SecurityContext == nil {
		p.add("/spec/securityContext", struct{}{})
	}
	p.add("/spec/securityContext/seccompProfile", defaultSeccompProfile)
}

// setEphemeralSeccompProfile sets the default profile on a container of a running pod, whose own profile is
// immutable. It must follow confineContainer, which gives the container a securityContext.
func (p *patch) setEphemeralSeccompProfile(pod *corev1.Pod, w workloadContainer) {
	if !hasSeccompProfile(pod) && (w.SecurityContext == nil || w.SecurityContext.SeccompProfile == nil) {
		p.add(w.getJSONPointer()+"/securityContext/seccompProfile", defaultSeccompProfile)
	}
}
