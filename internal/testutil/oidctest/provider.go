// Package oidctest runs a real OpenID provider, on zitadel/oidc, for tests.
package oidctest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// The credentials of the provider's only client.
const (
	ClientID     = "sidecar"
	ClientSecret = "the-client-secret"
)

// Provider serves discovery, keys, client credentials and token exchange.
type Provider struct {
	*httptest.Server
	// IssuedTokenCount counts the tokens that the token endpoint has issued.
	IssuedTokenCount atomic.Int32

	t       testing.TB
	storage *storage
}

// Start returns a provider that stops when the test ends.
func Start(t testing.TB) *Provider {
	p := &Provider{Server: httptest.NewUnstartedServer(nil), t: t}
	p.storage = &storage{issuedTokenCount: &p.IssuedTokenCount}
	p.RotateKey(true)
	handler, err := op.NewProvider(
		&op.Config{CryptoKey: [32]byte{1}},
		p.storage,
		op.StaticIssuer("http://"+p.Listener.Addr().String()),
		op.WithAllowInsecure(),
		op.WithAccessTokenVerifierOpts(op.WithSupportedAccessTokenSigningAlgorithms(string(jose.ES256))),
	)
	if err != nil {
		t.Fatal(err)
	}
	p.Config.Handler = handler
	p.Start()
	t.Cleanup(p.Close)
	return p
}

// RotateKey generates a new signing key. If removeOldKeys is true, the older keys are no longer published.
func (p *Provider) RotateKey(removeOldKeys bool) {
	privateKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		p.t.Fatal(err)
	}
	p.storage.mu.Lock()
	defer p.storage.mu.Unlock()
	if removeOldKeys {
		p.storage.keys = nil
	}
	p.storage.keys = append(p.storage.keys, signingKey{id: rand.Text(), value: privateKey})
}

// IssueToken returns a user's access token, which has the claim role: staff.
func (p *Provider) IssueToken(user, audience string, lifetime time.Duration) string {
	request := &oidc.JWTTokenRequest{Subject: user, Audience: []string{audience}}
	expiry := time.Now().Add(lifetime)
	token, err := op.CreateJWT(p.t.Context(), p.URL, request, expiry, rand.Text(), client{}, p.storage)
	if err != nil {
		p.t.Fatal(err)
	}
	return token
}

type signingKey struct {
	id    string
	value any
}

func (k signingKey) ID() string                                { return k.id }
func (k signingKey) Key() any                                  { return k.value }
func (signingKey) Use() string                                 { return "sig" }
func (signingKey) Algorithm() jose.SignatureAlgorithm          { return jose.ES256 }
func (signingKey) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.ES256 }

// client and storage implement only the methods that the two grants call. Their embedded interfaces are nil.
type client struct{ op.Client }

func (client) GetID() string                       { return ClientID }
func (client) AuthMethod() oidc.AuthMethod         { return oidc.AuthMethodBasic }
func (client) AccessTokenType() op.AccessTokenType { return op.AccessTokenTypeJWT }
func (client) ClockSkew() time.Duration            { return 0 }
func (client) IsScopeAllowed(string) bool          { return true }

func (client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeClientCredentials, oidc.GrantTypeTokenExchange}
}

func (client) RestrictAdditionalAccessTokenScopes() func([]string) []string {
	return func(scopes []string) []string { return scopes }
}

type storage struct {
	op.Storage
	issuedTokenCount *atomic.Int32
	mu               sync.Mutex
	keys             []signingKey
}

func (s *storage) SigningKey(context.Context) (op.SigningKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[len(s.keys)-1], nil
}

func (s *storage) KeySet(context.Context) (keys []op.Key, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, privateKey := range s.keys {
		keys = append(keys, signingKey{id: privateKey.id, value: privateKey.value.(*ecdsa.PrivateKey).Public()})
	}
	return keys, nil
}

func (*storage) SignatureAlgorithms(context.Context) ([]jose.SignatureAlgorithm, error) {
	return []jose.SignatureAlgorithm{jose.ES256}, nil
}

func (s *storage) CreateAccessToken(context.Context, op.TokenRequest) (string, time.Time, error) {
	s.issuedTokenCount.Add(1)
	return rand.Text(), time.Now().Add(time.Hour), nil
}

func (*storage) GetClientByClientID(context.Context, string) (op.Client, error) { return client{}, nil }

func (*storage) AuthorizeClientIDSecret(_ context.Context, id, secret string) error {
	if id != ClientID || secret != ClientSecret {
		return errors.New("the client ID or the client secret is incorrect")
	}
	return nil
}

func (s *storage) ClientCredentials(ctx context.Context, id, secret string) (op.Client, error) {
	return client{}, s.AuthorizeClientIDSecret(ctx, id, secret)
}

func (*storage) ClientCredentialsTokenRequest(_ context.Context, id string, scopes []string) (op.TokenRequest, error) {
	return &oidc.JWTTokenRequest{Subject: id, Audience: []string{id}, Scopes: scopes}, nil
}

func (*storage) GetPrivateClaimsFromScopes(_ context.Context, _, _ string, scopes []string) (map[string]any, error) {
	return map[string]any{"role": "staff", "granted": scopes}, nil
}

func (*storage) GetPrivateClaimsFromTokenExchangeRequest(
	_ context.Context, request op.TokenExchangeRequest,
) (map[string]any, error) {
	return map[string]any{"granted": request.GetScopes()}, nil
}

func (*storage) ValidateTokenExchangeRequest(context.Context, op.TokenExchangeRequest) error {
	return nil
}

func (*storage) CreateTokenExchangeRequest(context.Context, op.TokenExchangeRequest) error {
	return nil
}

func (*storage) SetUserinfoFromTokenExchangeRequest(context.Context, *oidc.UserInfo, op.TokenExchangeRequest) error {
	return nil
}
