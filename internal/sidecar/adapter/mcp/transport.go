package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

var acceptJSONOrStream = []string{mcp.Accept}

// errNoUpstreamSession means that a notification, a response or a DELETE has no upstream session.
var errNoUpstreamSession = errors.New("the caller has no session at the server")

// handshakeError is the failure to open a hidden session. The request that needed it was not run.
type handshakeError struct{ cause error }

func (e *handshakeError) Error() string { return "the handshake failed: " + e.cause.Error() }

func (e *handshakeError) Unwrap() error { return e.cause }

// transport sends HTTP requests to the server, in the revision and the session of a client's request.
type transport struct {
	adapter *Adapter
	access  *serverAccess
	request *clientRequest
}

// connectUpstream is serverAccess.connectUpstream. Messages other than requests default to the permission that opened
// the caller's session, since they cannot be sent again in another.
func (t transport) connectUpstream(ctx context.Context, permission string) (*enforcer.Upstream, *enforcer.Denial) {
	client := t.adapter.sessions.lookupClient(t.access, t.request)
	if permission == "" && client != nil && !t.request.IsRequest() {
		first := t.adapter.sessions.lookupUpstream(hiddenSessionKey{client: client, user: t.access.user})
		if first != nil && slices.Contains(t.access.getListingPermissions(), first.permission) {
			permission = first.permission
		}
	}
	if t.request.isStartupTraffic() && t.access.isAwaitingUser() {
		return t.access.enforcer.Connector.ConnectWithoutUser(ctx, t.access.caller, t.access.server.Name, permission)
	}
	return t.access.connectUpstream(ctx, permission)
}

// sendMessage sends out in the caller's session at the server, which it returns. That is nil if the client has no
// session.
func (t transport) sendMessage(
	ctx context.Context, upstream *enforcer.Upstream, out upstreamRequest,
) (*http.Response, *upstreamSession, error) {
	if out.message != nil && out.message.Method == "initialize" {
		return t.sendHandshake(ctx, upstream, out)
	}
	if t.request.session == "" {
		httpResponse, err := t.sendInSession(ctx, nil, upstream, out)
		return httpResponse, nil, err
	}
	key, session := t.selectSession(upstream)
	if session == nil && !out.expectsResponse() {
		return nil, nil, errNoUpstreamSession
	}
	if session == nil {
		return t.sendInNewSession(ctx, key, nil, upstream, out)
	}
	httpResponse, err := t.sendInSession(ctx, session, upstream, out)
	if err != nil || !out.expectsResponse() || !t.needsNewSession(ctx, session, upstream, httpResponse.StatusCode) {
		return httpResponse, session, err
	}
	if !session.isHidden || session.permission != upstream.Permission {
		key.permission = upstream.Permission
	}
	_ = httpResponse.Body.Close()
	return t.sendInNewSession(ctx, key, session, upstream, out)
}

// selectSession returns the session in which to send over upstream, which is nil if one must be opened, and its key.
func (t transport) selectSession(upstream *enforcer.Upstream) (hiddenSessionKey, *upstreamSession) {
	store := &t.adapter.sessions
	client := store.getOrCreateClient(t.access, t.request.session, upstream)
	key := hiddenSessionKey{client, t.access.user, upstream.Permission}
	session := store.lookupUpstream(key)
	if session != nil {
		return key, session
	}
	firstKey := hiddenSessionKey{client: client, user: t.access.user}
	session = store.lookupUpstream(firstKey)
	if session != nil && t.adapter.cookies.needsOtherCookies(t.access, session, upstream) {
		return key, nil
	}
	return firstKey, session
}

// needsNewSession reports whether status rejects session for the credential of upstream, in a way that the client
// need not handle. With these statuses the server has not acted on the request, so it is safe to send again.
func (t transport) needsNewSession(
	ctx context.Context, session *upstreamSession, upstream *enforcer.Upstream, status int,
) bool {
	isOtherPermission := session.permission != upstream.Permission
	// The client is notified of an expired session only if it has state there, and can open another.
	isReplaceable := func() bool { return session.isHidden || t.request.isDetached || t.access.isAwaitingUser() }
	switch {
	case session.id == "":
		return false
	case status == http.StatusBadRequest:
		// Many servers respond with this, and not 404, to a session that they do not know.
		return isReplaceable() && t.hasSessionEnded(ctx, session)
	case status != http.StatusNotFound:
		return isOtherPermission && isCredentialRejected(status)
	case isReplaceable():
		return true
	}
	return isOtherPermission && !t.hasSessionEnded(ctx, session)
}

// hasSessionEnded distinguishes a session that has ended, which the client must handle, from one that the server
// only hides from other accounts.
func (t transport) hasSessionEnded(ctx context.Context, session *upstreamSession) bool {
	upstream, denial := t.connectUpstream(ctx, session.permission)
	if denial != nil {
		return false
	}
	httpResponse, err := t.sendInSession(ctx, session, upstream, newSidecarRequest("ping", nil))
	if err != nil {
		return true
	}
	defer httpResponse.Body.Close()
	return httpResponse.StatusCode == http.StatusNotFound || httpResponse.StatusCode == http.StatusBadRequest
}

// sendInNewSession sends out in the hidden session for key, which must not be rejected.
func (t transport) sendInNewSession(
	ctx context.Context, key hiddenSessionKey, rejected *upstreamSession,
	upstream *enforcer.Upstream, out upstreamRequest,
) (*http.Response, *upstreamSession, error) {
	session, err := t.adapter.sessions.getOrOpenHiddenSession(ctx, key, rejected, func() (*upstreamSession, error) {
		return t.openHiddenSession(ctx, key.client, upstream)
	})
	if err != nil {
		return nil, nil, &handshakeError{err}
	}
	if session.permission != upstream.Permission && key.permission == "" {
		// A concurrent request opened it with another credential, which the server may bind it to.
		return t.sendMessage(ctx, upstream, out)
	}
	httpResponse, err := t.sendInSession(ctx, session, upstream, out)
	return httpResponse, session, err
}

// sendHandshake sends the initialize request out, and returns the session that it opens.
func (t transport) sendHandshake(
	ctx context.Context, upstream *enforcer.Upstream, out upstreamRequest,
) (*http.Response, *upstreamSession, error) {
	session := newUpstreamSession(upstream)
	httpResponse, err := t.sendInSession(ctx, session, upstream, out)
	if err != nil {
		return nil, nil, err
	}
	if session.id = httpResponse.Header.Get(mcp.HeaderSession); len(session.id) > maxKeyBytes {
		_ = httpResponse.Body.Close()
		return nil, nil, fmt.Errorf("the server's %s is longer than %d bytes", mcp.HeaderSession, maxKeyBytes)
	}
	return httpResponse, session, nil
}

// openHiddenSession repeats the handshake of client, with the capabilities that the caller is granted.
func (t transport) openHiddenSession(
	ctx context.Context, client *clientSession, upstream *enforcer.Upstream,
) (*upstreamSession, error) {
	params := parseObject(client.handshake)
	t.access.removeDeniedCapabilities(&params, "capabilities")
	//nolint:bodyclose // ReadResultContext closes the body.
	httpResponse, session, err := t.sendHandshake(ctx, upstream, newSidecarRequest("initialize", params.Encode()))
	if err != nil {
		return nil, err
	}
	result, err := mcp.ReadResultContext(ctx, httpResponse)
	if err != nil {
		return nil, err
	}
	session.isHidden = true
	if version := result.GetString("protocolVersion"); len(version) == len(mcp.LegacyVersion) {
		session.version = version
	}
	initialized := &mcp.Message{Method: "notifications/initialized"}
	out := upstreamRequest{httpMethod: http.MethodPost, message: initialized}
	if httpResponse, err = t.sendInSession(ctx, session, upstream, out); err != nil {
		return nil, err
	}
	_ = httpResponse.Body.Close()
	if httpResponse.StatusCode == http.StatusTooManyRequests {
		return nil, newStatusError(httpResponse)
	}
	return session, nil
}

// endSessions removes the sessions that the client's DELETE ends, and deletes those whose credential the caller has,
// except for deleted. The server expires the others.
func (t transport) endSessions(ctx context.Context, deleted *upstreamSession) {
	key := sessionKey{t.access.server.Name, t.request.session}
	for hiddenKey, session := range t.adapter.sessions.removeSessions(key, t.access.user) {
		if session == deleted || session.id == "" {
			continue
		}
		upstream, denial := t.connectUpstream(ctx, session.permission)
		if denial != nil || hiddenKey.user != t.access.user && upstream.CredentialKey() != session.account {
			continue
		}
		httpResponse, err := t.sendInSession(ctx, session, upstream, upstreamRequest{httpMethod: http.MethodDelete})
		if err == nil {
			_ = httpResponse.Body.Close()
		}
	}
}

// sendInSession sends out in session, which may be nil.
func (t transport) sendInSession(
	ctx context.Context, session *upstreamSession, upstream *enforcer.Upstream, out upstreamRequest,
) (*http.Response, error) {
	header := make(http.Header, 8)
	maps.Copy(header, out.header)
	header["Accept"] = acceptJSONOrStream
	copyHeader(header, t.request.header, "User-Agent")
	copyHeader(header, t.request.header, mcp.HeaderVersion)
	if session != nil && session.id != "" {
		header[mcp.HeaderSession] = []string{session.id}
	}
	if session != nil && session.version != "" {
		header[mcp.HeaderVersion] = []string{session.version}
	}
	request := enforcer.UpstreamRequest{
		Method: out.httpMethod, Header: header, Stream: out.isLongLived,
		Cookies: t.adapter.cookies.getHeader(t.access, session, upstream),
	}
	switch m := out.message; {
	case out.httpMethod == http.MethodGet:
		header["Accept"] = streamType
	case m != nil:
		header["Content-Type"], request.Body = jsonType, m.Encode()
		if m.Method != "" && (t.request.modern || t.request.header[mcp.HeaderMethod] != nil) {
			header[mcp.HeaderMethod] = []string{m.Method}
		}
	}
	httpResponse, err := upstream.Send(ctx, request)
	if err == nil {
		t.adapter.cookies.storeCookies(t.access, session, upstream, httpResponse)
	}
	return httpResponse, err
}
