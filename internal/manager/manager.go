// Package manager runs the operator: certificate rotation, the policy cache, the webhooks, the feed and the
// controllers.
package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/certrotation"
	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/kube/statusreset"
)

// The names of an installation's objects. A cluster has one installation.
const (
	managerName = "toolremit-manager"
	ledgerName  = "toolremit-ledger"
)

const (
	retryDelay = 2 * time.Second
	// drainTimeout is how long sidecars have to reconnect to another replica.
	drainTimeout = 8 * time.Second
	// statusResetTimeout fits, with the preStop hook, in the pod's termination grace period of 30 s.
	statusResetTimeout = 20 * time.Second
)

// Run runs one replica until ctx ends, and then moves its sidecars to the other replicas. It logs to the logger in
// ctx. It survives an outage of the API server, including one at startup.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	if err := options.setDefaultsAndValidate(); err != nil {
		return err
	}
	config = rest.CopyConfig(config)
	// The API server's Priority and Fairness limits the request rate.
	config.QPS = -1
	config.UserAgent = managerName
	scheme := runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, v1alpha1.AddToScheme)
	if err := schemes.AddToScheme(scheme); err != nil {
		return err
	}
	live, err := client.New(config, client.Options{Scheme: scheme, FieldOwner: managerName})
	if err != nil {
		return err
	}
	r := &replica{options: options, config: config, live: live, log: logr.FromContextOrDiscard(ctx)}
	r.health.log = r.log
	r.health.setStageError(stageRunning, errors.New("starting"))

	// The servers stay up after ctx ends, until the sidecars have disconnected.
	servingCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	group, servingCtx := errgroup.WithContext(servingCtx)
	runningCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(servingCtx, cancel)
	group.Go(func() error { return r.serveHTTP(servingCtx, options.HealthAddress, nil, r.health.newHandler()) })
	group.Go(func() error {
		defer stop()
		return r.run(runningCtx, servingCtx, group)
	})
	return group.Wait()
}

func (r *replica) run(runningCtx, servingCtx context.Context, group *errgroup.Group) error {
	var gatewayHosts []string
	if r.options.Gateway {
		gatewayHosts = r.options.listCertificateHosts(gatewayapi.Name, r.options.GatewayURL)
	}
	r.rotator = certrotation.New(certrotation.Config{
		Client:       r.live,
		Namespace:    r.options.Namespace,
		Labels:       labels.Set{"app.kubernetes.io/managed-by": managerName},
		CertDir:      r.options.CertDir,
		ManagerHosts: r.options.listCertificateHosts(managerName, r.options.FeedURL),
		LedgerHosts:  r.options.listCertificateHosts(ledgerName, r.options.LedgerURL),
		GatewayHosts: gatewayHosts,
		SyncInterval: r.options.HeartbeatInterval,
		Log:          r.log.WithName("keys"),
	})
	if !r.retryStartupStep(runningCtx, stageCRDs, r.checkCRDs) ||
		!r.retryStartupStep(runningCtx, stageKeys, r.rotator.SyncAll) {
		return nil
	}
	if err := r.createComponents(servingCtx); err != nil {
		return fmt.Errorf("setting up: %w", err)
	}
	group.Go(func() error { return r.runtime.Start(servingCtx) })
	group.Go(func() error { return r.rotator.Run(servingCtx, r.config) })
	if !r.runtime.GetCache().WaitForCacheSync(runningCtx) {
		return nil
	}
	startTask := func(ctx context.Context, run func(context.Context)) {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	for _, hub := range r.hubs {
		startTask(servingCtx, hub.Run)
	}
	startTask(runningCtx, r.sidecars.Run)
	// The first result precedes the election, so that a leader never assumes that the ledger is available.
	r.ledgerProbe.updateFailure(runningCtx)
	startTask(runningCtx, r.ledgerProbe.run)
	group.Go(func() error {
		defer r.resetStatusIfLast(runningCtx)
		return r.election.run(runningCtx)
	})
	group.Go(func() error {
		return r.serveHTTP(servingCtx, r.options.FeedAddress, r.rotator.NewTLSConfig(), r.newFeedHandler())
	})
	group.Go(func() error { return r.serveHTTP(servingCtx, r.options.JWKSAddress, nil, r.newJWKSHandler()) })
	hasStarted := func() bool {
		return !slices.ContainsFunc(r.hubs, func(hub *feed.Hub) bool { return !hub.HasStarted() }) &&
			r.runtime.GetWebhookServer().StartedChecker()(nil) == nil
	}
	if !waitUntil(runningCtx, 50*time.Millisecond, hasStarted) {
		return nil
	}
	// From here an outage of the API server leaves the replica ready: the JWKS must stay reachable.
	r.health.setStageError(stageRunning, nil)
	<-runningCtx.Done()

	r.health.setStageError(stageRunning, errors.New("shutting down"))
	drainCtx, cancel := context.WithTimeout(servingCtx, drainTimeout)
	defer cancel()
	var draining sync.WaitGroup
	for _, hub := range r.hubs {
		draining.Go(func() { hub.Drain(drainCtx) })
	}
	draining.Wait()
	return nil
}

// resetStatusIfLast resets AgentRole status if no other replica runs. It runs after the Lease is released.
func (r *replica) resetStatusIfLast(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statusResetTimeout)
	defer cancel()
	if err := statusreset.ResetIfNoManager(ctx, r.live, r.options.Namespace, statusreset.HandoverTimeout); err != nil {
		r.log.Error(err, "Cannot reset the status of AgentRoles before exiting")
	}
}

// retryStartupStep retries step until it succeeds or ctx ends, and reports whether it succeeded. Meanwhile the
// replica is unready with step's error.
func (r *replica) retryStartupStep(ctx context.Context, stage startupStage, step func(context.Context) error) bool {
	return waitUntil(ctx, retryDelay, func() bool {
		attemptCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := step(attemptCtx)
		r.health.setStageError(stage, err)
		return err == nil
	})
}

// waitUntil polls condition every interval, and reports whether it became true before ctx ended.
func waitUntil(ctx context.Context, interval time.Duration, condition func() bool) bool {
	poll := func(context.Context) (bool, error) { return condition(), nil }
	return wait.PollUntilContextCancel(ctx, interval, true, poll) == nil
}
