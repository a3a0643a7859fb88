package feedclient

import (
	"context"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// renewUserTokens replaces the tokens of recent users after each snapshot, until the stream ends. A
// token that was renewed only on use could expire early in an outage of the managers.
func (s *stream) renewUserTokens(c *Client) {
	for {
		select {
		case <-s.done:
			return
		case <-s.renewalRequested:
		}
		for _, key := range c.userTokens.Keys() {
			if !s.renewUserToken(c, key) {
				break
			}
		}
	}
}

// renewUserToken returns false if the manager does not respond.
func (s *stream) renewUserToken(c *Client, key userTokenKey) bool {
	policy := c.policy.Load()
	agentToken := policy.credentials[key.permission].Value
	cached, exists := c.userTokens.Peek(key)
	if !exists || key.version == policy.version && cached.agentToken == agentToken {
		return true
	}
	if agentToken == "" || c.now().Sub(time.Unix(cached.lastUse.Load(), 0)) > feedapi.StaleAfter {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), issueTimeout)
	defer cancel()
	response := s.sendTokenRequest(ctx, feedapi.TokenRequest{Permission: key.permission, User: key.user})
	if response == nil {
		return false
	}
	c.userTokens.Remove(key)
	if response.Error == "" {
		key.version = policy.version
		c.userTokens.Add(
			key, cachedUserToken{Credential: response.Credential, agentToken: agentToken, lastUse: cached.lastUse},
		)
	}
	return true
}
