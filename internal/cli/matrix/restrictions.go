package matrix

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// Guardrail is a guardrail's rule that can match a grant's calls.
type Guardrail struct {
	v1alpha1.GuardrailRule
	Name string `json:"name"`
	// MatchesEveryCall is false if the match depends on the call's user, arguments, session or time.
	MatchesEveryCall bool `json:"matchesEveryCall,omitempty"`
}

// String describes the rule, as in "freeze denies when args.cents > 100: Ask finance.".
func (g Guardrail) String() string {
	verb := "denies"
	if g.Effect == v1alpha1.EffectConfirm {
		verb = "requires an approver"
	}
	text := fmt.Sprintf("%s %s when %s", g.Name, verb, collapseWhitespace(g.When))
	if g.Message != "" {
		text += ": " + g.Message
	}
	return text
}

// applyGuardrails sets grant's Guardrails and raises its Confirm. It returns false if a guardrail denies every call.
func applyGuardrails(grant *Grant, p *policy.Policy, server *policy.Server) bool {
	role := policy.GetGrantingRoleName(grant.Subject.Role, grant.Permission)
	for _, rule := range p.ListGuardrailMatches(role, server, grant.Tool.Name, grant.Action) {
		if rule.MatchesEveryCall {
			if rule.Effect == v1alpha1.EffectDeny {
				return false
			}
			grant.Confirm = v1alpha1.ConfirmApprover
		}
		grant.Guardrails = append(grant.Guardrails, Guardrail{
			GuardrailRule:    rule.GuardrailRule,
			Name:             rule.Guardrail,
			MatchesEveryCall: rule.MatchesEveryCall,
		})
	}
	return true
}

// describeLimits describes the limits that may count call. A limit also counts calls through other roles and
// permissions than its own.
func describeLimits(
	limits []policy.AppliedLimit, subject Subject, call policy.Call, action v1alpha1.Action,
) (descriptions []string) {
	for _, l := range limits {
		if l.MayCount(call, action) {
			descriptions = append(descriptions, describeLimit(l)+" ("+describeLimitOwner(l, subject)+")")
		}
	}
	return descriptions
}

func describeLimitOwner(l policy.AppliedLimit, subject Subject) string {
	names := slices.Sorted(maps.Keys(l.Roles))
	appliesToSubject := l.Roles == nil || slices.ContainsFunc(names, func(name string) bool {
		user := describeUser(l.Roles[name].User)
		return user == "" || user == subject.User
	})
	role := "role " + strings.Join(names, " or ")
	switch {
	case appliesToSubject:
		return cmp.Or(l.Source, role)
	case l.Source != "":
		return l.Source + ", for users who also have the " + role
	}
	return "for users who also have the " + role
}

// trailingZeroUnits matches the end of durations such as 1h0m0s and 5m0s.
var trailingZeroUnits = regexp.MustCompile(`([hm])(0m)?0s$`)

func describeLimit(spec policy.AppliedLimit) string {
	text := spec.FormatCapacity()
	if spec.Window != nil {
		text += " in " + trailingZeroUnits.ReplaceAllString(spec.Window.Duration.String(), "$1")
	}
	return text + " per " + cmp.Or(collapseWhitespace(spec.Key), string(spec.Per), string(v1alpha1.PerAgent))
}
