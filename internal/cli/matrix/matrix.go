// Package matrix tabulates which agents may use which tools, for the CLI and the console.
package matrix

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

// Matrix has a row for each tool and a column for each subject.
type Matrix struct {
	// Subjects are sorted by agent and role.
	Subjects []Subject `json:"holders"`
	// Tools are the catalogs' tools, granted or not, and everything else that is granted. They are sorted
	// by namespace and server, and then in catalog order.
	Tools []Tool `json:"tools"`
	// Grants are in the order of Subjects.
	Grants []Grant `json:"grants"`
	Notes  []Note  `json:"notes,omitempty"`
}

// Subject is an agent in one of its roles.
type Subject struct {
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
	Role           string `json:"role"`
	// User describes the users that the role applies to. It is empty if the role needs no user.
	User string `json:"user,omitempty"`
}

// Agent returns NAMESPACE/SERVICEACCOUNT.
func (s Subject) Agent() string { return s.Namespace + "/" + s.ServiceAccount }

// Tool is a tool of a server. Resources, prompts and features are named by their MCP method, such as
// resources/read, and an LLM server's models by Models.
type Tool struct {
	Namespace string `json:"namespace"`
	Server    string `json:"server"`
	Name      string `json:"name"`
}

// Models is the name of the row for calling an LLM server.
const Models = "(models)"

// Grant is what one rule lets one subject do with one tool.
type Grant struct {
	Subject    Subject          `json:"holder"`
	Tool       Tool             `json:"tool"`
	Action     v1alpha1.Action  `json:"action"`
	Confirm    v1alpha1.Confirm `json:"confirm"`
	Permission string           `json:"permission"`
	// Rule is the index in the permission's rules, or -1 for a grant of another kind.
	Rule       int                     `json:"rule"`
	Credential v1alpha1.CredentialType `json:"credential"`
	// Conditions describe the requirements that a call must meet.
	Conditions []string `json:"conditions,omitempty"`
	// Audit is true in mode Audit, where only the binds among the conditions may be enforced.
	Audit      bool        `json:"audit,omitempty"`
	Guardrails []Guardrail `json:"guardrails,omitempty"`
	// Limits describe the limits that may count the calls.
	Limits []string `json:"limits,omitempty"`
}

// Build tabulates a set, which may have come from files or from a cluster.
func Build(set *manifest.Set) *Matrix {
	m := &Matrix{Subjects: []Subject{}, Tools: []Tool{}, Grants: []Grant{}}
	policies := simulate.New(set.BuildIndex())
	servers := slices.Clip(set.Servers)
	for _, id := range simulate.ListAgents(set.Roles) {
		agent := policies.GetAgent(id)
		servers = append(servers, listClusterServers(agent)...)
		m.Notes = append(m.Notes, listNotes(agent)...)
		roles := agent.Roles()
		for _, name := range slices.Sorted(maps.Keys(roles)) {
			if policy.GetAgentRoleName(name) != name {
				continue
			}
			subject := Subject{
				Namespace:      id.Namespace,
				ServiceAccount: id.ServiceAccount,
				Role:           name,
				User:           describeUser(roles[name].User),
			}
			m.Subjects = append(m.Subjects, subject)
			m.Grants = append(m.Grants, listRoleGrants(agent, subject, roles)...)
		}
	}
	m.addTools(servers)
	return m
}

func (m *Matrix) addTools(servers []v1alpha1.ToolServer) {
	listed := map[Tool]bool{}
	addTool := func(tool Tool) {
		if !listed[tool] {
			listed[tool] = true
			m.Tools = append(m.Tools, tool)
		}
	}
	for i := range servers {
		for _, tool := range servers[i].Spec.Tools {
			addTool(Tool{Namespace: servers[i].Namespace, Server: servers[i].Name, Name: tool.Name})
		}
	}
	for i := range m.Grants {
		addTool(m.Grants[i].Tool)
	}
	slices.SortStableFunc(m.Tools, func(a, b Tool) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Server, b.Server))
	})
}

// Filter returns the part of the matrix for which keepSubject and keepTool are true.
func (m *Matrix) Filter(keepSubject func(Subject) bool, keepTool func(Tool) bool) *Matrix {
	return &Matrix{
		Notes:    slices.DeleteFunc(slices.Clone(m.Notes), func(n Note) bool { return !keepSubject(n.Subject) }),
		Subjects: slices.DeleteFunc(slices.Clone(m.Subjects), func(s Subject) bool { return !keepSubject(s) }),
		Tools:    slices.DeleteFunc(slices.Clone(m.Tools), func(t Tool) bool { return !keepTool(t) }),
		Grants: slices.DeleteFunc(slices.Clone(m.Grants), func(g Grant) bool {
			return !keepSubject(g.Subject) || !keepTool(g.Tool)
		}),
	}
}

func listGrants(p *policy.Policy, subject Subject, permission *policy.Permission) (grants []Grant) {
	spec := &permission.Spec
	limits := p.ListLimits()
	expiry := describeExpiry(p.Roles()[subject.Role].Validity, spec.Validity)
	addGrant := func(grant Grant, call policy.Call) {
		if p.DeniesEveryCaller(permission.Server, call) {
			return
		}
		tool := call.Tool()
		grant.Subject = subject
		grant.Tool = Tool{Namespace: subject.Namespace, Server: permission.Server.Name, Name: tool}
		grant.Permission = permission.Name
		grant.Conditions = slices.Concat(grant.Conditions, expiry)
		grant.Credential = spec.Credential.Type()
		call.Server = permission.Server.Name
		grant.Limits = describeLimits(limits, subject, call, grant.Action)
		if call.Kind.IsModelRequest() || applyGuardrails(&grant, p, permission.Server) {
			grants = append(grants, grant)
		}
	}
	for _, granted := range permission.ListGrants() {
		rule := &spec.Rules[granted.Rule]
		conditions := describeRule(rule)
		for _, action := range granted.Actions {
			grant := Grant{
				Action:     action,
				Confirm:    policy.GetConfirmation(rule, action),
				Rule:       granted.Rule,
				Conditions: conditions,
				Audit:      spec.Mode == v1alpha1.ModeAudit,
			}
			addGrant(grant, policy.Call{Name: granted.Tool})
		}
	}
	addNonToolGrant := func(call policy.Call, noun string, patterns []string) {
		grant := Grant{Action: v1alpha1.ActionRead, Confirm: v1alpha1.ConfirmNone, Rule: -1}
		if len(patterns) > 0 {
			grant.Conditions = []string{noun + " in " + strings.Join(patterns, ", ")}
		}
		addGrant(grant, call)
	}
	if permission.Server.Spec.Protocol.IsLLM() {
		addNonToolGrant(policy.Call{Kind: policy.KindModel, Name: Models}, "model", spec.Models)
		for _, endpoint := range spec.Endpoints {
			addNonToolGrant(policy.Call{Kind: policy.KindEndpoint, Name: "(" + string(endpoint) + ")"}, "", nil)
		}
		for _, pattern := range spec.FrameworkTools {
			if permission.MatchesFrameworkTool(pattern) {
				addNonToolGrant(policy.Call{Kind: policy.KindFrameworkTool, Name: pattern}, "", nil)
			}
		}
	}
	if mcp := spec.MCP; mcp != nil && permission.Server.Spec.Protocol == v1alpha1.ProtocolMCP {
		if len(mcp.Resources) > 0 {
			addNonToolGrant(policy.Call{Kind: policy.KindResource}, "uri", mcp.Resources)
		}
		if len(mcp.Prompts) > 0 {
			addNonToolGrant(policy.Call{Kind: policy.KindPrompt}, "name", mcp.Prompts)
		}
		for _, feature := range mcp.Features {
			addNonToolGrant(policy.Call{Kind: policy.KindFeature, Name: string(feature)}, "", nil)
		}
	}
	return grants
}

func describeUser(user *v1alpha1.User) string {
	if user == nil {
		return ""
	}
	source := "header"
	if user.JWT != nil {
		source = "token of " + user.JWT.Issuer
	}
	if user.When == "" {
		return source
	}
	return source + ": " + collapseWhitespace(user.When)
}

func describeRule(rule *v1alpha1.Rule) (conditions []string) {
	for _, name := range slices.Sorted(maps.Keys(rule.Arguments)) {
		c := rule.Arguments[name]
		if c.Bind != "" {
			conditions = append(conditions, name+" = "+collapseWhitespace(c.Bind))
		}
		if c.Schema != nil {
			conditions = append(conditions, fmt.Sprintf("%s fits %s", name, compactJSON(c.Schema.Raw)))
		}
		if patterns := slices.Concat(c.Paths, c.URLs, c.Emails); len(patterns) > 0 {
			text := name + " in " + strings.Join(patterns, ", ")
			if len(c.Except) > 0 {
				text += " except " + strings.Join(c.Except, ", ")
			}
			conditions = append(conditions, text)
		}
	}
	if rule.When != "" {
		conditions = append(conditions, "when "+collapseWhitespace(rule.When))
	}
	return conditions
}

func compactJSON(schema jsontext.Value) jsontext.Value {
	schema = schema.Clone()
	_ = schema.Compact() // A permission that is in force has valid schemas.
	return schema
}

func collapseWhitespace(text string) string { return strings.Join(strings.Fields(text), " ") }
