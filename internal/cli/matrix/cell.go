package matrix

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// Legend explains the marks in a Cell's text.
const Legend = "* only some calls   (user), (approver) confirmed first   [limit] a limit may apply"

// Cell has all the grants of one subject for one tool.
type Cell []Grant

// Summary describes the grants of one action that have the same marks, as in "write* (user) [limit]".
type Summary struct {
	Action v1alpha1.Action
	Text   string
}

// ListSummaries summarizes the cell. It omits a grant that another makes redundant.
func (c Cell) ListSummaries() (summaries []Summary) {
	for _, action := range []v1alpha1.Action{v1alpha1.ActionRead, v1alpha1.ActionWrite, v1alpha1.ActionDelete} {
		for _, grant := range c {
			summary := Summary{Action: action, Text: grant.formatSummary()}
			if grant.Action == action && !slices.ContainsFunc(c, grant.isSubsumedBy) &&
				!slices.Contains(summaries, summary) {
				summaries = append(summaries, summary)
			}
		}
	}
	return summaries
}

// String joins the cell's summaries, as in "read, write* (user)".
func (c Cell) String() string {
	var parts []string
	for _, summary := range c.ListSummaries() {
		parts = append(parts, summary.Text)
	}
	return strings.Join(parts, ", ")
}

func (g Grant) hasEnforcedConditions() bool { return len(g.Conditions) > 0 && !g.Audit }

// hasConditionalGuardrail reports whether a guardrail treats some calls more strictly than g.Confirm says.
func (g Grant) hasConditionalGuardrail() bool {
	return slices.ContainsFunc(g.Guardrails, func(guardrail Guardrail) bool {
		return guardrail.Effect == v1alpha1.EffectDeny || g.Confirm != v1alpha1.ConfirmApprover
	})
}

// isSubsumedBy ignores guardrails and limits, which are the same for all of a cell's grants of one action.
func (g Grant) isSubsumedBy(other Grant) bool {
	return other.Action == g.Action && !other.hasEnforcedConditions() &&
		policy.RankConfirmation(other.Confirm) <= policy.RankConfirmation(g.Confirm) &&
		other.formatSummary() != g.formatSummary()
}

func (g Grant) formatSummary() string {
	text := string(g.Action)
	if g.hasEnforcedConditions() || g.hasConditionalGuardrail() {
		text += "*"
	}
	if g.Confirm != v1alpha1.ConfirmNone {
		text += " (" + strings.ToLower(string(g.Confirm)) + ")"
	}
	if len(g.Limits) > 0 {
		text += " [limit]"
	}
	return text
}
