package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// EgressNetworkPolicy is the value of v1alpha1.LabelEgress that replaces the egress lock with a NetworkPolicy.
const EgressNetworkPolicy = "network-policy"

func requiresLock(namespace *corev1.Namespace) bool {
	label := namespace.Labels[v1alpha1.LabelEgress]
	return label != v1alpha1.EgressOpen && label != EgressNetworkPolicy
}

// CheckRuntimeHandler returns an error, which names the fix, if the egress lock cannot work under the handler of a
// RuntimeClass.
func CheckRuntimeHandler(handler string, namespace *corev1.Namespace) error {
	if strings.Contains(handler, "runsc") || strings.Contains(handler, "gvisor") {
		return newIncompatibleError("the egress lock needs nftables, which the runtime gVisor lacks", namespace)
	}
	return nil
}

// checkLockCompatible returns an error, which names the fix, if the egress lock cannot work for pod in namespace.
func (c Config) checkLockCompatible(pod *corev1.Pod, namespace *corev1.Namespace) error {
	var cause string
	level := namespace.Labels["pod-security.kubernetes.io/enforce"]
	if !c.UseCNI && level != "" && level != "privileged" {
		cause = fmt.Sprintf("the egress lock needs NET_ADMIN, which this namespace's Pod Security level %q forbids, "+
			"unless Toolremit is installed with the chart value cni.enabled", level)
	} else if mesh := detectMesh(pod, namespace); mesh != "" {
		cause = fmt.Sprintf(
			"the egress lock would conflict with the traffic rules of this pod's service mesh (%s)", mesh)
	} else {
		return nil
	}
	return newIncompatibleError(cause, namespace)
}

func newIncompatibleError(cause string, namespace *corev1.Namespace) error {
	command := fmt.Sprintf("kubectl label namespace %s %s", namespace.Name, v1alpha1.LabelEgress)
	return fmt.Errorf("%s. To confine agents here with a NetworkPolicy instead: %s=%s. To run them unconfined: %s=%s. "+
		"Either way, put `remit guard` in front of their tool servers, so that those deny direct calls",
		cause, command, EgressNetworkPolicy, command, v1alpha1.EgressOpen)
}

var meshContainers = map[string]string{
	"istio-init": "Istio", "istio-validation": "Istio", "istio-proxy": "Istio",
	"linkerd-init": "Linkerd", "linkerd-network-validator": "Linkerd", "linkerd-proxy": "Linkerd",
	"kuma-init": "Kuma", "kuma-validation": "Kuma", "kuma-sidecar": "Kuma",
	"consul-connect-inject-init": "Consul", "consul-dataplane": "Consul",
}

// meshInjectionKeys are the labels and annotations that turn each mesh on or off, in order of precedence.
var meshInjectionKeys = []struct {
	mesh string
	keys []string
}{
	{"Istio", []string{"sidecar.istio.io/inject", "istio-injection", "istio.io/rev"}},
	{"Istio ambient", []string{"istio.io/dataplane-mode"}},
	{"Linkerd", []string{"linkerd.io/inject"}},
	{"Kuma", []string{"kuma.io/sidecar-injection"}},
	{"Consul", []string{"consul.hashicorp.com/connect-inject"}},
}

// detectMesh returns the name of the mesh that has injected pod or will, since its webhook may run after this one.
func detectMesh(pod *corev1.Pod, namespace *corev1.Namespace) string {
	for _, w := range listWorkloads(pod) {
		if mesh := meshContainers[w.Name]; mesh != "" {
			return mesh
		}
	}
	for _, s := range meshInjectionKeys {
		if isMeshEnabled(s.keys, &pod.ObjectMeta, &namespace.ObjectMeta) {
			return s.mesh
		}
	}
	return ""
}

// isMeshEnabled reads the first of objects that has one of keys as a label or an annotation.
func isMeshEnabled(keys []string, objects ...*metav1.ObjectMeta) bool {
	for _, object := range objects {
		for _, key := range keys {
			if value := cmp.Or(object.Labels[key], object.Annotations[key]); value != "" {
				return !slices.Contains([]string{"false", "disabled", "none"}, value)
			}
		}
	}
	return false
}
