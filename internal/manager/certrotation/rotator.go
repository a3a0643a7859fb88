// Package certrotation creates and rotates the certificates and keys of an installation.
package certrotation

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/shared/pki"
)

var certificateExpiry = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
	Name: "toolremit_certificate_expiry_timestamp_seconds",
	Help: "When the certificate that this replica serves expires.",
})

// syncTimeout bounds one call of SyncAll by Run.
const syncTimeout = 30 * time.Second

// Config holds the settings of a Rotator.
type Config struct {
	// Client has no cache.
	Client client.Client
	// Namespace has the Secrets, and Labels marks them.
	Namespace string
	Labels    labels.Set
	// CertDir, if set, has externally managed certificates, which replace those of the built-in authority.
	CertDir string
	// ManagerHosts and LedgerHosts are the names in the two programs' certificates.
	ManagerHosts, LedgerHosts []string
	// GatewayHosts are the names in the gateway's certificate. It is empty if there is no gateway.
	GatewayHosts []string
	// SyncInterval is the longest time between two syncs.
	SyncInterval time.Duration
	Log          logr.Logger
}

// Rotator holds this replica's certificate, signing keys and secret webhook path, and keeps them current.
// Every replica does the same work, because each needs them before there is a leader. Writes are
// conditional, so one replica's rotation succeeds and the others load its result.
type Rotator struct {
	// IsLeader and OnChange may be replaced before Run is called.
	IsLeader func() bool
	// OnChange is called when the roots or the signing keys have changed.
	OnChange func()

	config Config
	wakeup chan struct{}

	keys         atomic.Pointer[pki.SigningKeys]
	roots        atomic.Pointer[[]byte]
	certificate  atomic.Pointer[tls.Certificate]
	warningsPath atomic.Pointer[string]

	// Only SyncAll accesses these fields.
	authority   *pki.Authority
	servingPair pki.KeyPair
}

// New returns a Rotator, whose getters may be called once SyncAll has succeeded.
func New(config Config) *Rotator {
	return &Rotator{
		IsLeader: func() bool { return false }, OnChange: func() {}, config: config, wakeup: make(chan struct{}, 1),
	}
}

// GetRoots returns the trusted root certificates, in PEM.
func (r *Rotator) GetRoots() []byte { return *r.roots.Load() }

// GetSigningKeys returns the keys that sign issued tokens.
func (r *Rotator) GetSigningKeys() *pki.SigningKeys { return r.keys.Load() }

// NewTLSConfig returns a server configuration that always presents the current certificate.
func (r *Rotator) NewTLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.certificate.Load(), nil },
	}
}

// RequestSync makes Run sync without waiting for SyncInterval.
func (r *Rotator) RequestSync() {
	select {
	case r.wakeup <- struct{}{}:
	default:
	}
}

// Run calls SyncAll when a watched object changes, and every SyncInterval. After a failure, the current
// certificates and keys stay in use.
func (r *Rotator) Run(ctx context.Context, restConfig *rest.Config) error {
	webhookSelector := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", webhooksName)}
	watched := map[client.Object]cache.ByObject{
		&corev1.Secret{}: {
			Namespaces: map[string]cache.Config{r.config.Namespace: {}},
			Label:      labels.SelectorFromSet(r.config.Labels),
		},
		&admissionv1.MutatingWebhookConfiguration{}:   webhookSelector,
		&admissionv1.ValidatingWebhookConfiguration{}: webhookSelector,
	}
	informers, err := cache.New(restConfig, cache.Options{
		Scheme: r.config.Client.Scheme(), Mapper: r.config.Client.RESTMapper(), ByObject: watched,
		NewInformer: policycache.NewInformer,
	})
	if err != nil {
		return err
	}
	onChange := func(_, _ client.Object) { r.RequestSync() }
	for kind := range watched {
		if err := policycache.OnChange(ctx, informers, kind, onChange); err != nil {
			return err
		}
	}
	stopped := make(chan error, 1)
	go func() { stopped <- informers.Start(ctx) }()
	for {
		select {
		case err := <-stopped:
			return err
		case <-r.wakeup:
		case <-time.After(r.config.SyncInterval):
		}
		attemptCtx, cancel := context.WithTimeout(ctx, syncTimeout)
		if err := r.SyncAll(attemptCtx); err != nil && ctx.Err() == nil {
			r.config.Log.Error(err, "Cannot update the certificates and keys; the previous ones stay in use")
		}
		cancel()
	}
}

// SyncAll reads the certificates and keys, and creates or rotates those that are missing or due.
func (r *Rotator) SyncAll(ctx context.Context) error {
	err := errors.Join(r.syncSigningKeys(ctx), r.syncSeed(ctx, seedSecret), r.syncWarningsPath(ctx))
	if len(r.config.GatewayHosts) > 0 {
		err = errors.Join(err, r.syncSeed(ctx, gatewaySeedSecret))
	}
	if r.config.CertDir != "" {
		return errors.Join(err, r.loadCertificates())
	}
	return errors.Join(err, r.syncCertificates(ctx))
}

// loadCertificates reads the externally managed certificates in CertDir. Their issuer also writes the ledger's
// certificate and the caBundles.
func (r *Rotator) loadCertificates() error {
	var failures []error
	readFile := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(r.config.CertDir, name))
		failures = append(failures, err)
		return content
	}
	pair := pki.KeyPair{Certificate: readFile(corev1.TLSCertKey), Key: readFile(corev1.TLSPrivateKeyKey)}
	roots := readFile(caDataKey)
	err := errors.Join(failures...)
	if err == nil {
		err = r.setCertificateAndRoots(pair, roots)
	}
	if err != nil {
		return fmt.Errorf("--cert-dir: %w", err)
	}
	return nil
}

func (r *Rotator) setCertificateAndRoots(pair pki.KeyPair, roots []byte) error {
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	if err != nil {
		return err
	}
	if !x509.NewCertPool().AppendCertsFromPEM(roots) {
		return errors.New(caDataKey + " contains no PEM certificate")
	}
	r.servingPair = pair
	r.certificate.Store(&certificate)
	certificateExpiry.Set(float64(certificate.Leaf.NotAfter.Unix()))
	if last := r.roots.Swap(&roots); last != nil && !bytes.Equal(*last, roots) {
		r.config.Log.Info("The trusted roots have changed")
		r.OnChange()
	}
	return nil
}
