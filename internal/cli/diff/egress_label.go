package diff

import (
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// getEgressLabel returns the value of v1alpha1.LabelEgress, or "" if the namespace's agents get the egress lock.
func getEgressLabel(namespace *corev1.Namespace) string {
	if namespace != nil {
		label := namespace.Labels[v1alpha1.LabelEgress]
		if label == v1alpha1.EgressOpen || label == inject.EgressNetworkPolicy {
			return label
		}
	}
	return ""
}

// compareEgressLabels reports a change of confinement. The lock is the strictest, then the NetworkPolicy.
func compareEgressLabels(changes *changeCollector, oldNamespace, newNamespace *corev1.Namespace) {
	switch before, after := getEgressLabel(oldNamespace), getEgressLabel(newNamespace); {
	case before == after:
	case after == "":
		changes.add(Narrower, "egress lock", "is put in new pods")
	case before == "" && after == v1alpha1.EgressOpen:
		changes.add(Wider, "egress lock", "is left out of new pods")
	case before == "":
		changes.add(Wider, "egress lock", "is replaced in new pods by a NetworkPolicy, which allows direct calls")
	case after == v1alpha1.EgressOpen:
		changes.add(Wider, "egress NetworkPolicy", "is deleted")
	default:
		changes.add(Narrower, "egress NetworkPolicy", "is created")
	}
}
