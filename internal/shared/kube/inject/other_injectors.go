package inject

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// needsTokenForVault reports whether Vault Agent's injector will look for the automatic ServiceAccount token's mount,
// without which it denies the pod.
func needsTokenForVault(pod *corev1.Pod) bool {
	isInjected, _ := strconv.ParseBool(pod.Annotations["vault.hashicorp.com/agent-inject"])
	return isInjected && pod.Annotations["vault.hashicorp.com/agent-service-account-token-volume-name"] == ""
}

// getHostPathHint returns the fix for a hostPath volume that a known injector adds, or "".
func getHostPathHint(volume *corev1.Volume) string {
	if strings.HasPrefix(volume.Name, "datadog") || strings.HasPrefix(volume.HostPath.Path, "/var/run/datadog") {
		return "; to keep Datadog from mounting its socket, label the pod admission.datadoghq.com/config.mode: service"
	}
	return ""
}

// getDNSPolicyHint returns the fix for a denied dnsPolicy, which the pod's author may not have written.
func getDNSPolicyHint(pod *corev1.Pod) string {
	for _, owner := range pod.OwnerReferences {
		if strings.HasPrefix(owner.APIVersion, "agents.x-k8s.io/") {
			return "; agent-sandbox sets it by default, so set dnsPolicy: ClusterFirst in the SandboxTemplate"
		}
	}
	return "; set dnsPolicy: ClusterFirst"
}
