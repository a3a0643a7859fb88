package ledger

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
	"golang.org/x/sync/semaphore"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/ledger/server"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=create
// +kubebuilder:rbac:groups="",resources=serviceaccounts,resourceNames=toolremit-auditor,verbs=get
// +kubebuilder:rbac:groups="",resources=pods;namespaces,verbs=get
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create

const (
	// sidecarTokenCacheTTL lets sidecars tolerate a short API server outage, and lets a deleted pod's sidecar send
	// its last records.
	sidecarTokenCacheTTL = 10 * time.Minute
	// readerCacheTTL is how long a reader's token, and the existence of an auditor ServiceAccount, are cached.
	readerCacheTTL  = 30 * time.Second
	maxCacheEntries = 65536
	// maxConcurrentReviews limits the TokenReview load that invalid reader tokens can put on the API server.
	maxConcurrentReviews = 8
)

// authenticator identifies the sidecar or auditor that sent a request.
type authenticator struct {
	api client.Client
	// ledgerNamespace is the ledger's own namespace, whose auditors may read every namespace.
	ledgerNamespace string
	sidecars        *auth.Authenticator
	gateway         *auth.GatewayAuthenticator
	reviews         *semaphore.Weighted
	// pods has the UID of each pod's namespace, which never changes.
	pods     *expirable.LRU[types.UID, string]
	readers  *expirable.LRU[[sha256.Size]byte, store.Tenant]
	auditors *expirable.LRU[store.Tenant, bool]
}

func newAuthenticator(api client.Client, ledgerNamespace string) *authenticator {
	return &authenticator{api: api, ledgerNamespace: ledgerNamespace,
		reviews: semaphore.NewWeighted(maxConcurrentReviews),
		gateway: auth.NewGatewayAuthenticator(api, ledgerNamespace, podconfig.LedgerAudience),
		sidecars: auth.NewAuthenticator(auth.Config{
			Client: api, Audience: podconfig.LedgerAudience, CacheTTL: sidecarTokenCacheTTL,
		}),
		pods:     expirable.NewLRU[types.UID, string](maxCacheEntries, nil, 0),
		readers:  expirable.NewLRU[[sha256.Size]byte, store.Tenant](maxCacheEntries, nil, readerCacheTTL),
		auditors: expirable.NewLRU[store.Tenant, bool](maxCacheEntries, nil, readerCacheTTL)}
}

// getNamespaceUID returns the UID of the namespace that contains the object with key and uid, or "" if that object
// no longer exists. A token has only its namespace's name, and stays cached, also by the API server, after the
// namespace is deleted. The object is therefore read second: if it still exists, the namespace that was read is its
// own.
func (c *authenticator) getNamespaceUID(
	ctx context.Context, object client.Object, key client.ObjectKey, uid types.UID,
) (string, error) {
	var namespace corev1.Namespace
	err := c.api.Get(ctx, client.ObjectKey{Name: key.Namespace}, &namespace)
	if err == nil {
		err = c.api.Get(ctx, key, object)
	}
	if apierrors.IsNotFound(err) || err == nil && object.GetUID() != uid {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("reading the token's namespace: %w", err)
	}
	return string(namespace.UID), nil
}

func (c *authenticator) authenticateSidecar(r *http.Request) (server.Sidecar, error) {
	if r.Header[gatewayapi.HeaderPod] != nil {
		sidecar, namespaceUID, err := c.gateway.AuthenticatePod(r)
		return server.Sidecar{Sidecar: sidecar, NamespaceUID: namespaceUID, IsGateway: true}, err
	}
	sidecar, err := c.sidecars.AuthenticateRequest(r)
	if err != nil {
		return server.Sidecar{}, err
	}
	uid, cached := c.pods.Get(sidecar.PodUID)
	if !cached {
		pod := client.ObjectKey{Namespace: sidecar.Agent.Namespace, Name: sidecar.Pod}
		if uid, err = c.getNamespaceUID(r.Context(), new(corev1.Pod), pod, sidecar.PodUID); err != nil {
			return server.Sidecar{}, err
		}
		if uid == "" {
			return server.Sidecar{}, fmt.Errorf("%w: pod %s no longer exists", auth.ErrUnauthenticated, sidecar.Pod)
		}
		c.pods.Add(sidecar.PodUID, uid)
	}
	return server.Sidecar{Sidecar: sidecar, NamespaceUID: uid}, nil
}

var errNoAuditor = fmt.Errorf("%w: reading needs a token of the ServiceAccount %s for the audience %s",
	server.ErrForbidden, ledgerapi.AuditorServiceAccount, ledgerapi.AuditAudience)

// authenticateReader returns the tenant that a token reads, or the zero Tenant for all tenants.
func (c *authenticator) authenticateReader(ctx context.Context, token string) (tenant store.Tenant, err error) {
	key := sha256.Sum256([]byte(token))
	if cached, ok := c.readers.Get(key); ok {
		return cached, nil
	}
	if token == "" {
		return tenant, errNoAuditor
	}
	if err := c.reviews.Acquire(ctx, 1); err != nil {
		return tenant, err
	}
	defer c.reviews.Release(1)
	review := &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{ledgerapi.AuditAudience}},
	}
	if err := c.api.Create(ctx, review); err != nil {
		return tenant, fmt.Errorf("reviewing the token: %w", err)
	}
	status := review.Status
	account, isAccount := policy.ParseSubject(status.User.Username)
	if !status.Authenticated || !slices.Contains(status.Audiences, ledgerapi.AuditAudience) || !isAccount ||
		account.ServiceAccount != ledgerapi.AuditorServiceAccount {
		return tenant, errNoAuditor
	}
	if !hasShortLifetime(token) {
		return tenant, errTokenLifetime
	}
	accountKey := client.ObjectKey{Namespace: account.Namespace, Name: account.ServiceAccount}
	uid, err := c.getNamespaceUID(ctx, new(corev1.ServiceAccount), accountKey, types.UID(status.User.UID))
	if err != nil {
		return tenant, err
	}
	if uid == "" {
		return tenant, errNoAuditor
	}
	if account.Namespace != c.ledgerNamespace {
		tenant = store.Tenant{Namespace: account.Namespace, UID: uid}
	}
	c.readers.Add(key, tenant)
	return tenant, nil
}

// ensureAuditor creates the ServiceAccount whose tokens read a tenant's records.
func (c *authenticator) ensureAuditor(ctx context.Context, tenant store.Tenant) {
	if _, cached := c.auditors.Get(tenant); cached {
		return
	}
	c.auditors.Add(tenant, true)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	account := &corev1.ServiceAccount{
		Namespace: tenant.Namespace, Name: ledgerapi.AuditorServiceAccount,
		Labels: map[string]string{"app.kubernetes.io/managed-by": "toolremit"},
		Annotations: map[string]string{
			"kubernetes.io/description": "remit audit presents this account's tokens to the ledger. Grant it nothing.",
		},
		AutomountServiceAccountToken: new(false),
	}
	err := c.api.Get(ctx, client.ObjectKeyFromObject(account), new(corev1.ServiceAccount))
	if apierrors.IsNotFound(err) {
		err = c.api.Create(ctx, account)
	}
	if client.IgnoreAlreadyExists(err) != nil {
		slog.Warn("creating the auditors' ServiceAccount", "namespace", tenant.Namespace, "error", err)
	}
}
