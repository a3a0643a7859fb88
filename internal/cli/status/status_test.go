package status

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
)

// newHealthyNamespace returns a namespace of working agents, named agent-0 and so on, with ten pods each.
func newHealthyNamespace(t testing.TB, agentCount int) *Namespace {
	n := &Namespace{Name: "team"}
	ready := v1alpha1.Status{
		Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}},
	}
	roleStatus := v1alpha1.AgentRoleStatus{Status: *ready.DeepCopy(), Pods: 10, EnforcingPods: 10}
	roleStatus.Conditions = append(roleStatus.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionAvailable, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAvailable,
	})
	for i := range agentCount {
		name := fmt.Sprint("agent-", i)
		meta := metav1.ObjectMeta{Name: name}
		n.Servers = append(n.Servers, v1alpha1.ToolServer{
			ObjectMeta: meta,
			Status:     v1alpha1.ToolServerStatus{Status: ready},
		})
		n.Permissions = append(n.Permissions, v1alpha1.ToolPermission{
			ObjectMeta: meta,
			Spec:       v1alpha1.ToolPermissionSpec{Server: name},
			Status:     v1alpha1.ToolPermissionStatus{Status: ready},
		})
		n.Roles = append(n.Roles, v1alpha1.AgentRole{
			ObjectMeta: meta,
			Spec:       v1alpha1.AgentRoleSpec{ServiceAccounts: []string{name}, Permissions: []string{name}},
			Status:     *roleStatus.DeepCopy(),
		})
		pod := injecttest.Agent(t, &corev1.Pod{
			ObjectMeta: meta,
			Spec:       corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{{Name: "agent"}}},
		})
		pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: podconfig.SidecarName, Ready: true}}
		for range 10 {
			n.Pods = append(n.Pods, *pod.DeepCopy())
		}
	}
	return n
}

// The errors that a cluster without a kubelet can show are tested on one, in internal/cli.
func TestEachFaultProducesOneErrorFinding(t *testing.T) {
	for expected, mutate := range map[string]func(*Namespace){
		"NotReconciled": func(n *Namespace) { n.Roles[0].Generation++ },
		"NotReconciled.*has not seen": func(n *Namespace) {
			n.Roles[0].Status.Conditions = n.Roles[0].Status.Conditions[:1]
		},
		"StaleSidecar.*9 of its 10": func(n *Namespace) {
			n.Roles[0].Status.Pods = 9
			n.Roles[0].Status.EnforcingPods = 9
		},
		"MissingServer":   func(n *Namespace) { n.Servers = nil },
		"NoSidecar":       func(n *Namespace) { n.Pods[0].Spec.InitContainers = nil },
		"UnsafePod":       func(n *Namespace) { n.Pods[0].Spec.HostPID = true },
		"NoRole.*agent-o": func(n *Namespace) { n.Roles[0].Spec.ServiceAccounts[0] = "agent-o" },
		"SidecarNotReady.*remit-lock waits in ImagePullBackOff": func(n *Namespace) {
			waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
			n.Pods[0].Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: inject.LockName, State: waiting}}
		},
		"SidecarNotReady.*no policy": func(n *Namespace) { n.Pods[0].Status.InitContainerStatuses[0].Ready = false },
		"PodRefused.*violates PodSecurity": func(n *Namespace) {
			n.ReplicaSets = make([]appsv1.ReplicaSet, 1)
			n.ReplicaSets[0].Spec.Template.Spec.ServiceAccountName = "agent-0"
			n.ReplicaSets[0].Status.Conditions = []appsv1.ReplicaSetCondition{
				{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: "violates PodSecurity"},
			}
		},
	} {
		n := newHealthyNamespace(t, 2)
		mutate(n)
		code, text, _ := strings.Cut(expected, ".*")
		report := n.CheckAgent("agent-0")
		if report.Working || len(report.Findings) != 1 || report.Findings[0].Code != code ||
			!strings.Contains(report.Findings[0].Message, text) {
			t.Errorf("actual %+v, expected only the error %s", report, expected)
		}
	}
}

func TestFinishedPodsAndWarningsAreNotErrors(t *testing.T) {
	n := newHealthyNamespace(t, 1)
	n.Pods[0].Labels = nil
	n.Pods[0].Status.Phase = corev1.PodSucceeded
	n.Permissions[0].Status.Warnings = []string{"a glob matches no tool"}
	if report := n.CheckAgent("agent-0"); !report.Working || report.Pods != 9 || len(report.Findings) != 1 {
		t.Errorf("actual %+v, expected a working agent with 9 pods and 1 warning", report)
	}
}

func BenchmarkStatus(b *testing.B) {
	for _, agents := range []int{10, 100} {
		b.Run(fmt.Sprint(agents, "-agents"), func(b *testing.B) {
			n := newHealthyNamespace(b, agents)
			for b.Loop() {
				for _, name := range n.ListServiceAccounts() {
					n.CheckAgent(name)
				}
			}
		})
	}
}
