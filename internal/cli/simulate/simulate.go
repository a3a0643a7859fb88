// Package simulate evaluates calls against a policy without a sidecar: calls that an author writes,
// and calls from the audit trail.
package simulate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// KindsByName maps the names that suites and flags use to the kinds of call.
var KindsByName = map[string]policy.Kind{
	"tool":     policy.KindTool,
	"resource": policy.KindResource,
	"prompt":   policy.KindPrompt,
	"feature":  policy.KindFeature,
	"model":    policy.KindModel,
	"endpoint": policy.KindEndpoint,
}

// maxAgents bounds the compiled policies that are kept.
const maxAgents = 4096

// Policies compiles each agent's policy when it is first needed. It is not safe for concurrent use.
type Policies struct {
	objects    func(namespace string) policy.Objects
	namespaces map[string]*namespaceIndex
	agents     map[policy.Agent]*Agent
}

// New returns the policies of the objects, such as those of manifest.Set.BuildIndex.
func New(objects func(namespace string) policy.Objects) *Policies {
	return &Policies{objects: objects, namespaces: map[string]*namespaceIndex{}, agents: map[policy.Agent]*Agent{}}
}

// Agent is one agent's policy.
type Agent struct {
	*policy.Policy
	ID policy.Agent
	// Objects are all the objects of the agent's namespace.
	Objects policy.Objects

	namespace *namespaceIndex
	verifiers map[string]v1alpha1.JWT
	// otherPeriod is the latest result of GetAgentAt for a time at which the policy differs.
	otherPeriod *Agent
}

// GetAgent returns an agent's policy, which grants nothing if no role names it.
func (p *Policies) GetAgent(id policy.Agent) *Agent {
	if agent := p.agents[id]; agent != nil {
		return agent
	}
	if len(p.agents) >= maxAgents {
		clear(p.agents)
		clear(p.namespaces)
	}
	if p.namespaces[id.Namespace] == nil {
		p.namespaces[id.Namespace] = newNamespaceIndex(p.objects(id.Namespace))
	}
	namespace := p.namespaces[id.Namespace]
	p.agents[id] = namespace.compileAgent(id, namespace.objects.Time)
	return p.agents[id]
}

// GetAgentAt is GetAgent with the roles, permissions and guardrails that are in force at now.
func (p *Policies) GetAgentAt(id policy.Agent, now time.Time) *Agent {
	agent := p.GetAgent(id)
	if agent.IsCurrentAt(now) {
		return agent
	}
	if agent.otherPeriod == nil || !agent.otherPeriod.IsCurrentAt(now) {
		agent.otherPeriod = agent.namespace.compileAgent(id, now)
	}
	return agent.otherPeriod
}

// Compile returns one agent's policy.
func Compile(id policy.Agent, objects policy.Objects) *Agent {
	return newNamespaceIndex(objects).compileAgent(id, objects.Time)
}

// ListOwnObjects returns the objects that the agent's sidecar would receive.
func (a *Agent) ListOwnObjects() policy.Objects {
	return a.namespace.index.ForServiceAccount(a.ID.ServiceAccount)
}

// Server returns a server of the namespace, whether or not the agent may use it, or nil if it is unknown or invalid.
func (a *Agent) Server(name string) *policy.Server { return a.namespace.getCatalogs().Server(name) }

// NewCaller returns a caller who presents claims in the Remit-User header and, if verified, in a valid
// token too. A role that verifies tokens accepts claims unless their iss or aud differs from its own.
func (a *Agent) NewCaller(claims policy.Claims, verified bool) *policy.Caller {
	caller := &policy.Caller{Claimed: claims}
	if claims == nil || !verified || len(a.verifiers) == 0 {
		return caller
	}
	caller.Verified = make(map[string]policy.Claims, len(a.verifiers))
	for role, jwt := range a.verifiers {
		if isClaimAccepted(claims["iss"], []string{jwt.Issuer}) && isClaimAccepted(claims["aud"], jwt.Audiences) {
			caller.Verified[role] = claims
		}
	}
	return caller
}

func isClaimAccepted(claim any, accepted []string) bool {
	switch claim := claim.(type) {
	case string:
		return slices.Contains(accepted, claim)
	case []any:
		return slices.ContainsFunc(claim, func(item any) bool { return item != nil && isClaimAccepted(item, accepted) })
	}
	return claim == nil
}

// ResolveServer returns call.Server if that server exists or, if it is empty, the only matching server.
func (a *Agent) ResolveServer(call policy.Call) (string, error) {
	if a.namespace.index.Server(call.Server) != nil {
		return call.Server, nil
	}
	var all, serversWithTool []string
	for i := range a.Objects.Servers {
		name := a.Objects.Servers[i].Name
		all = append(all, name)
		if server := a.Server(name); call.Server == "" && server != nil && server.Tool(call.Name) != nil {
			serversWithTool = append(serversWithTool, name)
		}
	}
	switch {
	case len(all) == 0:
		return "", fmt.Errorf("there is no ToolServer in namespace %s", a.ID.Namespace)
	case call.Server != "":
		return "", fmt.Errorf("there is no ToolServer %q in namespace %s%s",
			call.Server, a.ID.Namespace, textutil.FormatSuggestion(call.Server, all))
	case len(serversWithTool) == 1:
		return serversWithTool[0], nil
	case len(all) == 1:
		return all[0], nil
	case len(serversWithTool) == 0:
		return "", fmt.Errorf("no catalog has %q, so name the server: one of %s", call.Name, strings.Join(all, ", "))
	}
	return "", fmt.Errorf("name the server: %q is on %s", call.Name, strings.Join(serversWithTool, " and "))
}

// ParseAgent reads NAMESPACE/SERVICEACCOUNT, or a SERVICEACCOUNT in namespace.
func ParseAgent(text, namespace string) (policy.Agent, error) {
	agent := policy.Agent{Namespace: namespace, ServiceAccount: text}
	if before, after, found := strings.Cut(text, "/"); found {
		agent = policy.Agent{Namespace: before, ServiceAccount: after}
	}
	if agent.Namespace == "" || agent.ServiceAccount == "" || strings.Contains(agent.ServiceAccount, "/") {
		return agent, fmt.Errorf("agent %q must be SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT", text)
	}
	return agent, nil
}

// ListAgents returns the agents that roles name, sorted.
func ListAgents(roles []v1alpha1.AgentRole) []policy.Agent {
	var agents []policy.Agent
	for i := range roles {
		for _, name := range roles[i].Spec.ServiceAccounts {
			agents = append(agents, policy.Agent{Namespace: roles[i].Namespace, ServiceAccount: name})
		}
	}
	slices.SortFunc(agents, func(a, b policy.Agent) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(agents)
}

// ResolveAgent is ParseAgent for manifests, whose objects may name their own namespace. If text is
// empty or has no namespace, it returns the only matching agent of roles.
func ResolveAgent(text, namespace string, roles []v1alpha1.AgentRole) (policy.Agent, error) {
	if strings.Contains(text, "/") {
		return ParseAgent(text, namespace)
	}
	matching := slices.DeleteFunc(ListAgents(roles), func(agent policy.Agent) bool {
		return text != "" && agent.ServiceAccount != text
	})
	requested := policy.Agent{Namespace: namespace, ServiceAccount: text}
	switch {
	case len(matching) == 1:
		return matching[0], nil
	case text != "" && (len(matching) == 0 || slices.Contains(matching, requested)):
		return requested, nil
	case len(matching) == 0:
		return requested, errors.New("the policy has no AgentRole")
	}
	return requested, fmt.Errorf("name the agent: the policy has %d that match, such as %s and %s",
		len(matching), matching[0], matching[1])
}

// GetVerdict returns audit.Allow, audit.Deny, or audit.Hold for a call that needs confirmation.
func GetVerdict(decision *policy.Decision) string {
	switch {
	case !decision.Allowed:
		return audit.Deny
	case decision.NeedsConfirmation():
		return audit.Hold
	}
	return audit.Allow
}
