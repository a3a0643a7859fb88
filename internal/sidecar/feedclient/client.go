// Package feedclient receives snapshots from the manager's feed. It is the policy source of a sidecar in a pod.
package feedclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
)

const (
	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 10 * time.Second
)

// Config configures a Client.
type Config struct {
	// URL is the feed's https origin.
	URL string
	// TokenFile is read for each connection, because the kubelet replaces it.
	TokenFile string
	// CA holds the PEM roots that are trusted until the manager sends others.
	CA string
	// StateDir is the directory that keeps the roots and the last seen version across a restart. No credential is
	// written to it. It may be empty.
	StateDir string
	// Pod is set in the gateway, and selects the cluster permissions of that pod.
	Pod *gatewayapi.Pod
	// OnRevoked, if set, is called whenever a manager rejects or revokes the pod.
	OnRevoked func()
	// Log defaults to slog.Default().
	Log *slog.Logger
}

// Client implements feedapi.Source.
type Client struct {
	config Config
	url    *url.URL
	state  *persistentState
	// now is replaced in tests.
	now func() time.Time

	policy atomic.Pointer[activePolicy]
	// confirmedAt is when the manager last knew the snapshot to be current.
	confirmedAt atomic.Pointer[time.Time]
	// lastError is the last failure since that confirmation.
	lastError  atomic.Pointer[error]
	gatewayURL atomic.Pointer[string]

	mu     sync.Mutex
	stream *stream
	// streamReplaced is closed when stream changes.
	streamReplaced chan struct{}
	// issueTimedOut is true once a request for a token has timed out on stream.
	issueTimedOut bool
	changedTools  map[feedapi.Tool]bool
	// uncatalogedTools is only appended to.
	uncatalogedTools []feedapi.Tool

	tokenRequests singleflight.Group
	userTokens    *lru.Cache[userTokenKey, cachedUserToken]

	// checkLedgerHealth may be nil.
	checkLedgerHealth func() error
}

var _ feedapi.Source = (*Client)(nil)

// New returns a Client, which does nothing until Run.
func New(config Config) (*Client, error) {
	feedURL, err := url.Parse(config.URL)
	if err != nil || feedURL.Scheme != "https" || feedURL.Host == "" {
		return nil, fmt.Errorf("the feed's URL %q is not an https URL", config.URL)
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	c := &Client{
		config: config, url: feedURL, now: time.Now, streamReplaced: make(chan struct{}),
		changedTools: map[feedapi.Tool]bool{},
	}
	if c.state, err = loadState(config); err != nil {
		return nil, err
	}
	c.policy.Store(&activePolicy{})
	c.userTokens, err = lru.New[userTokenKey, cachedUserToken](maxCachedUserTokens)
	return c, err
}

// Run calls apply with each new snapshot, one call at a time, until ctx ends.
func (c *Client) Run(ctx context.Context, apply func(*feedapi.Snapshot)) error {
	defer c.replaceStream(nil)
	retries := backoff.Backoff{Initial: initialRetryDelay, Maximum: maxRetryDelay}
	for {
		startTime := time.Now()
		if err := c.runStream(ctx, apply); err != nil && ctx.Err() == nil {
			if last := c.lastError.Swap(&err); last == nil || (*last).Error() != err.Error() {
				c.config.Log.Warn("cannot read the manager's feed; retrying", "error", err)
			}
		}
		if time.Since(startTime) > 2*dialTimeout {
			retries.Reset()
		}
		if retries.Wait(ctx) != nil {
			return nil //nolint:nilerr // The end of ctx is the normal way to stop.
		}
	}
}

// runStream opens a stream and returns when another is needed. The previous stream stays open until the next one
// is, so that a manager which is shutting down, or has lost the API server, still issues tokens.
func (c *Client) runStream(ctx context.Context, apply func(*feedapi.Snapshot)) error {
	cachedVersion := c.policy.Load().version
	next, err := c.dial(ctx, cachedVersion)
	if errors.Is(err, errUnauthorized) {
		// The sidecar may have been disconnected when it was revoked. feedapi.StaleAfter applies only while no
		// manager responds.
		c.replaceStream(nil)
		c.revokePolicy(err)
	}
	if err != nil {
		return err
	}
	c.replaceStream(nil)
	if c.policy.Load().version != cachedVersion {
		// The previous stream delivered a snapshot during the dial, so the new stream may be behind it.
		return next.conn.Close()
	}
	go next.readMessages(c, apply)
	go next.sendReports(c)
	go next.renewUserTokens(c)
	if c.checkLedgerHealth != nil {
		go next.reportLedgerHealth(c.checkLedgerHealth)
	}
	c.replaceStream(next)
	select {
	case <-ctx.Done():
		return nil
	case <-next.reconnectRequested:
		return nil
	case <-next.heartbeatTimer.C:
		return errors.New("no heartbeat from the manager, which is down or cannot reach the API server")
	case <-next.done:
		return next.err
	}
}

func (c *Client) replaceStream(next *stream) {
	c.mu.Lock()
	previous := c.stream
	c.stream = next
	c.issueTimedOut = false
	close(c.streamReplaced)
	c.streamReplaced = make(chan struct{})
	c.mu.Unlock()
	if previous != nil {
		previous.conn.Close()
		<-previous.done
	}
}

// CheckFreshness returns an error if the last snapshot was not confirmed within feedapi.StaleAfter.
func (c *Client) CheckFreshness() error {
	confirmedAt := c.confirmedAt.Load()
	if confirmedAt != nil && c.now().Sub(*confirmedAt) < feedapi.StaleAfter {
		return nil
	}
	problem := "the sidecar has no current policy from the manager"
	if confirmedAt != nil {
		problem = fmt.Sprintf(
			"the manager has not confirmed the policy for %.0f minutes", c.now().Sub(*confirmedAt).Minutes(),
		)
	}
	if cause := c.lastError.Load(); cause != nil {
		return fmt.Errorf("%s: %w", problem, *cause)
	}
	return errors.New(problem)
}

// revokePolicy makes the policy stale until a manager confirms it again.
func (c *Client) revokePolicy(cause error) {
	if c.config.OnRevoked != nil {
		defer c.config.OnRevoked()
	}
	if c.confirmedAt.Load() != nil {
		c.lastError.Store(&cause)
		c.confirmedAt.Store(nil)
		c.config.Log.Error("the manager has revoked this sidecar, which now denies every call", "error", cause)
	}
}

// GetGatewayURL returns the gateway's origin, or "" if the manager has named none.
func (c *Client) GetGatewayURL() string {
	if origin := c.gatewayURL.Load(); origin != nil {
		return *origin
	}
	return ""
}

func (c *Client) confirmPolicy(age time.Duration) {
	c.confirmedAt.Store(new(c.now().Add(-age)))
	if c.lastError.Swap(nil) != nil {
		c.config.Log.Info("reconnected to the manager's feed")
	}
}

// ReportChangedTools reports the pinned tools of server that currently differ from their digest. It does not block.
func (c *Client) ReportChangedTools(server string, tools []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.changedTools, func(tool feedapi.Tool, _ bool) bool { return tool.Server == server })
	for _, name := range tools {
		c.changedTools[feedapi.Tool{Server: server, Name: name}] = true
	}
	if c.stream != nil {
		notifyChannel(c.stream.reportRequested)
	}
}

// ReportUncataloged implements feedapi.UncatalogedReporter.
func (c *Client) ReportUncataloged(tool feedapi.Tool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.uncatalogedTools) < feedapi.MaxUncatalogedTools {
		c.uncatalogedTools = append(c.uncatalogedTools, tool)
	}
	if c.stream != nil {
		notifyChannel(c.stream.reportRequested)
	}
}

func notifyChannel(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
