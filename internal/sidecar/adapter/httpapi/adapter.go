// Package httpapi serves ToolServers of the protocol HTTP.
package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// Adapter implements enforcer.Adapter and enforcer.Runner.
type Adapter struct {
	enforcer *enforcer.Enforcer
	routers  *lru.Cache[string, cachedRouter]
	files    httpcall.FileStore
}

type cachedRouter struct {
	*httpcall.Router
	server *policy.Server
}

// exchange is one request of the agent's, from when it is parsed until its response is written.
type exchange struct {
	server *policy.Server
	parsed *httpcall.Call
	// forwarded has the headers that are sent upstream without being arguments.
	forwarded http.Header
}

// New returns an Adapter that stores uploads in uploadDirectory, or in that of os.TempDir if it is empty.
func New(g *enforcer.Enforcer, uploadDirectory string) *Adapter {
	routers, _ := lru.New[string, cachedRouter](256)
	return &Adapter{
		enforcer: g,
		routers:  routers,
		files:    httpcall.FileStore{Directory: uploadDirectory, MaxBytes: httpcall.MaxUploadBytes},
	}
}

func (a *Adapter) getRouter(server *policy.Server) *httpcall.Router {
	cached, _ := a.routers.Get(server.Name)
	if cached.server != server {
		cached = cachedRouter{Router: httpcall.NewRouter(server), server: server}
		a.routers.Add(server.Name, cached)
	}
	return cached.Router
}

// Serve checks one request, and sends the one that was checked.
func (a *Adapter) Serve(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, path string,
) {
	x := &exchange{server: server}
	denied := a.parseRequest(w, r, caller, x, path)
	defer x.parsed.Close()
	request := enforcer.Request{Server: server.Name, Name: x.parsed.Tool, Arguments: x.parsed.Arguments}
	if denied != nil {
		request.Arguments = strictjson.Encode(map[string]any{"method": r.Method, "path": path, "query": r.URL.RawQuery})
		denied = a.enforcer.Authorizer.RecordDenial(caller, request, denied)
		discardBody(r, denied)
		denied.WriteProblem(w)
		return
	}
	a.runCall(w, r, caller, x, request)
}

// parseRequest sets x.parsed, also with a denial.
func (a *Adapter) parseRequest(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, x *exchange, path string,
) *enforcer.Denial {
	var err error
	x.parsed, err = a.getRouter(x.server).ParseHead(r, path)
	view, denied := caller.View(x.server.Name)
	switch {
	case denied != nil:
		return denied
	case errors.Is(err, httpcall.ErrNoTool):
		return denial.Newf(policy.ToolNotAllowed, "%.16s %.200q is not among the tools that you may use.",
			r.Method, path)
	case err != nil:
		return httpcall.NewDenial(err)
	}
	if x.forwarded, denied = selectHeaders(r.Header, x.parsed, x.server, view); denied != nil {
		return denied
	}
	if x.parsed.HasStreamedBody() {
		// No file is stored for a call that no arguments could make allowed.
		if decision := view.DecideUngrantedTool(x.parsed.Tool); decision != nil {
			return denial.FromDecision(decision)
		}
	}
	if err := x.parsed.ReadBody(w, r, &a.files); err != nil {
		return httpcall.NewDenial(err)
	}
	return nil
}

// discardBody reads the rest of a denied request's body, because many clients fail with a broken pipe rather than
// read a response while they are sending.
func discardBody(r *http.Request, denied *enforcer.Denial) {
	memory.FromContext(r.Context()).Release()
	if r.Header["Expect"] == nil && denied.Status() != http.StatusRequestEntityTooLarge {
		limit := min(max(r.ContentLength, httpcall.MaxBodyBytes), httpcall.MaxUploadBytes)
		_, _ = io.CopyN(io.Discard, r.Body, limit) // The denial is the response in any case.
	}
}

func (a *Adapter) runCall(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, x *exchange, request enforcer.Request,
) {
	rebind := func(current *enforcer.Caller) *enforcer.Denial { return a.rebindExchange(x, current, r.Header) }
	call, denied := a.enforcer.Confirmations.BeginCallAndWait(r.Context(), caller, request, enforcer.WaitOptions{
		Rebind:        rebind,
		RetainedBytes: x.parsed.CountRetainedBytes(),
	})
	if denied != nil {
		denied.WriteProblem(w)
		return
	}
	call.ReleaseDecodedArguments(r.Context())
	checked, err := x.parsed.BuildRequest(call.Arguments)
	if err != nil {
		call.CancelUnsent(policy.InvalidArguments, fmt.Sprintf("The call was not run, because %v.", err)).
			WriteProblem(w)
		return
	}
	response, err := call.Upstream.Send(r.Context(), enforcer.UpstreamRequest{
		Tool:             request.Name,
		Method:           checked.Method,
		Path:             checked.Path,
		Query:            checked.Query,
		Header:           buildUpstreamHeader(x.forwarded, &checked, call),
		Cookies:          checked.Cookies,
		Body:             checked.Body,
		BodyStream:       checked.Stream,
		BodyStreamLength: checked.StreamLength,
	})
	if err != nil {
		call.Fail(err).WriteProblem(w)
		return
	}
	defer response.Body.Close()
	writeResponse(w, r, call, response, linkRewriter{server: x.server, call: x.parsed, sent: &checked, host: r.Host})
}
