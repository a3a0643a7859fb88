package policy

import (
	"errors"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/match"
)

var errNotGranted = errors.New("the name is not among those granted to you")

// Tool returns the name of the call in audit records, guardrails and limits: the tool's name, or
// the MCP method.
func (c Call) Tool() string {
	switch {
	case c.Kind == KindResource:
		return "resources/read"
	case c.Kind == KindPrompt:
		return "prompts/get"
	case c.Kind != KindFeature:
		return c.Name
	}
	switch v1alpha1.Feature(c.Name) {
	case v1alpha1.FeatureSampling:
		return "sampling/createMessage"
	case v1alpha1.FeatureElicitation:
		return "elicitation/create"
	case v1alpha1.FeatureRoots:
		return "roots/list"
	}
	return c.Name
}

// Params returns the arguments that CEL and audit records use for a call that is not a tool call: the params
// of its MCP request.
func (c Call) Params() map[string]any {
	switch c.Kind {
	case KindResource:
		return map[string]any{"uri": c.Name}
	case KindPrompt:
		return map[string]any{"name": c.Name, "arguments": c.Arguments}
	}
	return c.Arguments
}

// grantsKind reports whether the permission grants anything of a kind.
func (p *Permission) grantsKind(kind Kind) bool {
	switch protocol := p.Server.Spec.Protocol; {
	case kind == KindTool:
		return p.actionRank > 0
	case kind == KindModel:
		return protocol.IsLLM()
	case kind == KindFrameworkTool:
		return protocol.IsLLM() && len(p.frameworkTools) > 0
	case kind == KindEndpoint:
		return protocol.IsLLM() && len(p.Spec.Endpoints) > 0
	case protocol != v1alpha1.ProtocolMCP || p.Spec.MCP == nil:
		return false
	case kind == KindResource:
		return len(p.resources) > 0
	case kind == KindPrompt:
		return len(p.prompts) > 0
	}
	return kind == KindFeature && len(p.Spec.MCP.Features) > 0
}

// permitsName reports whether the permission grants a resource, a prompt, a feature, a model or an endpoint.
func (e *evaluation) permitsName(p *Permission, kind Kind, name string) bool {
	switch {
	case !p.grantsKind(kind):
		return false
	case kind == KindModel:
		return len(p.models) == 0 || p.models.Match(name)
	case kind == KindEndpoint:
		return e.permitsEndpoint(p, name)
	case kind == KindFrameworkTool:
		return p.MatchesFrameworkTool(name)
	case kind == KindPrompt:
		return p.prompts.Match(name)
	case kind == KindFeature:
		return slices.Contains(p.Spec.MCP.Features, v1alpha1.Feature(name))
	case slices.Contains(p.Spec.MCP.Resources, "**"):
		return true
	}
	set := match.Set{Kind: match.URLs}
	for _, t := range p.resources {
		if pattern, err := t.evaluatePattern(e); err == nil {
			set.Allow = append(set.Allow, pattern)
		}
	}
	return set.Check(name) == nil
}

// decideNonToolCall decides a call that is not a tool call. Of the permissions that grant it with the least
// confirmation, the least privileged provides the credential.
func (e *evaluation) decideNonToolCall(a *serverAccess, call Call, trace *Explanation) Decision {
	e.action = v1alpha1.ActionRead
	e.args = call.Params()
	d := Decision{Action: e.action}
	furthest := failure{reason: ToolNotAllowed}
	for _, binding := range a.bindings {
		if !binding.permission.grantsKind(call.Kind) {
			continue
		}
		id := GetAgentRoleName(binding.role.name) + "/" + binding.permission.Name + "/" + call.Kind.getGrantingField()
		result := e.evaluateBinding(binding, call)
		trace.addTrace(id, binding, -1, &result.failure)
		switch {
		case result.failure.isFailure():
			if !d.Allowed && result.failure.outranks(&furthest) {
				furthest = result.failure
				d.Rule = id
			}
		case !d.Allowed || RankConfirmation(result.confirm) < RankConfirmation(d.Confirm):
			d.Allowed = true
			d.Rule = id
			d.Role = binding.role.name
			d.Permission = binding.permission.Name
			d.Arguments = call.Arguments
			d.setConfirmation(&result)
		}
	}
	if !d.Allowed {
		d.Reason = furthest.reason
		d.Message = furthest.formatMessage(call, nil)
	} else if denial := e.findDenial(call); denial != nil {
		return Decision{Reason: Unavailable, Message: denial.formatMessage(call), Action: d.Action, Rule: d.Rule}
	} else if call.Kind != KindEndpoint && !e.addCounters(&d, call, nil) {
		return Decision{Reason: d.Reason, Message: d.Message, Action: d.Action, Rule: d.Rule}
	}
	return d
}

func (e *evaluation) evaluateBinding(binding roleBinding, call Call) ruleResult {
	result := ruleResult{confirm: v1alpha1.ConfirmNone}
	result.failure = e.checkBinding(binding)
	if result.failure.isFailure() {
		return result
	}
	if !e.permitsName(binding.permission, call.Kind, call.Name) {
		result.failure = failure{level: LevelResource, reason: ResourceNotAllowed, cause: errNotGranted}
	} else if !call.Kind.IsModelRequest() {
		result.failure = newArgumentsFailure(keypath.CheckCase(e.policy.guardrails.shapes, e.args))
		if !result.failure.isFailure() {
			e.applyGuardrails(&result, binding.permission)
		}
	}
	return result
}

// getGrantingField returns the field of a ToolPermission's spec that grants a call which no rule does.
func (k Kind) getGrantingField() string {
	switch k {
	case KindModel:
		return "models"
	case KindEndpoint:
		return "endpoints"
	case KindFrameworkTool:
		return "frameworkTools"
	}
	return "mcp"
}
