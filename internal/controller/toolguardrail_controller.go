package controller

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
)

func (r *statusReconciliation) reconcileGuardrail(ctx context.Context, guardrail *v1alpha1.ToolGuardrail) {
	result := newUnreadableResult(guardrail, "denies every call in the namespaces that it selects")
	if policycache.GetUnreadableReason(guardrail) == "" {
		result = r.checks.runCheck(guardrail, policycache.GetSpecVersion(guardrail), func() []policy.Problem {
			return policy.CheckGuardrail(guardrail)
		})
	}
	if result.isReady() {
		result.message = "In force, with " + formatCount(len(guardrail.Spec.Rules), "rule") + " and " +
			formatCount(len(guardrail.Spec.Origins), "origin")
		if audiences := guardrail.Spec.TokenAudiences; len(audiences) > 0 {
			result.message += ", and allows issued tokens for " + formatCount(len(audiences), "audience")
		}
		if block := guardrail.Spec.Block; block != nil {
			kind, name := block.GetSubject()
			result.message = fmt.Sprintf("Blocks the %s %q", kind, name)
		}
	}
	result.applyValidity(guardrail.Spec.Validity, time.Now())
	updated := *guardrail
	updated.Status = *guardrail.Status.DeepCopy()
	result.applyToStatus(&updated.Status.Status, guardrail.Generation)
	if !equality.Semantic.DeepEqual(updated.Status, guardrail.Status) {
		r.writes.Go(r.newStatusWriter(ctx, &updated, guardrail.Status.Status, result, nil))
	}
}
