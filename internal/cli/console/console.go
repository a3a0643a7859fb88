// Package console serves remit ui: a page and its API, for a single user on loopback.
package console

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/shared/httpx"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

//go:embed web
var webFiles embed.FS

// securityHeaders are set on every response. The CSP allows no Trusted Types policy, so the browser
// rejects every conversion of a string to markup.
var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Frame-Options":              "DENY",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// Config selects the data that a console displays.
type Config struct {
	AuditClient auditclient.Client
	// Namespace limits the calls that the console reads and resolves. Empty means all namespaces.
	Namespace string
	// Source is the display name of the cluster or the state directory.
	Source string
	// Matrix is nil if there is no policy to read.
	Matrix MatrixFunc
	// IsProxyRunning reports whether a proxy is using the state directory. It is nil for a cluster.
	IsProxyRunning func() bool
}

// Console is an http.Handler whose API requires the secret in its Link.
type Console struct {
	config Config
	secret string
	routes *http.ServeMux
}

// New returns a console with a random secret.
func New(config Config) *Console {
	c := &Console{config: config, secret: rand.Text(), routes: http.NewServeMux()}
	pages, _ := fs.Sub(webFiles, "web") // It fails only for a malformed name.
	c.routes.Handle("GET /{file}", http.FileServerFS(pages))
	c.routes.Handle("GET /{$}", http.FileServerFS(pages))
	for pattern, handler := range map[string]endpoint{
		"GET /api/context":                     c.getContext,
		"GET /api/approvals":                   c.listApprovals,
		"GET /api/approvals/{namespace}/{id}":  c.getApproval,
		"POST /api/approvals/{namespace}/{id}": c.resolveApproval,
		"GET /api/calls":                       c.listCalls,
		"GET /api/counts":                      c.getCounts,
		"GET /api/denials":                     c.listTopDenials,
		"GET /api/matrix":                      c.getMatrix,
	} {
		c.routes.Handle(pattern, c.requireSecret(handler))
	}
	return c
}

// Listen opens the console's listener, which must be on loopback.
func Listen(address string) (net.Listener, error) {
	if !httpx.IsLoopbackHost(address) {
		return nil, fmt.Errorf("cannot listen on %q: the console acts as you and has no TLS, so give a loopback "+
			"address, such as 127.0.0.1:7366", address)
	}
	return net.Listen("tcp", address)
}

// Link returns the console's URL. The secret is in the fragment, which a browser does not send.
func (c *Console) Link(address net.Addr) string {
	return "http://" + address.String() + "/#secret=" + c.secret
}

// Serve serves until ctx ends.
func (c *Console) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: c, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	return httpx.Serve(ctx, server, listener, 0)
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	if reason := httpx.DescribeCrossOriginRequest(r); reason != "" {
		http.Error(w, reason, http.StatusForbidden)
		return
	}
	c.routes.ServeHTTP(w, r)
}

// requireSecret checks the bearer token. A cookie is not used, since browsers send it to every port of the host.
func (c *Console) requireSecret(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.secret)) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "Open the link that remit ui printed. Each run has a new one.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

type contextView struct {
	Source         string `json:"source"`
	Namespace      string `json:"namespace"`
	IsProxyStopped bool   `json:"isProxyStopped"`
}

func (c *Console) getContext(*http.Request) (any, error) {
	return contextView{
		Source:         textutil.EscapeLine(c.config.Source),
		Namespace:      textutil.EscapeLine(c.config.Namespace),
		IsProxyStopped: c.config.IsProxyRunning != nil && !c.config.IsProxyRunning(),
	}, nil
}

// resolveNamespace returns requested, or Config.Namespace if requested is empty. It fails if they conflict.
func (c *Console) resolveNamespace(requested string) (string, error) {
	switch configured := c.config.Namespace; {
	case requested == "":
		return configured, nil
	case configured != "" && requested != configured:
		return "", newStatusError(http.StatusForbidden,
			"this console covers only the namespace %s; start it with -A for all", configured)
	}
	return requested, nil
}
