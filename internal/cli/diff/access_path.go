package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// grant is the part of an accessPath that is the same for all tools of a rule.
type grant struct {
	binding    *roleBinding
	permission *policy.Permission
	rule       *v1alpha1.Rule
	action     v1alpha1.Action
}

// accessPath is one route by which an agent may use a target: a role, a rule, a tool and an action.
// The path to a resource, prompt, feature or model has an empty rule.
type accessPath struct {
	grant
	// pattern is the resources, prompts or models, or the feature.
	pattern string
	// namedArguments are the arguments that the rule makes known to a tool with no schema.
	namedArguments []string
	// fills has the expression that fills in each argument.
	fills map[string]string
	// index is the position among the paths of the same target, which breaks ties.
	index int
}

// target is a tool, or all of a server's resources, prompts, features or models.
type target struct {
	server string
	kind   policy.Kind
	tool   string
}

func (t target) formatSubject(path *accessPath) string {
	if t.kind == policy.KindTool {
		return t.server + "/" + t.tool
	}
	return fmt.Sprintf("%s %s %s", t.server, t.kind, path.pattern)
}

// agentAccess is one agent's access under the old or the new policy.
type agentAccess struct {
	*policy.Policy
	// bindings are the roles that grant.
	bindings []*roleBinding
	paths    map[target][]*accessPath
	// inactivePaths are the paths of permissions that only restrict, such as those of a suspended role.
	inactivePaths map[target][]*accessPath
	guardrails    []v1alpha1.GuardrailRule
}

func newAgentAccess(agent *simulate.Agent) *agentAccess {
	s := &agentAccess{
		Policy:        agent.Policy,
		paths:         map[target][]*accessPath{},
		inactivePaths: map[target][]*accessPath{},
	}
	for _, guardrail := range agent.Objects.Guardrails {
		s.guardrails = append(s.guardrails, guardrail.Spec.Rules...)
	}
	roles := s.Roles()
	for _, name := range slices.Sorted(maps.Keys(roles)) {
		binding := newRoleBinding(name, roles[name])
		s.bindings = append(s.bindings, binding)
		for _, name := range mergeSorted(binding.Permissions) {
			if permission := s.Permission(name); permission != nil {
				addAccessPaths(s.paths, binding, permission)
			}
		}
	}
	for _, restriction := range s.ListRestrictions() {
		if restriction.Permission != nil {
			addAccessPaths(s.inactivePaths, newRoleBinding(restriction.Role, restriction.RoleSpec),
				restriction.Permission)
		}
	}
	for t, paths := range s.paths {
		if t.kind != policy.KindTool {
			slices.SortStableFunc(paths, func(a, b *accessPath) int {
				return policy.ComparePrivilege(a.permission, b.permission)
			})
		}
		for index, path := range paths {
			path.index = index
		}
	}
	return s
}

func addAccessPaths(paths map[target][]*accessPath, binding *roleBinding, p *policy.Permission) {
	add := func(kind policy.Kind, tool string, path accessPath) {
		t := target{server: p.Server.Name, kind: kind, tool: tool}
		path.binding = binding
		path.permission = p
		path.fills = getFillExpressions(path.rule)
		paths[t] = append(paths[t], &path)
	}
	for _, granted := range p.ListGrants() {
		if p.Server.Tool(granted.Tool).InputSchema != nil {
			granted.Named = nil
		}
		for _, action := range granted.Actions {
			add(policy.KindTool, granted.Tool, accessPath{
				rule:           &p.Spec.Rules[granted.Rule],
				action:         action,
				namedArguments: granted.Named,
			})
		}
	}
	patternsByKind := map[policy.Kind][]string{}
	if grants := p.Spec.MCP; grants != nil && p.Server.Spec.Protocol == v1alpha1.ProtocolMCP {
		patternsByKind[policy.KindResource] = grants.Resources
		patternsByKind[policy.KindPrompt] = grants.Prompts
		for _, feature := range grants.Features {
			patternsByKind[policy.KindFeature] = append(patternsByKind[policy.KindFeature], string(feature))
		}
	}
	if p.Server.Spec.Protocol.IsLLM() {
		patternsByKind[policy.KindFrameworkTool] = p.Spec.FrameworkTools
		patternsByKind[policy.KindModel] = p.Spec.Models
		if len(p.Spec.Models) == 0 {
			patternsByKind[policy.KindModel] = []string{"*"}
		}
		for _, endpoint := range p.Spec.Endpoints {
			patternsByKind[policy.KindEndpoint] = append(patternsByKind[policy.KindEndpoint],
				listEndpointPatterns(endpoint, patternsByKind[policy.KindModel])...)
		}
	}
	for kind, patterns := range patternsByKind {
		for _, pattern := range patterns {
			add(kind, "", accessPath{rule: &v1alpha1.Rule{}, action: v1alpha1.ActionRead, pattern: pattern})
		}
	}
}

// listEndpointPatterns pairs an endpoint that takes a model with each of models, since one permission must grant both.
func listEndpointPatterns(endpoint v1alpha1.Endpoint, models []string) (patterns []string) {
	if endpoint != v1alpha1.EndpointAudio && endpoint != v1alpha1.EndpointImages {
		return []string{string(endpoint)}
	}
	for _, model := range models {
		patterns = append(patterns, string(endpoint)+" with the model "+model)
	}
	return patterns
}

func (path *accessPath) getConfirmation() v1alpha1.Confirm {
	return policy.GetConfirmation(path.rule, path.action)
}

func (path *accessPath) isAuditMode() bool {
	return path.pattern == "" && path.permission.Spec.Mode == v1alpha1.ModeAudit
}

func getFillExpressions(rule *v1alpha1.Rule) map[string]string {
	fills := map[string]string{}
	for key, c := range rule.Arguments {
		if source := c.Bind + c.Default; source != "" {
			fills[key] = strings.Join(getTerms(source), " && ")
		}
	}
	return fills
}

func (path *accessPath) joinFillExpressions() string {
	return strings.Join(slices.Collect(maps.Values(path.fills)), " ")
}

// hasSameFills reports whether path and other produce the same final arguments for any call.
func (path *accessPath) hasSameFills(other *accessPath) bool {
	return maps.Equal(path.fills, other.fills) &&
		path.binding.hasSameCELInputs(other.binding, path.joinFillExpressions())
}

// joinArgumentExpressions joins the CEL of the rule's arguments, or of the resource pattern.
func (path *accessPath) joinArgumentExpressions() string {
	texts := []string{path.pattern}
	for _, c := range path.rule.Arguments {
		texts = slices.Concat(texts, c.Paths, c.URLs, c.Emails, c.Except)
	}
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool {
		return !hasPlaceholder(text)
	}), " ") + path.joinFillExpressions()
}

func (path *accessPath) listRedactions() (all []string) {
	if path.rule.Redact != nil {
		for _, pattern := range path.rule.Redact.Patterns {
			all = append(all, "/"+pattern+"/")
		}
		all = append(all, path.rule.Redact.Fields...)
	}
	return all
}

// coversTargetOf reports whether path has the action of other, and matches all of its pattern.
func (path *accessPath) coversTargetOf(kind policy.Kind, other *accessPath) bool {
	if kind == policy.KindResource {
		return path.pattern == "**" || isPatternWithin(other.pattern, path.pattern)
	}
	// A * in the narrower glob can be matched only by a * in the wider one.
	return path.action == other.action && match.NewGlob(path.pattern).Match(other.pattern)
}

// findWidenings lists how path may allow more than base, which covers its target. guardrailText applies to both.
func (path *accessPath) findWidenings(base *accessPath, guardrailText string) (found []finding) {
	add := func(direction Direction, format string, args ...any) {
		found = append(found, finding{direction: direction, text: fmt.Sprintf(format, args...)})
	}
	if !base.binding.includesCallersOf(path.binding) {
		add(Unproven, "is now for %s, and was for %s",
			path.binding.formatDescription(), base.binding.formatDescription())
	} else if !base.binding.hasSameCELInputs(path.binding,
		base.joinArgumentExpressions()+base.rule.When+guardrailText) {
		add(Unproven, "its conditions see another user, role name or attributes")
	}
	if policy.RankConfirmation(path.getConfirmation()) < policy.RankConfirmation(base.getConfirmation()) {
		add(Wider, "confirmation falls from %s to %s", base.getConfirmation(), path.getConfirmation())
	}
	oldCredential := base.permission.Spec.Credential
	newCredential := path.permission.Spec.Credential
	if !isCredentialWithin(newCredential, oldCredential) {
		add(Unproven, "the credential changes from %s to %s",
			describeCredential(oldCredential), describeCredential(newCredential))
	}
	if lost := subtractItems(base.listRedactions(), path.listRedactions()); len(lost) > 0 {
		add(Wider, "no longer redacts %s", strings.Join(lost, ", "))
	}
	if path.isAuditMode() && !base.isAuditMode() {
		add(Wider, "mode Audit lets failed argument checks through")
	}
	if path.rule.When == "" && base.rule.When != "" {
		add(Wider, "no longer needs %s", base.rule.When)
	} else if !implies(path.rule.When, base.rule.When) {
		add(Unproven, "the condition changes from %s to %s", base.rule.When, path.rule.When)
	}
	for _, key := range slices.Sorted(maps.Keys(base.rule.Arguments)) {
		if c, kept := path.rule.Arguments[key]; !kept {
			add(Wider, "the argument %s is no longer held to %s", key, formatJSON(base.rule.Arguments[key]))
		} else if relaxation := findRelaxation(c, base.rule.Arguments[key]); relaxation != "" {
			add(Unproven, "the argument %s %s", key, relaxation)
		}
	}
	if added := subtractItems(path.namedArguments, base.namedArguments); len(added) > 0 {
		add(Unproven, "the tool has no inputSchema, and may now be given %s", strings.Join(added, ", "))
	}
	return found
}

// formatDescription formats all the properties of a path that is gained or lost.
func (path *accessPath) formatDescription() string {
	parts := []string{
		"for " + path.binding.formatDescription(), "credential " + describeCredential(path.permission.Spec.Credential),
	}
	if path.getConfirmation() != v1alpha1.ConfirmNone {
		parts = append(parts, "confirmed by "+string(path.getConfirmation()))
	} else if path.action != v1alpha1.ActionRead {
		parts = append(parts, "with no confirmation")
	}
	for _, key := range slices.Sorted(maps.Keys(path.rule.Arguments)) {
		parts = append(parts, key+" "+formatJSON(path.rule.Arguments[key]))
	}
	if path.rule.When != "" {
		parts = append(parts, "when "+path.rule.When)
	}
	if redactions := path.listRedactions(); len(redactions) > 0 {
		parts = append(parts, "redacting "+strings.Join(redactions, ", "))
	}
	if path.isAuditMode() {
		parts = append(parts, "in mode Audit")
	}
	return fmt.Sprintf("%s through %s (%s)", path.action, path.formatSource(), strings.Join(parts, "; "))
}

func (path *accessPath) formatSource() string { return path.binding.name + "/" + path.permission.Name }
