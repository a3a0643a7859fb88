package mcp

import (
	"context"
	"net/http"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// isStartupTraffic reports whether the request is one that a client sends when it connects, or to keep or end its
// connection. None of these reads or changes a user's data.
func (r *clientRequest) isStartupTraffic() bool {
	switch r.Method {
	case "initialize", "notifications/initialized", "server/discover", "ping", "tools/list":
		return true
	}
	return r.httpMethod == http.MethodDelete
}

// isAwaitingUser reports whether the caller names no user, and has permissions on the server only with one.
func (a *serverAccess) isAwaitingUser() bool {
	return a.user == "" && a.getListingView() != a.getView()
}

// getListingView returns the view that decides which tools are listed. For a caller that awaits a user, it has what
// any user could be granted.
func (a *serverAccess) getListingView() *policy.View {
	view := a.getView()
	if a.user != "" || view == nil || view.Permission() != "" {
		return view
	}
	if a.cachedListingView == nil {
		if a.cachedListingView = view.ForAnyUser(); a.cachedListingView.Permission() == "" {
			a.cachedListingView = view
		}
	}
	return a.cachedListingView
}

func (a *serverAccess) getListingPermissions() []string {
	if view := a.getListingView(); view != nil {
		return view.Permissions()
	}
	return nil
}

// authorizeStartup grants start-up traffic to a caller that awaits a user. If the server cannot be reached without a
// user, the sidecar responds instead, and each user's first call opens a hidden session.
func (a *authorizer) authorizeStartup(ctx context.Context) (*grant, *response) {
	if client := a.adapter.sessions.lookupClient(a.access, a.request); client != nil && client.primary == nil {
		return nil, a.respondWithoutServer(ctx)
	}
	upstream, denial := a.getTransport().connectUpstream(ctx, "")
	switch {
	case denial == nil:
		return &grant{upstream: upstream, onCredentialRejected: a.respondWithoutServer}, nil
	case denial.Reason == policy.Unauthenticated:
		return nil, a.respondWithoutServer(ctx)
	}
	return nil, a.request.buildDenialResponse(a.access.recordDenial(a.request, denial))
}

// respondWithoutServer responds to start-up traffic from the catalog.
func (a *authorizer) respondWithoutServer(ctx context.Context) *response {
	switch a.request.Method {
	case "initialize":
		return a.acceptHandshake()
	case "server/discover":
		// The server's era is unknown, and this makes the client fall back to the one that every server has.
		const message = "The server's revisions cannot be discovered without a user. Send initialize."
		return newMessageResponse(http.StatusNotFound,
			mcp.NewErrorResponse(a.request.ID, mcp.CodeMethodNotFound, message, nil))
	case "tools/list":
		var tools []strictjson.Raw
		changed, _ := a.adapter.getDefinitionCache(a.access.server).getChangedTools()
		for _, offer := range a.access.getListingView().ListTools() {
			if !slices.Contains(changed, offer.Name) {
				tools = append(tools, buildCatalogDefinition(offer))
			}
		}
		return a.request.buildListResponse("tools", tools)
	case "ping":
		return a.request.buildResultResponse(nil)
	case "":
		a.getTransport().endSessions(ctx, nil)
		return &response{status: http.StatusNoContent}
	}
	return &response{status: http.StatusAccepted}
}

func (a *authorizer) acceptHandshake() *response {
	version := a.request.Members.GetString("protocolVersion")
	if !slices.Contains(mcp.LegacyVersions, version) {
		version = mcp.LegacyVersion
	}
	var capabilities strictjson.Object
	for _, t := range topics {
		if t.kind == policy.KindTool || a.access.getListingView().GrantsKind(t.kind) {
			capabilities.Set(t.name, strictjson.Raw(`{"listChanged":true}`))
		}
	}
	accepted := a.request.buildResultResponse(strictjson.Object{
		{Name: "protocolVersion", Value: strictjson.Quote(version)},
		{Name: "capabilities", Value: capabilities.Encode()},
		{Name: "serverInfo", Value: sidecarInfo},
	})
	accepted.header = http.Header{mcp.HeaderSession: {a.adapter.sessions.addClient(a.access, a.request, nil)}}
	return accepted
}

func buildCatalogDefinition(offer policy.Offer) strictjson.Raw {
	definition := strictjson.Object{
		{Name: "name", Value: strictjson.Quote(offer.Name)}, {Name: "inputSchema", Value: offer.Schema},
	}
	if offer.Description != "" {
		definition.Set("description", strictjson.Quote(offer.Description))
	}
	return definition.Encode()
}
