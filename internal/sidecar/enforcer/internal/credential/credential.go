// Package credential turns a permission's credential into a signer for the requests of a call.
package credential

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

// ErrNoUser is returned if a credential requires a verified user's token and the call has none.
var ErrNoUser = errors.New("the token exchange requires a verified user's token, and the call has none")

// Provider supplies one permission's credential. There is one implementation for each way to obtain it.
type Provider interface {
	// GetSigner returns the signer for one call. user is nil if none is verified. It may block on the network.
	GetSigner(ctx context.Context, user *User, now time.Time) (Signer, error)
	// ReportRejected reports that a server responded with status 401 to a request that signer had signed.
	ReportRejected(signer Signer, now time.Time)
	// GetAccountKey returns a digest that identifies the account as which user's calls act. Renewing a token
	// does not change it.
	GetAccountKey(user *User) string
}

// Signer authenticates the requests of one call.
type Signer struct {
	// Signer is nil if the permission has no credential.
	httpclient.Signer
	// Token is the secret that signed requests carry, and that responses must not contain.
	Token string
	// Obtained is true if Token was fetched for the call, and so is not in the snapshot.
	Obtained bool
}

// User is a verified user and that user's token.
type User struct {
	feedapi.User
	Token string
}

// Issuer returns a permission's token for a user. It does its own caching.
type Issuer func(ctx context.Context, permission string, user feedapi.User) (feedapi.Credential, error)

// Store has the state that providers share, and that outlives a snapshot.
type Store struct {
	issue  Issuer
	tokens *tokenCache
	client *tokenClient
}

// NewStore returns an empty Store.
func NewStore(issue Issuer) *Store {
	return &Store{issue: issue, tokens: newTokenCache(), client: newTokenClient()}
}

// GetProvider returns the provider of permission's credential, whose part in the snapshot is secret.
func (s *Store) GetProvider(permission *policy.Permission, secret feedapi.Credential, now time.Time) (Provider, error) {
	spec := permission.Spec.Credential
	switch kind := spec.Type(); {
	case kind == v1alpha1.CredentialNone:
		return noneProvider{}, nil
	case secret.Value == "" || !secret.Expires.IsZero() && now.After(secret.Expires):
		return nil, errors.New("the credential has expired and the manager has not renewed it")
	case kind == v1alpha1.CredentialOAuth2:
		return oauth2Provider{tokens: s.tokens, client: s.client, spec: spec.OAuth2, secret: secret.Value}, nil
	case kind == v1alpha1.CredentialIssued:
		return issuedProvider{issue: s.issue, permission: permission.Name, agentToken: secret.Value}, nil
	case kind == v1alpha1.CredentialSecret && spec.Secret.Header != "":
		return staticProvider{header: http.CanonicalHeaderKey(spec.Secret.Header), token: secret.Value}, nil
	case kind == v1alpha1.CredentialSecret && permission.Server.Spec.Protocol == v1alpha1.ProtocolAnthropic:
		return staticProvider{header: "X-Api-Key", token: secret.Value}, nil
	case kind == v1alpha1.CredentialSecret && isAzureKey(permission.Server, secret.Value):
		return staticProvider{header: "Api-Key", token: secret.Value}, nil
	}
	if !secret.Expires.IsZero() {
		return staticProvider{token: secret.Value, renewedFor: permission.Name}, nil
	}
	return staticProvider{token: secret.Value}, nil
}

// isAzureKey reports whether secret is an API key of Azure OpenAI. An Entra token is a JWT, and is a bearer token.
func isAzureKey(server *policy.Server, secret string) bool {
	return server.IsAzureOpenAI() && !strings.HasPrefix(secret, "eyJ")
}

// noneProvider leaves requests unauthenticated.
type noneProvider struct{}

func (noneProvider) GetSigner(context.Context, *User, time.Time) (Signer, error) {
	return Signer{}, nil
}

func (noneProvider) ReportRejected(Signer, time.Time) {}

func (noneProvider) GetAccountKey(*User) string { return "" }

// staticProvider sends a token from the snapshot, which only the manager can replace.
type staticProvider struct {
	// header is empty for a bearer token.
	header, token string
	// renewedFor names the permission for which the manager renews token. It is empty for a Secret's value.
	renewedFor string
}

func (p staticProvider) GetSigner(context.Context, *User, time.Time) (Signer, error) {
	if p.header == "" {
		return newBearerSigner(p.token), nil
	}
	return Signer{Signer: httpclient.HeaderSigner{Name: p.header, Value: p.token}, Token: p.token}, nil
}

func (staticProvider) ReportRejected(Signer, time.Time) {}

func (p staticProvider) GetAccountKey(*User) string {
	if p.renewedFor != "" {
		return hashInputs([]string{"renewed", p.renewedFor})
	}
	return hashInputs([]string{"secret", p.header, p.token})
}

// issuedProvider sends a token that the manager signs for the user, or agentToken if there is no user.
type issuedProvider struct {
	issue                  Issuer
	permission, agentToken string
}

func (p issuedProvider) GetSigner(ctx context.Context, user *User, _ time.Time) (Signer, error) {
	if user == nil {
		return newBearerSigner(p.agentToken), nil
	}
	token, err := p.issue(ctx, p.permission, user.User)
	return newObtainedSigner(token.Value, err)
}

func (issuedProvider) ReportRejected(Signer, time.Time) {}

func (p issuedProvider) GetAccountKey(user *User) string {
	if user == nil {
		return hashInputs([]string{"issued", p.permission})
	}
	return hashInputs([]string{"issued", p.permission, user.Issuer, user.Subject})
}

func newBearerSigner(token string) Signer {
	return Signer{Signer: httpclient.HeaderSigner{Name: "Authorization", Value: "Bearer " + token}, Token: token}
}

func newObtainedSigner(token string, err error) (Signer, error) {
	if err != nil {
		return Signer{}, err
	}
	signer := newBearerSigner(token)
	signer.Obtained = true
	return signer, nil
}
