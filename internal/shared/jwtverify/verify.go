// Package jwtverify verifies end users' JWTs.
package jwtverify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	maxCachedTokens = 1024
	// tokenCacheTTL bounds how long a cached token outlives the revocation of its key.
	tokenCacheTTL = time.Minute
	// clockSkew applies to nbf alone. An expired token is never accepted.
	clockSkew = time.Minute
)

// algorithms are all asymmetric: with HMAC, a public key could be used as the secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// ErrKeysUnavailable wraps a failure to fetch the issuer's keys. The token may still be valid.
var ErrKeysUnavailable = errors.New("the issuer's keys cannot be read")

// Identity holds the claims of a verified token. It is shared between calls, and must not be modified.
type Identity struct {
	Issuer, Subject string
	Claims          map[string]any
	Raw             strictjson.Raw
	cacheExpiry     time.Time
}

// Verifier accepts the tokens that one user.jwt describes.
type Verifier struct {
	spec     v1alpha1.JWT
	keys     *keySet
	verified *lru.Cache[[sha256.Size]byte, *Identity]
}

// New returns a Verifier. isURLAllowed reports whether a discovered jwks_uri may be fetched.
func New(spec v1alpha1.JWT, isURLAllowed func(url string) bool) *Verifier {
	verified, _ := lru.New[[sha256.Size]byte, *Identity](maxCachedTokens)
	return &Verifier{spec: spec, keys: &keySet{spec: spec, isURLAllowed: isURLAllowed}, verified: verified}
}

// Verify checks a token's signature, issuer, audience and lifetime. Its errors never quote the token.
func (v *Verifier) Verify(ctx context.Context, token string, now time.Time) (*Identity, error) {
	digest := sha256.Sum256([]byte(token))
	if identity, ok := v.verified.Get(digest); ok && now.Before(identity.cacheExpiry) {
		return identity, nil
	}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return nil, errors.New("the token is not a JWT signed with RSA, ECDSA or EdDSA")
	}
	// Claims come first, so that another issuer's token causes no request for keys.
	identity, err := v.readClaims(signed.UnsafePayloadWithoutVerification(), now)
	if err != nil {
		return nil, err
	}
	if err := v.keys.verifySignature(ctx, signed, now); err != nil {
		return nil, err
	}
	v.verified.Add(digest, identity)
	return identity, nil
}

// ErrOtherIssuer is returned for a token whose "iss" claim is not the Verifier's issuer.
var ErrOtherIssuer = errors.New("the token's issuer is not one that the agent's roles accept")

func (v *Verifier) readClaims(payload []byte, now time.Time) (*Identity, error) {
	claims, err := strictjson.DecodeObject(payload)
	var standard jwt.Claims
	if err == nil {
		err = josejson.Unmarshal(payload, &standard)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the token's claims cannot be parsed: %w", err)
	case standard.Issuer != v.spec.Issuer:
		return nil, ErrOtherIssuer
	case !slices.ContainsFunc(v.spec.Audiences, standard.Audience.Contains):
		return nil, errors.New(`the token's "aud" claim names another audience`)
	case standard.Subject == "" || standard.Expiry == nil:
		return nil, errors.New("the token lacks sub or exp")
	case !now.Before(standard.Expiry.Time()):
		return nil, errors.New("the token has expired")
	case now.Add(clockSkew).Before(standard.NotBefore.Time()):
		return nil, errors.New("the token is not valid yet")
	}
	cacheExpiry := now.Add(min(tokenCacheTTL, standard.Expiry.Time().Sub(now)))
	return &Identity{
		Issuer:      standard.Issuer,
		Subject:     standard.Subject,
		Claims:      claims,
		Raw:         payload,
		cacheExpiry: cacheExpiry,
	}, nil
}
