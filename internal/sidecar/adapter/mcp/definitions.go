package mcp

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// digestTTL is how long a listed definition's digest is valid for calls to a pinned tool.
const digestTTL = 5 * time.Second

// unlistedDigest is the placeholder digest of a tool that is no longer listed, or whose definition is invalid.
const unlistedDigest = "unlisted"

type serverKey struct{ name, url string }

func buildServerKey(server *policy.Server) serverKey { return serverKey{server.Name, server.Spec.URL} }

// definitionCache holds the definitions that a server last listed for the tools in its catalog.
type definitionCache struct {
	mu    sync.RWMutex
	tools map[string]observedTool
	// listings has the sidecar's recent listings, by toolListing.accounts.
	listings      map[string]*toolListing
	latestListing *toolListing
	// changed names the pinned tools that differ from their digests in reportedFor.
	changed     []string
	reportedFor *policy.Server
	// changedSignal is closed and replaced when changed changes.
	changedSignal chan struct{}
}

type observedTool struct {
	observedAt time.Time
	// digest is empty for a tool that was not pinned.
	digest          string
	argumentHeaders []mcp.ArgumentHeader
}

// definition is a tool in a server's list.
type definition struct {
	name    string
	members strictjson.Object
}

func parseDefinitions(items []strictjson.Raw) []definition {
	tools := make([]definition, 0, len(items))
	for _, item := range items {
		members := parseObject(item)
		if members.RejectCaseVariants("name", "description", "inputSchema", "outputSchema") == nil {
			tools = append(tools, definition{members.GetString("name"), members})
		}
	}
	return tools
}

func (a *Adapter) getDefinitionCache(server *policy.Server) *definitionCache {
	key := buildServerKey(server)
	if known, ok := a.definitionCaches.Get(key); ok {
		return known
	}
	created := &definitionCache{
		tools: map[string]observedTool{}, listings: map[string]*toolListing{}, changedSignal: make(chan struct{}),
	}
	return getOrAddEntry(a.definitionCaches, key, created)
}

func (d *definitionCache) getObservedTool(tool string) (observedTool, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	observed, ok := d.tools[tool]
	return observed, ok
}

// getChangedTools returns the pinned tools that have changed, and a channel that is closed when those differ.
func (d *definitionCache) getChangedTools() ([]string, <-chan struct{}) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.changed, d.changedSignal
}

// expireDigests makes the next call to a pinned tool list the server's tools again.
func (d *definitionCache) expireDigests() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.listings)
	for name, observed := range d.tools {
		observed.observedAt = time.Time{}
		d.tools[name] = observed
	}
}

// getArgumentHeaders returns the arguments of tool that the server also requires as headers.
func (d *definitionCache) getArgumentHeaders(tool *v1alpha1.Tool) []mcp.ArgumentHeader {
	if observed, ok := d.getObservedTool(tool.Name); ok || tool.InputSchema == nil {
		return observed.argumentHeaders
	}
	return parseArgumentHeaders(tool.InputSchema.Raw)
}

func parseArgumentHeaders(schema strictjson.Raw) []mcp.ArgumentHeader {
	if !bytes.Contains(schema, []byte("x-mcp-header")) {
		return nil
	}
	return mcp.ParseArgumentHeaders(schema)
}

// recordDefinitions caches the listed tools, and marks each of requiredNames that is absent as unlisted. It
// returns the digests of both, and reports and returns the names of the pinned tools that have changed.
func (d *definitionCache) recordDefinitions(
	access *serverAccess, listed []definition, requiredNames []string,
) (digests map[string]string, changed []string) {
	now, server := time.Now(), access.server
	observed := map[string]observedTool{}
	for _, name := range requiredNames {
		// With a zero observedAt the entry is never fresh, because the server may list the tool to another user.
		observed[name] = observedTool{digest: unlistedDigest}
	}
	for _, tool := range listed {
		pinned := server.Tool(tool.name)
		if pinned == nil {
			continue
		}
		next := observedTool{observedAt: now, argumentHeaders: parseArgumentHeaders(tool.members.Get("inputSchema"))}
		if pinned.Digest != "" {
			var err error
			if next.digest, err = mcp.ComputeToolDigest(tool.members); err != nil {
				next.digest = unlistedDigest
			}
		}
		// Of two definitions with one name, the one that does not match the pin takes precedence.
		if earlier := observed[tool.name]; earlier.observedAt.IsZero() || earlier.digest == pinned.Digest {
			observed[tool.name] = next
		}
	}

	digests = map[string]string{}
	for name, tool := range observed {
		if tool.digest != "" {
			digests[name] = tool.digest
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	maps.Copy(d.tools, observed)
	maps.DeleteFunc(d.tools, func(name string, _ observedTool) bool { return server.Tool(name) == nil })
	for name, observed := range d.tools {
		if pin := server.Tool(name).Digest; pin != "" && observed.digest != "" && observed.digest != pin {
			changed = append(changed, name)
		}
	}
	slices.Sort(changed)
	differs := !slices.Equal(changed, d.changed)
	if differs || d.reportedFor != server {
		d.changed, d.reportedFor = changed, server
		access.enforcer.ReportChangedTools(server.Name, changed)
	}
	if differs {
		close(d.changedSignal)
		d.changedSignal = make(chan struct{})
	}
	return digests, changed
}

func (d *definitionCache) getFreshDigest(tool string) string {
	if observed, _ := d.getObservedTool(tool); time.Since(observed.observedAt) < digestTTL {
		return observed.digest
	}
	return ""
}

// toolListing is one listing of a server's tools by the sidecar.
type toolListing struct {
	// accounts identifies the credentials that it uses.
	accounts string
	// done is closed once the remaining fields are set.
	done        chan struct{}
	completedAt time.Time
	// digests has the pinned tools, with unlistedDigest for each that is missing.
	digests map[string]string
	err     error
	// isErrorShared is true if err does not stem from the session or the cancellation of the call that listed.
	isErrorShared bool
}

func (l *toolListing) waitForCompletion(ctx context.Context) error {
	select {
	case <-l.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *toolListing) isStale() bool {
	select {
	case <-l.done:
		return l.err != nil || time.Since(l.completedAt) >= digestTTL
	default:
		return false
	}
}

// getOrCreateListing returns the running or recent listing for accounts. If isNew is true, the caller must run it.
func (d *definitionCache) getOrCreateListing(accounts string) (listing *toolListing, isNew bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if listing = d.listings[accounts]; listing != nil && !listing.isStale() {
		return listing, false
	}
	maps.DeleteFunc(d.listings, func(_ string, l *toolListing) bool { return l.isStale() })
	d.latestListing = &toolListing{accounts: accounts, done: make(chan struct{})}
	d.listings[accounts] = d.latestListing
	return d.latestListing, true
}

// getOtherListing returns the latest listing, or nil if there is none or it is for accounts.
func (d *definitionCache) getOtherListing(accounts string) *toolListing {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.latestListing == nil || d.latestListing.accounts == accounts {
		return nil
	}
	return d.latestListing
}

func (d *definitionCache) removeListing(listing *toolListing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listings[listing.accounts] == listing {
		delete(d.listings, listing.accounts)
	}
}
