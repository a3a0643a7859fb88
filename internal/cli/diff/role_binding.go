package diff

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// roleBinding is an AgentRole, with what is known about the callers that it applies to.
type roleBinding struct {
	name string
	*v1alpha1.AgentRoleSpec
	// claims has, for each claim that user.when restricts to literals, the values that it allows.
	claims map[string][]string
	// tenant is the AgentRole through which a cluster permission is granted, or nil. The caller must match both.
	tenant *roleBinding
}

func newRoleBinding(name string, spec *v1alpha1.AgentRoleSpec) *roleBinding {
	binding := &roleBinding{name: name, AgentRoleSpec: spec, claims: map[string][]string{}}
	for _, term := range getTerms(binding.getUserCondition()) {
		if found := claimTestPattern.FindStringSubmatch(term); found != nil {
			binding.claims[found[1]] = quotedTextPattern.FindAllString(found[2]+found[3], -1)
		}
	}
	return binding
}

func (binding *roleBinding) getUserCondition() string {
	if binding.User == nil {
		return ""
	}
	return binding.User.When
}

func (binding *roleBinding) hasSameUserSource(other *roleBinding) bool {
	if binding.User == nil || other.User == nil {
		return binding.User == other.User
	}
	return binding.User.TrustHeader == other.User.TrustHeader && isEqual(binding.User.JWT, other.User.JWT)
}

// hasSameCELInputs reports whether the CEL in text evaluates equally in both roles. A variable's name
// inside a string or a comment only makes the result more conservative.
func (binding *roleBinding) hasSameCELInputs(other *roleBinding, text string) bool {
	// A cluster permission takes its user and its credential from other sources than a ToolPermission does.
	return (binding.tenant == nil) == (other.tenant == nil) &&
		(!strings.Contains(text, "user") || binding.hasSameUserSource(other)) &&
		(!strings.Contains(text, "attributes") || isSameJSON(binding.Attributes, other.Attributes)) &&
		(!strings.Contains(text, "role") || !strings.Contains(text, "name") || binding.name == other.name)
}

// includesUsersOf is includesCallersOf for the two roles' own spec.user.
func (binding *roleBinding) includesUsersOf(other *roleBinding) bool {
	if binding.User == nil {
		return true
	}
	if !binding.hasSameUserSource(other) || !binding.hasSameCELInputs(other, binding.getUserCondition()) {
		return false
	}
	if binding.getUserCondition() == other.getUserCondition() {
		return true
	}
	return allMatch(subtractItems(getTerms(binding.getUserCondition()), getTerms(other.getUserCondition())),
		func(term string) bool {
			found := claimTestPattern.FindStringSubmatch(term)
			return found != nil && other.claims[found[1]] != nil &&
				isSubset(other.claims[found[1]], quotedTextPattern.FindAllString(found[2]+found[3], -1))
		})
}

// isExclusiveWith reports whether it can be proved that no caller has both roles.
func (binding *roleBinding) isExclusiveWith(other *roleBinding) bool {
	for claim, values := range binding.claims {
		otherValues := other.claims[claim]
		if otherValues != nil && binding.hasSameUserSource(other) &&
			!slices.ContainsFunc(values, func(value string) bool { return slices.Contains(otherValues, value) }) {
			return true
		}
	}
	return false
}

func (binding *roleBinding) formatDescription() string {
	description := "any caller"
	switch {
	case binding.User == nil:
	case binding.User.TrustHeader:
		description = "users named in the header"
	default:
		description = "users verified by " + binding.User.JWT.Issuer + " for " +
			strings.Join(binding.User.JWT.Audiences, ", ")
		if keys := binding.User.JWT.JWKSURL; keys != "" {
			description += " with keys from " + keys
		}
	}
	if binding.getUserCondition() != "" {
		description += " with " + binding.getUserCondition()
	}
	if binding.tenant != nil && binding.tenant.User != nil {
		description += " among " + binding.tenant.formatDescription()
	}
	return description
}

// AreExclusive reports whether it can be proved that no caller holds both roles.
func AreExclusive(a, b *v1alpha1.AgentRole) bool {
	return newRoleBinding(a.Name, &a.Spec).isExclusiveWith(newRoleBinding(b.Name, &b.Spec))
}
