package ledgerclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
)

// probeTimeout replaces retryTimeout once the ledger has been down for that long, so that calls fail quickly even if it
// accepts connections. Shipments keep their timeout, and so detect a ledger that is only slow.
const probeTimeout = time.Second

// connection sends HTTP requests to the ledger.
type connection struct {
	url, tokenFile    string
	retryTimeout      time.Duration
	transport         *http.Transport
	isTransportShared bool
	header            http.Header
	// downSince is when requests began to fail, or nil.
	downSince atomic.Pointer[time.Time]
}

// permanentError is an error that an immediate retry would not fix.
type permanentError struct{ error }

func (r permanentError) Unwrap() error { return r.error }

// errQuota means that the ledger is reachable, but the namespace's quota is exhausted.
var errQuota = errors.New("the ledger accepts no more records")

func newConnection(config Config) *connection {
	return &connection{
		url: strings.TrimSuffix(config.URL, "/"), tokenFile: config.TokenFile,
		retryTimeout: cmp.Or(config.RetryTimeout, defaultRetryTimeout),
		transport:    cmp.Or(config.Transport, NewTransport(config.TLS)), isTransportShared: config.Transport != nil,
		header: config.Header,
	}
}

// NewTransport returns the default of Config.Transport.
func NewTransport(config *tls.Config) *http.Transport {
	return &http.Transport{
		// A Service with no endpoint may drop connections silently, and the kernel's retries are slow.
		DialContext:     (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig: config, TLSHandshakeTimeout: 5 * time.Second, DisableCompression: true,
		MaxConnsPerHost: 16, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
	}
}

// postJSON sends request as JSON, and retries for retryTimeout so that a ledger restart causes no failure. Once the
// ledger has been down for longer, each call makes one short attempt.
func (c *connection) postJSON(ctx context.Context, path string, request, response any) error {
	body, err := json.Marshal(request, ledgerapi.JSONOptions)
	if err != nil {
		return err
	}
	return c.postWithRetries(ctx, path, body, response)
}

// isDown reports whether the last request failed without a response from the ledger.
func (c *connection) isDown() bool { return c.downSince.Load() != nil }

// postWithRetries is postJSON for a body that is already encoded.
func (c *connection) postWithRetries(ctx context.Context, path string, body []byte, response any) error {
	startedAt := time.Now()
	retries := backoff.Backoff{Initial: 20 * time.Millisecond, Maximum: 500 * time.Millisecond}
	for {
		timeout := c.retryTimeout
		if since := c.downSince.Load(); since != nil && time.Since(*since) >= c.retryTimeout {
			timeout = min(timeout, probeTimeout)
		}
		err := c.post(ctx, path, timeout, response, body)
		if _, isPermanent := errors.AsType[permanentError](err); err == nil || isPermanent {
			return err
		}
		if since := c.downSince.Load(); since != nil && since.Before(startedAt) {
			startedAt = *since
		}
		if time.Since(startedAt) >= c.retryTimeout || retries.Wait(ctx) != nil {
			return err
		}
	}
}

func (c *connection) post(
	ctx context.Context, path string, timeout time.Duration, response any, parts ...[]byte,
) error {
	startedAt := time.Now()
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.roundTrip(attempt, path, response, parts)
	switch _, isPermanent := errors.AsType[permanentError](err); {
	case err == nil || isPermanent:
		c.downSince.Store(nil)
	case attempt.Err() == nil:
		c.downSince.CompareAndSwap(nil, new(time.Now()))
	case errors.Is(attempt.Err(), context.DeadlineExceeded):
		// This includes a deadline of ctx. A request that its caller canceled does not indicate an outage.
		c.downSince.CompareAndSwap(nil, new(startedAt))
	}
	return err
}

func (c *connection) roundTrip(ctx context.Context, path string, response any, parts [][]byte) error {
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return permanentError{fmt.Errorf("reading the token for the ledger: %w", err)}
	}
	// A single buffer of known length is sent in the same packet as the headers.
	body := io.Reader(bytes.NewReader(parts[0]))
	size := len(parts[0])
	for _, part := range parts[1:] {
		body = io.MultiReader(body, bytes.NewReader(part))
		size += len(part)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path, body)
	if err != nil {
		return permanentError{fmt.Errorf("the ledger's address: %w", err)}
	}
	request.ContentLength = int64(size)
	maps.Copy(request.Header, c.header)
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(token)))
	httpResponse, err := c.transport.RoundTrip(request)
	var responseBody []byte
	if err == nil {
		defer httpResponse.Body.Close()
		responseBody, err = io.ReadAll(io.LimitReader(httpResponse.Body, ledgerapi.MaxRequestBytes))
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return fmt.Errorf("the ledger cannot be reached: %w", err)
	}
	if httpResponse.StatusCode != http.StatusOK {
		err = fmt.Errorf("the ledger responded with status %d: %.500s", httpResponse.StatusCode,
			bytes.TrimSpace(responseBody))
		if httpResponse.StatusCode == http.StatusInsufficientStorage {
			return permanentError{fmt.Errorf("%w: %w", errQuota, err)}
		}
		if httpResponse.StatusCode < http.StatusInternalServerError {
			return permanentError{err}
		}
		return err
	}
	if response == nil {
		return nil
	}
	return json.Unmarshal(responseBody, response, ledgerapi.JSONOptions)
}
