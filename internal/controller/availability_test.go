package controller

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestRoleWithUndecodableServiceAccountsIsNotReportedAsDeniedByGuardrails(t *testing.T) {
	r := &statusReconciliation{StatusReconciler: &StatusReconciler{GetLedgerFailure: func() error { return nil }}}
	role := new(v1alpha1.AgentRole)
	r.setAvailability(
		role, validationResult{reason: v1alpha1.ReasonUnreadable, message: "unreadable"}, sidecarProblems{},
	)
	condition := meta.FindStatusCondition(role.Status.Conditions, v1alpha1.ConditionAvailable)
	testutil.AssertEqual(t, "message", "unreadable", condition.Message)
}
