package policy

import (
	"slices"

	"cel.dev/cel-go/common/types"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// GuardrailMatch is a guardrail's rule that can match calls of a tool.
type GuardrailMatch struct {
	v1alpha1.GuardrailRule
	Guardrail string
	// MatchesEveryCall is false if the match depends on the call's user, arguments, session or time.
	MatchesEveryCall bool
}

// callVariables are the CEL variables that can differ between two calls of one tool through one role.
var callVariables = []string{varArgs, varUser, varSessionID, varLabels, varNow}

// toolActivation hides callVariables. Reading one is an error, which CEL's logical operators discard only if their
// result does not depend on it.
type toolActivation struct{ *evaluation }

// ResolveName implements interpreter.Activation.
func (a toolActivation) ResolveName(name string) (any, bool) {
	if slices.Contains(callVariables, name) {
		return nil, false
	}
	return a.evaluation.ResolveName(name)
}

// ListGuardrailMatches returns the guardrails' rules, except those that match no call of a tool through a role.
func (p *Policy) ListGuardrailMatches(
	roleName string, server *Server, tool string, action v1alpha1.Action,
) (matches []GuardrailMatch) {
	roleIndex := slices.IndexFunc(p.roles, func(role *compiledRole) bool { return role.name == roleName })
	if len(p.guardrails.rules) == 0 || roleIndex < 0 {
		return nil
	}
	e := p.acquireEvaluation(nil, server)
	defer e.release()
	e.role = p.roles[roleIndex]
	e.tool = tool
	e.action = action
	for _, rule := range p.guardrails.rules {
		// An evaluation error counts as a match.
		result, _, _ := rule.when.program.Eval(toolActivation{e})
		if result != types.False {
			matches = append(matches, GuardrailMatch{
				GuardrailRule:    rule.GuardrailRule,
				Guardrail:        rule.guardrail,
				MatchesEveryCall: result == types.True || !slices.ContainsFunc(callVariables, rule.when.readsVariable),
			})
		}
	}
	return matches
}

// GetGuardrailEffect returns what the guardrails do to every call of a tool through a role, whatever
// its user, arguments, session and time are. It is "" if that depends on them.
func (p *Policy) GetGuardrailEffect(
	roleName string, server *Server, tool string, action v1alpha1.Action,
) (effect v1alpha1.Effect) {
	for _, match := range p.ListGuardrailMatches(roleName, server, tool, action) {
		if match.MatchesEveryCall && effect != v1alpha1.EffectDeny {
			effect = match.Effect
		}
	}
	return effect
}
