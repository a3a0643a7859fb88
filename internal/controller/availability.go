package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// sidecarProblems summarizes the reports of a role's sidecars.
type sidecarProblems struct {
	outdatedCount int
	// ledgerFailure is that of the first pod by name, so that the message does not depend on the order of the pods.
	ledgerFailure string
}

// updatePodCounts fills in the pod counts of status.
func (r *statusReconciliation) updatePodCounts(
	ctx context.Context, role *v1alpha1.AgentRole, status *v1alpha1.AgentRoleStatus,
) (problems sidecarProblems, err error) {
	status.Pods, status.EnforcingPods, status.UnlockedPods = 0, 0, 0
	var ledgerFailures []string
	for _, account := range role.Spec.ServiceAccounts {
		agent := policy.Agent{Namespace: role.Namespace, ServiceAccount: account}
		pods, err := r.PolicyCache.ListPods(ctx, agent)
		if err != nil {
			return problems, err
		}
		states := r.Sidecars.GetSidecarStates(ctx, r.feedIndex, agent)
		for i := range pods {
			pod := &pods[i]
			if pod.DeletionTimestamp != nil || auth.IsPodFinished(pod) {
				continue
			}
			status.Pods++
			state := states[pod.UID]
			if state.Enforcing {
				status.EnforcingPods++
			} else if state.Outdated {
				problems.outdatedCount++
			}
			if state.LedgerError != "" {
				ledgerFailures = append(ledgerFailures, "Pod "+pod.Name+" cannot record calls: "+state.LedgerError)
			}
			if !inject.IsLocked(pod) {
				status.UnlockedPods++
			}
		}
	}
	if len(ledgerFailures) > 0 {
		problems.ledgerFailure = slices.Min(ledgerFailures)
	}
	return problems, nil
}

// setAvailability sets v1alpha1.ConditionAvailable. Its reason is the first cause, and its message has them all.
func (r *statusReconciliation) setAvailability(
	role *v1alpha1.AgentRole, result validationResult, problems sidecarProblems,
) {
	var reason string
	var messages []string
	addCause := func(causeReason, message string) {
		reason = cmp.Or(reason, causeReason)
		messages = append(messages, message)
	}
	status := &role.Status
	if result.reason != v1alpha1.ReasonAccepted {
		addCause(result.reason, result.message)
	}
	deniedCount := len(status.DeniedServiceAccounts)
	if deniedCount > 0 && deniedCount == len(role.Spec.ServiceAccounts) {
		addCause(v1alpha1.ReasonGuardrailDenied, "ToolGuardrails deny every tool call that the role grants")
	}
	if err := r.GetLedgerFailure(); err != nil {
		addCause(
			v1alpha1.ReasonLedgerUnavailable, "The ledger is unavailable, so calls cannot be recorded: "+err.Error(),
		)
	} else if problems.ledgerFailure != "" {
		addCause(v1alpha1.ReasonLedgerUnavailable, problems.ledgerFailure)
	}
	if problems.outdatedCount > 0 {
		addCause(v1alpha1.ReasonStaleSidecar, fmt.Sprintf("The sidecar is too old for the policy, and denies more, "+
			"in %s; recreate the pods", formatCount(problems.outdatedCount, "pod")))
	}
	if staleCount := int(status.Pods-status.EnforcingPods) - problems.outdatedCount; staleCount > 0 {
		addCause(v1alpha1.ReasonStaleSidecar, "The current policy is not confirmed by "+formatCount(staleCount, "pod"))
	}
	condition := metav1.Condition{
		Type: v1alpha1.ConditionAvailable, Status: metav1.ConditionFalse, ObservedGeneration: role.Generation,
		Reason: reason, Message: truncateMessage(strings.Join(messages, "; ")),
	}
	if reason == "" {
		condition.Status = metav1.ConditionTrue
		condition.Reason = v1alpha1.ReasonAvailable
		condition.Message = result.message
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}
