package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/sync/singleflight"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

const (
	// reviewTimeout includes retries, so that a manager's restart causes no failure.
	reviewTimeout = 10 * time.Second
	// maxReviewsPerHost keeps a pod that floods tokens from taking the manager's capacity for reviews.
	maxReviewsPerHost = 2
)

var errUnauthenticated = errors.New("the token is not that of an agent's sidecar")

// tokenReviewer has the manager review sidecars' tokens.
type tokenReviewer struct {
	url, tokenFile string
	transport      *http.Transport
	inFlight       singleflight.Group
	// hostSemaphores is indexed by a hash of the client's IP address.
	hostSemaphores    [256]chan struct{}
	hasReachedManager atomic.Bool
}

func newTokenReviewer(config Config, tlsConfig *tls.Config) *tokenReviewer {
	r := &tokenReviewer{
		url: strings.TrimSuffix(config.FeedURL, "/") + gatewayapi.PathReview, tokenFile: config.FeedTokenFile,
		transport: ledgerclient.NewTransport(tlsConfig),
	}
	for i := range r.hostSemaphores {
		r.hostSemaphores[i] = make(chan struct{}, maxReviewsPerHost)
	}
	return r
}

// reviewToken returns the pod of token, which the client at host sent, and the token's expiry. Concurrent requests
// with the same token share one review.
func (r *tokenReviewer) reviewToken(host, token string) (gatewayapi.Pod, time.Time, error) {
	// The claims are unverified until the manager has accepted the token.
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil || len(token) > gatewayapi.MaxTokenBytes || parsed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return gatewayapi.Pod{}, time.Time{}, errUnauthenticated
	}
	pod, err, _ := r.inFlight.Do(token, func() (any, error) { return r.requestReviewWithRetries(host, token) })
	return pod.(gatewayapi.Pod), claims.Expiry.Time(), err
}

func (r *tokenReviewer) requestReviewWithRetries(host, token string) (gatewayapi.Pod, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	semaphore := r.hostSemaphores[crc32.ChecksumIEEE([]byte(host))%uint32(len(r.hostSemaphores))]
	select {
	case semaphore <- struct{}{}:
		defer func() { <-semaphore }()
	case <-ctx.Done():
		return gatewayapi.Pod{}, fmt.Errorf("too many tokens from %s wait for a review", host)
	}
	retries := backoff.Backoff{Initial: 50 * time.Millisecond, Maximum: time.Second}
	for {
		pod, err := r.requestReview(ctx, token)
		if err == nil || errors.Is(err, errUnauthenticated) || retries.Wait(ctx) != nil {
			return pod, err
		}
	}
}

func (r *tokenReviewer) requestReview(ctx context.Context, token string) (pod gatewayapi.Pod, _ error) {
	ownToken, err := os.ReadFile(r.tokenFile)
	if err != nil {
		return pod, fmt.Errorf("reading the gateway's token: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, strings.NewReader(token))
	if err != nil {
		return pod, err
	}
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(ownToken)))
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return pod, fmt.Errorf("the manager cannot be reached: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	switch {
	case err != nil:
		return pod, fmt.Errorf("reading the manager's review: %w", err)
	case response.StatusCode == http.StatusOK:
		return gatewayapi.ParsePod(string(body))
	case response.StatusCode == http.StatusUnauthorized:
		return pod, fmt.Errorf("%w: %s", errUnauthenticated, bytes.TrimSpace(body))
	}
	return pod, fmt.Errorf("the manager responded with status %d: %s", response.StatusCode, bytes.TrimSpace(body))
}

// checkManagerWasReached returns nil once a manager has accepted the gateway's own token. So a misconfigured replica
// never replaces a working one, and an outage of the managers makes no replica unready.
func (r *tokenReviewer) checkManagerWasReached(ctx context.Context) error {
	if r.hasReachedManager.Load() {
		return nil
	}
	if _, err := r.requestReview(ctx, ""); !errors.Is(err, errUnauthenticated) {
		return err
	}
	r.hasReachedManager.Store(true)
	return nil
}
