// Package pki holds the manager's certificate authority and token signing keys, and rotates both
// with overlap. Its values are immutable: a rotation returns a new one. Callers pass the current time.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// signingPeriod is how long one key signs.
	signingPeriod = 30 * 24 * time.Hour
	// prepublishPeriod lets verifiers that cache the key set fetch a key before it signs.
	prepublishPeriod = 24 * time.Hour
	// forcedPrepublishPeriod is prepublishPeriod for a forced rotation. It exceeds the key set's max-age.
	forcedPrepublishPeriod = 2 * time.Minute
	// retentionPeriod keeps a key published until every token that it signed has expired.
	retentionPeriod = 30 * time.Minute
)

// JWKSPath is where Handler serves the public keys.
const JWKSPath = "/.well-known/jwks.json"

// SigningKeys are the ES256 keys of issued tokens.
type SigningKeys struct {
	// keys are in the order in which they sign.
	keys []signingKey
}

type signingKey struct {
	Key       jose.JSONWebKey `json:"key"`
	SignsFrom time.Time       `json:"signsFrom"`
}

// NewSigningKeys returns one new key, which is active immediately.
func NewSigningKeys(now time.Time) (*SigningKeys, error) {
	return appendNewKey(nil, now)
}

func appendNewKey(keys []signingKey, signsFrom time.Time) (*SigningKeys, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	key := jose.JSONWebKey{Key: private, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := key.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	return &SigningKeys{keys: append(slices.Clone(keys), signingKey{Key: key, SignsFrom: signsFrom.UTC()})}, nil
}

// ParseSigningKeys reads what Marshal wrote.
func ParseSigningKeys(data []byte) (*SigningKeys, error) {
	var keys []signingKey
	// The decoder's error is dropped, because it can quote key material.
	if json.Unmarshal(data, &keys) != nil || len(keys) == 0 {
		return nil, errors.New("the signing keys are not a JSON list of keys")
	}
	for _, key := range keys {
		if private, ok := key.Key.Key.(*ecdsa.PrivateKey); !ok || private.Curve != elliptic.P256() {
			return nil, fmt.Errorf("signing key %q is not a private P-256 key", key.Key.KeyID)
		}
	}
	return &SigningKeys{keys: keys}, nil
}

// Marshal returns the keys, private parts included.
func (k *SigningKeys) Marshal() ([]byte, error) { return json.Marshal(k.keys) }

// Rotate returns k itself if nothing is due. It publishes the next key before its use, and removes a
// key once its tokens have expired. If force is set, a new key is active after forcedPrepublishPeriod.
func (k *SigningKeys) Rotate(now time.Time, force bool) (*SigningKeys, error) {
	activeIndex := k.findActiveIndex(now)
	keys := k.keys[k.findActiveIndex(now.Add(-retentionPeriod)):]
	switch {
	case force:
		// A pending key is discarded, because it was stored with the key that is no longer trusted.
		pendingCount := len(k.keys) - 1 - activeIndex
		return appendNewKey(keys[:len(keys)-pendingCount], now.Add(forcedPrepublishPeriod))
	case now.Sub(keys[len(keys)-1].SignsFrom) >= signingPeriod-prepublishPeriod:
		return appendNewKey(keys, now.Add(prepublishPeriod))
	case len(keys) < len(k.keys):
		return &SigningKeys{keys: keys}, nil
	}
	return k, nil
}

func (k *SigningKeys) findActiveIndex(now time.Time) int {
	i := len(k.keys) - 1
	for i > 0 && k.keys[i].SignsFrom.After(now) {
		i--
	}
	return i
}

// KeyID returns the ID of the key that signs at now.
func (k *SigningKeys) KeyID(now time.Time) string { return k.keys[k.findActiveIndex(now)].Key.KeyID }

// Sign returns a JWT with the claims of all the given structs.
func (k *SigningKeys) Sign(now time.Time, claims ...any) (string, error) {
	key := jose.SigningKey{Algorithm: jose.ES256, Key: k.keys[k.findActiveIndex(now)].Key}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	builder := jwt.Signed(signer)
	for _, part := range claims {
		builder = builder.Claims(part)
	}
	return builder.Serialize()
}

// Verify checks that a token is signed by one of the keys, is for the audience, and has not expired.
func (k *SigningKeys) Verify(token, audience string, now time.Time) (jwt.Claims, error) {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil {
		return claims, err
	}
	if err := parsed.Claims(k.PublicKeySet(), &claims); err != nil {
		return claims, err
	}
	return claims, claims.Validate(jwt.Expected{AnyAudience: jwt.Audience{audience}, Time: now})
}

// PublicKeySet returns the keys that tokens are verified with.
func (k *SigningKeys) PublicKeySet() jose.JSONWebKeySet {
	var set jose.JSONWebKeySet
	for _, key := range k.keys {
		set.Keys = append(set.Keys, key.Key.Public())
	}
	return set
}

// Handler serves /.well-known/openid-configuration and JWKSPath.
func (k *SigningKeys) Handler(issuer string) http.Handler {
	mux := http.NewServeMux()
	serveDocument := func(path string, document any) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Cache-Control", "public, max-age=60")
			_ = json.NewEncoder(w).Encode(document) // Fails only if the client has disconnected.
		})
	}
	serveDocument(JWKSPath, k.PublicKeySet())
	serveDocument("/.well-known/openid-configuration", map[string]any{
		"issuer":                                issuer,
		"jwks_uri":                              strings.TrimSuffix(issuer, "/") + JWKSPath,
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.ES256},
	})
	return mux
}
