package mcp

import (
	"net/http"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

const maxCookieJars = 8192

// cookieKey identifies the requests that share cookies.
type cookieKey struct {
	server serverKey
	// session is nil for requests without a session, which share cookies within scope.
	session *upstreamSession
	scope   ledgerapi.Scope
	// account is enforcer.Upstream.CredentialKey.
	account string
}

// cookieStore keeps the cookies that servers set. Clients never receive them.
type cookieStore struct {
	jars *lru.Cache[cookieKey, *mcp.CookieJar]
	// isUsed is true once any server has set a cookie.
	isUsed atomic.Bool
}

func buildCookieKey(access *serverAccess, session *upstreamSession, account string) cookieKey {
	key := cookieKey{server: buildServerKey(access.server), session: session, account: account}
	if session == nil {
		key.scope = access.caller.Scope()
	}
	return key
}

// getHeader returns the Cookie header for a request in session, which may be nil, over upstream.
func (s *cookieStore) getHeader(access *serverAccess, session *upstreamSession, upstream *enforcer.Upstream) string {
	if !s.isUsed.Load() {
		return ""
	}
	if jar, ok := s.jars.Get(buildCookieKey(access, session, upstream.CredentialKey())); ok {
		return jar.FormatHeader()
	}
	return ""
}

// storeCookies stores the cookies in the response to such a request.
func (s *cookieStore) storeCookies(
	access *serverAccess, session *upstreamSession, upstream *enforcer.Upstream, httpResponse *http.Response,
) {
	if httpResponse.Header["Set-Cookie"] == nil {
		return
	}
	jar := getOrAddEntry(s.jars, buildCookieKey(access, session, upstream.CredentialKey()), new(mcp.CookieJar))
	jar.StoreCookies(httpResponse, access.server.URL.EscapedPath())
	s.isUsed.Store(true)
}

// needsOtherCookies reports whether session has cookies that belong to an account other than that of upstream.
func (s *cookieStore) needsOtherCookies(
	access *serverAccess, session *upstreamSession, upstream *enforcer.Upstream,
) bool {
	return s.isUsed.Load() && s.jars.Contains(buildCookieKey(access, session, session.account)) &&
		session.account != upstream.CredentialKey()
}
