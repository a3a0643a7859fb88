// Package gateway enforces cluster permissions for many agents, outside their namespaces.
//
// Each pod that calls it gets an instance: the enforcer and the adapters of a sidecar, with a feed and a ledger client
// of its own. The gateway adds authentication, and bounds each namespace's use of the process's resources.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"toolremit.dev/toolremit/internal/shared/httpx"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

const (
	// drainTimeout is how long calls in flight, such as a model's stream, may continue after shutdown begins. The
	// chart's termination grace period also covers the preStop hook and flushTimeout.
	drainTimeout = 5 * time.Minute
	// minSeedBytes is the minimum size of Config.KeyFile.
	minSeedBytes = 32

	maxHeaderBytes = 128 << 10
	// maxStreamsPerConnection exceeds the number of requests that a namespace may have open by default.
	maxStreamsPerConnection = 4096
	// streamWindowBytes is what net/http buffers of a request's body before it is read.
	streamWindowBytes     = 64 << 10
	connectionWindowBytes = 1 << 20
	pingInterval          = time.Minute
)

var (
	instanceCount = promauto.NewGauge(prometheus.GaugeOpts{
		Name: "toolremit_gateway_pods", Help: "Agents' pods that this replica of the gateway serves.",
	})
	rejectedRequests = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "toolremit_gateway_rejected_requests_total",
		Help: "Requests that the gateway did not pass to an enforcer, by HTTP status.",
	}, []string{"status"})
	evictions = promauto.NewCounter(prometheus.CounterOpts{
		Name: "toolremit_gateway_evictions_total", Help: "Pods whose state the gateway dropped to free memory.",
	})
)

// Config configures a gateway.
type Config struct {
	FeedURL, LedgerURL string
	// FeedTokenFile and LedgerTokenFile have tokens of the gateway's own ServiceAccount.
	FeedTokenFile, LedgerTokenFile string
	// CertDir has tls.crt, tls.key and ca.crt, which may be replaced at any time.
	CertDir string
	// KeyFile has the secret from which all replicas derive the keys of MCP sessions.
	KeyFile string
	// StateDir stores audit spools and uploads.
	StateDir string
	// HeapLimit is the size in bytes from which all limits on memory follow.
	HeapLimit int64
}

// Gateway is one replica.
type Gateway struct {
	config       Config
	seed         []byte
	certificates *certificates
	reviewer     *tokenReviewer
	connections  *connectionTracker
	// ledgerTransport is shared by the ledger clients of all instances.
	ledgerTransport *http.Transport

	// budget is the parent of each namespace's budget.
	budget *memory.Budget
	// openRequests and uploads are in bytes, by namespace. unauthenticated is in bytes, by client address.
	openRequests, uploads, unauthenticated *quota

	mu sync.Mutex
	// instances is keyed by the pod's UID, and namespaces by name.
	instances  map[string]*instance
	namespaces map[string]*namespaceState
	tokens     map[tokenDigest]acceptedToken
	// activeSpools has the directories that an instance or shipAbandonedSpools is using.
	activeSpools map[string]bool
	isStopping   atomic.Bool
	// running counts the instances that have not yet sent their last records to the ledger.
	running sync.WaitGroup
}

// New returns a gateway, which Run starts.
func New(config Config) (*Gateway, error) {
	seed, err := os.ReadFile(config.KeyFile)
	if err == nil && len(seed) < minSeedBytes {
		err = fmt.Errorf("%s has %d bytes, and must have at least %d", config.KeyFile, len(seed), minSeedBytes)
	}
	certificates := &certificates{directory: config.CertDir}
	err = errors.Join(err, certificates.reloadFiles(),
		os.MkdirAll(filepath.Join(config.StateDir, spoolsDirectory), 0o700))
	if err != nil {
		return nil, err
	}
	heap := config.HeapLimit
	g := &Gateway{
		config: config, seed: seed, certificates: certificates, connections: newConnectionTracker(),
		reviewer:        newTokenReviewer(config, certificates.newClientConfig(config.FeedURL)),
		ledgerTransport: ledgerclient.NewTransport(certificates.newClientConfig(config.LedgerURL)),
		budget:          memory.NewBudget(heap / 3 * 2),
		openRequests:    newQuota(heap/12, heap/3),
		uploads:         newQuota(maxUploadBytesPerNamespace, 4*maxUploadBytesPerNamespace),
		unauthenticated: newQuota(heap/48, heap/6),
		instances:       map[string]*instance{}, namespaces: map[string]*namespaceState{},
		tokens: map[tokenDigest]acceptedToken{}, activeSpools: map[string]bool{},
	}
	// One namespace's requests must not queue behind another's. openRequests bounds the connections.
	g.ledgerTransport.MaxConnsPerHost, g.ledgerTransport.MaxIdleConnsPerHost = 0, 128
	return g, nil
}

// Run serves sidecars on listener, and health and metrics on admin, until ctx ends. When it returns, every call has
// been recorded.
func (g *Gateway) Run(ctx context.Context, listener, admin net.Listener) error {
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sidecar.ServeAdmin(background, admin, g.newAdminHandler()) })
	group.Go(func() error {
		g.runMaintenance(background)
		return nil
	})
	group.Go(func() error {
		defer stopBackground()
		defer g.stopInstances()
		server := g.newServer()
		// Sidecars are first notified to reconnect to another replica. Then idle streams and waiting calls end.
		server.RegisterOnShutdown(func() { time.AfterFunc(100*time.Millisecond, g.closeEnforcers) })
		return httpx.Serve(ctx, server, tls.NewListener(listener, server.TLSConfig), drainTimeout)
	})
	return group.Wait()
}

func (g *Gateway) newServer() *http.Server {
	server := &http.Server{
		Handler: g, TLSConfig: g.certificates.newServerConfig(), Protocols: new(http.Protocols),
		ConnContext: g.connections.registerConnection, ConnState: g.connections.handleStateChange,
		// ReadTimeout ends with the request's body, so it does not limit a response's stream.
		ReadTimeout: time.Minute, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreamsPerConnection, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerStream: streamWindowBytes, MaxReceiveBufferPerConnection: connectionWindowBytes,
			SendPingTimeout: pingInterval, WriteByteTimeout: pingInterval,
		},
		// Any client in the cluster can fail a handshake, so those errors are logged at debug level.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP2(true)
	return server
}

func (g *Gateway) newAdminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", sidecar.NewMetricsHandler())
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		err := errStopping
		if !g.isStopping.Load() {
			err = g.reviewer.checkManagerWasReached(r.Context())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}
