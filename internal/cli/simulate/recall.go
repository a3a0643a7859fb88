package simulate

import (
	"cmp"
	"errors"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// RecordedCall is a call that was reconstructed from an audit record.
type RecordedCall struct {
	Record *audit.Record
	Agent  policy.Agent
	// Header has the claims from the Remit-User header, and Token those from a verified token. Either may be nil.
	Header, Token policy.Claims
	Call          policy.Call
}

// User returns the claims that identified the user.
func (p RecordedCall) User() policy.Claims {
	if p.Token != nil {
		return p.Token
	}
	return p.Header
}

// NewCaller returns the caller of the recorded call, as the policy of agent identifies them.
func (p RecordedCall) NewCaller(agent *Agent) *policy.Caller {
	caller := agent.NewCaller(p.Token, true)
	caller.Claimed = p.Header
	caller.Session = p.Record.Session
	caller.Labels = p.Record.Labels
	caller.Now = p.Record.Time
	return caller
}

// ParseRecord parses a decision record. ok is false if the record does not contain a complete call: the
// call was malformed, was too large to store, or was a denied connection.
func (p *Policies) ParseRecord(record *audit.Record) (recorded RecordedCall, ok bool) {
	agent, agentErr := ParseAgent(record.Agent, "")
	arguments, argumentsErr := strictjson.DecodeObject(record.Arguments)
	user, userErr := parseClaims(record.Claims)
	header, headerErr := parseClaims(record.HeaderClaims)
	kind, known := KindsByName[cmp.Or(record.Kind, policy.KindTool.String())]
	if errors.Join(agentErr, argumentsErr, userErr, headerErr) != nil || !known || record.Server == "" {
		return recorded, false
	}
	if user == nil && record.User != "" {
		user = policy.Claims{"sub": record.User}
	}
	recorded = RecordedCall{Record: record, Agent: agent, Header: user, Call: rebuildCall(kind, record, arguments)}
	if record.Verified {
		recorded.Header, recorded.Token = header, user
	}
	if record.Decision == audit.Allow && p.GetAgent(agent).isProviderExecuted(recorded) {
		recorded.Call.Arguments = nil
	}
	return recorded, true
}

func parseClaims(raw strictjson.Raw) (policy.Claims, error) {
	if strictjson.IsAbsent(raw) {
		return nil, nil
	}
	return strictjson.DecodeObject(raw)
}

// isProviderExecuted reports whether a model provider may run the tool itself. The arguments of such a
// call are recorded afterwards, and no rule evaluates them.
func (a *Agent) isProviderExecuted(recorded RecordedCall) bool {
	server := a.Server(recorded.Call.Server)
	return recorded.Call.Kind == policy.KindTool && server != nil && server.Spec.Protocol.IsLLM() &&
		a.NewView(recorded.NewCaller(a), server.Name).DecideUnconditional(recorded.Call.Name).Allowed
}

// rebuildCall is the inverse of policy.Call's methods Tool and Params.
func rebuildCall(kind policy.Kind, record *audit.Record, arguments map[string]any) policy.Call {
	call := policy.Call{Kind: kind, Server: record.Server, Name: record.Tool, Arguments: arguments}
	switch kind {
	case policy.KindResource:
		call.Name, _ = arguments["uri"].(string)
	case policy.KindPrompt:
		call.Name, _ = arguments["name"].(string)
		call.Arguments, _ = arguments["arguments"].(map[string]any)
	case policy.KindFeature:
		features := []v1alpha1.Feature{v1alpha1.FeatureSampling, v1alpha1.FeatureElicitation, v1alpha1.FeatureRoots}
		for _, feature := range features {
			if (policy.Call{Kind: kind, Name: string(feature)}).Tool() == record.Tool {
				call.Name = string(feature)
			}
		}
	}
	return call
}
