package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// maxListedNames bounds a warning that lists URLs or NetworkPolicies.
const maxListedNames = 5

// listEgressWarnings returns the warnings about the confinement of a role that has unlockedCount pods without the lock.
func (r *statusReconciliation) listEgressWarnings(
	ctx context.Context, role *v1alpha1.AgentRole, unlockedCount int,
) ([]string, error) {
	label, err := r.getEgressLabel(ctx, role.Namespace)
	switch {
	case err != nil:
		return nil, err
	case label == inject.EgressNetworkPolicy:
		return r.listNetworkPolicyWarnings(ctx, role)
	case unlockedCount > 0:
		return []string{fmt.Sprintf(
			"The egress lock is off in %s, where the agent can reach servers without the sidecar",
			formatCount(unlockedCount, "pod"),
		)}, nil
	}
	return nil, nil
}

func (r *statusReconciliation) listNetworkPolicyWarnings(
	ctx context.Context, role *v1alpha1.AgentRole,
) (warnings []string, err error) {
	var policies networkingv1.NetworkPolicyList
	err = r.PolicyCache.Cache().List(ctx, &policies, client.InNamespace(role.Namespace), client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	// The first element is a placeholder for the role's future pods.
	pods := []corev1.Pod{{Labels: map[string]string{v1alpha1.LabelAgent: "true"}}}
	for _, account := range role.Spec.ServiceAccounts {
		agentPods, err := r.PolicyCache.ListPods(ctx, policy.Agent{Namespace: role.Namespace, ServiceAccount: account})
		if err != nil {
			return nil, err
		}
		pods = append(pods, agentPods...)
	}
	var wideningNames []string
	hasOwnPolicy := false
	for i := range policies.Items {
		if item := &policies.Items[i]; item.Name == egresspolicy.Name {
			hasOwnPolicy = true
		} else if allowsEgress(&item.Spec, pods) {
			wideningNames = append(wideningNames, item.Name)
		}
	}
	if !hasOwnPolicy {
		warnings = append(warnings, "The NetworkPolicy "+egresspolicy.Name+" is missing, so nothing confines the agent")
	}
	if len(wideningNames) > 0 {
		warnings = append(warnings,
			"Other NetworkPolicies allow the agent more egress than "+egresspolicy.Name+": "+formatNames(wideningNames))
	}
	_, blockedURLs, err := r.EgressPolicies.BuildSpec(ctx, role.Namespace, r.listRoleURLs(r.index, *role))
	if len(blockedURLs) > 0 {
		warnings = append(warnings, "The NetworkPolicy "+egresspolicy.Name+" opens only Services that select pods, "+
			"so use a ClusterToolServer or your own NetworkPolicy for: "+formatNames(blockedURLs))
	}
	if len(role.Spec.Egress) > 0 {
		warnings = append(warnings, "spec.egress opens nothing without the egress lock; write a NetworkPolicy instead")
	}
	return warnings, err
}

// allowsEgress reports whether spec has an egress rule that applies to one of pods.
func allowsEgress(spec *networkingv1.NetworkPolicySpec, pods []corev1.Pod) bool {
	if len(spec.Egress) == 0 || !slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec.PodSelector)
	return err != nil || slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		return selector.Matches(labels.Set(pod.Labels))
	})
}

func formatNames(names []string) string {
	slices.Sort(names)
	if len(names) > maxListedNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListedNames], ", "), len(names)-maxListedNames)
	}
	return strings.Join(names, ", ")
}
