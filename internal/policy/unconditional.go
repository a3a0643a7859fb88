package policy

import (
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// DecideUnconditional allows a tool only if the caller may make any call of it, any number of times, and
// see the whole result. No restriction can be enforced on a tool that a model provider runs by itself.
// A tool named URL#NAME is on a remote MCP server, which the guardrails' origins must allow.
func (v *View) DecideUnconditional(tool string) Decision {
	if len(v.bindings) == 0 {
		return Decision{Reason: ToolNotAllowed}
	}
	e := v.acquireEvaluation()
	defer e.release()
	spec := v.access.server.Tool(tool)
	for _, entry := range v.listUsableEntries(e, tool) {
		e.tool = tool
		e.action = getFixedAction(spec)
		if len(entry.arguments) > 0 || GetConfirmation(entry.spec, e.action) != v1alpha1.ConfirmNone ||
			!e.selectRole(entry.role) {
			continue
		}
		// Variables that change from call to call are hidden here, so a condition that reads them fails.
		if entry.when != nil && entry.when.checkCondition(e) != nil {
			continue
		}
		if guardrail, _ := v.policy.guardrails.findMatchingRule(e); guardrail == nil && !v.checksEveryCall(e, spec) {
			return Decision{
				Allowed:    true,
				Action:     e.action,
				Rule:       entry.id,
				Role:       entry.role.name,
				Permission: entry.permission.Name,
				Confirm:    v1alpha1.ConfirmNone,
				Labels:     spec.SessionLabels,
			}
		}
	}
	return Decision{Reason: ToolNotAllowed}
}

// checksEveryCall reports whether the tool is subject to a check that no rule can disable.
func (v *View) checksEveryCall(e *evaluation, tool *v1alpha1.Tool) bool {
	serverURL, _, isRemote := strings.Cut(tool.Name, "#")
	if isRemote && v.policy.guardrails.describeForbiddenURL(serverURL) != "" {
		return true
	}
	isLimited := !e.visitLimits(Call{Name: tool.Name}, func(*limit) bool { return false })
	return isLimited || tool.InputSchema != nil || tool.ActionFrom != nil || v.access.server.Spec.Inspect != nil ||
		v.GetRedactor(tool.Name) != nil
}
