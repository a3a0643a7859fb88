package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// verdictUnknown is the verdict for a call that the rules allow, if the guardrails cannot be read.
const verdictUnknown = "unknown"

// canIResult is the output of can-i.
type canIResult struct {
	Allowed    bool                    `json:"allowed"`
	Verdict    string                  `json:"verdict"`
	Agent      string                  `json:"agent"`
	Server     string                  `json:"server"`
	Tool       string                  `json:"tool"`
	Action     v1alpha1.Action         `json:"action,omitempty"`
	Reason     policy.Reason           `json:"reason,omitempty"`
	Message    string                  `json:"message,omitempty"`
	Rule       string                  `json:"rule,omitempty"`
	Arguments  strictjson.Raw          `json:"arguments,omitempty"`
	Confirm    v1alpha1.Confirm        `json:"confirm,omitempty"`
	Hold       *holdResult             `json:"hold,omitempty"`
	Credential v1alpha1.CredentialType `json:"credential,omitempty"`
	Limits     []string                `json:"limits,omitempty"`
	Labels     []string                `json:"labels,omitempty"`
	Rules      []ruleResult            `json:"rules"`
	// Notes explain causes that Rules does not show.
	Notes []string `json:"notes,omitempty"`
}

// holdResult is the spec.confirmation that applies to a held call.
type holdResult struct {
	TTL    string `json:"ttl"`
	Wait   string `json:"wait,omitempty"`
	Elicit bool   `json:"elicit,omitempty"`
}

// newHoldResult returns nil unless the call is held with other settings than the defaults.
func newHoldResult(agent *simulate.Agent, decision *policy.Decision) *holdResult {
	settings, server := agent.GetHoldSettings(decision), agent.Permission(decision.Permission).Server
	settings.Elicit = settings.Elicit && decision.Confirm == v1alpha1.ConfirmUser &&
		server.Spec.Protocol == v1alpha1.ProtocolMCP
	if !decision.NeedsConfirmation() || settings == policy.NewHoldSettings(nil) {
		return nil
	}
	hold := &holdResult{TTL: settings.TTL.String(), Elicit: settings.Elicit}
	if settings.Wait > 0 {
		hold.Wait = settings.Wait.String()
	}
	return hold
}

func (hold *holdResult) String() string {
	if hold == nil {
		return ""
	}
	text := "expires after " + hold.TTL
	if hold.Wait != "" {
		text += "; the call waits up to " + hold.Wait
	}
	if hold.Elicit {
		text += "; the MCP client asks the user"
	}
	return text
}

type ruleResult struct {
	Rule string `json:"rule"`
	// Level is the first check that the rule failed, or "allowed".
	Level  string `json:"level"`
	Detail string `json:"detail,omitempty"`
}

func newCanIResult(agent *simulate.Agent, call policy.Call, explanation policy.Explanation) *canIResult {
	result := &canIResult{
		Allowed: explanation.Allowed,
		Verdict: simulate.GetVerdict(&explanation.Decision),
		Agent:   agent.ID.String(),
		Server:  call.Server,
		Tool:    call.Tool(),
		Action:  explanation.Action,
		Reason:  explanation.Reason,
		Message: explanation.Message,
		Rule:    explanation.Rule,
		Confirm: explanation.Confirm,
		Labels:  explanation.Labels,
		Rules:   []ruleResult{},
	}
	for _, trace := range explanation.Rules {
		result.Rules = append(result.Rules, ruleResult{
			Rule:   trace.Rule,
			Level:  trace.Level.String(),
			Detail: trace.Detail,
		})
	}
	if len(explanation.Rules) == 0 {
		result.Notes = []string{describeMissingRule(agent, call)}
	}
	if !explanation.Allowed {
		return result
	}
	result.Arguments = strictjson.Encode(explanation.Arguments)
	result.Hold = newHoldResult(agent, &explanation.Decision)
	result.Credential = agent.Permission(explanation.Permission).Spec.Credential.Type()
	for _, counter := range explanation.Counters {
		limit := counter.FormatCapacity() + " " + counter.Per
		if counter.Window > 0 {
			limit += " in " + counter.Window.String()
		}
		result.Limits = append(result.Limits, limit)
	}
	if explanation.Reason != "" {
		result.Notes = append(result.Notes, "only mode Audit lets it through")
	}
	return result
}

// explainCall decides call as a sidecar would: a permission whose credential is missing only restricts,
// and a pinned tool that has changed is denied. Only objects from a cluster have the status for either.
func explainCall(agent *simulate.Agent, caller *policy.Caller, call policy.Call) *canIResult {
	var notes []string
	for _, p := range agent.Objects.Permissions {
		isGranted := slices.ContainsFunc(slices.Collect(maps.Values(agent.Roles())),
			func(role *v1alpha1.AgentRoleSpec) bool {
				return slices.Contains(role.Permissions, p.Name)
			})
		if isGranted && p.Spec.Server == call.Server && slices.Contains(agent.Objects.UnavailablePermissions, p.Name) {
			ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
			notes = append(notes, fmt.Sprintf("ToolPermission %s grants nothing for now: %s", p.Name, ready.Message))
		}
	}
	explanation := agent.Explain(caller, call)
	isToolChanged := slices.ContainsFunc(agent.Objects.Servers, func(server v1alpha1.ToolServer) bool {
		return server.Name == call.Server && slices.Contains(server.Status.ChangedTools, call.Name)
	})
	if explanation.Allowed && isToolChanged {
		explanation.Decision = policy.Decision{
			Reason: policy.ToolChanged,
			Action: explanation.Action,
			Rule:   explanation.Rule,
		}
		notes = append(notes, "the server has changed this pinned tool")
	}
	result := newCanIResult(agent, call, explanation)
	result.Notes = append(notes, result.Notes...)
	return result
}

func describeMissingRule(agent *simulate.Agent, call policy.Call) string {
	server := agent.Server(call.Server)
	switch {
	case len(agent.Roles()) == 0:
		return "no AgentRole is in force for " + agent.ID.String() +
			suggestAgent(agent.ID.ServiceAccount, agent.Objects.Roles)
	case server == nil:
		return fmt.Sprintf("the ToolServer %s is invalid", call.Server)
	case call.Kind == policy.KindTool && server.Tool(call.Name) == nil:
		var names []string
		for _, tool := range server.Spec.Tools {
			names = append(names, tool.Name)
		}
		return fmt.Sprintf("the catalog of %s has no tool %q%s",
			call.Server, call.Name, textutil.FormatSuggestion(call.Name, names))
	}
	return "no permission that is in force for the agent names the " + call.Kind.String()
}

// suggestAgent returns a spelling hint for name, a SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT, or "".
func suggestAgent(name string, roles []v1alpha1.AgentRole) string {
	names := listAgentNames(roles)
	if slices.Contains(names, name) {
		return ""
	}
	return textutil.FormatSuggestion(name, names)
}

// listAgentNames returns SERVICEACCOUNT and NAMESPACE/SERVICEACCOUNT for each agent that roles name.
func listAgentNames(roles []v1alpha1.AgentRole) (names []string) {
	for _, agent := range simulate.ListAgents(roles) {
		names = append(names, agent.ServiceAccount, agent.String())
	}
	return names
}

func (a *app) printCanIResult(result *canIResult) {
	switch result.Verdict {
	case audit.Allow:
		fmt.Fprintln(a.Out, colorize(a.Out, green, "yes"))
	case audit.Hold:
		fmt.Fprintf(a.Out, "%s, once confirmed by the %s\n",
			colorize(a.Out, yellow, "yes"), strings.ToLower(string(result.Confirm)))
	case verdictUnknown:
		fmt.Fprintln(a.Out, colorize(a.Out, yellow, "maybe"))
	default:
		fmt.Fprintln(a.Out, colorize(a.Out, red, "no"))
	}
	for _, field := range [][2]string{
		{"call", fmt.Sprintf("%s calls %s on %s", result.Agent, result.Tool, result.Server)},
		{"action", string(result.Action)},
		{"reason", string(result.Reason)},
		{"message", result.Message},
		{"rule", result.Rule},
		{"arguments", string(result.Arguments)},
		{"hold", result.Hold.String()},
		{"credential", string(result.Credential)},
		{"limits", strings.Join(result.Limits, "; ")},
		{"labels", strings.Join(result.Labels, ", ")},
		{"note", strings.Join(result.Notes, "; ")},
	} {
		if field[1] != "" {
			fmt.Fprintf(a.Out, "  %-11s %s\n", field[0], textutil.EscapeLine(field[1]))
		}
	}
	if len(result.Rules) == 0 {
		return
	}
	fmt.Fprintln(a.Out)
	header := []string{"RULE"}
	for level := range policy.LevelAllowed {
		header = append(header, strings.ToUpper(level.String()))
	}
	t := newTable(a.Out, append(header, "WHY")...)
	for _, rule := range result.Rules {
		row := []string{rule.Rule}
		mark := "ok"
		for level := range policy.LevelAllowed {
			if level.String() == rule.Level {
				row = append(row, "NO")
				mark = "-"
			} else {
				row = append(row, mark)
			}
		}
		t.addRow(append(row, formatCell(rule.Detail))...)
	}
	_ = t.flush()
}
