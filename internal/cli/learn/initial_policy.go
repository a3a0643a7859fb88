package learn

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

type initialPolicyKey struct {
	agent   policy.Agent
	server  string
	forUser bool
}

// getOrCreateBasePolicy returns the policy to narrow: agent itself, unless its namespace has no role. In that
// case it is a new permission and role that allow everything on the call's server.
func (l *Learner) getOrCreateBasePolicy(
	agent *simulate.Agent, recorded simulate.RecordedCall,
) (*simulate.Agent, error) {
	if len(agent.Objects.Roles) > 0 {
		return agent, nil
	}
	key := initialPolicyKey{agent: agent.ID, server: recorded.Call.Server, forUser: recorded.User() != nil}
	if initialPolicy := l.initialPolicies[key]; initialPolicy != nil {
		return initialPolicy, nil
	}
	if _, err := agent.ResolveServer(recorded.Call); err != nil {
		return nil, fmt.Errorf("%w; learning needs the catalog, which 'remit discover' writes", err)
	}
	meta := metav1.ObjectMeta{Namespace: agent.ID.Namespace, Name: agent.ID.ServiceAccount + "-" + key.server}
	role := v1alpha1.AgentRole{Spec: v1alpha1.AgentRoleSpec{ServiceAccounts: []string{agent.ID.ServiceAccount}}}
	if key.forUser {
		meta.Name += "-users"
		role.Spec.User = &v1alpha1.User{TrustHeader: true}
	}
	isNameTaken := func(p v1alpha1.ToolPermission) bool { return p.Name == meta.Name }
	for slices.ContainsFunc(agent.Objects.Permissions, isNameTaken) {
		meta.Name += "-learned"
	}
	role.ObjectMeta = meta
	role.Spec.Permissions = []string{meta.Name}
	allowAll := v1alpha1.Rule{
		Tools:   []string{"*"},
		Actions: []v1alpha1.Action{v1alpha1.ActionRead, v1alpha1.ActionWrite, v1alpha1.ActionDelete},
		Confirm: v1alpha1.ConfirmNone,
	}
	permission := v1alpha1.ToolPermission{
		ObjectMeta: meta,
		Spec:       v1alpha1.ToolPermissionSpec{Server: key.server, Rules: []v1alpha1.Rule{allowAll}},
	}
	l.initialPolicies[key] = simulate.Compile(agent.ID, policy.Objects{
		Servers:     copyWithOpenSchemas(agent.Objects.Servers),
		Permissions: []v1alpha1.ToolPermission{permission},
		Roles:       []v1alpha1.AgentRole{role},
		Guardrails:  agent.Objects.Guardrails,
	})
	return l.initialPolicies[key], nil
}

// copyWithOpenSchemas returns a copy of servers in which tools that have no schema accept any argument.
func copyWithOpenSchemas(servers []v1alpha1.ToolServer) []v1alpha1.ToolServer {
	servers = slices.Clone(servers)
	for i := range servers {
		tools := slices.Clone(servers[i].Spec.Tools)
		for j := range tools {
			if tools[j].InputSchema == nil {
				tools[j].InputSchema = &runtime.RawExtension{
					Raw: []byte(`{"type":"object","additionalProperties":true}`),
				}
			}
		}
		servers[i].Spec.Tools = tools
	}
	return servers
}

func (l *Learner) isInitialPolicy(agent *simulate.Agent) bool { return l.agents[agent.ID] != agent }
