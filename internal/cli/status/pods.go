package status

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// GetServiceAccount returns the ServiceAccount that a pod, or a pod template, runs as.
func GetServiceAccount(spec *corev1.PodSpec) string {
	return cmp.Or(spec.ServiceAccountName, "default")
}

func isPodLive(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !auth.IsPodFinished(pod)
}

func (c *agentChecker) checkPods() {
	for i := range c.Pods {
		pod := &c.Pods[i]
		hasOptedOut := pod.Labels[v1alpha1.LabelAgent] == "false"
		if GetServiceAccount(&pod.Spec) == c.serviceAccount && isPodLive(pod) && !hasOptedOut {
			c.report.Pods++
			c.checkPod(pod)
		}
	}
	// A pod that admission rejected is visible only in its ReplicaSet's condition.
	for _, replicaSet := range c.ReplicaSets {
		for _, condition := range replicaSet.Status.Conditions {
			failed := condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue
			if failed && GetServiceAccount(&replicaSet.Spec.Template.Spec) == c.serviceAccount {
				c.addError("PodRefused", "ReplicaSet/"+replicaSet.Name, "%s", condition.Message)
			}
		}
	}
	if c.report.Pods == 0 {
		c.addWarning("NoPods", "ServiceAccount/"+c.serviceAccount,
			"no pod runs as this ServiceAccount; set spec.serviceAccountName in the agent's pod template")
	}
}

func (c *agentChecker) checkPod(pod *corev1.Pod) {
	object := "Pod/" + pod.Name
	if !inject.IsAgent(pod) {
		c.addError("NoLabel", object, `the pod lacks the label %s: "true", so it has no sidecar; `+
			"add the label to its pod template", v1alpha1.LabelAgent)
		return
	}
	c.agentPodCount++
	isSidecar := func(container corev1.Container) bool { return container.Name == podconfig.SidecarName }
	if !slices.ContainsFunc(pod.Spec.InitContainers, isSidecar) {
		c.addError("NoSidecar", object,
			"the pod has the label but no sidecar, which is added only when a pod is created; recreate it")
		return
	}
	if err := inject.Validate(pod, nil); err != nil {
		c.addError("UnsafePod", object, "the manager gives the pod no policy: %v", err)
		return
	}
	if reason := findSidecarProblem(pod); reason != "" {
		c.addError("SidecarNotReady", object, "%s", reason)
	}
	if !inject.IsLocked(pod) {
		c.addWarning("Unlocked", object, "the pod runs without the egress lock, so it can reach tool servers "+
			"directly; put 'remit guard' in front of them")
	}
}

// findSidecarProblem names the first init container that keeps the sidecar from serving, or returns "".
func findSidecarProblem(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		logs := "; see: kubectl logs " + pod.Name + " -n " + pod.Namespace + " -c " + status.Name
		switch waiting, terminated := status.State.Waiting, status.State.Terminated; {
		case waiting != nil && waiting.Message != "":
			return "container " + status.Name + " waits in " + waiting.Reason + ": " + waiting.Message
		case waiting != nil:
			return "container " + status.Name + " waits in " + waiting.Reason
		case terminated != nil && (terminated.ExitCode != 0 || status.Name == podconfig.SidecarName):
			return "container " + status.Name + " ended with " + terminated.Reason + logs
		case status.Name == podconfig.SidecarName && status.Ready:
			return ""
		case status.Name == podconfig.SidecarName:
			return "the sidecar has no policy from the manager yet" + logs
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "the pod is not scheduled: " + condition.Message
		}
	}
	return "the sidecar has not started"
}
