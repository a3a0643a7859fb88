package controller

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	maxWarnings = 64
	// maxMessageBytes fits an Event's note.
	maxMessageBytes = 1000
)

// validationResult determines the conditions and warnings of one object.
type validationResult struct {
	reason, message string
	warnings        []string
	// appliesToNoUser is true if a role grants nothing, whatever the state of its permissions.
	appliesToNoUser bool
	// isTokenWithheld is true if a permission's calls carry no issued token.
	isTokenWithheld bool
	// toolCount is the number of tools that a permission grants.
	toolCount int32
}

func (result validationResult) isReady() bool {
	return result.reason == v1alpha1.ReasonAccepted || result.reason == v1alpha1.ReasonSuspended ||
		result.isOutsideValidity()
}

func (result validationResult) isStalled() bool { return result.reason == v1alpha1.ReasonInvalid }

// summarizeProblems returns the result for the most severe of problems. If the result is ready, the caller sets its
// message.
func summarizeProblems(problems []policy.Problem) validationResult {
	messages := map[policy.Severity][]string{}
	for _, problem := range problems {
		messages[problem.Severity] = append(messages[problem.Severity], problem.Field+": "+problem.Message)
	}
	result := validationResult{reason: v1alpha1.ReasonAccepted, warnings: messages[policy.Ineffective]}
	result.appliesToNoUser = slices.ContainsFunc(problems, func(problem policy.Problem) bool {
		return problem.Severity == policy.Unresolved && problem.Code != policy.PermissionUnresolved
	})
	if invalid := messages[policy.Invalid]; len(invalid) > 0 {
		result.reason, result.message = v1alpha1.ReasonInvalid, strings.Join(invalid, "; ")
	} else if unresolved := messages[policy.Unresolved]; len(unresolved) > 0 {
		result.reason, result.message = v1alpha1.ReasonUnresolved, strings.Join(unresolved, "; ")
	}
	return result
}

func newUnreadableResult(object client.Object, consequence string) validationResult {
	return validationResult{
		reason: v1alpha1.ReasonUnreadable,
		message: fmt.Sprintf(
			"This manager cannot read the spec (%s), so it %s. Upgrade the manager.",
			policycache.GetUnreadableReason(object), consequence,
		),
	}
}

// applyToStatus writes result to status, with the conditions that kstatus expects.
func (result validationResult) applyToStatus(status *v1alpha1.Status, generation int64) {
	status.ObservedGeneration = generation
	status.Warnings = nil
	for i, warning := range result.warnings {
		if i == maxWarnings-1 && len(result.warnings) > maxWarnings {
			status.Warnings = append(status.Warnings, fmt.Sprintf("and %d more", len(result.warnings)-i))
			break
		}
		status.Warnings = append(status.Warnings, truncateMessage(warning))
	}
	setCondition := func(conditionType string, value metav1.ConditionStatus) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: conditionType, Status: value, Reason: result.reason, Message: truncateMessage(result.message),
			ObservedGeneration: generation,
		})
	}
	ready := metav1.ConditionFalse
	if result.isReady() {
		ready = metav1.ConditionTrue
	}
	setCondition(v1alpha1.ConditionReady, ready)
	abnormalConditions := map[string]bool{
		v1alpha1.ConditionStalled:     result.isStalled(),
		v1alpha1.ConditionReconciling: !result.isReady() && !result.isStalled(),
	}
	for conditionType, isTrue := range abnormalConditions {
		if isTrue {
			setCondition(conditionType, metav1.ConditionTrue)
		} else {
			meta.RemoveStatusCondition(&status.Conditions, conditionType)
		}
	}
}

func truncateMessage(text string) string {
	return textutil.Truncate(text, maxMessageBytes)
}

func formatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
