package diff

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// compareTokenAudiences reports the guardrails' tokenAudiences, which grant and do not prohibit.
func compareTokenAudiences(changes *changeCollector, before, after []v1alpha1.ToolGuardrail) {
	for _, guardrail := range after {
		if gained := formatUnmatchedAudiences(guardrail, before); gained != "" {
			changes.add(Wider, "guardrail "+guardrail.Name, "allows issued tokens for %s", gained)
		}
	}
	for _, guardrail := range before {
		if lost := formatUnmatchedAudiences(guardrail, after); lost != "" {
			changes.add(Narrower, "guardrail "+guardrail.Name, "no longer allows issued tokens for %s", lost)
		}
	}
}

// compareSelectedTokenAudiences reports the audiences that a namespace gains through a change of its labels.
func compareSelectedTokenAudiences(
	changes *changeCollector, selectedBefore, selectedAfter, allBefore []v1alpha1.ToolGuardrail,
) {
	for _, guardrail := range selectedAfter {
		gained := formatUnmatchedAudiences(guardrail, selectedBefore)
		if gained != "" && gained != formatUnmatchedAudiences(guardrail, allBefore) {
			changes.add(Wider, "guardrail "+guardrail.Name,
				"now selects the namespace, and allows issued tokens for %s", gained)
		}
	}
}

// formatUnmatchedAudiences formats the tokenAudiences of guardrail that none of others has for the same
// namespaces. It returns "" if there are none.
func formatUnmatchedAudiences(guardrail v1alpha1.ToolGuardrail, others []v1alpha1.ToolGuardrail) string {
	selector := guardrail.Spec.NamespaceSelector
	audiences := []string(guardrail.Spec.TokenAudiences)
	for _, other := range others {
		if other.Spec.NamespaceSelector == nil || isEqual(other.Spec.NamespaceSelector, selector) {
			audiences = subtractItems(audiences, other.Spec.TokenAudiences)
		}
	}
	text := strings.Join(slices.Sorted(slices.Values(audiences)), ", ")
	if text != "" && selector != nil {
		text += " in namespaces with " + metav1.FormatLabelSelector(selector)
	}
	return text
}

// compareCleartextAnnotation reports a change of v1alpha1.AnnotationAllowCleartext. before is nil for a new Secret.
func compareCleartextAnnotation(changes *changeCollector, before, after *corev1.Secret) {
	allowsCleartext := func(secret *corev1.Secret) bool {
		return secret != nil && secret.Annotations[v1alpha1.AnnotationAllowCleartext] == "true"
	}
	switch allowedBefore, allowedAfter := allowsCleartext(before), allowsCleartext(after); {
	case allowedAfter && !allowedBefore:
		changes.add(Wider, "Secret "+after.Name, "may be sent unencrypted outside the cluster")
	case allowedBefore && !allowedAfter:
		changes.add(Narrower, "Secret "+after.Name, "may no longer be sent unencrypted outside the cluster")
	}
}
