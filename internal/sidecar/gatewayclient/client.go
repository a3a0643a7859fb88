// Package gatewayclient sends an agent's requests for cluster servers to the gateway.
//
// All of a pod's requests share one HTTP/2 connection, and so one replica, until that replica stops.
package gatewayclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
)

const (
	// dialTimeout is short because packets to a terminated replica are dropped without a TCP reset.
	dialTimeout = 3 * time.Second
	// retryTimeout is how long a request waits for any replica to accept a connection.
	retryTimeout = 10 * time.Second
	// pingInterval is how long a connection may be idle before it is checked, and how long the check may take.
	pingInterval = 15 * time.Second
	// streamWindowBytes bounds what is buffered of a response that the agent reads slowly.
	streamWindowBytes = 256 << 10
)

// ErrNotSent is wrapped by each error after which the request is known not to have run.
var ErrNotSent = errors.New("the gateway did not accept it")

// Config configures a Client.
type Config struct {
	// GetURL returns the gateway's origin, or "" if there is no gateway.
	GetURL func() string
	// TokenFile has the sidecar's token for the ledger. It is read for each request, because the kubelet replaces it.
	TokenFile string
	TLS       *tls.Config
}

// Client is safe for concurrent use.
type Client struct {
	config    Config
	transport *http.Transport
}

// New returns a Client, which connects when it is first used.
func New(config Config) *Client {
	c := &Client{config: config}
	c.config.TLS = config.TLS.Clone()
	c.config.TLS.NextProtos = []string{"h2"}
	c.transport = &http.Transport{
		DialTLSContext: c.dial, DisableCompression: true, Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: pingInterval, PingTimeout: pingInterval, MaxReceiveBufferPerStream: streamWindowBytes,
		},
	}
	c.transport.Protocols.SetHTTP2(true)
	return c
}

func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: c.config.TLS}
	retries := backoff.Backoff{Initial: 20 * time.Millisecond, Maximum: time.Second}
	for {
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil {
			return conn, nil
		}
		if retries.Wait(ctx) != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
	}
}

// Send sends the agent's request r. body replaces r.Body unless it is nil, and lets the request move to another
// replica if one stops. users is the value of gatewayapi.HeaderSidecarUsers.
func (c *Client) Send(ctx context.Context, r *http.Request, body []byte, users string) (*http.Response, error) {
	request, err := c.buildRequest(ctx, r, body, users)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil || response.Header[gatewayapi.HeaderRejected] == nil {
		return response, err
	}
	defer response.Body.Close()
	cause, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // After a read error, the partial text is used.
	return nil, fmt.Errorf("%w: %s", ErrNotSent, bytes.TrimSpace(cause))
}

func (c *Client) buildRequest(ctx context.Context, r *http.Request, body []byte, users string) (*http.Request, error) {
	origin, err := url.Parse(c.config.GetURL())
	if err != nil || origin.Host == "" {
		return nil, errors.New("the gateway is not deployed (set the chart value gateway.enabled)")
	}
	token, err := os.ReadFile(c.config.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("reading the sidecar's token: %w", err)
	}
	target := *r.URL
	target.Scheme, target.Host = "https", origin.Host
	// Host stays the sidecar's, for the URLs that adapters put into responses.
	request := &http.Request{
		Method: r.Method, URL: &target, Host: r.Host, Header: copyEndToEndHeaders(r.Header),
		Body: r.Body, ContentLength: r.ContentLength,
	}
	if body != nil {
		request.ContentLength = int64(len(body))
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body, _ = request.GetBody()
	}
	if request.ContentLength == 0 {
		request.Body = http.NoBody
	}
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(token)))
	if users != "" {
		request.Header.Set(gatewayapi.HeaderSidecarUsers, users)
	}
	return request.WithContext(ctx), nil
}

func copyEndToEndHeaders(header http.Header) http.Header {
	// A nil User-Agent keeps net/http from adding its own.
	copied := http.Header{"User-Agent": nil}
	for name, values := range header {
		switch name {
		case "Connection", "Proxy-Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect",
			gatewayapi.HeaderSidecarUsers:
		default:
			copied[name] = values
		}
	}
	return copied
}
