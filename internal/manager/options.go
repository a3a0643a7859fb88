package manager

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// Options configure a manager. Start from DefaultOptions.
type Options struct {
	// Namespace holds the manager's Service, Secrets and Lease.
	Namespace     string
	ClusterDomain string

	ProxyImage      string
	ImagePullPolicy string
	Sidecar         inject.Settings
	// UseCNI makes the CNI plugin install the egress lock.
	UseCNI bool
	// Issuer, FeedURL and LedgerURL default to the Services in Namespace.
	Issuer, FeedURL, LedgerURL string

	// Gateway enables the gateway's feed. GatewayURL then defaults to its Service in Namespace.
	Gateway    bool
	GatewayURL string

	KubernetesCredentials bool
	// CertDir is a directory of externally managed certificates. If it is empty, the manager uses its own CA.
	CertDir    string
	ExtraHosts []string

	WebhookAddress, FeedAddress, JWKSAddress, HealthAddress, MetricsAddress string

	// HeartbeatInterval is how often the manager compares its cache with the API server.
	HeartbeatInterval time.Duration
}

// DefaultOptions are those of a manager in a pod.
func DefaultOptions() Options {
	return Options{
		Namespace:         "toolremit-system",
		ClusterDomain:     "cluster.local",
		ProxyImage:        "localhost/toolremit/remit-proxy:dev",
		WebhookAddress:    ":9443",
		FeedAddress:       ":8443",
		JWKSAddress:       ":8080",
		HealthAddress:     ":8081",
		MetricsAddress:    ":8082",
		HeartbeatInterval: 30 * time.Second,
	}
}

// AddFlags adds a flag for each option, with its present value as the default.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	addStringFlag := func(value *string, name, usage string) { flags.StringVar(value, name, *value, usage) }
	addStringFlag(&o.Namespace, "namespace", "namespace of the manager's Service, Secrets and Lease")
	addStringFlag(&o.ClusterDomain, "cluster-domain", "the cluster's DNS domain")
	addStringFlag(&o.ProxyImage, "proxy-image", "image of the injected sidecar")
	addStringFlag(&o.ImagePullPolicy, "image-pull-policy", "pull policy of that image: Always, IfNotPresent or Never")
	addStringFlag(&o.Issuer, "issuer", "iss of issued tokens (default http://toolremit-manager.NAMESPACE.svc)")
	addStringFlag(
		&o.FeedURL, "feed-url",
		"where sidecars reach the feed (default https://toolremit-manager.NAMESPACE.svc.DOMAIN:8443)",
	)
	addStringFlag(
		&o.LedgerURL, "ledger-url",
		"where sidecars reach the ledger (default https://toolremit-ledger.NAMESPACE.svc.DOMAIN:8443)",
	)
	flags.BoolVar(&o.Gateway, "gateway", o.Gateway, "serve the gateway, which enforces ClusterToolPermissions")
	addStringFlag(
		&o.GatewayURL, "gateway-url",
		"where sidecars reach the gateway (default https://toolremit-gateway.NAMESPACE.svc.DOMAIN:8443)",
	)
	addStringFlag(
		&o.CertDir, "cert-dir", "directory with tls.crt, tls.key and ca.crt, to use in place of the manager's own CA",
	)
	addStringFlag(&o.WebhookAddress, "webhook-address", "listen address of the webhooks")
	addStringFlag(&o.FeedAddress, "feed-address", "listen address of the feed")
	addStringFlag(&o.JWKSAddress, "jwks-address", "listen address of the JWKS and the OIDC discovery document")
	addStringFlag(&o.HealthAddress, "health-address", "listen address of /healthz and /readyz")
	addStringFlag(&o.MetricsAddress, "metrics-address", "listen address of /metrics")
	flags.BoolVar(
		&o.KubernetesCredentials, "kubernetes-credentials", o.KubernetesCredentials,
		"provide kubernetes credentials, which needs the right to create ServiceAccounts, Roles and RoleBindings",
	)
	addStringFlag(
		&o.Sidecar.HTTPProxy, "sidecar-http-proxy",
		"http://HOST:PORT of the proxy through which sidecars leave the cluster",
	)
	addStringFlag(
		&o.Sidecar.NoProxy, "sidecar-no-proxy",
		"destinations that bypass that proxy besides cluster names, as in NO_PROXY",
	)
	flags.BoolVar(&o.Sidecar.SpoolDuringOutage, "spool-during-outage", o.Sidecar.SpoolDuringOutage,
		"let sidecars run reads while the ledger is unreachable; a pod that is deleted meanwhile loses their records")
	flags.BoolVar(&o.Sidecar.MetricsServerLabels, "metrics-server-labels", o.Sidecar.MetricsServerLabels,
		"name ToolServers on the sidecars' metrics port, which any pod can reach")
	flags.BoolVar(&o.UseCNI, "cni", o.UseCNI,
		"let the CNI plugin install the egress lock, so that agent pods need no privilege")
	flags.DurationVar(
		&o.HeartbeatInterval, "heartbeat-interval", o.HeartbeatInterval,
		"how often to compare the cache with the API server and send heartbeats, up to 30s",
	)
	addHosts := func(hosts string) error {
		isSeparator := func(r rune) bool { return r == ',' || r == ' ' }
		o.ExtraHosts = append(o.ExtraHosts, strings.FieldsFunc(hosts, isSeparator)...)
		return nil
	}
	flags.Func("extra-hosts", "more names and IP addresses for the certificates, separated by commas", addHosts)
}

// setDefaultsAndValidate fills in the defaults that depend on other options, and checks them all.
func (o *Options) setDefaultsAndValidate() error {
	o.Issuer = cmp.Or(o.Issuer, "http://"+managerName+"."+o.Namespace+".svc")
	o.FeedURL = cmp.Or(o.FeedURL, "https://"+o.formatServiceHost(managerName)+":8443")
	o.LedgerURL = cmp.Or(o.LedgerURL, "https://"+o.formatServiceHost(ledgerName)+":8443")
	urls := map[string]string{"feed-url": o.FeedURL, "ledger-url": o.LedgerURL}
	if o.Gateway {
		o.GatewayURL = cmp.Or(o.GatewayURL, "https://"+o.formatServiceHost(gatewayapi.Name)+":8443")
		urls["gateway-url"] = o.GatewayURL
	} else if o.GatewayURL != "" {
		return errors.New("--gateway-url requires --gateway")
	}
	for name, value := range urls {
		if !strings.HasPrefix(value, "https://") || parseHostname(value) == "" {
			return fmt.Errorf("--%s %q is not an https URL", name, value)
		}
	}
	if parseHostname(o.Issuer) == "" {
		return fmt.Errorf("--issuer %q is not a URL", o.Issuer)
	}
	if _, err := httpclient.ParseProxyURL(o.Sidecar.HTTPProxy); err != nil && o.Sidecar.HTTPProxy != "" {
		return fmt.Errorf("--sidecar-http-proxy: %w", err)
	}
	pullPolicies := []corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}
	if !slices.Contains(pullPolicies, corev1.PullPolicy(o.ImagePullPolicy)) {
		return fmt.Errorf("--image-pull-policy %q is not Always, IfNotPresent or Never", o.ImagePullPolicy)
	}
	// Tokens are renewed with heartbeats, and must stay valid for as long as a disconnected sidecar enforces its
	// snapshot.
	if o.HeartbeatInterval <= 0 || o.HeartbeatInterval > 30*time.Second {
		return fmt.Errorf("--heartbeat-interval %v must be above 0 and at most 30s", o.HeartbeatInterval)
	}
	addresses := []string{o.WebhookAddress, o.FeedAddress, o.JWKSAddress, o.HealthAddress, o.MetricsAddress}
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("a listen address must be [HOST]:PORT: %w", err)
		}
	}
	return nil
}

func (o *Options) formatServiceHost(service string) string {
	return service + "." + o.Namespace + ".svc." + o.ClusterDomain
}

// listCertificateHosts returns the names in the certificate of service, to which sidecars connect at serviceURL.
func (o *Options) listCertificateHosts(service, serviceURL string) []string {
	hosts := []string{service + "." + o.Namespace + ".svc", o.formatServiceHost(service), parseHostname(serviceURL)}
	hosts = append(hosts, o.ExtraHosts...)
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func parseHostname(rawURL string) string {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}
