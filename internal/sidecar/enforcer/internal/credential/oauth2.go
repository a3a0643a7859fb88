package credential

import (
	"context"
	"errors"
	"net/url"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

const (
	grantTokenExchange = "urn:ietf:params:oauth:grant-type:token-exchange"
	typeAccessToken    = "urn:ietf:params:oauth:token-type:access_token"
	// defaultTokenLifetime applies if the token response has no expires_in.
	defaultTokenLifetime = 2 * time.Minute
)

// oauth2Provider sends an access token from an authorization server.
type oauth2Provider struct {
	tokens *tokenCache
	client *tokenClient
	spec   *v1alpha1.OAuth2Credential
	// secret is the client secret.
	secret string
}

func (p oauth2Provider) GetSigner(ctx context.Context, user *User, now time.Time) (Signer, error) {
	spec := p.spec
	var subjectToken string
	if spec.Flow == v1alpha1.FlowTokenExchange {
		if user == nil {
			return Signer{}, ErrNoUser
		}
		subjectToken = user.Token
	}
	inputs := append([]string{spec.TokenURL, spec.ClientID, p.secret, spec.Audience, subjectToken}, spec.Scopes...)
	fetch := func(ctx context.Context) (feedapi.Credential, error) {
		request := tokenRequest{spec: spec, secret: p.secret, subjectToken: subjectToken}
		return p.client.fetchToken(ctx, request, hashInputs(inputs), now)
	}
	return newObtainedSigner(p.tokens.getToken(ctx, now, inputs, fetch))
}

// ReportRejected discards the token, so that the next call requests a new one. Evictions are rate-limited.
func (p oauth2Provider) ReportRejected(signer Signer, now time.Time) {
	p.tokens.evictToken(signer.Token, now)
}

func (p oauth2Provider) GetAccountKey(user *User) string {
	var subject feedapi.User
	if p.spec.Flow == v1alpha1.FlowTokenExchange && user != nil {
		subject = user.User
	}
	inputs := []string{"oauth2", p.spec.TokenURL, p.spec.ClientID, p.spec.Audience, subject.Issuer, subject.Subject}
	return hashInputs(append(inputs, p.spec.Scopes...))
}

// tokenRequest is a client credentials grant, or with a subjectToken an RFC 8693 exchange.
type tokenRequest struct {
	spec                 *v1alpha1.OAuth2Credential
	secret, subjectToken string
}

// requestToken sends exactly one request, and authenticates the client in the given style.
func requestToken(ctx context.Context, request tokenRequest, style oauth2.AuthStyle) (feedapi.Credential, error) {
	spec := request.spec
	subjectToken := request.subjectToken
	params := url.Values{}
	if spec.Audience != "" {
		params.Set("audience", spec.Audience)
	}
	if subjectToken != "" {
		params.Set("grant_type", grantTokenExchange)
		params.Set("subject_token", subjectToken)
		params.Set("subject_token_type", typeAccessToken)
		params.Set("requested_token_type", typeAccessToken)
	}
	config := clientcredentials.Config{
		ClientID: spec.ClientID, ClientSecret: request.secret, AuthStyle: style,
		TokenURL: spec.TokenURL, Scopes: spec.Scopes, EndpointParams: params,
	}
	token, err := config.Token(
		context.WithValue(ctx, oauth2.HTTPClient, httpclient.NewClient(spec.CABundle, fetchTimeout)),
	)
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return feedapi.Credential{}, newEndpointError(retrieveErr)
	}
	if err != nil {
		return feedapi.Credential{}, errors.New(httpclient.DescribeError(err))
	}
	if token.AccessToken == subjectToken {
		return feedapi.Credential{}, errors.New("the token endpoint returned the user's own token")
	}
	if token.Expiry.IsZero() {
		token.Expiry = time.Now().Add(defaultTokenLifetime)
	}
	return feedapi.Credential{Value: token.AccessToken, Expires: token.Expiry}, nil
}
