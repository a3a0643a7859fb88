package mcp_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// pinnedOptions pins list_notes, but not read_file.
var pinnedOptions = manifestOptions{
	tools: `{name: read_file, action: read}, {name: list_notes, action: read, digest: "` +
		computeDigest(buildToolDefinition("list_notes", "")) + `"}`,
}

func TestOneListingServesAllCallersOfRemovedTools(t *testing.T) {
	const callerCount = 30
	s := manifestOptions{rules: `{tools: ["*"], actions: [read]}`, role: "user: {trustHeader: true},"}
	for i := range 3 {
		name := fmt.Sprint("tool_", i)
		digest := computeDigest(buildToolDefinition(name, ""))
		s.tools += fmt.Sprintf("{name: %s, action: read, digest: %q},", name, digest)
	}
	g := startFixture(t, s, func(r receivedRequest) {
		time.Sleep(20 * time.Millisecond) // Most callers arrive during the listing, and the others after it.
		r.respond(buildToolList())
	})
	var callers sync.WaitGroup
	for i := range callerCount {
		callers.Go(func() {
			g.post(buildToolCall(i, fmt.Sprint("tool_", i%3), "{}"), buildUserHeader(fmt.Sprint(i))...).
				assertDenied("ToolChanged")
		})
	}
	callers.Wait()
	g.assertForwardedCount(1)
}

func TestFailedListingIsSharedButNotCached(t *testing.T) {
	const callerCount = 10
	var isHealthy atomic.Bool
	s := pinnedOptions
	s.server = "timeout: 1s,"
	g := startFixture(t, s, func(r receivedRequest) {
		switch {
		case !isHealthy.Load():
			r.waitForDisconnect()
		case r.method() == "tools/list":
			r.respond(bothTools)
		default:
			respondDone(r)
		}
	})
	var callers sync.WaitGroup
	for i := range callerCount {
		callers.Go(func() { g.post(buildToolCall(i, "list_notes", "{}")).assertDenied("Unavailable") })
	}
	callers.Wait()
	// A caller that is scheduled after the first timeout lists again.
	if count := g.countForwarded("tools/list"); count > callerCount/2 {
		t.Errorf("%d callers caused %d listings, expected at most %d", callerCount, count, callerCount/2)
	}
	isHealthy.Store(true)
	g.post(buildToolCall(1, "list_notes", "{}")).assertSucceeded()
}

func TestToolMissingForOneAccountIsListedAgainForAnother(t *testing.T) {
	s := twoAccounts
	s.tools = pinnedOptions.tools + ", {name: purge_all, action: delete}"
	s.permissions, s.role = "use-notes", "user: {trustHeader: true},"
	s.extraDocuments += buildDocument("AgentRole", "writers",
		`serviceAccounts: [agent], permissions: [list-as-writer], `+
			`user: {trustHeader: true, when: "user.sub == 'ada'"}`) +
		buildDocument("ToolPermission", "list-as-writer", `server: notes, `+
			`credential: {secret: {name: accounts, key: writer}}, rules: [{tools: [list_notes], actions: [read]}]`)
	g := startFixture(t, s, func(r receivedRequest) {
		switch {
		case r.method() != "tools/list":
			respondDone(r)
		case getAccount(r.Header) == "writer":
			r.respond(bothTools)
		default:
			r.respond(buildToolList())
		}
	})
	g.post(buildToolCall(1, "list_notes", "{}"), buildUserHeader("bob")...).assertDenied("ToolChanged")
	g.post(buildToolCall(2, "list_notes", "{}"), buildUserHeader("ada")...).assertSucceeded()
}
