// Package auth authenticates sidecars and authorizes users through the API server.
package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups="",resources=pods,verbs=get

const (
	maxCachedTokens = 32768
	// maxConcurrentReviews bounds the load on the API server when many sidecars reconnect at once.
	maxConcurrentReviews = 64
	// maxConcurrentReviewsPerHost keeps one pod that floods tokens from starving the others. The limit is
	// per IP address, because a token can claim any namespace until it has been reviewed.
	maxConcurrentReviewsPerHost = maxConcurrentReviews / 4

	extraPodName = "authentication.kubernetes.io/pod-name"
	extraPodUID  = "authentication.kubernetes.io/pod-uid"
)

// ErrUnauthenticated is wrapped by each error that is a definite rejection. Any other error is inconclusive.
var ErrUnauthenticated = errors.New("not an agent's sidecar")

var (
	errTokenRejected         = fmt.Errorf("%w: the API server does not accept the token", ErrUnauthenticated)
	errRejectionInconclusive = errors.New(
		"the API server does not accept the token, although its pod and ServiceAccount exist")
)

// Sidecar is an authenticated caller.
type Sidecar struct {
	Agent              policy.Agent
	Pod                string
	AccountUID, PodUID types.UID
}

// Config configures an Authenticator.
type Config struct {
	// Client creates TokenReviews and gets pods. It must have no cache, and should have no rate limit.
	Client client.Client
	// Audience is the required "aud" claim of tokens.
	Audience string
	// CacheTTL is how long an accepted token is cached without another review. Zero disables the cache.
	CacheTTL time.Duration
	// IsCredential reports whether a Secret is labelled as a credential. It is nil for a caller that
	// cannot read Secrets.
	IsCredential func(ctx context.Context, namespace, name string) bool
	// SidecarExists reports whether a sidecar's pod and ServiceAccount are known to exist. It may be nil. An API
	// server whose lookup of them fails rejects a token with the same error as when they are deleted.
	SidecarExists func(ctx context.Context, sidecar Sidecar) bool
}

// Authenticator accepts only a token for its audience that is bound to a live agent pod, in which
// no other container can have read that token.
type Authenticator struct {
	config          Config
	reviewSemaphore chan struct{}
	// hostSemaphores is indexed by a hash of the client's IP address, so that no per-address state is needed.
	hostSemaphores [1024]chan struct{}
	tokenCache     *lru.Cache[[sha256.Size]byte, cacheEntry]
	// onlyAccount, if set, is the only ServiceAccount that is accepted. Its pod is not an agent's.
	onlyAccount *policy.Agent
}

type cacheEntry struct {
	sidecar   Sidecar
	expiresAt time.Time
}

// tokenClaims are the claims of a bound ServiceAccount token.
type tokenClaims struct {
	jwt.Claims
	Bound struct {
		Namespace string                 `json:"namespace"`
		Account   corev1.ObjectReference `json:"serviceaccount"`
		Pod       corev1.ObjectReference `json:"pod"`
	} `json:"kubernetes.io"`
}

func (c *tokenClaims) toSidecar() Sidecar {
	account := &c.Bound.Account
	pod := &c.Bound.Pod
	return Sidecar{
		Agent:      policy.Agent{Namespace: c.Bound.Namespace, ServiceAccount: account.Name},
		AccountUID: account.UID,
		Pod:        pod.Name,
		PodUID:     pod.UID,
	}
}

// NewAuthenticator returns an Authenticator.
func NewAuthenticator(config Config) *Authenticator {
	tokenCache, _ := lru.New[[sha256.Size]byte, cacheEntry](maxCachedTokens) // fails only for a size below one
	a := &Authenticator{
		config:          config,
		reviewSemaphore: make(chan struct{}, maxConcurrentReviews),
		tokenCache:      tokenCache,
	}
	for i := range a.hostSemaphores {
		a.hostSemaphores[i] = make(chan struct{}, maxConcurrentReviewsPerHost)
	}
	return a
}

// AuthenticateRequest authenticates the bearer token of r.
func (a *Authenticator) AuthenticateRequest(r *http.Request) (Sidecar, error) {
	token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !ok {
		return Sidecar{}, fmt.Errorf("%w: the request has no bearer token", ErrUnauthenticated)
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return a.authenticateToken(r.Context(), host, token)
}

// GetHTTPStatus returns the HTTP status code for an error of AuthenticateRequest.
func GetHTTPStatus(err error) int {
	if errors.Is(err, ErrUnauthenticated) {
		return http.StatusUnauthorized
	}
	return http.StatusServiceUnavailable
}

func (a *Authenticator) authenticateToken(ctx context.Context, host, token string) (Sidecar, error) {
	key := sha256.Sum256([]byte(token))
	now := time.Now()
	if cached, ok := a.tokenCache.Get(key); ok && now.Before(cached.expiresAt) {
		return cached.sidecar, nil
	}
	// These claims are unverified. They only avoid reviews of tokens that cannot pass, and select an error.
	var claims tokenClaims
	algorithms := []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil ||
		!claims.Audience.Contains(a.config.Audience) {
		return Sidecar{}, fmt.Errorf("%w: the token is not a ServiceAccount token for the audience %s",
			ErrUnauthenticated, a.config.Audience)
	}
	hostIndex := crc32.ChecksumIEEE([]byte(host)) % uint32(len(a.hostSemaphores))
	for _, semaphore := range []chan struct{}{a.hostSemaphores[hostIndex], a.reviewSemaphore} {
		select {
		case semaphore <- struct{}{}:
			defer func() { <-semaphore }()
		case <-ctx.Done():
			return Sidecar{}, ctx.Err()
		}
	}
	sidecar, err := a.reviewToken(ctx, token)
	if err == nil {
		err = a.checkCaller(ctx, sidecar)
	} else if errors.Is(err, errTokenRejected) && a.config.SidecarExists != nil &&
		a.config.SidecarExists(ctx, claims.toSidecar()) {
		err = errRejectionInconclusive
	}
	if err != nil {
		return Sidecar{}, err
	}
	if lifetime := min(a.config.CacheTTL, claims.Expiry.Time().Sub(now)); lifetime > 0 {
		a.tokenCache.Add(key, cacheEntry{sidecar: sidecar, expiresAt: now.Add(lifetime)})
	}
	return sidecar, nil
}

func (a *Authenticator) reviewToken(ctx context.Context, token string) (Sidecar, error) {
	review := &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{a.config.Audience}},
	}
	if err := a.config.Client.Create(ctx, review); err != nil {
		return Sidecar{}, fmt.Errorf("reviewing the token: %w", err)
	}
	status := review.Status
	if !status.Authenticated || !slices.Contains(status.Audiences, a.config.Audience) {
		return Sidecar{}, errTokenRejected
	}
	agent, isAccount := policy.ParseSubject(status.User.Username)
	pod := status.User.Extra[extraPodName]
	uid := status.User.Extra[extraPodUID]
	if !isAccount || len(pod) != 1 || len(uid) != 1 {
		return Sidecar{}, fmt.Errorf("%w: the token is not bound to a pod", ErrUnauthenticated)
	}
	return Sidecar{
		Agent:      agent,
		AccountUID: types.UID(status.User.UID),
		Pod:        pod[0],
		PodUID:     types.UID(uid[0]),
	}, nil
}

func (a *Authenticator) checkPod(ctx context.Context, sidecar Sidecar) error {
	var pod corev1.Pod
	err := a.config.Client.Get(ctx, types.NamespacedName{Namespace: sidecar.Agent.Namespace, Name: sidecar.Pod}, &pod)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("reading the token's pod: %w", err)
	case err != nil || pod.UID != sidecar.PodUID || IsPodFinished(&pod):
		return fmt.Errorf("%w: pod %s has ended", ErrUnauthenticated, sidecar.Pod)
	case pod.Spec.ServiceAccountName != sidecar.Agent.ServiceAccount:
		return fmt.Errorf("%w: pod %s runs as another ServiceAccount", ErrUnauthenticated, sidecar.Pod)
	}
	var isCredential inject.IsCredential
	if a.config.IsCredential != nil {
		isCredential = func(name string) bool { return a.config.IsCredential(ctx, pod.Namespace, name) }
	}
	if err := inject.Validate(&pod, isCredential); err != nil {
		return fmt.Errorf("%w: pod %s: %w", ErrUnauthenticated, sidecar.Pod, err)
	}
	return nil
}

// IsPodFinished reports whether pod is in a terminal phase. A pod that is only terminating is not.
func IsPodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
