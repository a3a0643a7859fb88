package policy

import (
	"errors"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Decide authorizes a call. The call is allowed only if a single rule allows all of it.
func (p *Policy) Decide(caller *Caller, call Call) Decision { return p.decide(caller, call, nil) }

func (p *Policy) decide(caller *Caller, call Call, trace *Explanation) Decision {
	if message := p.DescribeBlock(caller); message != "" {
		return Decision{Reason: GuardrailDenied, Message: message}
	}
	a := p.access[call.Server]
	if a == nil || p.guardrails.denyAllReason != "" {
		return p.denyWithoutRule(call, failure{reason: ToolNotAllowed})
	}
	e := p.acquireEvaluation(caller, a.server)
	defer e.release()
	e.tool = call.Tool()
	if call.Arguments == nil {
		call.Arguments = map[string]any{}
	}
	if call.Kind != KindTool {
		return e.decideNonToolCall(a, call, trace)
	}
	if t := a.tools[call.Name]; t != nil && t.isGranted {
		// In an HTTP request, null often clears a field.
		if t.tool.schema != nil && t.tool.HTTP == nil {
			call.Arguments = t.tool.schema.RemoveRejectedNulls(call.Arguments)
		}
		return e.decideTool(t, call, trace)
	}
	if a.isFrameworkTool(call.Name) {
		call.Kind = KindFrameworkTool
		return e.decideNonToolCall(a, call, trace)
	}
	// The decision is the same whether or not the tool exists.
	return p.denyWithoutRule(call, e.findServerFailure(a))
}

func (p *Policy) denyWithoutRule(call Call, f failure) Decision {
	if p.guardrails.denyAllReason != "" {
		f = newGuardrailFailure(p.guardrails.denyAllReason)
	}
	return Decision{Reason: f.reason, Message: f.formatMessage(call, nil)}
}

func newGuardrailFailure(reason string) failure {
	return failure{level: LevelGuardrail, reason: GuardrailDenied, cause: errors.New(reason)}
}

// findServerFailure returns why the caller can use no permission on a server. If one is usable, it is ToolNotAllowed.
func (e *evaluation) findServerFailure(a *serverAccess) failure {
	best := failure{reason: ToolNotAllowed}
	for _, binding := range a.bindings {
		f := e.checkBinding(binding)
		if !f.isFailure() {
			return failure{reason: ToolNotAllowed}
		}
		if f.outranks(&best) {
			best = f
		}
	}
	return best
}

// checkBinding selects the role of binding, and returns why the caller cannot use its permission, or the zero failure.
func (e *evaluation) checkBinding(binding roleBinding) failure {
	if inactive := e.findInactiveFailure(binding); inactive != nil {
		return *inactive
	}
	if e.selectRole(binding.role) && binding.permission.forbiddenReason != "" {
		return newGuardrailFailure(binding.permission.forbiddenReason)
	}
	return e.roleFailure
}

func (e *evaluation) decideTool(t *toolAccess, call Call, trace *Explanation) Decision {
	var buffer [4]ruleResult
	// allowed also has the inactive rules that pass. granted is set if it has an active one.
	allowed := buffer[:0]
	granted := false
	var redactor *redact.Redactor
	furthest := ruleResult{failure: failure{reason: ToolNotAllowed}}
	for i := range t.entries {
		entry := &t.entries[i]
		var result ruleResult
		switch {
		case entry.isApproximate():
			result = e.evaluateApproximateRule(entry, call.Arguments)
			// Once a rule has reached LevelResource, another that fails at that level or earlier changes nothing.
		case trace == nil && (granted || furthest.failure.level >= LevelResource):
			result = e.evaluateRule(t, entry, call.Arguments, resourceFirst)
		default:
			result = e.evaluateRule(t, entry, call.Arguments, inLevelOrder)
		}
		// A guardrail only restricts, so a rule that it denies still contributes its redactions.
		if !result.failure.isFailure() || result.failure.level == LevelGuardrail {
			redactor = redactor.Merge(entry.redactor)
		}
		if !result.failure.isFailure() {
			allowed = append(allowed, result)
		}
		if inactive := e.findInactiveFailure(entry.getBinding()); inactive != nil {
			result = ruleResult{entry: entry, failure: *inactive}
		}
		trace.addTrace(entry.id, entry.getBinding(), entry.index, &result.failure)
		if !result.failure.isFailure() {
			granted = true
		} else if result.failure.outranks(&furthest.failure) {
			furthest = result
		}
	}
	for i := range t.entries {
		// Mode Audit matters only if no rule passed with all of its checks.
		if !t.hasAuditRule || len(allowed) > 0 && !allowed[0].auditFailure.isFailure() {
			break
		}
		if entry := &t.entries[i]; entry.permission.Spec.Mode == v1alpha1.ModeAudit && !entry.isApproximate() {
			result := e.evaluateRule(t, entry, call.Arguments, auditMode)
			switch {
			case e.hasEnforcingRule(t, result.action):
			case !result.failure.isFailure():
				allowed = append(allowed, result)
				redactor = redactor.Merge(entry.redactor)
				granted = granted || entry.isActive()
			case entry.isActive() && result.failure.level >= LevelArguments && furthest.failure.level < LevelGuardrail:
				// The failure to report is the one that Audit does not ignore.
				furthest = result
			}
		}
	}
	if granted {
		return e.buildDecision(t, call, allowed, redactor)
	}
	if furthest.entry == nil {
		action, _ := resolveAction(t.tool, call.Arguments)
		return Decision{Reason: ToolNotAllowed, Message: furthest.failure.formatMessage(call, nil), Action: action}
	}
	if furthest.action == "" {
		furthest.action, _ = resolveAction(t.tool, call.Arguments)
	}
	return Decision{
		Reason:  furthest.failure.reason,
		Message: furthest.failure.formatMessage(call, furthest.entry.compiledRule),
		Action:  furthest.action,
		Rule:    furthest.entry.id,
	}
}

// hasEnforcingRule reports whether one of the caller's enforcing permissions names the tool and the action.
// A missing permission is assumed to name them.
func (e *evaluation) hasEnforcingRule(t *toolAccess, action v1alpha1.Action) bool {
	return slices.ContainsFunc(e.policy.incompleteRoles, e.selectRole) ||
		slices.ContainsFunc(t.entries, func(entry ruleEntry) bool {
			return entry.permission.Spec.Mode != v1alpha1.ModeAudit && slices.Contains(entry.spec.Actions, action) &&
				e.selectRole(entry.role)
		})
}

// buildDecision selects the active rule in allowed that needs the least confirmation, and builds the decision.
func (e *evaluation) buildDecision(t *toolAccess, call Call, allowed []ruleResult, redactor *redact.Redactor) Decision {
	var chosen *ruleResult
	for i := range allowed {
		a := &allowed[i]
		if a.entry.isActive() && (chosen == nil || RankConfirmation(a.confirm) < RankConfirmation(chosen.confirm)) {
			chosen = a
		}
	}
	d := Decision{Action: chosen.action, Rule: chosen.entry.id}
	if denial := e.findDenial(call); denial != nil {
		d.Reason = Unavailable
		d.Message = denial.formatMessage(call)
		return d
	}
	if key := findAmbiguousArgument(allowed); key != "" {
		d.Reason = ResourceNotAllowed
		d.Message = fmt.Sprintf("The call of %s is ambiguous: its argument %q can have more than one value for you. "+
			"Give the one that you mean.", call.formatTarget(), key)
		return d
	}
	e.action = chosen.action
	e.args = chosen.args
	if !e.addCounters(&d, call, t.shapes) {
		return d
	}
	d.Allowed = true
	d.Role = chosen.entry.role.name
	d.Permission = chosen.entry.permission.Name
	d.Arguments = chosen.args
	d.Labels = t.tool.SessionLabels
	d.Redactor = redactor
	d.Description = t.tool.Description
	d.setConfirmation(chosen)
	if chosen.auditFailure.isFailure() {
		d.Reason = chosen.auditFailure.reason
		d.Message = chosen.auditFailure.formatMessage(call, chosen.entry.compiledRule)
	}
	return d
}

// findAmbiguousArgument returns an argument that two of the rules bind to different values, or "".
func findAmbiguousArgument(allowed []ruleResult) string {
	if len(allowed) == 1 {
		return ""
	}
	bound := map[string][]any{}
	for _, a := range allowed {
		for _, arg := range a.entry.arguments {
			if !arg.isBound() || !arg.isFillable() {
				continue
			}
			values := arg.path.SelectValues(a.args)
			if earlier, seen := bound[arg.key]; seen && !slices.EqualFunc(earlier, values, strictjson.EqualValues) {
				return arg.key
			}
			bound[arg.key] = values
		}
	}
	return ""
}
