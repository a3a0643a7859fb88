package controller

import (
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// guardrailDenials lists the calls of a role that guardrails deny for every user, argument and time.
type guardrailDenials struct {
	// serviceAccounts are denied every tool. tools has each SERVER/TOOL that is denied to some other account.
	serviceAccounts, tools []string
}

func (d guardrailDenials) listWarnings() (warnings []string) {
	if len(d.serviceAccounts) > 0 {
		warnings = append(warnings, "ToolGuardrails deny every tool call of "+strings.Join(d.serviceAccounts, ", "))
	}
	if len(d.tools) > 0 {
		warnings = append(warnings, "ToolGuardrails deny every call of these tools: "+strings.Join(d.tools, ", "))
	}
	return warnings
}

// findGuardrailDenials evaluates the guardrails for each tool and action of the permissions in grants.
func (r *statusReconciliation) findGuardrailDenials(
	role *v1alpha1.AgentRole, grants []v1alpha1.GrantStatus,
) guardrailDenials {
	objects := policy.MergeClusterObjects(r.index.ForRoles(role))
	var hasDenyRule, readsAgent bool
	for i := range objects.Guardrails {
		for _, rule := range objects.Guardrails[i].Spec.Rules {
			hasDenyRule = hasDenyRule || rule.Effect == v1alpha1.EffectDeny
			readsAgent = readsAgent || strings.Contains(rule.When, "agent")
		}
	}
	if !hasDenyRule {
		return guardrailDenials{}
	}
	key := []string{"guardrails", string(role.UID), r.Builder.ComputeVersion(objects)}
	for _, grant := range grants {
		key = append(key, grant.Permission)
	}
	return memoize(r.checks, strings.Join(key, " "), func() (denials guardrailDenials, isCacheable bool) {
		var deniedTools []string
		var deniesAll bool
		for i, account := range role.Spec.ServiceAccounts {
			if i == 0 || readsAgent {
				compiled := policy.Compile(policy.Agent{Namespace: role.Namespace, ServiceAccount: account}, objects)
				deniedTools, deniesAll = listDeniedTools(compiled, role.Name, grants)
			}
			if deniesAll {
				denials.serviceAccounts = append(denials.serviceAccounts, account)
			} else if i == 0 || readsAgent {
				denials.tools = append(denials.tools, deniedTools...)
			}
		}
		slices.Sort(denials.tools)
		denials.tools = slices.Compact(denials.tools)
		return denials, true
	})
}

func listDeniedTools(compiled *policy.Policy, role string, grants []v1alpha1.GrantStatus) (tools []string, all bool) {
	isAllowed := map[string]bool{}
	for _, grant := range grants {
		permission := compiled.Permission(grant.Permission)
		if permission == nil {
			continue
		}
		role := policy.GetGrantingRoleName(role, grant.Permission)
		evaluateTool := func(tool string, action v1alpha1.Action) {
			name := grant.Server + "/" + tool
			isAllowed[name] = isAllowed[name] ||
				compiled.GetGuardrailEffect(role, permission.Server, tool, action) != v1alpha1.EffectDeny
		}
		for _, granted := range permission.ListGrants() {
			for _, action := range granted.Actions {
				evaluateTool(granted.Tool, action)
			}
		}
		scopes := permission.ListScopes()
		for _, kind := range []policy.Kind{policy.KindResource, policy.KindPrompt} {
			if slices.Contains(scopes, policy.FormatKindScope(kind)) {
				evaluateTool(policy.Call{Kind: kind}.Tool(), v1alpha1.ActionRead)
			}
		}
	}
	tools = slices.DeleteFunc(slices.Collect(maps.Keys(isAllowed)), func(name string) bool { return isAllowed[name] })
	return tools, len(tools) > 0 && len(tools) == len(isAllowed)
}
