// Package learn narrows a policy to the calls that an audit trail shows. It starts from the rule
// that currently allows each call, so credentials, constraints, redaction and conditions are preserved.
package learn

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// maxSamples bounds the calls that are kept to check one rule.
const maxSamples = 256

// maxSkippedNotes bounds the notes about skipped calls. Counts includes all of those calls.
const maxSkippedNotes = 256

// Learner accumulates audit records one at a time. Its memory grows with the policy, not with the trail.
type Learner struct {
	// KeepUnconfirmedWrites keeps confirm: None on every write that has it.
	KeepUnconfirmedWrites bool

	policies *simulate.Policies
	// observedAgents has the agents with a tool call that was learned from. Only their permissions are narrowed.
	observedAgents map[policy.Agent]bool
	// enforcingPolicies has, for the agents that need it, the policy with no permission in mode Audit.
	enforcingPolicies map[policy.Agent]*simulate.Agent
	// skipNotes explains, for each agent, server, tool and cause, the first call that ran and is not learned from.
	skipNotes map[skipKey]string
	agents    map[policy.Agent]*simulate.Agent
	// initialPolicies allow everything on one server, for an agent whose namespace has no role yet.
	initialPolicies map[initialPolicyKey]*simulate.Agent
	usages          map[usageKey]*ruleUsage
	seed            maphash.Seed
	counts          Counts
}

type skipKey struct{ agent, server, tool, cause string }

// Counts classifies the decision records.
type Counts struct {
	Learned int
	// NotRun calls were denied or held, Unreadable ones are recorded only in part, and Revoked ones
	// are denied by the input policy.
	NotRun, Unreadable, Revoked int
	// Violating calls ran only because mode Audit did not enforce a constraint or the tool's schema.
	Violating int
}

// usageKey identifies one tool of one rule.
type usageKey struct {
	namespace, permission string
	rule                  int
	tool                  string
}

// ruleUsage summarizes the calls of one usageKey.
type ruleUsage struct {
	agent     *simulate.Agent
	arguments *profile
	actions   map[v1alpha1.Action]bool
	roles     map[string]*v1alpha1.AgentRoleSpec
	// redact has the redactions of the caller's other rules, since those rules may be removed.
	redact v1alpha1.Redact
	// allowedByAuditMode is true if mode Audit allowed an argument that the rule does not name.
	allowedByAuditMode bool
	// confirmed is true if any of the calls was confirmed.
	confirmed bool
	// samples has one call of each shape.
	samples []sampleCall
	shapes  map[uint64]bool
}

// sampleCall is a recorded call that a narrowed rule must still allow.
type sampleCall struct{ simulate.RecordedCall }

func (sample sampleCall) explainDecision(agent *simulate.Agent) policy.Explanation {
	return agent.Explain(sample.NewCaller(agent), sample.Call)
}

// New returns a learner that narrows the policies.
func New(policies *simulate.Policies) *Learner {
	return &Learner{
		policies:          policies,
		observedAgents:    map[policy.Agent]bool{},
		enforcingPolicies: map[policy.Agent]*simulate.Agent{},
		skipNotes:         map[skipKey]string{},
		agents:            map[policy.Agent]*simulate.Agent{},
		initialPolicies:   map[initialPolicyKey]*simulate.Agent{},
		usages:            map[usageKey]*ruleUsage{},
		seed:              maphash.MakeSeed(),
	}
}

// Add learns from a decision record. It fails if the policy lacks the record's ToolServer.
func (l *Learner) Add(record *audit.Record) error {
	if record.IsPlainModelCall() {
		return nil // Models are not narrowed, and an agent that only calls one has not shown which tools it needs.
	}
	if record.Decision != audit.Allow {
		l.counts.NotRun++
		return nil
	}
	recorded, isComplete := l.policies.ParseRecord(record)
	if !isComplete {
		l.counts.Unreadable++
		l.recordSkipped(record, "are recorded only in part", "")
		return nil
	}
	if l.agents[recorded.Agent] == nil {
		l.agents[recorded.Agent] = l.policies.GetAgent(recorded.Agent)
	}
	agent, err := l.getOrCreateBasePolicy(l.agents[recorded.Agent], recorded)
	if err != nil {
		return err
	}
	if l.isInitialPolicy(agent) {
		// The new role uses trustHeader, since a record does not have the issuer's JWKS URL.
		recorded.Header, recorded.Token = recorded.User(), nil
	}
	call := sampleCall{RecordedCall: recorded}
	explanation := call.explainDecision(agent)
	if !explanation.Allowed {
		l.counts.Revoked++
		return nil
	}
	allowedByAuditMode := explanation.Reason != ""
	if allowedByAuditMode {
		explanation = call.explainDecision(l.getEnforcingPolicy(agent))
		if !explanation.Allowed {
			l.counts.Violating++
			l.recordSkipped(record, "ran only because of mode Audit", explanation.Message)
			return nil
		}
	}
	l.counts.Learned++
	chosen := explanation.Rules[slices.IndexFunc(explanation.Rules, func(trace policy.RuleTrace) bool {
		return trace.Rule == explanation.Rule
	})]
	// Grants of resources, prompts, features and models have no index, and are not narrowed.
	if chosen.Index >= 0 {
		key := usageKey{
			namespace:  recorded.Agent.Namespace,
			permission: chosen.Permission,
			rule:       chosen.Index,
			tool:       recorded.Call.Name,
		}
		l.recordUsage(key, agent, call, &explanation)
		l.observedAgents[recorded.Agent] = true
		l.usages[key].allowedByAuditMode = l.usages[key].allowedByAuditMode || allowedByAuditMode
	}
	return nil
}

// getEnforcingPolicy returns the agent's policy with every constraint enforced. A tool that has no
// schema accepts any argument in it, since mode Audit is how its arguments are discovered.
func (l *Learner) getEnforcingPolicy(agent *simulate.Agent) *simulate.Agent {
	if l.enforcingPolicies[agent.ID] == nil {
		objects := agent.Objects
		objects.Servers = copyWithOpenSchemas(objects.Servers)
		objects.Permissions = slices.Clone(objects.Permissions)
		for i := range objects.Permissions {
			objects.Permissions[i].Spec.Mode = v1alpha1.ModeEnforce
		}
		l.enforcingPolicies[agent.ID] = simulate.Compile(agent.ID, objects)
	}
	return l.enforcingPolicies[agent.ID]
}

func (l *Learner) recordSkipped(record *audit.Record, cause, detail string) {
	key := skipKey{agent: record.Agent, server: record.Server, tool: record.Tool, cause: cause}
	if l.skipNotes[key] == "" && len(l.skipNotes) < maxSkippedNotes {
		l.skipNotes[key] = strings.TrimSpace(
			fmt.Sprintf("%s: calls of %s that %s are not learned from; the first is %q. %s",
				record.Agent, record.Tool, cause, record.Call, detail))
	}
}

func (l *Learner) recordUsage(key usageKey, agent *simulate.Agent, call sampleCall, explanation *policy.Explanation) {
	usage := l.usages[key]
	if usage == nil {
		usage = &ruleUsage{
			agent:     agent,
			arguments: newProfile(),
			actions:   map[v1alpha1.Action]bool{},
			roles:     map[string]*v1alpha1.AgentRoleSpec{},
			shapes:    map[uint64]bool{},
		}
		l.usages[key] = usage
	}
	if usage.roles[explanation.Role] == nil {
		usage.roles[explanation.Role] = agent.Roles()[explanation.Role]
	}
	// A role reads only the claims from its own source, even if the call has others for another role.
	var user policy.Claims
	if source := usage.roles[explanation.Role].User; source != nil && source.TrustHeader {
		user = call.Header
	} else if source != nil {
		user = call.Token
	}
	usage.arguments.addValue("", explanation.Arguments, user, 0)
	usage.actions[explanation.Action] = true
	usage.confirmed = usage.confirmed || call.Record.Confirmation != ""
	for _, trace := range explanation.Rules {
		permission := agent.Permission(trace.Permission)
		if permission == nil || trace.Index < 0 || trace.Level <= policy.LevelTool {
			continue
		}
		if redact := permission.Spec.Rules[trace.Index].Redact; redact != nil {
			usage.redact.Fields = appendUnique(usage.redact.Fields, redact.Fields)
			usage.redact.Patterns = appendUnique(usage.redact.Patterns, redact.Patterns)
		}
	}
	encoded := fmt.Append(nil, call.Agent, explanation.Role, explanation.Action)
	encoded = appendShape(encoded, call.Call.Arguments)
	shape := maphash.Bytes(l.seed, appendShape(encoded, user))
	if !usage.shapes[shape] && len(usage.samples) < maxSamples {
		usage.shapes[shape] = true
		usage.samples = append(usage.samples, call)
	}
}

func appendUnique(set, additions v1alpha1.Patterns) v1alpha1.Patterns {
	for _, pattern := range additions {
		if !slices.Contains(set, pattern) {
			set = append(set, pattern)
		}
	}
	return set
}

// appendShape appends the keys and types of value to dst, without its scalar values.
func appendShape(dst []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			dst = appendShape(append(append(dst, '{'), key...), value[key])
		}
		return append(dst, '}')
	case []any:
		for _, item := range value[:min(len(value), 2)] {
			dst = appendShape(append(dst, '['), item)
		}
		return append(dst, ']')
	}
	return fmt.Appendf(dst, ":%T", value)
}

func (l *Learner) listUsageKeys() []usageKey {
	return slices.SortedFunc(maps.Keys(l.usages), func(a, b usageKey) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.permission, b.permission),
			cmp.Compare(a.rule, b.rule), cmp.Compare(a.tool, b.tool))
	})
}
