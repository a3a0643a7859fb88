package credential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

const (
	minBackoff = time.Second
	maxBackoff = 30 * time.Second
	// maxRetryAfter limits how long one response can block a client.
	maxRetryAfter = time.Hour
)

// BackoffError is the last failure of a token request that is not repeated for RetryAfter.
type BackoffError struct {
	Cause      error
	RetryAfter time.Duration
}

func (e *BackoffError) Error() string {
	roundedUp := (e.RetryAfter + time.Second - 1).Truncate(time.Second)
	return fmt.Sprintf("%v; the next token request is in %s", e.Cause, roundedUp)
}

func (e *BackoffError) Unwrap() error { return e.Cause }

// endpointError is an error response of a token endpoint. It omits the body, which may echo the request.
type endpointError struct {
	status     int
	code       string
	retryAfter time.Duration
}

var errorCodePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)

func newEndpointError(source *oauth2.RetrieveError) *endpointError {
	return &endpointError{
		status:     source.Response.StatusCode,
		code:       errorCodePattern.FindString(source.ErrorCode),
		retryAfter: httpclient.ParseRetryAfter(source.Response.Header),
	}
}

func (e *endpointError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the token endpoint responded with status %d %s", e.status, e.code))
}

// isThrottled reports whether the endpoint asks the client as a whole to send fewer requests.
func (e *endpointError) isThrottled() bool {
	return e.status == http.StatusTooManyRequests || e.status >= http.StatusInternalServerError && e.retryAfter > 0
}

// mayBeWrongAuthStyle reports whether err could result from where the client's secret was sent.
func mayBeWrongAuthStyle(err error) bool {
	failure, ok := errors.AsType[*endpointError](err)
	return ok && !failure.isThrottled() && failure.status < http.StatusInternalServerError &&
		failure.code != "invalid_scope" && failure.code != "invalid_target"
}

// isClientRejected reports whether err indicates that the endpoint did not authenticate the client.
func isClientRejected(err error) bool {
	failure, ok := errors.AsType[*endpointError](err)
	return ok && (failure.code == "invalid_client" || failure.code == "" && failure.status == http.StatusUnauthorized)
}

// tokenClient requests tokens. It caches each client's authentication style, and backs off after failures.
type tokenClient struct {
	authStyles *lru.Cache[string, oauth2.AuthStyle]
	// backoffs has a client's key after throttling, which affects all its users, and otherwise a token's key.
	backoffs *lru.Cache[string, backoff]
}

type backoff struct {
	cause     error
	deadline  time.Time
	nextDelay time.Duration
}

func newTokenClient() *tokenClient {
	authStyles, _ := lru.New[string, oauth2.AuthStyle](maxTokens)
	backoffs, _ := lru.New[string, backoff](maxTokens)
	return &tokenClient{authStyles: authStyles, backoffs: backoffs}
}

// fetchToken requests the token that tokenKey identifies, unless a backoff is in effect.
func (c *tokenClient) fetchToken(
	ctx context.Context, request tokenRequest, tokenKey string, now time.Time,
) (feedapi.Credential, error) {
	clientKey := hashInputs([]string{request.spec.TokenURL, request.spec.ClientID})
	for _, key := range []string{clientKey, tokenKey} {
		if current, _ := c.backoffs.Get(key); now.Before(current.deadline) {
			return feedapi.Credential{}, &BackoffError{Cause: current.cause, RetryAfter: current.deadline.Sub(now)}
		}
	}
	start := time.Now()
	token, err := c.requestWithAuthStyle(ctx, request, clientKey)
	if err == nil {
		c.backoffs.Remove(tokenKey)
		// A concurrent request may have been throttled since this one started.
		if current, _ := c.backoffs.Peek(clientKey); !now.Before(current.deadline) {
			c.backoffs.Remove(clientKey)
		}
		return token, nil
	}
	key := tokenKey
	var minimum time.Duration // One isolated failure does not delay the next call.
	if failure, ok := errors.AsType[*endpointError](err); ok && failure.isThrottled() {
		key = clientKey
		minimum = min(max(failure.retryAfter, minBackoff), maxRetryAfter)
	}
	previous, _ := c.backoffs.Peek(key)
	delay := max(previous.nextDelay, minimum)
	next := backoff{cause: err, nextDelay: min(max(2*previous.nextDelay, minBackoff), maxBackoff)}
	if delay > 0 {
		next.deadline = now.Add(time.Since(start) + delay)
		err = &BackoffError{Cause: err, RetryAfter: delay}
	}
	c.backoffs.Add(key, next)
	return feedapi.Credential{}, err
}

// requestWithAuthStyle sends the secret in the style that worked before. While none has, it tries HTTP
// Basic, and then the request body if the error could result from the style.
func (c *tokenClient) requestWithAuthStyle(
	ctx context.Context, request tokenRequest, clientKey string,
) (feedapi.Credential, error) {
	style, isKnown := c.authStyles.Get(clientKey)
	if !isKnown {
		style = oauth2.AuthStyleInHeader
	}
	token, err := requestToken(ctx, request, style)
	if !isKnown && mayBeWrongAuthStyle(err) {
		headerErr := err
		style = oauth2.AuthStyleInParams
		token, err = requestToken(ctx, request, style)
		// Of two errors, the one from the style that the endpoint supports names the real cause.
		if mayBeWrongAuthStyle(err) && !isClientRejected(headerErr) {
			err = headerErr
		}
	}
	if err == nil {
		c.authStyles.Add(clientKey, style)
	} else if isClientRejected(err) {
		c.authStyles.Remove(clientKey)
	}
	return token, err
}
