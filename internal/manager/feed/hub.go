// Package feed pushes each agent's policy and credentials to its sidecars, and collects their reports.
//
// A snapshot is built and encoded once for an agent, however many pods it has. A stream has no
// queue: its writer sends whatever is newest, so a slow sidecar costs no memory and delays no other.
package feed

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"toolremit.dev/toolremit/internal/manager/audience"
	"toolremit.dev/toolremit/internal/manager/endpoints"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

const (
	workerCount    = 8
	confirmTimeout = 15 * time.Second
	retryDelay     = 2 * time.Second
	// maxStreamsPerPod lets a sidecar open its next stream before it closes the previous one.
	maxStreamsPerPod = 2
)

var (
	errStarting = errors.New("this replica is starting")
	errDraining = errors.New("this replica is shutting down")
)

// Config configures a Hub.
type Config struct {
	PolicyCache *policycache.PolicyCache
	Builder     *snapshot.Builder
	Audiences   *audience.Authorizer
	// Accounts is nil while kubernetes credentials are off.
	Accounts      *kubecredential.Accounts
	Authenticator Authenticator
	// IsGateway is true for the hub that serves the gateway, whose snapshots have only cluster permissions.
	IsGateway bool
	// GatewayURL, if set, is where sidecars relay their calls of cluster servers.
	GatewayURL string
	// GetRoots returns the PEM roots that sidecars should trust.
	GetRoots func() []byte
	// ConfirmInterval is how often the cache is compared with the API server, and heartbeats are sent.
	ConfirmInterval time.Duration
	Log             logr.Logger
}

// Authenticator identifies the pod whose stream a request opens.
type Authenticator interface {
	AuthenticateRequest(*http.Request) (auth.Sidecar, error)
}

// Hub serves the sidecars that are connected to one replica.
type Hub struct {
	Config
	endpointFinder *endpoints.Finder
	queue          *agentQueue
	// confirmedAt is the start time of the last successful comparison of the cache with the API server.
	confirmedAt atomic.Pointer[time.Time]
	// confirmError is the error of the last comparison, or nil.
	confirmError atomic.Pointer[error]
	// isReportStale is true if the result of buildReport may have changed.
	isReportStale atomic.Bool

	mu         sync.Mutex
	isDraining bool
	namespaces map[string]*namespaceState
	sessions   map[types.UID][]*session
}

// namespaceState is the state of a namespace that has a connected sidecar.
type namespaceState struct {
	agents map[string]*agentState
	// getIndex computes the index on its first call after each change.
	getIndex func() (*snapshot.Index, error)
	// messageMutex limits the work that the namespace's sidecars can cause, such as signing tokens, to one core.
	messageMutex sync.Mutex

	confirmMutex     sync.Mutex
	confirmStartTime time.Time
	confirmErr       error
}

// NewHub returns a Hub that watches config.PolicyCache, which must not have started.
func NewHub(ctx context.Context, config Config) (*Hub, error) {
	h := &Hub{
		Config: config, queue: newAgentQueue(),
		namespaces: map[string]*namespaceState{}, sessions: map[types.UID][]*session{},
	}
	h.endpointFinder = endpoints.New(h.PolicyCache.Cache(), h.PolicyCache.Live(), h.RefreshNamespace)
	h.confirmError.Store(&errStarting)
	err := errors.Join(
		h.PolicyCache.OnPolicyChange(ctx, h.RefreshNamespace),
		h.PolicyCache.OnChange(ctx, &corev1.Pod{}, h.handlePodChange),
		h.PolicyCache.OnChange(ctx, &corev1.ServiceAccount{}, h.handleAccountChange),
	)
	if h.Accounts != nil {
		err = errors.Join(err, h.Accounts.OnChange(ctx, h.RefreshNamespace))
	}
	return h, err
}

// Run builds snapshots and sends heartbeats until ctx ends, and then closes every stream.
func (h *Hub) Run(ctx context.Context) {
	var running sync.WaitGroup
	for range workerCount {
		running.Go(func() {
			h.queue.runWorker(func(a *agentState) {
				h.revokeCredentialSecretUsers(ctx, a)
				h.refreshSnapshot(ctx, a)
			})
		})
	}
	for delay := time.Duration(0); sleepWithContext(ctx, delay); {
		delay = h.ConfirmInterval
		if !h.confirmCache(ctx) {
			// Tokens are not renewed on a policy that may have been revoked.
			delay = min(delay, retryDelay)
			continue
		}
		// This also renews tokens and sends the heartbeats: an agent gets one only after its snapshot is up to
		// date.
		h.RefreshNamespace("")
	}
	h.queue.namespaces.ShutDown()
	running.Wait()
	for _, session := range h.listSessions() {
		session.close()
	}
}

func (h *Hub) confirmCache(ctx context.Context) bool {
	startTime := time.Now()
	attemptCtx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if err := h.PolicyCache.Confirm(attemptCtx, ""); err != nil {
		if last := h.confirmError.Swap(&err); (last == nil || last == &errStarting) && ctx.Err() == nil {
			h.Log.Error(err, "Cannot confirm that policy is current; heartbeats stop until a confirmation succeeds")
		}
		if errors.Is(err, policycache.ErrBehind) {
			h.requestAllReconnects()
		}
		return false
	}
	h.confirmedAt.Store(&startTime)
	confirmedTimestamp.Set(float64(startTime.Unix()))
	if h.confirmError.Swap(nil) != nil {
		h.Log.Info("Confirmed that the policy cache is current")
	}
	for _, session := range h.listSessions() {
		h.endSessionIfExpired(ctx, session)
	}
	return true
}

// HasStarted reports whether the cache has been confirmed as current at least once.
func (h *Hub) HasStarted() bool { return h.confirmedAt.Load() != nil }

// RefreshNamespace queues the agents of the namespace name for a refresh, or all agents if name is "". It does not
// block.
func (h *Hub) RefreshNamespace(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	names := []string{name}
	if name == "" {
		names = slices.Collect(maps.Keys(h.namespaces))
	}
	for _, name := range names {
		if namespace := h.namespaces[name]; namespace != nil {
			namespace.getIndex = h.newLazyIndex(name)
			for _, agent := range namespace.agents {
				h.queue.enqueue(agent)
			}
		}
	}
}

func (h *Hub) newLazyIndex(name string) func() (*snapshot.Index, error) {
	return sync.OnceValues(func() (*snapshot.Index, error) { return h.ReadIndex(context.Background(), name) })
}

// ReadIndex returns the objects from which the snapshots of a namespace are built.
func (h *Hub) ReadIndex(ctx context.Context, namespace string) (*snapshot.Index, error) {
	contents, err := h.PolicyCache.GetNamespaceObjects(ctx, namespace)
	return snapshot.NewIndex(h.Audiences.Apply(namespace, contents.MergeUnreadable())), err
}

// Drain rejects new streams, requests that the sidecars reconnect to another replica, and waits until they have or
// ctx ends.
func (h *Hub) Drain(ctx context.Context) {
	h.mu.Lock()
	h.isDraining = true
	h.mu.Unlock()
	for h.requestAllReconnects() > 0 {
		if !sleepWithContext(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (h *Hub) requestAllReconnects() int {
	sessions := h.listSessions()
	for _, session := range sessions {
		session.requestReconnect()
	}
	return len(sessions)
}

func (h *Hub) listSessions() []*session {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]*session, 0, len(h.sessions))
	for _, sessions := range h.sessions {
		all = append(all, sessions...)
	}
	return all
}

func (h *Hub) listAgentSessions(a *agentState) []*session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(a.sessions))
}

func (h *Hub) registerSession(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	namespace := h.namespaces[s.Agent.Namespace]
	if namespace == nil {
		namespace = &namespaceState{agents: map[string]*agentState{}, getIndex: h.newLazyIndex(s.Agent.Namespace)}
		h.namespaces[s.Agent.Namespace] = namespace
	}
	s.agent = namespace.agents[s.Agent.ServiceAccount]
	if s.agent == nil {
		s.agent = &agentState{Agent: s.Agent, namespace: namespace, sessions: map[*session]bool{}}
		namespace.agents[s.Agent.ServiceAccount] = s.agent
	}
	s.agent.sessions[s] = true
	h.sessions[s.PodUID] = append(h.sessions[s.PodUID], s)
	// The oldest stream is closed, because a restarted sidecar may have only the newest.
	limit := maxStreamsPerPod
	if h.IsGateway {
		limit = maxGatewayStreamsPerPod
	} else {
		connectedSidecars.Inc()
	}
	if streams := h.sessions[s.PodUID]; len(streams) > limit {
		streams[len(streams)-1-limit].close()
	}
}

func (h *Hub) unregisterSession(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[s.PodUID] = slices.DeleteFunc(h.sessions[s.PodUID], func(other *session) bool { return other == s })
	if len(h.sessions[s.PodUID]) == 0 {
		delete(h.sessions, s.PodUID)
	}
	delete(s.agent.sessions, s)
	if len(s.agent.sessions) == 0 {
		delete(s.agent.namespace.agents, s.Agent.ServiceAccount)
	}
	if len(s.agent.namespace.agents) == 0 {
		delete(h.namespaces, s.Agent.Namespace)
	}
	h.isReportStale.Store(true)
	if !h.IsGateway {
		connectedSidecars.Dec()
	}
}

// agentState is the state of an agent that has a connected sidecar.
type agentState struct {
	policy.Agent
	namespace *namespaceState
	// sessions are guarded by the hub's lock.
	sessions map[*session]bool
	// isQueued is guarded by the queue's lock.
	isQueued bool

	// buildMutex keeps an older snapshot from replacing a newer one, and guards retryTimer.
	buildMutex  sync.Mutex
	retryTimer  *time.Timer
	snapshot    atomic.Pointer[encodedSnapshot]
	confirmedAt atomic.Pointer[time.Time]
}

// sleepWithContext reports whether duration elapsed before ctx ended.
func sleepWithContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return ctx.Err() == nil
	}
}
