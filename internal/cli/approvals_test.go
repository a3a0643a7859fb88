package cli

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/sidecar/holdwait"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestApprovalShowsHoldExplanationAndRecordsDenialReason(t *testing.T) {
	fixture := newTrailFixture(t)
	admit := func() ledgerapi.AdmissionDecision {
		return testutil.Must(fixture.agent.Admit(t.Context(), []ledgerapi.Admission{{
			Record: fixture.newDecision("user-1", `{}`), Confirm: v1alpha1.ConfirmApprover,
			Description: "Refunds\x1b[8m an order.",
			Why: v1alpha1.HoldExplanation{
				Rule: "support/refunds/1", Labels: []string{"pii", "untrusted"}, Guardrail: "large", Message: "Large.",
			},
		}}))(t)[0]
	}
	id := admit().Confirmation
	waitResult := make(chan error, 1)
	go func() { waitResult <- holdwait.New(fixture.agent).Wait(t.Context(), id) }()
	fixture.runRemit("approvals").expect(t, ExitOK, `  About:     Refunds\u001b[8m an order.
  Rule:      support/refunds/1
  Labels:    pii, untrusted
  Guardrail: large
  Message:   Large.
  Arguments: {}`)

	fixture.runRemit("deny", id, "--reason", strings.Repeat("x", 1001)).
		expect(t, ExitError, "--reason: the reason has 1001 characters, and the maximum is 1000")
	fixture.runRemit("deny", id, "--reason", "Wrong customer.").expect(t, ExitOK, "Denied "+id)
	testutil.RequireNoError(t, <-waitResult)
	fixture.runRemit("approvals", id).expect(t, ExitOK, "Reason:    Wrong customer.")
	fixture.runRemit("audit", "-o", "json").expect(t, ExitOK, `"answerReason":"Wrong customer."`)
	testutil.AssertEqual(t, "reason for the model", "Wrong customer.", admit().AnswerReason)
}
