package llm

import (
	"maps"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// threadState is the state of a provider-stored conversation that the agent does not have.
type threadState struct {
	// latestResponseID names the response to continue from. A stream that is not paused keeps the id of the first.
	latestResponseID string
	// errorResults are the results of the calls that were denied last. The provider rejects a request without them.
	errorResults strictjson.Raw
	// offers and diverged are copied from the turn, for a thread that stores its tools.
	offers   provider.Offers
	diverged bool
}

// maxThreadBytes bounds the size of one threadState. A larger one is not cached.
const maxThreadBytes = 16 << 10

func (state *threadState) estimateSize() int {
	size := len(state.latestResponseID) + len(state.errorResults)
	for _, names := range []map[string]bool{state.offers.Removed, state.offers.Runnable, state.offers.Toolsets} {
		for name := range names {
			size += len(name) + 32
		}
	}
	return size
}

// inheritOffers restores the tools of a thread that stores them, whose later requests do not repeat them. It fails
// if the thread is not cached, or if one of its provider-run tools is no longer granted.
func (table *threadTable) inheritOffers(access *access, thread provider.Thread, tools *provider.ToolFilter) error {
	if !thread.StoresTools || thread.PreviousID == nil {
		return nil
	}
	cached, ok := table.Get(access.newCacheKey(thread.PreviousID.Text()))
	for name := range cached.offers.Runnable {
		ok = ok && tools.AllowHostedTool(name)
	}
	if !ok {
		return thread.NotFound
	}
	tools.AnyKept = cached.offers.AnyKept
	tools.HasFrameworkTool = cached.offers.HasFrameworkTool
	tools.Unreported = maps.Clone(cached.offers.Unreported)
	tools.Removed = maps.Clone(cached.offers.Removed)
	tools.Toolsets = maps.Clone(cached.offers.Toolsets)
	return nil
}

// resumeThread adds the cached state to a request that continues a response in which calls were denied. It reports
// whether the provider's history differs from the agent's.
func (table *threadTable) resumeThread(access *access, request *request) (diverged bool) {
	previousID := request.thread.PreviousID
	if previousID == nil {
		return false
	}
	cached, _ := table.Get(access.newCacheKey(previousID.Text()))
	if cached.latestResponseID != "" {
		previousID.Replace(cached.latestResponseID)
	}
	if cached.errorResults != nil {
		request.route.Provider.GetMessages(request.body).InsertItems(0, jsontree.New(cached.errorResults).Items()...)
	}
	return cached.diverged
}

// saveThread caches the state that a request which continues output will lack.
func (table *threadTable) saveThread(access *access, request *request, output *output, errorResults []*jsontree.Node) {
	thread := request.thread
	if !thread.Stored {
		return
	}
	state := threadState{latestResponseID: output.Latest.ID}
	ids := []string{output.First.ID, output.Latest.ID}
	if thread.IsConversation {
		state.latestResponseID = ""
		ids = []string{thread.PreviousID.Text()}
	}
	if errorResults != nil {
		state.errorResults = jsontree.Encode(errorResults)
	}
	if thread.StoresTools {
		state.offers = request.tools.Offers
		state.diverged = output.diverged
	}
	needed := thread.StoresTools || state.errorResults != nil || !thread.IsConversation && output.IsRetried()
	for _, id := range ids {
		if needed && state.estimateSize() <= maxThreadBytes {
			table.Add(access.newCacheKey(id), state)
		} else if thread.IsConversation {
			table.Remove(access.newCacheKey(id))
		}
	}
}
