package learn

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/cli/testsuite"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

const maxCasesPerRule = 3

// addCases adds test cases for recorded calls, and for variants of them with another value or tool.
// A variant is kept only if the learned policy denies it. agents are the policies that were narrowed.
func (r *Result) addCases(drafts []*ruleDraft, agents []*simulate.Agent) {
	learned := simulate.New(func(namespace string) policy.Objects { return r.Namespaces[namespace] })
	addCase := func(name string, sample sampleCall, expectAllowed bool) {
		// A case has one set of claims, for both the token and the header.
		sample.Header = sample.User()
		explanation := sample.explainDecision(learned.GetAgent(sample.Agent))
		if explanation.Allowed != expectAllowed {
			return
		}
		step := testsuite.Step{
			Agent:      sample.Agent.String(),
			User:       sample.User(),
			Unverified: sample.Header != nil && sample.Token == nil,
			Session:    sample.Record.Session,
			Labels:     sample.Record.Labels,
			Call:       sample.Call,
			Expect:     &testsuite.Expect{Verdict: simulate.GetVerdict(&explanation.Decision)},
		}
		if step.Expect.Verdict == audit.Deny {
			step.Expect.Reason = explanation.Reason
		}
		r.Cases = append(r.Cases, testsuite.Case{Name: name, Start: sample.Record.Time, Steps: []testsuite.Step{step}})
	}
	byAgent := map[policy.Agent][]sampleCall{}
	for _, d := range drafts {
		for i, sample := range d.samples {
			byAgent[sample.Agent] = append(byAgent[sample.Agent], sample)
			if !sample.explainDecision(learned.GetAgent(sample.Agent)).Allowed {
				r.addNote("the learned policy denies the call %s of %s; 'remit replay' lists all such calls",
					sample.Record.Call, d.key.tool)
			} else if i < maxCasesPerRule {
				addCase(fmt.Sprintf("%s as in call %s", d.key.tool, sample.Record.Call), sample, true)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(d.arguments.members)) {
			sample := d.samples[0]
			if sample.Call.Arguments[name] == nil {
				continue
			}
			sample.Call.Arguments = maps.Clone(sample.Call.Arguments)
			sample.Call.Arguments[name] = generateOtherValue(sample.Call.Arguments[name])
			addCase(fmt.Sprintf("%s with another %s", d.key.tool, name), sample, false)
		}
	}
	for _, agent := range agents {
		for _, sample := range listUnusedToolCalls(byAgent[agent.ID], agent.Permissions()) {
			addCase(sample.Call.Name+" was never used", sample, false)
		}
	}
}

// listUnusedToolCalls returns a call of each tool that permissions grant and samples lack, on the servers in samples.
func listUnusedToolCalls(samples []sampleCall, permissions []*policy.Permission) (calls []sampleCall) {
	type toolKey struct{ server, tool string }
	byServer := map[string]sampleCall{}
	used := map[toolKey]bool{}
	for _, sample := range samples {
		byServer[sample.Call.Server] = sample
		used[toolKey{server: sample.Call.Server, tool: sample.Call.Name}] = true
	}
	for _, permission := range permissions {
		server := permission.Server.Name
		for _, tool := range permission.ListTools() {
			key := toolKey{server: server, tool: tool}
			if sample, found := byServer[server]; found && !used[key] {
				used[key] = true
				sample.Call = policy.Call{Server: server, Name: tool}
				calls = append(calls, sample)
			}
		}
	}
	return calls
}

// generateOtherValue returns a value with the type and format of value, such as another user would send.
func generateOtherValue(value any) any {
	switch value := value.(type) {
	case string:
		switch {
		case strings.Contains(value, "://"):
			return "https://other.example/"
		case strings.Contains(value, "@"):
			return "someone@other.example"
		case strings.Contains(value, "/"):
			return "/other/file"
		}
		return "other-" + value
	case json.Number:
		return json.Number("987654321987654")
	case bool:
		return !value
	case []any:
		other := make([]any, len(value))
		for i, item := range value {
			other[i] = generateOtherValue(item)
		}
		return other
	case map[string]any:
		other := make(map[string]any, len(value))
		for key, member := range value {
			other[key] = generateOtherValue(member)
		}
		return other
	}
	return value
}
