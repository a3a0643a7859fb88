package guard

import (
	"bytes"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// NewAPIHandler returns the handler for an HTTP API. A token names only tools, so the catalog of server maps each
// request to a tool. The path below the ToolServer's url is appended to upstream.
func (g *Guard) NewAPIHandler(server *policy.Server, upstream *url.URL) http.Handler {
	router := httpcall.NewRouter(server)
	base := strings.TrimSuffix(server.URL.EscapedPath(), "/")
	files := &httpcall.FileStore{MaxBytes: httpcall.MaxUploadBytes}
	return g.requireToken(func(w http.ResponseWriter, r *http.Request, t *token) {
		var checked httpcall.Request
		var denied *denial.Denial
		call, err := parseRequestHead(router, base, r)
		if err == nil {
			defer call.Close()
			err = call.ReadBody(w, r, files)
		}
		if err == nil {
			if denied = t.authorizeToolCall(call.Tool, call.Arguments); denied == nil {
				checked, err = call.BuildRequest(call.Arguments)
			}
		}
		if errors.Is(err, httpcall.ErrNoTool) {
			denied = denial.New(policy.ToolNotAllowed, "No tool of the guard's catalog has this method and path.")
		} else if err != nil {
			denied = httpcall.NewDenial(err)
		}
		if denied != nil {
			g.logDenial(r, t, denied)
			denied.WriteProblem(w)
			return
		}
		memory.FromContext(r.Context()).Clear(memory.Decoded)
		target := *upstream
		target.RawPath = strings.TrimSuffix(upstream.EscapedPath(), "/") + checked.Path
		target.RawQuery = checked.Query
		target.Path, _ = url.PathUnescape(target.RawPath) // Both parts were escaped by the library.
		maps.Copy(r.Header, checked.Header)
		if checked.Stream == nil {
			checked.Stream, checked.StreamLength = bytes.NewReader(checked.Body), int64(len(checked.Body))
		}
		forwardRequest(w, r, &target, checked.ContentType, checked.Stream, checked.StreamLength)
	})
}

func parseRequestHead(router *httpcall.Router, base string, r *http.Request) (*httpcall.Call, error) {
	rest, hasBase := strings.CutPrefix(r.URL.EscapedPath(), base)
	if !hasBase || rest != "" && rest[0] != '/' {
		return nil, httpcall.ErrNoTool
	}
	return router.ParseHead(r, rest)
}
