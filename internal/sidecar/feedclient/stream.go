package feedclient

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
)

const (
	dialTimeout = 15 * time.Second
	// connectTimeout is short because packets to a terminated replica are dropped without a TCP reset.
	connectTimeout = 3 * time.Second
	writeTimeout   = 10 * time.Second
	// maxMissedHeartbeats is the number of heartbeat intervals after which the client reconnects.
	maxMissedHeartbeats = 3
)

// errUnauthorized means that a manager has checked the token with the API server, and the pod is not an agent.
var errUnauthorized = errors.New("401 Unauthorized")

// stream is one connection to one replica.
type stream struct {
	conn           net.Conn
	reader         *bufio.Reader
	heartbeatTimer *time.Timer

	reconnectRequested, reportRequested, renewalRequested chan struct{}
	// done is closed once err is set.
	done chan struct{}
	err  error

	lastID atomic.Uint64
	// pendingRequests maps the ID of each open request to a chan *feedapi.TokenResponse.
	pendingRequests sync.Map
}

func (c *Client) dial(ctx context.Context, cachedVersion string) (*stream, error) {
	token, err := os.ReadFile(c.config.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("reading the feed token: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	address := net.JoinHostPort(c.url.Hostname(), cmp.Or(c.url.Port(), "443"))
	tcpConn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stopCloseOnCancel := context.AfterFunc(ctx, func() { tcpConn.Close() })
	conn := tls.Client(
		tcpConn,
		&tls.Config{ServerName: c.url.Hostname(), RootCAs: c.state.roots.Load(), MinVersion: tls.VersionTLS13},
	)
	reader := bufio.NewReader(conn)
	feedURL := c.url.ResolveReference(&url.URL{Path: feedapi.StreamPath})
	request := &http.Request{Method: http.MethodGet, URL: feedURL, Header: http.Header{
		"Authorization":               {"Bearer " + strings.TrimSpace(string(token))},
		"Connection":                  {"Upgrade"},
		"Upgrade":                     {feedapi.UpgradeProtocol},
		feedapi.HeaderLastSeenVersion: {cmp.Or(cachedVersion, c.state.versionAtStart)},
		feedapi.HeaderCachedVersion:   {cachedVersion},
		feedapi.HeaderFeatures:        {feedapi.FeatureRestrictions},
	}}
	if pod := c.config.Pod; pod != nil {
		feedURL.Path = gatewayapi.PathFeed
		maps.Copy(request.Header, pod.NewHeader())
	}
	header, err := upgradeConnection(conn, reader, request)
	if err != nil || !stopCloseOnCancel() {
		return nil, fmt.Errorf("connecting to %s: %w", c.url.Host, cmp.Or(ctx.Err(), err))
	}
	c.gatewayURL.Store(new(header.Get(gatewayapi.HeaderURL)))
	return &stream{
		conn:               conn,
		reader:             reader,
		heartbeatTimer:     time.NewTimer(2 * dialTimeout),
		reconnectRequested: make(chan struct{}, 1),
		reportRequested:    make(chan struct{}, 1),
		renewalRequested:   make(chan struct{}, 1),
		done:               make(chan struct{}),
	}, nil
}

func upgradeConnection(conn net.Conn, reader *bufio.Reader, request *http.Request) (http.Header, error) {
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return response.Header, nil
	}
	status := errors.New(response.Status)
	if response.StatusCode == http.StatusUnauthorized {
		status = errUnauthorized
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 2048))
	return nil, fmt.Errorf("%w: %s", status, strings.TrimSpace(string(reason)))
}

func (s *stream) sendMessage(outgoing feedapi.SidecarMessage) error {
	err := s.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err == nil {
		// A tls.Conn does not interleave concurrent writes.
		_, err = s.conn.Write(feedapi.EncodeLine(outgoing))
	}
	if err != nil {
		s.conn.Close()
	}
	return err
}

func (s *stream) readMessages(c *Client, apply func(*feedapi.Snapshot)) {
	defer close(s.done)
	defer s.conn.Close()
	receivedObjects := map[string]*decodedObject{}
	for s.err == nil {
		var received feedapi.ManagerMessage
		line, err := s.reader.ReadBytes('\n')
		switch {
		case err != nil:
			s.err = fmt.Errorf("the feed ended: %w", err)
		case json.Unmarshal(line, &received) != nil:
			// The decoder's error is dropped, because it can quote a credential.
			s.err = errors.New("the feed sent a line that this sidecar cannot read")
		case received.Object != nil:
			receivedObjects[received.Object.Digest] = c.getObject(received.Object)
		case received.Snapshot != nil:
			s.err = c.applySnapshot(received.Snapshot, receivedObjects, apply)
			clear(receivedObjects)
			notifyChannel(s.reportRequested)
			notifyChannel(s.renewalRequested)
		case received.Heartbeat != nil:
			c.confirmPolicy(received.Heartbeat.Age)
			s.heartbeatTimer.Reset(maxMissedHeartbeats * received.Heartbeat.Interval)
		case received.CA != "":
			c.state.updateRoots(received.CA)
		case received.TokenResponse != nil:
			if response, ok := s.pendingRequests.LoadAndDelete(received.TokenResponse.ID); ok {
				response.(chan *feedapi.TokenResponse) <- received.TokenResponse
			}
		case received.Reconnect:
			notifyChannel(s.reconnectRequested)
		case received.Revoked != "":
			s.err = errors.New(received.Revoked)
			c.revokePolicy(s.err)
		}
	}
}

// sendReports sends the enforced version, and the changed and uncataloged tools, whenever they differ from what this
// stream has sent.
func (s *stream) sendReports(c *Client) {
	var enforcing string
	reportedTools := map[feedapi.Tool]bool{}
	uncatalogedCount := 0
	for {
		select {
		case <-s.done:
			return
		case <-s.reportRequested:
		}
		// A failed send closes the connection, which ends this loop.
		if policy := c.policy.Load(); policy.isFullyDecoded && policy.version != enforcing {
			enforcing = policy.version
			_ = s.sendMessage(feedapi.SidecarMessage{Enforcing: enforcing})
		}
		c.mu.Lock()
		currentTools := maps.Clone(c.changedTools)
		uncataloged := c.uncatalogedTools[uncatalogedCount:]
		c.mu.Unlock()
		for _, tool := range uncataloged {
			_ = s.sendMessage(feedapi.SidecarMessage{Uncataloged: &tool})
		}
		uncatalogedCount += len(uncataloged)
		for tool := range currentTools {
			if !reportedTools[tool] {
				_ = s.sendMessage(feedapi.SidecarMessage{Changed: &tool})
			}
		}
		for tool := range reportedTools {
			if !currentTools[tool] {
				_ = s.sendMessage(feedapi.SidecarMessage{Restored: &tool})
			}
		}
		reportedTools = currentTools
	}
}
