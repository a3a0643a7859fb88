package checkapi

import (
	"bytes"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

func (a *api) listConfirmations(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	holds, denial := a.enforcer.Confirmations.ListHolds(r.Context(), caller)
	return map[string]any{"confirmations": holds}, denial
}

func (a *api) resolveConfirmation(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	var decision struct {
		Approve *bool  `json:"approve"`
		Reason  string `json:"reason,omitzero"`
	}
	if denial := decodeRequest(r, &decision, memory.RelayCost); denial != nil {
		return nil, denial
	}
	if decision.Approve == nil {
		return nil, newInvalidRequestDenial(`The request needs "approve": true or false.`)
	}
	id := r.PathValue("id")
	return decision, a.enforcer.Confirmations.ResolveHold(r.Context(), caller, id, *decision.Approve, decision.Reason)
}

func (a *api) getConfirmation(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	return a.enforcer.Confirmations.GetHold(r.Context(), caller, r.PathValue("id"))
}

// requestConfirmation holds a call of any protocol ahead of time, so that it finds an approval when it is made.
func (a *api) requestConfirmation(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	var body callRequest
	request, denial := a.decodeCall(r, caller, &body, &body)
	if denial != nil {
		return nil, denial
	}
	return newPreviewResponse(a.enforcer.Confirmations.RequestHold(r.Context(), caller, request)), nil
}

// runHeldCall runs the call of a hold from its stored arguments, and responds as the call's protocol does.
func (a *api) runHeldCall(w http.ResponseWriter, r *http.Request) {
	g := a.enforcer
	// net/http detects a client disconnect only once the body has been read.
	if denial := requireEmptyBody(r); denial != nil {
		denial.WriteProblem(w)
		return
	}
	caller := g.IdentifyCaller(r.Context(), r.Header)
	caller, request, denied := g.Confirmations.LoadHeldCall(r.Context(), caller, r.PathValue("id"))
	if denied != nil {
		denied.WriteProblem(w)
		return
	}
	server := caller.Server(request.Server)
	if server == nil {
		// The protocol is unknown, and status 200 would be a success to a client that expects an HTTP response.
		denied = denial.Newf(policy.ToolNotAllowed, "The server %q is no longer available to you.", request.Server)
		g.Authorizer.RecordDenial(caller, request, denied).WriteProblem(w)
	} else if runner, ok := a.adapters[server.Spec.Protocol].(enforcer.Runner); ok {
		runner.RunHeldCall(w, r, caller, server, request)
	} else {
		WriteJSON(w, a.beginCall(r, caller, request, enforcer.RunsInAgent))
	}
}

// requireEmptyBody accepts no body or an empty object, so that no client expects other arguments than the stored ones
// to be used.
func requireEmptyBody(r *http.Request) *enforcer.Denial {
	body, denial := enforcer.ReadBodyWithCost(r, MaxBodyBytes, memory.RelayCost)
	if denial != nil {
		return denial
	}
	if text := string(bytes.TrimSpace(body)); text != "" && text != "{}" {
		return newInvalidRequestDenial("The request must have no body: a held call runs with its stored arguments.")
	}
	return nil
}
