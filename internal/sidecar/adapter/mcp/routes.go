package mcp

import (
	"context"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const maxResponseRoutes = 4096

// responseRoute maps a client's response to the session and the user that a server's request was made for. The ids
// of such requests collide between sessions, so the client receives them prefixed with the route's id.
type responseRoute struct {
	session          sessionKey
	user, permission string
	identityHeader   http.Header
}

// tagID returns the id that is sent to the client for the server's request id.
func (f *responseFilter) tagID(id strictjson.Raw) strictjson.Raw {
	// An id that starts with ownIDPrefix is tagged too, so that a server cannot name a prompt.
	text, _ := strictjson.Unquote(id)
	if !f.usesHiddenSession && !f.request.hasMetaIdentity && !strings.HasPrefix(text, ownIDPrefix) {
		return id
	}
	if f.routeID == "" {
		f.routeID = generateID()
		f.adapter.responseRoutes.Add(f.routeID, responseRoute{
			session: sessionKey{f.access.server.Name, f.request.session},
			user:    f.access.user, permission: f.grant.upstream.Permission,
			identityHeader: f.request.copyIdentityHeaders(),
		})
	}
	return strictjson.Quote(f.routeID + ":" + string(id))
}

// authorizeResponse grants the client's response to a request of the server.
func (a *authorizer) authorizeResponse(ctx context.Context) (*grant, *response) {
	tagged, _ := strictjson.Unquote(a.request.ID)
	if strings.HasPrefix(tagged, promptIDPrefix) {
		return nil, a.acceptLegacyAnswer(ctx, tagged)
	}
	var permission string
	if strings.HasPrefix(tagged, ownIDPrefix) {
		routeID, id, _ := strings.Cut(tagged, ":")
		route, ok := a.adapter.responseRoutes.Get(routeID)
		original := strictjson.Raw(id)
		if !ok || route.session != (sessionKey{a.access.server.Name, a.request.session}) ||
			!a.access.mayActFor(route.user) || !original.IsValid() || original.Kind() != '"' && original.Kind() != '0' {
			return nil, a.access.denyRequest(a.request, policy.InvalidArguments,
				"No request with the response's id is pending for this user in this session.")
		}
		a.access.setCallerFromHeader(ctx, route.identityHeader)
		a.request.ID, permission = original, route.permission
	}
	if denied := a.checkFeatureInput(a.request.Members); denied != nil {
		return nil, denied
	}
	return a.authorizeNonCall(ctx, permission)
}
