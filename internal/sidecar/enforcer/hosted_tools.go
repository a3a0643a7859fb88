package enforcer

import (
	"context"
	"fmt"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// RecordHostedCall records a call that a model provider runs, and adds its labels to the session. Its arguments cannot
// be checked before it runs, so it is denied unless the grant is unconditional.
func (a *Authorizer) RecordHostedCall(ctx context.Context, c *Caller, request Request) (*Call, *Denial) {
	decision, denial := decideUnconditionalGrant(c, request.Server, request.Name)
	return a.admitUnchecked(ctx, c, request, decision, denial)
}

// RecordBuiltinToolOffer records that a response used a tool that is part of the model and is not in the catalog. The
// grant of the model covers it.
func (a *Authorizer) RecordBuiltinToolOffer(
	ctx context.Context, c *Caller, server, model, tool string,
) (*Call, *Denial) {
	decision, denial := c.decideModel(server, model)
	decision.Counters = nil // The request's own record counts its tokens.
	return a.admitUnchecked(ctx, c, newModelRequest(server, model, []string{tool}), decision, denial)
}

func decideUnconditionalGrant(c *Caller, server, tool string) (policy.Decision, *Denial) {
	view, denial := c.View(server)
	if denial != nil {
		return policy.Decision{}, denial
	}
	decision := view.DecideUnconditional(tool)
	if !decision.Allowed {
		return decision, &Denial{
			Reason:  policy.ToolNotAllowed,
			Message: fmt.Sprintf("The provider may not run the tool %.256q.", tool),
		}
	}
	return decision, nil
}

// admitUnchecked admits a call that was authorized without its arguments. If denial is set, it records that instead.
func (a *Authorizer) admitUnchecked(
	ctx context.Context, c *Caller, request Request, decision policy.Decision, denial *Denial,
) (*Call, *Denial) {
	if denial != nil {
		return nil, a.RecordDenial(c, request, denial)
	}
	call := a.newCall(c, request)
	sent := request.Arguments
	call.server = c.Server(request.Server)
	call.decision = decision
	call.record.Decision = audit.Allow
	call.record.Action = string(decision.Action)
	call.record.Rule = decision.Rule
	if sent != nil || request.Kind != policy.KindModel {
		call.setRecordArguments(sent, sent.Kind() == '{' && sent.IsValid(), audit.MaxArgumentsBytes)
	}
	if denials := a.admitCalls(ctx, []*Call{call}); denials != nil {
		return nil, a.recorder.recordDenials([]*Call{call}, denials)[0]
	}
	return call, nil
}
