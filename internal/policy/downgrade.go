package policy

import (
	"fmt"
	"maps"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// outdatedSidecarGuardrail names the guardrail that Downgrade adds. It is no valid name of a stored object.
const outdatedSidecarGuardrail = "outdated sidecar: restart the pod"

const outdatedSidecarMessage = "This call is denied, because its policy has a restriction that this pod's sidecar " +
	"is too old to enforce. An administrator must restart the pod."

// Downgrade returns the objects for a legacy sidecar, which drops an inactive object together with its
// restrictions. They have no inactive permission and no defective role, and a guardrail denies the calls
// that would lose a restriction. stricter is set if they may deny a call that objects allow.
func Downgrade(agent Agent, objects Objects) (downgraded Objects, stricter bool) {
	p := Compile(agent, objects)
	if p.guardrails.denyAllReason != "" {
		return Objects{UnreadableGuardrails: p.guardrails.invalidNames}, false
	}
	// A legacy sidecar treats the user of such a role as an anonymous caller.
	if slices.ContainsFunc(p.roles, func(role *compiledRole) bool { return role.isUnverifiable }) ||
		slices.ContainsFunc(p.denials, func(d fallbackDenial) bool { return d.role == nil && d.server == "" }) {
		return Objects{UnreadableGuardrails: []string{outdatedSidecarGuardrail}}, true
	}
	downgraded = Objects{Servers: objects.Servers, Guardrails: slices.Clip(objects.Guardrails)}
	for _, role := range p.roles {
		downgraded.Roles = append(downgraded.Roles, v1alpha1.AgentRole{Name: role.name, Spec: *role.spec})
	}
	var rules []v1alpha1.GuardrailRule
	grantedPermissions := map[string]bool{}
	for _, server := range slices.Sorted(maps.Keys(p.access)) {
		a := p.access[server]
		// Guardrails do not apply to calls to a model, so only the lack of a permission denies them.
		if p.losesModelRestriction(a) {
			stricter = true
			continue
		}
		for _, binding := range a.bindings {
			if binding.getInactiveFailure() == nil {
				grantedPermissions[binding.permission.Name] = true
			}
		}
		for _, tool := range p.listToolsLosingRestrictions(a) {
			rules = append(rules, v1alpha1.GuardrailRule{
				When:    fmt.Sprintf("server.name == %q && tool == %q", server, tool),
				Effect:  v1alpha1.EffectDeny,
				Message: outdatedSidecarMessage,
			})
		}
	}
	for _, permission := range objects.Permissions {
		if !grantedPermissions[permission.Name] {
			continue
		}
		if permission.Spec.Mode == v1alpha1.ModeAudit && len(p.incompleteRoles) > 0 {
			// A copy has no UID, because a UID and a generation identify a stored spec.
			permission = v1alpha1.ToolPermission{Name: permission.Name, Spec: permission.Spec}
			permission.Spec.Mode = v1alpha1.ModeEnforce
			stricter = true
		}
		downgraded.Permissions = append(downgraded.Permissions, permission)
	}
	if len(rules) > 0 {
		guardrail := v1alpha1.ToolGuardrail{
			Name: outdatedSidecarGuardrail,
			Spec: v1alpha1.ToolGuardrailSpec{Rules: rules},
		}
		downgraded.Guardrails = append(downgraded.Guardrails, guardrail)
		stricter = true
	}
	return downgraded, stricter
}

func (p *Policy) deniesSomeCaller(server *Server, call Call) bool {
	return slices.ContainsFunc(p.denials, func(d fallbackDenial) bool { return d.coversCall(server, call) })
}

// losesModelRestriction is also true for an inactive redaction, which applies to the results in a model's request.
func (p *Policy) losesModelRestriction(a *serverAccess) bool {
	if !a.server.Spec.Protocol.IsLLM() {
		return false
	}
	return p.deniesSomeCaller(a.server, Call{Kind: KindModel}) ||
		slices.ContainsFunc(a.bindings, func(binding roleBinding) bool {
			redacts := slices.ContainsFunc(binding.permission.rules, func(rule *compiledRule) bool {
				return rule.redactor != nil
			})
			return redacts && binding.getInactiveFailure() != nil
		})
}

// listToolsLosingRestrictions returns names as Call.Tool does, for what an active permission grants.
func (p *Policy) listToolsLosingRestrictions(a *serverAccess) (tools []string) {
	for _, name := range slices.Sorted(maps.Keys(a.tools)) {
		if t := a.tools[name]; t.isGranted &&
			(t.hasInactiveRestriction() || p.deniesSomeCaller(a.server, Call{Name: name})) {
			tools = append(tools, name)
		}
	}
	for _, call := range []Call{
		{Kind: KindResource},
		{Kind: KindPrompt},
		{Kind: KindFeature, Name: string(v1alpha1.FeatureSampling)},
		{Kind: KindFeature, Name: string(v1alpha1.FeatureElicitation)},
		{Kind: KindFeature, Name: string(v1alpha1.FeatureRoots)},
	} {
		granted := slices.ContainsFunc(a.bindings, func(binding roleBinding) bool {
			return binding.permission.grantsKind(call.Kind)
		})
		if granted && p.deniesSomeCaller(a.server, call) {
			tools = append(tools, call.Tool())
		}
	}
	return tools
}

// hasInactiveRestriction reports whether an inactive rule can change what an active one does with the tool.
func (t *toolAccess) hasInactiveRestriction() bool {
	activeAudit := false
	activeBinds := map[string]bool{}
	for _, entry := range t.entries {
		if !entry.isActive() {
			continue
		}
		activeAudit = activeAudit || entry.permission.Spec.Mode == v1alpha1.ModeAudit
		for _, arg := range entry.arguments {
			activeBinds[arg.key] = activeBinds[arg.key] || arg.isBound()
		}
	}
	return slices.ContainsFunc(t.entries, func(entry ruleEntry) bool {
		sharesBind := slices.ContainsFunc(entry.arguments, func(arg argument) bool {
			return arg.isBound() && activeBinds[arg.key]
		})
		return !entry.isActive() && (entry.redactor != nil || activeAudit || sharesBind)
	})
}
