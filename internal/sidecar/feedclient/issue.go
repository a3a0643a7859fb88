package feedclient

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

const (
	maxCachedUserTokens = 1024
	issueTimeout        = 10 * time.Second
	// expiryMargin is the minimum remaining lifetime with which a cached token is used.
	expiryMargin = 30 * time.Second
)

type userTokenKey struct {
	version, permission string
	user                feedapi.User
}

type cachedUserToken struct {
	feedapi.Credential
	// agentToken is the agent's own token when this one was issued. A user's token is renewed together with it, so
	// that it lasts as long and follows a rotation of the signing keys.
	agentToken string
	// lastUse is the Unix time of the user's last call. Renewed tokens share it.
	lastUse *atomic.Int64
}

// IssueUserToken returns an issued token for permission with user in its claims. Tokens are cached.
func (c *Client) IssueUserToken(ctx context.Context, permission string, user feedapi.User) (feedapi.Credential, error) {
	policy := c.policy.Load()
	key := userTokenKey{version: policy.version, permission: permission, user: user}
	agentToken := policy.credentials[permission].Value
	now := c.now()
	cached, exists := c.userTokens.Get(key)
	if !exists {
		cached.lastUse = new(atomic.Int64)
	}
	cached.lastUse.Store(now.Unix())
	isUsable := cached.Expires.Sub(now) > expiryMargin
	if isUsable && cached.agentToken == agentToken {
		return cached.Credential, nil
	}
	if len(user.Issuer)+len(user.Subject) > feedapi.MaxUserBytes {
		return feedapi.Credential{}, fmt.Errorf(
			"the user's iss and sub are longer than %d bytes", feedapi.MaxUserBytes,
		)
	}
	result := c.tokenRequests.DoChan(fmt.Sprintf("%q", key), func() (any, error) {
		credential, err := c.requestUserToken(feedapi.TokenRequest{Permission: permission, User: user})
		if isUsable && errors.Is(err, errUnreachable) {
			credential, err = cached.Credential, nil
		}
		if err == nil {
			c.userTokens.Add(
				key, cachedUserToken{Credential: credential, agentToken: agentToken, lastUse: cached.lastUse},
			)
		}
		return credential, err
	})
	select {
	case <-ctx.Done():
		return feedapi.Credential{}, ctx.Err()
	case outcome := <-result:
		return outcome.Val.(feedapi.Credential), outcome.Err
	}
}

var errUnreachable = errors.New("the manager cannot be reached to issue the user's token")

// requestUserToken sends request on the current stream, and again on each stream that replaces it. After one
// request has timed out, later ones do not wait for a replacement.
func (c *Client) requestUserToken(request feedapi.TokenRequest) (feedapi.Credential, error) {
	ctx, cancel := context.WithTimeout(context.Background(), issueTimeout)
	defer cancel()
	for {
		c.mu.Lock()
		current, replaced, timedOut := c.stream, c.streamReplaced, c.issueTimedOut
		c.mu.Unlock()
		if response := current.sendTokenRequest(ctx, request); response != nil {
			if response.Error != "" {
				return feedapi.Credential{}, errors.New(response.Error)
			}
			return response.Credential, nil
		}
		if timedOut {
			return feedapi.Credential{}, errUnreachable
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			c.mu.Lock()
			c.issueTimedOut = c.streamReplaced == replaced
			c.mu.Unlock()
			return feedapi.Credential{}, errUnreachable
		}
	}
}

// sendTokenRequest returns nil if s is nil, or if no response arrives before ctx or the stream ends.
func (s *stream) sendTokenRequest(ctx context.Context, request feedapi.TokenRequest) *feedapi.TokenResponse {
	if s == nil {
		return nil
	}
	request.ID = s.lastID.Add(1)
	response := make(chan *feedapi.TokenResponse, 1)
	s.pendingRequests.Store(request.ID, response)
	defer s.pendingRequests.Delete(request.ID)
	if s.sendMessage(feedapi.SidecarMessage{TokenRequest: &request}) != nil {
		return nil
	}
	select {
	case issued := <-response:
		return issued
	case <-s.done:
	case <-ctx.Done():
	}
	return nil
}
