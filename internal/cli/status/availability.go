package status

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/kube/statusreset"
)

// isManagerDown reports whether there is evidence that no manager runs. If the Lease cannot be read, as after an
// uninstall, a role whose status was reset is such evidence.
func (n *Namespace) isManagerDown() bool {
	wasReset := func(role v1alpha1.AgentRole) bool {
		ready := meta.FindStatusCondition(role.Status.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Reason == v1alpha1.ReasonManagerUnavailable
	}
	return errors.Is(n.ManagerError, statusreset.ErrNoManager) ||
		n.ManagerError != nil && slices.ContainsFunc(n.Roles, wasReset)
}

// checkManager adds an error unless a manager is known to be running, because status may otherwise be outdated.
func (c *agentChecker) checkManager() {
	const object = "Deployment/toolremit-manager"
	cause := c.ManagerError
	if !c.isManagerDown() {
		if cause != nil {
			c.addError("ManagerUnverified", object, "%v", cause)
		}
		return
	}
	if !errors.Is(cause, statusreset.ErrNoManager) {
		cause = errors.New("the managers are down or uninstalled, according to the status of the AgentRoles")
	}
	c.addError(v1alpha1.ReasonManagerUnavailable, object,
		"%v; without a manager, revocations do not reach the sidecars, which deny every call after 10 minutes", cause)
}

// checkAvailability reports what keeps a role's calls from running, apart from the causes of its Ready condition.
func (c *agentChecker) checkAvailability(role *v1alpha1.AgentRole) {
	object := "AgentRole/" + role.Name
	status := &role.Status
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	available := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionAvailable)
	if ready == nil || available == nil || status.ObservedGeneration != role.Generation {
		c.addNotReconciledError(object)
		return
	}
	if slices.Contains(status.DeniedServiceAccounts, c.serviceAccount) {
		c.addError(v1alpha1.ReasonGuardrailDenied, object,
			"ToolGuardrails deny every tool call that the role grants; 'remit can-i' names the guardrail")
	}
	isReported := available.Reason == ready.Reason || available.Reason == v1alpha1.ReasonGuardrailDenied
	if available.Status != metav1.ConditionTrue && !isReported {
		c.addError(available.Reason, object, "%s", available.Message)
	}
	// The manager may not have counted a new pod yet.
	podCount := max(status.Pods, c.agentPodCount)
	if status.EnforcingPods < podCount && available.Reason != v1alpha1.ReasonStaleSidecar {
		c.addError(v1alpha1.ReasonStaleSidecar, object, "%d of its %d pods enforce the current version; "+
			"if that persists, see: kubectl logs POD -c remit-proxy", status.EnforcingPods, podCount)
	}
}

func (c *agentChecker) addNotReconciledError(object string) {
	c.addError("NotReconciled", object,
		"the manager has not seen the object's current version; if that persists, check the Deployment "+
			"toolremit-manager")
}
