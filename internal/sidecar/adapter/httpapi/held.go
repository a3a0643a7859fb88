package httpapi

import (
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// RunHeldCall builds the request of a held call from its stored arguments and the headers of r, and runs it.
func (a *Adapter) RunHeldCall(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, request enforcer.Request,
) {
	x := &exchange{server: server}
	view, denied := caller.View(server.Name)
	if denied == nil {
		var err error
		x.parsed, err = a.getRouter(server).NewCall(request.Name, request.Arguments, r.Header.Get("Content-Type"))
		if decision := view.DecideUngrantedTool(request.Name); decision != nil {
			denied = denial.FromDecision(decision)
		} else if err != nil {
			denied = httpcall.NewDenial(err)
		} else {
			x.forwarded, denied = selectHeaders(r.Header, x.parsed, server, view)
		}
	}
	if denied != nil {
		a.enforcer.Authorizer.RecordDenial(caller, request, denied).WriteProblem(w)
		return
	}
	a.runCall(w, r, caller, x, request)
}

// rebindExchange moves a waiting call to the current policy, and repeats the checks of its route and headers.
func (a *Adapter) rebindExchange(x *exchange, caller *enforcer.Caller, header http.Header) *enforcer.Denial {
	name := x.server.Name
	server := caller.Server(name)
	view, denied := caller.View(name)
	if denied != nil {
		return denied
	}
	if server == nil || server.Spec.Protocol != v1alpha1.ProtocolHTTP {
		return denial.Newf(policy.ToolNotAllowed, "The server %q is no longer available to you.", name)
	}
	if server != x.server {
		x.server = server
		if err := x.parsed.Rebind(a.getRouter(server)); err != nil {
			return denial.Newf(policy.ToolChanged, "The call was not run, because %v. Send it again.", err)
		}
	}
	x.forwarded, denied = selectHeaders(header, x.parsed, server, view)
	return denied
}
