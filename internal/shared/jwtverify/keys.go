package jwtverify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

const (
	// keyRefreshInterval bounds how long a revoked key is accepted while the issuer is reachable, and
	// maxKeyAge while it is not.
	keyRefreshInterval = 5 * time.Minute
	maxKeyAge          = time.Hour
	// minFetchInterval limits the rate of requests to the issuer that forged tokens can cause.
	minFetchInterval = time.Second
	fetchTimeout     = 5 * time.Second
)

// keySet caches an issuer's keys. go-oidc's RemoteKeySet is unsuitable: it keeps a revoked key until it reads
// an unknown one, and fetches once for every invalid token.
type keySet struct {
	spec         v1alpha1.JWT
	isURLAllowed func(url string) bool

	current    atomic.Pointer[fetchResult]
	fetchMutex sync.Mutex
	// isFetching is true while a request to the issuer is in flight.
	isFetching atomic.Bool
}

// fetchResult has the keys of the last successful fetch, and the time and error of the last attempt.
type fetchResult struct {
	keys                   []jose.JSONWebKey
	fetchedAt, attemptedAt time.Time
	err                    error
}

func (k *keySet) verifySignature(ctx context.Context, signed *jose.JSONWebSignature, now time.Time) error {
	state := k.current.Load()
	if state != nil && k.canUseCachedKeys(state, now) && state.hasSigningKey(signed) {
		return nil
	}
	state = k.refreshKeys(ctx, now)
	switch {
	case now.Sub(state.fetchedAt) < maxKeyAge && state.hasSigningKey(signed):
		return nil
	case state.err != nil:
		return fmt.Errorf("%w: %w", ErrKeysUnavailable, state.err)
	}
	return errors.New("the token is not signed by any of the issuer's keys")
}

// canUseCachedKeys reports whether the keys in state may be used without a refresh. While the issuer is
// failing, only the call that retries the fetch waits for it.
func (k *keySet) canUseCachedKeys(state *fetchResult, now time.Time) bool {
	age := now.Sub(state.fetchedAt)
	return age < keyRefreshInterval || age < maxKeyAge && state.err != nil && k.isFetching.Load()
}

func (f *fetchResult) hasSigningKey(signed *jose.JSONWebSignature) bool {
	header := signed.Signatures[0].Header
	for _, key := range f.keys {
		hasOtherID := header.KeyID != "" && key.KeyID != "" && key.KeyID != header.KeyID
		hasOtherAlgorithm := key.Algorithm != "" && key.Algorithm != header.Algorithm
		if hasOtherID || hasOtherAlgorithm {
			continue
		}
		if _, err := signed.Verify(key); err == nil {
			return true
		}
	}
	return false
}

// refreshKeys returns keys that were requested no earlier than now, so that a token signed with a new key is
// accepted. It sleeps for the rest of minFetchInterval instead of failing.
func (k *keySet) refreshKeys(ctx context.Context, now time.Time) *fetchResult {
	k.fetchMutex.Lock()
	defer k.fetchMutex.Unlock()
	var next fetchResult
	if last := k.current.Load(); last != nil {
		if !last.attemptedAt.Before(now) || last.err != nil && now.Sub(last.attemptedAt) < 2*fetchTimeout {
			return last
		}
		if k.spec.JWKS == "" {
			time.Sleep(minFetchInterval - max(time.Since(last.attemptedAt), now.Sub(last.attemptedAt)))
		}
		next = *last
	}
	next.attemptedAt = time.Now()
	if next.attemptedAt.Before(now) {
		next.attemptedAt = now
	}
	k.isFetching.Store(true)
	defer k.isFetching.Store(false)
	keys, err := k.fetchKeys(context.WithoutCancel(ctx))
	next.err = err
	if err == nil {
		next.keys = keys
		next.fetchedAt = next.attemptedAt
	}
	k.current.Store(&next)
	return &next
}

func (k *keySet) fetchKeys(ctx context.Context) ([]jose.JSONWebKey, error) {
	var set struct{ Keys []json.RawMessage }
	var err error
	switch url := k.spec.JWKSURL; {
	case k.spec.JWKS != "":
		err = json.Unmarshal([]byte(k.spec.JWKS), &set)
	case url != "":
		err = k.getJSON(ctx, url, &set)
	default:
		if url, err = k.discoverJWKSURL(ctx); err == nil {
			err = k.getJSON(ctx, url, &set)
		}
	}
	var keys []jose.JSONWebKey
	for _, raw := range set.Keys {
		// RFC 7517 requires readers to ignore keys that they do not understand.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, err
}

func (k *keySet) discoverJWKSURL(ctx context.Context) (string, error) {
	var document struct {
		Issuer string `json:"issuer"`
		JWKS   string `json:"jwks_uri"`
	}
	err := k.getJSON(ctx, strings.TrimSuffix(k.spec.Issuer, "/")+"/.well-known/openid-configuration", &document)
	switch {
	case err != nil:
		return "", err
	case document.Issuer != k.spec.Issuer:
		return "", fmt.Errorf("the discovery document is for the issuer %.200q", document.Issuer)
	case strings.HasPrefix(k.spec.Issuer, "https:") && !strings.HasPrefix(document.JWKS, "https:"):
		return "", errors.New("the discovery document's jwks_uri is not https")
	case !k.isURLAllowed(document.JWKS):
		return "", fmt.Errorf("a guardrail's origins do not include the jwks_uri %.200q", document.JWKS)
	}
	return document.JWKS, nil
}

func (k *keySet) getJSON(ctx context.Context, url string, target any) error {
	// Whoever can alter the response could add a key, and so sign as anyone.
	if match.IsExternalCleartext(url, func(string) bool { return true }) {
		return fmt.Errorf("%.200q is an http URL outside the cluster; use https, or give the keys inline", url)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	body, err := httpclient.FetchBody(httpclient.NewClient(k.spec.CABundle, fetchTimeout), request)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, target)
}
