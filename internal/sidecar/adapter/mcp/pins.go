package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// checkPin returns nil if a call to tool may proceed to the enforcer, and otherwise a denial that is not recorded.
// listErr is why the server's tools could not be listed.
func (a *authorizer) checkPin(ctx context.Context, tool *v1alpha1.Tool) (denied *enforcer.Denial, listErr error) {
	if tool == nil || tool.Digest == "" {
		return nil, nil
	}
	lister := a.adapter.newToolLister(a.getTransport())
	digest := lister.cache.getFreshDigest(tool.Name)
	// The enforcer denies a tool that is not offered, without revealing that it exists.
	if digest == tool.Digest || !a.access.isToolAllowed(tool.Name) {
		return nil, nil
	}
	if digest == "" {
		if digest, listErr = lister.fetchDigest(ctx, tool.Name); listErr != nil {
			err := fmt.Errorf("the tool's definition could not be checked against its pin: %w", listErr)
			return newRejectionDenial(a.access.server.Name, err), listErr
		}
	}
	if digest == tool.Digest {
		return nil, nil
	}
	return denial.Newf(policy.ToolChanged, "The server has changed or removed the tool %q since it was approved. "+
		"It cannot be used until an administrator has reviewed that.", tool.Name), nil
}

// buildPinResponse returns the response for the results of checkPin.
func (a *authorizer) buildPinResponse(denied *enforcer.Denial, listErr error) *response {
	status := getSessionError(listErr)
	switch {
	case status == nil:
	case status.Status == http.StatusNotFound && a.request.session != "":
		return newMessageResponse(status.Status, buildDenialError(a.request.ID, denied))
	case status.Status == http.StatusBadRequest && status.Response.Error != nil:
		// The server rejected the protocol version or the session, which the call would use too.
		message := status.Response
		message.ID = a.request.ID
		return newMessageResponse(status.Status, message)
	}
	return a.request.buildDenialResponse(denied)
}

// getSessionError returns the status in err if that concerns the client's session or revision, and otherwise nil.
func getSessionError(err error) *mcp.StatusError {
	_, isHidden := errors.AsType[*handshakeError](err)
	if status, ok := errors.AsType[*mcp.StatusError](err); ok && !isHidden && isProtocolStatus(status.Status) {
		return status
	}
	return nil
}

// toolLister sends the tools/list requests that originate in the sidecar.
type toolLister struct {
	transport transport
	access    *serverAccess
	cache     *definitionCache
}

func (a *Adapter) newToolLister(t transport) toolLister {
	return toolLister{transport: t, access: t.access, cache: a.getDefinitionCache(t.access.server)}
}

// fetchDigest returns the digest of tool in a recent listing. Concurrent calls share one listing, and its failure.
func (l toolLister) fetchDigest(ctx context.Context, tool string) (string, error) {
	accounts := l.buildAccountsKey(ctx)
	// A listing with other credentials cannot prove that tool is absent, but it may contain its digest.
	if other := l.cache.getOtherListing(accounts); other != nil {
		_ = other.waitForCompletion(ctx)
	}
	for {
		if digest := l.cache.getFreshDigest(tool); digest != "" {
			return digest, nil
		}
		listing, isNew := l.cache.getOrCreateListing(accounts)
		if isNew {
			l.runListing(ctx, listing)
		} else if err := listing.waitForCompletion(ctx); err != nil {
			return "", err
		}
		switch digest, isKnown := listing.digests[tool]; {
		case isKnown:
			return digest, nil
		case isNew, listing.isErrorShared:
			return "", cmp.Or(listing.err, errors.New("the tool is no longer granted"))
		}
		l.cache.removeListing(listing)
	}
}

// buildAccountsKey returns a key that is equal for callers to whom the server lists the same tools.
func (l toolLister) buildAccountsKey(ctx context.Context) string {
	key := strconv.AppendBool(nil, l.transport.request.modern)
	for _, permission := range l.access.getPermissions() {
		key = strconv.AppendQuote(key, permission)
		if upstream, denied := l.access.connectUpstream(ctx, permission); denied == nil {
			key = strconv.AppendQuote(key, upstream.CredentialKey())
		}
	}
	return string(key)
}

// runListing lists the server's tools, and completes listing with the digests of the caller's pinned tools.
func (l toolLister) runListing(ctx context.Context, listing *toolListing) {
	defer close(listing.done)
	reservation := memory.FromContext(ctx)
	defer reservation.Clear(memory.Retained)
	defer reservation.Clear(memory.Response)
	var pinned []string
	for _, tool := range l.access.server.Spec.Tools {
		if tool.Digest != "" && l.access.isToolAllowed(tool.Name) {
			pinned = append(pinned, tool.Name)
		}
	}
	permission := l.access.getView().Permission()
	listed, err := l.listTools(ctx, permission)
	if err == nil {
		listed, err = l.addFromOtherPermissions(ctx, listed, pinned, permission)
	}
	if err != nil {
		pinned = nil // The listing is incomplete, so no tool is marked as unlisted.
	}
	listing.digests, _ = l.cache.recordDefinitions(l.access, listed, pinned)
	listing.err, listing.completedAt = err, time.Now()
	listing.isErrorShared = err != nil && ctx.Err() == nil && getSessionError(err) == nil
}

// listTools returns the tools that the server lists to the credential of permission.
func (l toolLister) listTools(ctx context.Context, permission string) ([]definition, error) {
	upstream, denied := l.transport.connectUpstream(ctx, permission)
	if denied != nil {
		return nil, denied
	}
	items, err := mcp.ListTools(func(params strictjson.Object) (strictjson.Object, error) {
		if request := l.transport.request; request.modern {
			meta := parseObject(request.Members.Get("_meta"))
			meta.Delete("progressToken")
			params.Set("_meta", meta.Encode())
		}
		// Earlier pages, and a list of the client's that is being completed, stay in memory.
		memory.FromContext(ctx).RetainResponse()
		//nolint:bodyclose // ReadResultContext closes the body.
		httpResponse, _, err := l.transport.sendMessage(ctx, upstream, newSidecarRequest("tools/list", params.Encode()))
		if err != nil {
			return nil, err
		}
		return mcp.ReadResultContext(ctx, httpResponse)
	})
	return parseDefinitions(items), err
}

// addFromOtherPermissions adds the tools in requiredNames that were not listed to the credential of
// listedPermission. Some servers list to each credential only the tools that it may call.
func (l toolLister) addFromOtherPermissions(
	ctx context.Context, listed []definition, requiredNames []string, listedPermission string,
) ([]definition, error) {
	missing := map[string]bool{}
	for _, name := range requiredNames {
		missing[name] = true
	}
	for _, tool := range listed {
		delete(missing, tool.name)
	}
	var errs error
	for _, permission := range l.access.getListingPermissions() {
		if len(missing) == 0 || permission == listedPermission ||
			!coversAnyTool(l.transport.adapter.enforcer, permission, missing) {
			continue
		}
		listedTools, err := l.listTools(ctx, permission)
		errs = errors.Join(errs, err)
		for _, tool := range listedTools {
			if missing[tool.name] {
				delete(missing, tool.name)
				listed = append(listed, tool)
			}
		}
	}
	if len(missing) == 0 {
		errs = nil
	}
	return listed, errs
}

func coversAnyTool(g *enforcer.Enforcer, permission string, tools map[string]bool) bool {
	current, _ := g.Policy()
	if current == nil || current.Permission(permission) == nil {
		return false
	}
	return slices.ContainsFunc(current.Permission(permission).ListTools(), func(name string) bool {
		return tools[name]
	})
}
