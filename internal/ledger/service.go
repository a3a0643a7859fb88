// Package ledger connects the store, the server, the approval controller and the exports into remit-ledger.
package ledger

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/approval"
	"toolremit.dev/toolremit/internal/ledger/export"
	"toolremit.dev/toolremit/internal/ledger/server"
	ledgerstore "toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/kube/statusreset"
)

// certificateRefreshInterval is the interval between reloads of the serving certificate.
const certificateRefreshInterval = 10 * time.Second

// Config configures the service.
type Config struct {
	Kube *rest.Config
	// Namespace is the namespace in which the ledger runs.
	Namespace                    string
	ListenAddress, HealthAddress string
	// Ledger configures the store. The service sets its Key, Checkpoints and Exports.
	Ledger ledgerstore.Config
	// Exports is keyed by name, which also keys each export's stored progress.
	Exports map[string]export.Receiver
	Webhook *export.Webhook
	// Paused serves only health, and does not open the database, so that it can be restored.
	Paused bool
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	group, ctx := errgroup.WithContext(ctx)
	// This is nil until the ledger is serving.
	var activeStore atomic.Pointer[ledgerstore.Store]
	health := http.NewServeMux()
	health.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	health.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	health.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		err := errors.New("the ledger is starting, or is paused")
		if store := activeStore.Load(); store != nil {
			err = store.Maintenance.Ping(r.Context())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	group.Go(func() error { return serveHTTP(ctx, config.HealthAddress, health, nil, func() {}) })
	if config.Paused {
		slog.Warn("the ledger is paused, and serves nothing")
	} else {
		group.Go(func() error { return runLedger(ctx, config, &activeStore) })
	}
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func runLedger(ctx context.Context, config Config, activeStore *atomic.Pointer[ledgerstore.Store]) (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	kube := rest.CopyConfig(config.Kube)
	// After a restart all sidecars' tokens are reviewed at once. API Priority and Fairness throttles that.
	kube.QPS = -1
	api, err := client.New(kube, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	objects := &systemObjects{api: api, namespace: config.Namespace}
	if err := retryUntilSuccess(ctx, "the manager's Secrets", func() (err error) {
		if config.Ledger.Key, err = objects.loadSigningKey(ctx); err != nil {
			return err
		}
		return objects.loadCertificate(ctx)
	}); err != nil {
		return err
	}
	config.Ledger.Checkpoints = objects
	for name := range config.Exports {
		config.Ledger.Exports = append(config.Ledger.Exports, name)
	}
	var store *ledgerstore.Store
	if err := retryUntilSuccess(ctx, "the database", func() (err error) {
		store, err = ledgerstore.Open(ctx, config.Ledger)
		return err
	}); err != nil {
		return err
	}
	defer func() {
		if err := store.Close(); err != nil {
			slog.Error("closing the ledger", "error", err)
		}
	}()

	mgr, err := manager.New(kube, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err == nil {
		err = (&approval.Reconciler{Store: store, Client: api}).SetupWithManager(mgr)
	}
	if err != nil {
		return err
	}
	auth := newAuthenticator(api, config.Namespace)
	handler := http.NewServeMux()
	handler.Handle("/", server.New(server.Config{
		Store: store, Metrics: metrics.Registry,
		AuthenticateSidecar: auth.authenticateSidecar, AuthenticateReader: auth.authenticateReader,
		OnShipment: auth.ensureAuditor,
	}))
	handler.Handle("GET /readyz", newReadinessHandler(ctx, store.Maintenance))
	auth.ensureAuditor(ctx, ledgerstore.Tenant{Namespace: config.Namespace})

	group, ctx := errgroup.WithContext(ctx)
	runInBackground := func(work func()) { group.Go(func() error { work(); return nil }) }
	group.Go(func() error { return mgr.Start(ctx) })
	group.Go(func() error {
		tlsConfig := &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: objects.getCertificate}
		return serveHTTP(ctx, config.ListenAddress, handler, tlsConfig, func() { activeStore.Store(store) })
	})
	runInBackground(func() { store.Run(ctx) })
	runInBackground(func() { statusreset.Watch(ctx, api, config.Namespace) })
	runInBackground(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := objects.loadCertificate(ctx); err != nil && ctx.Err() == nil {
				slog.Warn("keeping the current certificate", "error", err)
			}
			auth.ensureAuditor(ctx, ledgerstore.Tenant{Namespace: config.Namespace})
		}, certificateRefreshInterval)
	})
	exporter := export.NewExporter(store.Outbox, metrics.Registry)
	for name, receiver := range config.Exports {
		runInBackground(func() { exporter.Export(ctx, name, receiver) })
	}
	if config.Webhook != nil {
		runInBackground(func() { exporter.NotifyHolds(ctx, config.Webhook) })
	}
	return group.Wait()
}

// retryUntilSuccess retries operation until it succeeds or ctx ends. Dependencies start in any order, and exiting
// would cause a long restart backoff.
func retryUntilSuccess(ctx context.Context, dependency string, operation func() error) error {
	for attempt := 0; ; attempt++ {
		err := operation()
		if err == nil {
			return nil
		}
		if attempt%20 == 0 {
			slog.Warn("waiting for "+dependency, "error", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(500 * time.Millisecond):
		}
	}
}
