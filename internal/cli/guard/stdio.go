package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// sessionIdleTimeout ends the session of a client that disconnected without DELETE.
const sessionIdleTimeout = 30 * time.Minute

const sessionEndedMessage = "The session has ended: send initialize again."

// Stdio runs an MCP server that communicates over standard input and output. Such a server expects one
// client, so each session gets a process of its own, and no agent can read another's state.
type Stdio struct {
	Command     []string
	MaxSessions int
	// Stderr receives the servers' logs.
	Stderr io.Writer
	Log    *slog.Logger
	// HeapLimit sizes the memory budget of the servers' output. Zero means the process's limit.
	HeapLimit int64

	mu       sync.Mutex
	sessions map[string]*session
	// processSlots is a semaphore for processes. A process holds its slot briefly after its session has ended.
	processSlots chan struct{}
	budget       *memory.Budget
	closed       bool
	running      sync.WaitGroup
}

type session struct {
	*bridge
	stop  context.CancelFunc
	id    string
	agent policy.Agent

	// These are guarded by Stdio.mu.
	requestCount int
	lastUsed     time.Time
	expiry       *time.Timer
}

// ServeMCP serves the revisions of MCP that have sessions. A newer client is denied in the way that makes it
// fall back to them.
func (s *Stdio) ServeMCP(w http.ResponseWriter, r *http.Request, agent policy.Agent, message *mcp.Message) {
	var requestID strictjson.Raw
	if message != nil && message.IsRequest() {
		requestID = message.ID
	}
	var current *session
	switch id := r.Header.Get(mcp.HeaderSession); {
	case requestID != nil && message.Method == "initialize":
		var err error
		if current, err = s.openSession(agent); err != nil {
			s.Log.Error("cannot start a session", "error", err)
			writeError(w, http.StatusServiceUnavailable, requestID,
				fmt.Sprintf("The guard cannot start a session: %v.", err))
			return
		}
		w.Header().Set(mcp.HeaderSession, current.id)
		removeRootsCapability(message)
	case id == "":
		writeError(w, http.StatusBadRequest, requestID, "This server needs a session: send initialize first.")
		return
	default:
		if current = s.acquireSession(id, agent); current == nil {
			writeError(w, http.StatusNotFound, requestID, sessionEndedMessage)
			return
		}
	}
	defer s.releaseSession(current)
	if r.Method == http.MethodDelete {
		s.endSession(current)
		w.WriteHeader(http.StatusNoContent)
		return
	}
	current.serveRequest(w, r, message)
}

// removeRootsCapability removes the client's roots. They are on another machine, and some servers would
// use them in place of the directories on their command line.
func removeRootsCapability(initialize *mcp.Message) {
	capabilities, _ := strictjson.ParseObject(initialize.Members.Get("capabilities"))
	capabilities = slices.DeleteFunc(capabilities, func(m strictjson.Member) bool {
		return strings.EqualFold(m.Name, "roots")
	})
	members := initialize.Members
	members.Set("capabilities", capabilities.Encode())
	initialize.SetMembers(members)
}

func (s *Stdio) openSession(agent policy.Agent) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the guard is shutting down")
	}
	if len(s.sessions) >= s.MaxSessions && !s.evictSession(agent) {
		return nil, fmt.Errorf("all %d sessions that --max-sessions allows are in use", s.MaxSessions)
	}
	if s.sessions == nil {
		s.sessions = map[string]*session{}
		s.processSlots = make(chan struct{}, s.MaxSessions)
		s.budget = memory.NewBudget(cmp.Or(s.HeapLimit, memory.DetectHeapLimit()))
	}
	ctx, stop := context.WithCancel(context.Background())
	opened := &session{
		bridge: newBridge(s.Log.With("agent", agent.String())), stop: stop, id: rand.Text(), agent: agent,
		requestCount: 1,
	}
	opened.expiry = time.AfterFunc(sessionIdleTimeout, func() { s.endSession(opened) })
	opened.expiry.Stop()
	s.sessions[opened.id] = opened
	s.running.Go(func() { s.runSession(ctx, opened) })
	return opened, nil
}

// runSession runs the process of opened, once a slot in processSlots is free.
func (s *Stdio) runSession(ctx context.Context, opened *session) {
	defer close(opened.serverExited)
	defer s.endSession(opened)
	select {
	case s.processSlots <- struct{}{}:
		defer func() { <-s.processSlots }()
	case <-ctx.Done():
		return
	}
	if err := runServer(ctx, s.Command, s.Stderr, s.budget, opened.input, opened.handleLine); ctx.Err() == nil {
		opened.log.Error("the server ended", "error", err)
	}
}

// evictSession ends one session so that agent can open another, and reports whether it did. So that no agent can
// starve another, it evicts another agent's idle session only if that agent has more sessions, and an active
// session only if its agent would still have as many.
func (s *Stdio) evictSession(agent policy.Agent) bool {
	sessionCounts := map[policy.Agent]int{}
	for _, c := range s.sessions {
		sessionCounts[c.agent]++
	}
	// The cost is also the minimum number of sessions by which the session's agent must exceed agent.
	getEvictionCost := func(c *session) int {
		switch {
		case c.requestCount > 0:
			return 2
		case c.agent != agent:
			return 1
		}
		return 0
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Values(s.sessions)), func(c *session) bool {
		return sessionCounts[c.agent]-sessionCounts[agent] < getEvictionCost(c)
	})
	if len(candidates) == 0 {
		return false
	}
	evicted := slices.MinFunc(candidates, func(a, b *session) int {
		return cmp.Or(getEvictionCost(a)-getEvictionCost(b), a.lastUsed.Compare(b.lastUsed))
	})
	evicted.log.Warn("a session was evicted; raise --max-sessions", "for", agent.String())
	s.endSessionLocked(evicted)
	return true
}

func (s *Stdio) acquireSession(id string, agent policy.Agent) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.sessions[id]
	if found == nil || found.agent != agent {
		return nil
	}
	found.requestCount++
	found.expiry.Stop()
	return found
}

func (s *Stdio) releaseSession(used *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	used.lastUsed = time.Now()
	used.requestCount--
	if used.requestCount == 0 && s.sessions[used.id] != nil {
		used.expiry.Reset(sessionIdleTimeout)
	}
}

func (s *Stdio) endSession(ended *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endSessionLocked(ended)
}

func (s *Stdio) endSessionLocked(ended *session) {
	delete(s.sessions, ended.id)
	ended.expiry.Stop()
	ended.stop()
}

// Close ends every session, and waits for the processes.
func (s *Stdio) Close() {
	s.mu.Lock()
	s.closed = true
	for _, open := range s.sessions {
		s.endSessionLocked(open)
	}
	s.mu.Unlock()
	s.running.Wait()
}
