package enforcer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/secretmask"
	"toolremit.dev/toolremit/internal/sidecar/enforcer/internal/credential"
)

const defaultTimeout = 10 * time.Minute

var userAgent = []string{"toolremit"}

// Upstream sends requests to one server with one credential.
type Upstream struct {
	// Permission names the permission whose credential it uses.
	Permission string

	watcher  blockWatcher
	server   *policy.Server
	provider credential.Provider
	signer   credential.Signer
	// isIssued is set if the credential is an issued token.
	isIssued bool
	user     *credential.User
	now      func() time.Time
	// tracestate is sent only with a traceparent.
	traceparent string
	tracestate  []string
	// masker extends the caller's masker with any token that was obtained for this call.
	masker secretmask.Masker
	// hasSideEffects is true if the call modifies state, whatever its HTTP method is.
	hasSideEffects bool
	// sentCount counts the requests that are in flight or may have reached the server.
	sentCount atomic.Int32
}

// UpstreamRequest is a request to a server.
type UpstreamRequest struct {
	// Tool selects the url of a tool that has its own.
	Tool   string
	Method string
	// Path is escaped, and is appended to the server's url. Query is added to that url's own.
	Path, Query string
	// Header holds the headers to forward.
	Header http.Header
	// Cookies is a Cookie header's value, with cookies that the server itself has set.
	Cookies string
	Body    []byte
	// BodyStream, if not nil, replaces Body. It is read on another goroutine, possibly after Send has returned,
	// and a read error aborts the request.
	BodyStream io.Reader
	// BodyStreamLength is the exact length of BodyStream, or -1 if that is unknown.
	BodyStreamLength int64
	// Stream disables the server's timeout once the response headers have arrived.
	Stream bool
	// ResetTimeoutOnRead restarts the timeout after each read of the response, since a model may generate for a long
	// time.
	ResetTimeoutOnRead bool
}

// Timeout returns the server's spec.timeout, or the default.
func (u *Upstream) Timeout() time.Duration {
	if u.server.Spec.Timeout != nil {
		return u.server.Spec.Timeout.Duration
	}
	return defaultTimeout
}

// CredentialKey returns an opaque value that is equal for two Upstreams only if they act as the same account.
// Renewing a token does not change it. It is empty if the permission has no credential.
func (u *Upstream) CredentialKey() string { return u.provider.GetAccountKey(u.user) }

// Send sends request. It follows no redirect, and masks credentials in the response.
func (u *Upstream) Send(ctx context.Context, request UpstreamRequest) (*http.Response, error) {
	target, err := u.buildTargetURL(request)
	if err != nil {
		return nil, err
	}
	signer := u.signer.Signer
	if u.isIssued && !u.server.IsTokenAudience(request.Tool) {
		signer = nil
	}
	if err := u.watcher.checkBlock(); err != nil {
		return nil, err
	}
	u.sentCount.Add(1)
	response, err := httpclient.Send(ctx, &httpclient.Request{
		Method:             request.Method,
		URL:                target,
		Header:             u.buildHeader(request.Header, request.Cookies),
		Signer:             signer,
		Body:               request.Body,
		BodyStream:         request.BodyStream,
		BodyStreamLength:   request.BodyStreamLength,
		CABundle:           u.server.Spec.CABundle,
		Timeout:            u.Timeout(),
		Stream:             request.Stream,
		ResetTimeoutOnRead: request.ResetTimeoutOnRead,
		DisableRetry:       u.hasSideEffects,
		Watcher:            &u.watcher,
	})
	if httpclient.IsNotSent(err) {
		u.sentCount.Add(-1)
	}
	if err != nil {
		return nil, u.maskError(err)
	}
	if response.StatusCode == http.StatusUnauthorized {
		u.provider.ReportRejected(u.signer, u.now())
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		_ = response.Body.Close() // What follows is not HTTP, and so cannot be searched for credentials.
		return nil, errors.New("the upstream returned unsupported status 101 Switching Protocols")
	}
	u.maskResponse(response)
	return response, nil
}

func (u *Upstream) buildTargetURL(request UpstreamRequest) (*url.URL, error) {
	base := u.server.GetToolURL(request.Tool)
	if request.Path == "" && request.Query == "" {
		return base, nil
	}
	target := *base
	if request.Path != "" {
		target.RawPath = strings.TrimSuffix(target.EscapedPath(), "/") + request.Path
		path, err := url.PathUnescape(target.RawPath)
		target.Path = path
		if err != nil || request.Path[0] != '/' || target.EscapedPath() != target.RawPath ||
			strings.Contains(path+"/", "/../") {
			return nil, errors.New("the request path must be correctly escaped and stay below the server's url")
		}
	}
	if target.RawQuery != "" && request.Query != "" {
		target.RawQuery += "&"
	}
	target.RawQuery += request.Query
	return &target, nil
}

// buildHeader returns a new map, so that the adapter cannot read the credential that the signer adds.
func (u *Upstream) buildHeader(forwarded http.Header, cookies string) http.Header {
	header := http.Header{}
	for name, values := range forwarded {
		if !isPrivateHeader(name) {
			header[name] = values
		}
	}
	if u.traceparent != "" {
		header["Traceparent"] = []string{u.traceparent}
		if u.tracestate != nil {
			header["Tracestate"] = u.tracestate
		}
	}
	for name, value := range u.server.Spec.Headers {
		header.Set(name, value)
	}
	if cookies != "" {
		httpclient.AddCookies(header, cookies)
	}
	if getFirstHeader(header, "User-Agent") == "" {
		header["User-Agent"] = userAgent
	}
	return header
}

// isPrivateHeader reports whether the header name is hop-by-hop, or could carry the caller's own credential.
func isPrivateHeader(name string) bool {
	switch name {
	case "Authorization", "X-Api-Key", "Cookie", "Proxy-Authorization", "Host",
		"Accept-Encoding", "Content-Length", "Expect",
		"Connection", "Proxy-Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return strings.HasPrefix(name, "Remit-")
}

// DescribeFailure returns the denial for an error from Send or from reading its response. It records nothing.
func (u *Upstream) DescribeFailure(err error) *Denial {
	return newFailureDenial(u.server, u.masker, err)
}

func newFailureDenial(server *policy.Server, masker secretmask.Masker, err error) *Denial {
	cause := masker.MaskString(err.Error())
	if httpclient.IsNotSent(err) {
		denial := newUnavailableDenial("The server %s cannot be reached, so the call was not run: %s.",
			server.Name, cause)
		return denial.WithStatus(http.StatusBadGateway)
	}
	status := http.StatusBadGateway
	if errors.Is(err, httpclient.ErrTimeout) {
		status = http.StatusGatewayTimeout
	}
	return newUnavailableDenial("The server %s gave no usable answer: %s. "+
		"The call may or may not have taken effect.", server.Name, cause).WithStatus(status)
}
