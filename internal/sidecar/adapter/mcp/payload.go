package mcp

import (
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// finishCall redacts and inspects m, and records it as the result of call. Like filterPayload, it does not update
// m.Members.
func (f *responseFilter) finishCall(
	m *mcp.Message, call *enforcer.Call, scope enforcer.RedactionScope,
) (denial *enforcer.Denial) {
	*getPayload(m), denial = call.Finish(f.ctx, buildResult(m, scope))
	return denial
}

// filterPayload redacts and inspects a message that completes no call's record. scope is ServerRedactions for a
// message that only shares a call's stream: a server with one channel, such as stdio, cannot attribute it to a call.
func (f *responseFilter) filterPayload(
	m *mcp.Message, origin enforcer.Origin, scope enforcer.RedactionScope,
) (denial *enforcer.Denial) {
	origin.Server = f.access.server.Name
	result := buildResult(m, scope)
	*getPayload(m), denial = f.access.enforcer.Results.FilterResult(f.ctx, f.access.caller, origin, result)
	return denial
}

func buildResult(m *mcp.Message, scope enforcer.RedactionScope) enforcer.Result {
	return enforcer.Result{
		Outcome: getOutcome(m), Body: *getPayload(m), Parsed: true, MapContent: getContentMapper(m), Redactions: scope,
	}
}

// getPayload returns a pointer to the params, error or result of m.
func getPayload(m *mcp.Message) *strictjson.Raw {
	switch {
	case !m.IsResponse():
		return &m.Params
	case m.Error != nil:
		return &m.Error
	}
	return &m.Result
}

// getOutcome returns the audit outcome of a result, or of a task's state.
func getOutcome(m *mcp.Message) string {
	var status string
	if m.Members.Get("taskId") != nil {
		status = m.Members.GetString("status")
	}
	switch {
	case status == "cancelled":
		return audit.OutcomeCancelled
	case m.Error != nil, isTrue(m.Members.Get("isError")), status == "failed",
		isTrue(parseObject(m.Members.Get("result")).Get("isError")):
		return audit.OutcomeError
	}
	return audit.OutcomeOK
}
