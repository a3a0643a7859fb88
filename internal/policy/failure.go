package policy

import (
	"errors"
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// failure is the level at which a rule did not allow a call, and why. It is formatted only if it is reported.
type failure struct {
	level  Level
	reason Reason
	// At most one of these identifies what failed. If both are nil, cause does.
	constraint *constraint
	guardrail  *guardrailRule
	// expression is set if a CEL expression failed. cause may then quote claims and attributes, so it is
	// not shown to the model.
	expression *expression
	cause      error
	// isOutsideValidity is set if a role or a permission has expired or is not yet valid.
	isOutsideValidity bool
}

func (f *failure) isFailure() bool { return f.reason != "" }

// outranks reports whether f failed at a later level than other. ToolNotAllowed means only that a rule does not
// apply to the caller, so any other reason outranks it, and so does an expiry.
func (f *failure) outranks(other *failure) bool {
	return (f.reason != ToolNotAllowed || f.isOutsideValidity) &&
		(other.reason == ToolNotAllowed || f.level > other.level)
}

// formatMessage formats the failure for the model. rule is nil when no rule is involved.
func (f *failure) formatMessage(call Call, rule *compiledRule) string {
	target := call.formatTarget()
	switch {
	case f.isOutsideValidity:
		return fmt.Sprintf("You may not use %s, because %v.", target, f.cause)
	case f.reason == ToolNotAllowed && call.Kind == KindTool:
		return fmt.Sprintf("You may not use %s. Use one of the tools that are offered to you.", target)
	case f.reason == ToolNotAllowed:
		return fmt.Sprintf("You may not use %s.", target)
	case f.reason == Unauthenticated:
		return fmt.Sprintf("Using %s needs a signed-in user, "+
			"and this request has none that is accepted. Ask the user to sign in.", target)
	case f.guardrail != nil && f.guardrail.Message != "":
		return f.guardrail.Message
	case f.guardrail != nil:
		return fmt.Sprintf("The guardrail %q forbids this use of %s. Do not try to get round it.",
			f.guardrail.guardrail, target)
	case f.reason == InvalidArguments:
		cause := schema.DescribeError(f.cause)
		if !strings.HasSuffix(cause, "?") {
			cause += "."
		}
		return fmt.Sprintf("The arguments for %s are not valid: %s Correct them and call it again.", target, cause)
	case f.level == LevelResource && rule != nil && rule.spec.Message != "":
		return rule.spec.Message
	case f.constraint != nil && f.expression != nil:
		return fmt.Sprintf("You may not use %s: what its argument %q may be cannot be worked out for this user.",
			target, f.constraint.key)
	case f.constraint != nil:
		return fmt.Sprintf("The argument %q of %s is not allowed: %s%s.", f.constraint.key, target,
			schema.DescribeError(f.cause), f.formatAllowedPatterns())
	case f.expression != nil:
		return fmt.Sprintf("You may not use %s with these arguments in this session: a condition of the policy "+
			"is not met.", target)
	}
	return fmt.Sprintf("You may not use %s: %v.", target, f.cause)
}

// formatAllowedPatterns omits the patterns that name one mailbox, which may be another person's.
func (f *failure) formatAllowedPatterns() string {
	const maxListedPatterns = 8
	var shown []string
	for _, list := range [][]string{f.constraint.spec.Paths, f.constraint.spec.URLs, f.constraint.spec.Emails} {
		for _, pattern := range list {
			isPrivate := f.constraint.kind == match.Emails && !strings.HasPrefix(pattern, "*")
			if len(shown) < maxListedPatterns && !isPrivate && !strings.Contains(pattern, "${") {
				shown = append(shown, pattern)
			}
		}
	}
	if len(shown) == 0 || !errors.Is(f.cause, match.ErrNoMatch) {
		return ""
	}
	hint := ", which include " + strings.Join(shown, ", ")
	if len(f.constraint.except) > 0 {
		hint += ", with some exceptions"
	}
	return hint
}

// formatDetail formats the failure for a policy's author.
func (f *failure) formatDetail() string {
	var parts []string
	if f.constraint != nil {
		parts = append(parts, "argument "+f.constraint.key)
	}
	if f.guardrail != nil {
		parts = append(parts, "guardrail "+f.guardrail.guardrail, f.guardrail.When)
	}
	if f.expression != nil {
		parts = append(parts, f.expression.source)
	}
	if f.cause != nil {
		parts = append(parts, schema.DescribeError(f.cause))
	}
	return strings.Join(parts, ": ")
}

func (c Call) formatTarget() string {
	return fmt.Sprintf("the %s %q", c.Kind, textutil.Truncate(c.Name, 256))
}
