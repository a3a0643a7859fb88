package learn

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

func hasWrite(actions []v1alpha1.Action) bool {
	return slices.Contains(actions, v1alpha1.ActionWrite) || slices.Contains(actions, v1alpha1.ActionDelete)
}

// chooseConfirmation returns the confirm of the rule at key once it is narrowed to actions. For a write,
// None stays only if an enforcing rule names the tool itself. In mode Audit or under a glob, it was set
// to observe the agent, and is no decision about this tool.
func (l *Learner) chooseConfirmation(permission *policy.Permission, key usageKey,
	actions []v1alpha1.Action) v1alpha1.Confirm {
	rule := &permission.Spec.Rules[key.rule]
	isExplicit := permission.Spec.Mode != v1alpha1.ModeAudit && slices.Contains(rule.Tools, key.tool)
	if rule.Confirm == v1alpha1.ConfirmNone && hasWrite(actions) && !isExplicit && !l.KeepUnconfirmedWrites {
		return ""
	}
	return rule.Confirm
}

// addConfirmationNote reports each write that had no confirmation in the input, whether or not it has one now.
func (r *Result) addConfirmationNote(key usageKey, original v1alpha1.Confirm, rule *v1alpha1.Rule) {
	switch {
	case original != v1alpha1.ConfirmNone || !hasWrite(rule.Actions):
	case rule.Confirm == v1alpha1.ConfirmNone:
		r.addNote("%s/%s: %s writes with no confirmation", key.namespace, key.permission, key.tool)
	default:
		r.addNote("%s/%s: %s writes, and now needs an approver; --keep-unconfirmed-writes keeps confirm: None",
			key.namespace, key.permission, key.tool)
	}
}
