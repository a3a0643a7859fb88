package mcp

import (
	"context"
	"errors"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// taskKey identifies a task for the one user and Remit-Session that may query it. The server may not
// distinguish an agent's users, and may give the same id to two of them.
type taskKey struct {
	server string
	scope  ledgerapi.Scope
	id     string
}

// task is a tool call whose result comes in a later request. Its enforcer.Call is pending until then.
type task struct {
	origin         enforcer.Origin
	id, permission string
	filtered       bool
}

func (t *task) buildPendingKey() string { return "task " + t.id }

// lookupTask returns the caller's own task, while its tool is still granted.
func (a *Adapter) lookupTask(access *serverAccess, id string) *task {
	t, ok := a.tasks.Get(taskKey{access.server.Name, access.caller.Scope(), id})
	if !ok || !access.isToolAllowed(t.origin.Tool) {
		return nil
	}
	return t
}

// authorizeTaskRequest grants a request about a task, on the credential of the call that began it.
func (a *authorizer) authorizeTaskRequest(ctx context.Context) (*grant, *response) {
	t := a.adapter.lookupTask(a.access, a.request.Members.GetString("taskId"))
	if t == nil {
		denied := a.access.recordDenial(a.request, denial.New(policy.ToolNotAllowed,
			"There is no such task: it was not begun here by this user in this session, "+
				"or its tool is no longer allowed."))
		return nil, a.request.buildErrorResponse(http.StatusOK, mcp.CodeInvalidParams, denied)
	}
	granted, denied := a.authorizeNonCall(ctx, t.permission)
	if granted != nil {
		granted.task, granted.origin = t, t.origin
	}
	return granted, denied
}

// getCreatedTask returns the task that a server answered a tool call with, or nil.
func (f *responseFilter) getCreatedTask(m *mcp.Message) strictjson.Object {
	switch {
	case f.request.Method != "tools/call":
		return nil
	case m.Members.Get("taskId") != nil && m.Members.GetString("resultType") == "task":
		return m.Members
	case f.request.isTaskRequested():
		return parseObject(m.Members.Get("task"))
	}
	return nil
}

// storeTask stores the created task, and keeps the call pending until the task ends.
func (f *responseFilter) storeTask(m *mcp.Message, created strictjson.Object) *enforcer.Denial {
	t := &task{
		origin: f.grant.origin, id: created.GetString("taskId"), permission: f.grant.upstream.Permission,
		filtered: f.grant.call.IsFiltered(),
	}
	if t.id == "" || len(t.id) > maxKeyBytes {
		return f.grant.recordFailure(errors.New("the server's task has no usable taskId"))
	}
	f.grant.call.StorePending(t.buildPendingKey())
	f.adapter.tasks.Add(taskKey{f.access.server.Name, f.access.caller.Scope(), t.id}, t)
	return f.filterTask(m, t, false)
}

func (f *responseFilter) filterTaskResponse(m *mcp.Message) *enforcer.Denial {
	return f.filterTask(m, f.grant.task, f.request.Method == "tasks/result")
}

func (f *responseFilter) filterTaskNotification(m *mcp.Message) bool {
	t := f.adapter.lookupTask(f.access, m.Members.GetString("taskId"))
	return t != nil && f.filterTask(m, t, false) == nil
}

// filterTask filters the state of t, or its result if isResult is true. The first message that shows that the
// task has ended completes the call's record.
func (f *responseFilter) filterTask(m *mcp.Message, t *task, isResult bool) *enforcer.Denial {
	if denial := f.filterInputRequests(m, t.origin); denial != nil {
		return denial
	}
	status := m.Members.GetString("status")
	if isResult || status == "failed" || status == "cancelled" || !strictjson.IsAbsent(m.Members.Get("result")) {
		if call := f.access.takePendingCall(t.buildPendingKey()); call != nil {
			return f.finishCall(m, call, enforcer.CallRedactions)
		}
	}
	return f.filterPayload(m, t.origin, enforcer.CallRedactions)
}

// filterTaskItem returns an item of tasks/list filtered for the caller, or nil.
func (f *responseFilter) filterTaskItem(id string, item strictjson.Raw) strictjson.Raw {
	state := mcp.Message{Result: item, Members: parseObject(item)}
	if t := f.adapter.lookupTask(f.access, id); t == nil || f.filterTask(&state, t, false) != nil {
		return nil
	}
	return state.Result
}
