package manager

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"toolremit.dev/toolremit/internal/controller"
	"toolremit.dev/toolremit/internal/manager/audience"
	"toolremit.dev/toolremit/internal/manager/certrotation"
	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/manager/endpoints"
	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// replica holds the components of one manager process.
type replica struct {
	options Options
	config  *rest.Config
	// live has no cache.
	live   client.Client
	log    logr.Logger
	health healthState

	rotator     *certrotation.Rotator
	runtime     ctrl.Manager
	policyCache *policycache.PolicyCache
	builder     *snapshot.Builder
	accounts    *kubecredential.Accounts
	hub         *feed.Hub
	sidecars    *feed.SidecarStatusAggregator
	election    *election
	ledgerProbe *ledgerProbe

	// gatewayHub and gatewayAuthenticator are nil unless options.Gateway is true.
	gatewayHub           *feed.Hub
	gatewayAuthenticator *feed.GatewayAuthenticator
	// hubs has hub, and gatewayHub if that exists.
	hubs []*feed.Hub
}

// createComponents creates and connects the components, and starts none.
func (r *replica) createComponents(ctx context.Context) (err error) {
	if r.runtime, err = r.newRuntime(); err != nil {
		return err
	}
	if r.policyCache, err = policycache.New(ctx, r.runtime.GetCache(), r.live); err != nil {
		return err
	}
	r.policyCache.OperatorNamespace, r.policyCache.IsGatewayDisabled = r.options.Namespace, !r.options.Gateway
	audiences := &audience.Authorizer{Cache: r.runtime.GetCache(), ClusterDomain: r.options.ClusterDomain}
	r.builder = &snapshot.Builder{
		Issuer: r.options.Issuer, GetKeys: r.rotator.GetSigningKeys, GetSecret: r.policyCache.GetSecret,
		FromCluster: true, GetAudience: audiences.GetAudience,
	}
	if r.builder.APIServer, err = r.loadAPIServerInfo(); err != nil {
		return err
	}
	if r.options.KubernetesCredentials {
		r.accounts = kubecredential.NewAccounts(r.runtime.GetCache(), r.live)
		r.builder.KubernetesToken = r.accounts.GetToken
	}
	sidecarAuth := auth.Config{
		Client: r.live, Audience: podconfig.FeedAudience,
		IsCredential: func(_ context.Context, namespace, name string) bool {
			return r.policyCache.GetSecret(namespace, name) != nil
		},
		SidecarExists: func(ctx context.Context, sidecar auth.Sidecar) bool {
			return feed.IsSidecarActive(ctx, r.policyCache, sidecar)
		},
	}
	hubConfig := feed.Config{
		PolicyCache:     r.policyCache,
		Builder:         r.builder,
		Audiences:       audiences,
		Accounts:        r.accounts,
		GetRoots:        r.rotator.GetRoots,
		ConfirmInterval: r.options.HeartbeatInterval,
		Log:             r.log.WithName("feed"),
		Authenticator:   auth.NewAuthenticator(sidecarAuth),
		GatewayURL:      r.options.GatewayURL,
	}
	if r.hub, err = feed.NewHub(ctx, hubConfig); err != nil {
		return err
	}
	r.hubs = []*feed.Hub{r.hub}
	if r.options.Gateway {
		if err := r.createGatewayHub(ctx, hubConfig, sidecarAuth); err != nil {
			return err
		}
	}
	if r.election, err = newElection(r.config, r.options, r.log); err != nil {
		return err
	}
	r.sidecars = &feed.SidecarStatusAggregator{
		Hub: r.hub, Identity: r.election.identity, ServerName: parseHostname(r.options.FeedURL),
		GetLeader: r.election.getLeader, GatewayHub: r.gatewayHub,
	}
	r.ledgerProbe = &ledgerProbe{url: r.options.LedgerURL, getRoots: r.rotator.GetRoots, log: r.log}
	// Outside a pod the file may be missing. The NetworkPolicies then allow no nameserver.
	resolver, _ := resolvconf.Read()
	dependencies := controller.Dependencies{
		EgressPolicies: &egresspolicy.Builder{
			Cache: r.runtime.GetCache(), OperatorNamespace: r.options.Namespace, Nameservers: resolver.Nameservers,
		},
		PolicyCache: r.policyCache, Builder: r.builder, Accounts: r.accounts,
		Events: r.runtime.GetEventRecorder(managerName), IsLeader: r.election.isLeader,
	}
	statusReconciler := &controller.StatusReconciler{
		Dependencies: dependencies, Client: r.live, Sidecars: r.sidecars, GetLedgerFailure: r.ledgerProbe.getFailure,
	}
	credentialReconciler := &controller.KubeCredentialReconciler{Dependencies: dependencies}
	networkPolicyReconciler := &controller.NetworkPolicyReconciler{
		Dependencies: dependencies, Client: r.live, OnChange: statusReconciler.HandleSpecChange,
	}
	r.ledgerProbe.onChange = statusReconciler.Resync
	r.sidecars.OnChange = statusReconciler.HandleSidecarChange
	r.rotator.IsLeader = r.election.isLeader
	r.rotator.OnChange = func() { r.refreshNamespace("") }
	r.election.onStartedLeading = func() {
		credentialReconciler.Resync()
		networkPolicyReconciler.Resync()
		statusReconciler.Resync()
		r.rotator.RequestSync()
	}
	r.registerWebhooks(newPeerFilter(r.runtime.GetWebhookServer(), r.live, r.runtime.GetCache()))
	// This is port 443 of the Service, for verifiers that trust the manager's CA.
	r.runtime.GetWebhookServer().Register("/.well-known/", r.newJWKSHandler())
	err = audiences.Watch(ctx, r.runtime.GetCache(), r.log, func(namespace string) {
		r.refreshNamespace(namespace)
		statusReconciler.HandleSpecChange(namespace)
	})
	return errors.Join(
		err, statusReconciler.SetupWithManager(ctx, r.runtime), credentialReconciler.SetupWithManager(ctx, r.runtime),
		networkPolicyReconciler.SetupWithManager(ctx, r.runtime),
	)
}

func (r *replica) newRuntime() (ctrl.Manager, error) {
	dynamicClient, err := dynamic.NewForConfig(r.config)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(r.options.WebhookAddress) // checked with the options
	portNumber, err := strconv.Atoi(port)
	if err != nil {
		return nil, errors.New("--webhook-address must end in a port number")
	}
	cacheOptions := policycache.NewCacheOptions(dynamicClient, r.waitForCRDs)
	endpoints.AddCacheTransforms(&cacheOptions)
	if r.options.KubernetesCredentials {
		kubecredential.LimitCache(&cacheOptions)
	}
	configureTLS := func(tlsConfig *tls.Config) {
		tlsConfig.GetCertificate = r.rotator.NewTLSConfig().GetCertificate
		tlsConfig.NextProtos = []string{"http/1.1"}
	}
	return ctrl.NewManager(r.config, ctrl.Options{
		Scheme: r.live.Scheme(), Logger: r.log, Cache: cacheOptions,
		Metrics:    metrics.Options{BindAddress: r.options.MetricsAddress},
		Controller: config.Controller{SkipNameValidation: new(true)},
		WebhookServer: webhook.NewServer(webhook.Options{
			Host: host, Port: portNumber, TLSOpts: []func(*tls.Config){configureTLS},
		}),
	})
}

// loadAPIServerInfo returns the origins and the CA of the API server, which are the same for agent pods as for the
// manager's pod.
func (r *replica) loadAPIServerInfo() (snapshot.APIServer, error) {
	config := rest.CopyConfig(r.config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return snapshot.APIServer{}, err
	}
	const service = "https://kubernetes." + corev1.NamespaceDefault + ".svc"
	server := snapshot.APIServer{CA: string(config.CAData)}
	for _, url := range []string{service, service + "." + r.options.ClusterDomain, config.Host} {
		if origin, err := match.NormalizeOrigin(url); err == nil {
			server.Origins = append(server.Origins, origin)
		}
	}
	return server, nil
}

func (r *replica) newFeedHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+feedapi.StreamPath, r.hub)
	mux.Handle("POST "+feed.ReportPath, r.sidecars)
	if r.gatewayHub != nil {
		mux.Handle("GET "+gatewayapi.PathFeed, r.gatewayHub)
		mux.Handle("POST "+gatewayapi.PathReview, r.gatewayAuthenticator)
	}
	return mux
}

func (r *replica) newJWKSHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.rotator.GetSigningKeys().Handler(r.options.Issuer).ServeHTTP(w, request)
	})
}
