package feed

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

const (
	// A stream lasts between minStreamLifetime and twice that. Reconnecting authenticates the pod and its token
	// again, and rebalances the replicas.
	minStreamLifetime = 30 * time.Minute
	reconnectTimeout  = feedapi.StaleAfter
	writeTimeout      = 30 * time.Second
	// maxIssueDelay is how long after the last confirmation a user's token still gets its full lifetime.
	maxIssueDelay        = time.Minute
	maxLedgerErrorLength = 300

	upgradeResponse = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n" +
		"Upgrade: " + feedapi.UpgradeProtocol + "\r\n" + gatewayapi.HeaderURL + ": %s\r\n\r\n"
)

var writerPool = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

// session is the manager's side of one sidecar's stream.
type session struct {
	auth.Sidecar
	hub       *Hub
	agent     *agentState
	startTime time.Time
	lifetime  time.Duration
	// isLegacy is true if the sidecar lacks feedapi.FeatureRestrictions.
	isLegacy bool

	wakeup               chan struct{}
	closed               context.Context
	close                context.CancelFunc
	isReconnectRequested atomic.Bool
	// revocationCause is why the sidecar must stop.
	revocationCause atomic.Pointer[string]

	writeMutex sync.Mutex
	conn       net.Conn

	// These are guarded by the hub's lock.
	enforcedVersion string
	// isOutdated is true if enforcedVersion is the version of a downgraded policy.
	isOutdated       bool
	ledgerError      string
	changedTools     map[feedapi.Tool]bool
	uncatalogedTools []feedapi.Tool
}

func newSession(h *Hub, sidecar auth.Sidecar) *session {
	s := &session{
		Sidecar: sidecar, hub: h, startTime: time.Now(), wakeup: make(chan struct{}, 1),
		changedTools: map[feedapi.Tool]bool{},
	}
	s.lifetime = minStreamLifetime + rand.N(minStreamLifetime)   //nolint:gosec // only spreads load
	s.closed, s.close = context.WithCancel(context.Background()) //nolint:gosec // serve calls it
	return s
}

func (s *session) wakeWriter() {
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// requestReconnect sends the sidecar a request to open another stream.
func (s *session) requestReconnect() {
	if !s.isReconnectRequested.Swap(true) {
		s.wakeWriter()
	}
}

// revoke makes the sidecar deny every call, and ends the stream.
func (s *session) revoke(cause string) {
	s.revocationCause.Store(&cause)
	s.wakeWriter()
}

// sentState records what has been written to a stream.
type sentState struct {
	snapshot             *encodedSnapshot
	ca                   []byte
	confirmedAt          *time.Time
	isReconnectRequested bool
}

func (s *session) serve(conn net.Conn, cachedVersion string) {
	s.conn = conn
	context.AfterFunc(s.closed, func() { conn.Close() })
	defer s.hub.unregisterSession(s)
	defer s.close()
	var last sentState
	if current := s.agent.snapshot.Load().forSidecar(s.isLegacy); current.Version == cachedVersion {
		last.snapshot = &encodedSnapshot{digests: current.digests}
	}
	if s.writeLines(fmt.Appendf(nil, upgradeResponse, s.hub.GatewayURL)) != nil {
		return
	}
	go s.readMessages()
	for s.revocationCause.Load() == nil {
		if s.writeLines(s.collectPendingMessages(&last)...) != nil {
			return
		}
		select {
		case <-s.wakeup:
		case <-s.closed.Done():
			return
		}
	}
	// A write error is ignored, because the stream is closed next.
	_ = s.writeLines(feedapi.EncodeLine(feedapi.ManagerMessage{Revoked: *s.revocationCause.Load()}))
}

// collectPendingMessages returns the lines that have not been sent yet, and records them in last.
func (s *session) collectPendingMessages(last *sentState) (lines [][]byte) {
	if ca := s.hub.GetRoots(); !bytes.Equal(ca, last.ca) {
		last.ca = ca
		lines = append(lines, feedapi.EncodeLine(feedapi.ManagerMessage{CA: string(ca)}))
	}
	// confirmedAt is read first, so that a heartbeat never confirms a snapshot that is older than the confirmation.
	confirmedAt := s.agent.confirmedAt.Load()
	if current := s.agent.snapshot.Load().forSidecar(s.isLegacy); current != last.snapshot {
		for _, object := range current.objects {
			if last.snapshot == nil || !last.snapshot.digests[object.Digest] {
				lines = append(lines, object.Line)
			}
		}
		last.snapshot = current
		lines = append(lines, current.line)
	}
	if confirmedAt != last.confirmedAt {
		last.confirmedAt = confirmedAt
		heartbeat := &feedapi.Heartbeat{Age: time.Since(*confirmedAt), Interval: s.hub.ConfirmInterval}
		lines = append(lines, feedapi.EncodeLine(feedapi.ManagerMessage{Heartbeat: heartbeat}))
	}
	if !last.isReconnectRequested && s.isReconnectRequested.Load() {
		last.isReconnectRequested = true
		lines = append(lines, feedapi.EncodeLine(feedapi.ManagerMessage{Reconnect: true}))
	}
	return lines
}

func (s *session) writeLines(lines ...[]byte) error {
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	if err := s.conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	writer := writerPool.Get().(*bufio.Writer)
	defer writerPool.Put(writer)
	defer writer.Reset(nil)
	writer.Reset(s.conn)
	for _, line := range lines {
		_, _ = writer.Write(line) // Flush returns the first error
	}
	return writer.Flush()
}

func (s *session) readMessages() {
	defer s.close()
	scanner := bufio.NewScanner(s.conn)
	scanner.Buffer(make([]byte, 256), feedapi.MaxSidecarLineBytes)
	for scanner.Scan() {
		response, err := s.handleMessage(scanner.Bytes())
		if err != nil || response != nil && s.writeLines(response) != nil {
			return
		}
	}
}

// handleMessage processes one line from the sidecar, and returns the encoded response, or nil if there is none.
func (s *session) handleMessage(line []byte) ([]byte, error) {
	s.agent.namespace.messageMutex.Lock()
	defer s.agent.namespace.messageMutex.Unlock()
	var received feedapi.SidecarMessage
	if err := json.Unmarshal(line, &received); err != nil {
		return nil, err
	}
	if received.TokenRequest == nil {
		s.recordStatus(received)
		return nil, nil
	}
	credential, err := s.issueUserToken(received.TokenRequest)
	response := feedapi.TokenResponse{ID: received.TokenRequest.ID, Credential: credential}
	if err != nil {
		response.Error = err.Error()
	}
	return feedapi.EncodeLine(feedapi.ManagerMessage{TokenResponse: &response}), nil
}

func (s *session) issueUserToken(request *feedapi.TokenRequest) (feedapi.Credential, error) {
	issueTime, isConfirmed := computeIssueTime(*s.agent.confirmedAt.Load(), time.Now())
	if s.revocationCause.Load() != nil || !isConfirmed {
		return feedapi.Credential{}, errors.New("the manager cannot confirm that the agent still holds the permission")
	}
	return s.hub.Builder.IssueUserToken(s.agent.snapshot.Load().Snapshot, request.Permission, request.User, issueTime)
}

// computeIssueTime backdates a token while the API server is unreachable, so that its expiry is
// bounded by the last confirmation of the policy and not by the end of the outage.
func computeIssueTime(confirmedAt, now time.Time) (issueTime time.Time, isConfirmed bool) {
	age := now.Sub(confirmedAt)
	return confirmedAt.Add(min(age, maxIssueDelay)), age <= feedapi.StaleAfter
}

func (s *session) recordStatus(received feedapi.SidecarMessage) {
	// Only tools that the snapshot pins are accepted, which bounds the size of changedTools.
	current := s.agent.snapshot.Load()
	tool := received.Changed
	isPinnedToolChanged := tool != nil && current.isToolPinned(tool.Server, tool.Name)
	isOutdated := received.Enforcing != current.Version && received.Enforcing == current.forSidecar(s.isLegacy).Version
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	switch {
	case received.Enforcing != "":
		s.enforcedVersion, s.isOutdated = received.Enforcing, isOutdated
	case received.LedgerError != nil:
		s.ledgerError = fmt.Sprintf("%.*s", maxLedgerErrorLength, *received.LedgerError)
	case isPinnedToolChanged:
		s.changedTools[*tool] = true
	case received.Restored != nil:
		delete(s.changedTools, *received.Restored)
	case received.Uncataloged != nil && len(s.uncatalogedTools) < feedapi.MaxUncatalogedTools &&
		current.hasLLMServer(received.Uncataloged.Server):
		s.uncatalogedTools = append(s.uncatalogedTools, feedapi.Tool{
			Server: received.Uncataloged.Server,
			Name:   fmt.Sprintf("%.*s", maxToolNameLength, received.Uncataloged.Name),
		})
	}
	s.hub.isReportStale.Store(true)
}
