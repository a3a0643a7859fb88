// Package httpclient makes the HTTP transports through which the sidecar reaches servers, token
// endpoints, issuers and classifiers. None follows a redirect.
package httpclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/shared/contentcoding"
)

const (
	maxIdleConnections = 128
	idleTimeout        = 50 * time.Second
	maxHeaderBytes     = 256 << 10
)

// getBufferSize returns a small size for a stream, since there may be a thousand that are mostly idle.
func getBufferSize(stream bool) int {
	if stream {
		return 512
	}
	return 4 << 10
}

var dialer = net.Dialer{Timeout: 10 * time.Second, Control: checkDialAddress}

// Transports are shared by CA bundle, so that connections outlive a change of policy.
var transports, _ = lru.NewWithEvict(256, func(_ transportKey, t *http.Transport) { t.CloseIdleConnections() })

// GetTransport returns a transport that trusts caBundle, or the public roots if that is empty. It decodes
// compressed responses.
func GetTransport(caBundle string) http.RoundTripper {
	return decodingTransport{getTransport(transportKey{caBundle: caBundle, bufferSize: getBufferSize(false)})}
}

type decodingTransport struct{ transport *http.Transport }

func (t decodingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.transport.RoundTrip(request)
	if err == nil {
		err = contentcoding.DecodeResponse(request.Context(), response)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

type transportKey struct {
	caBundle   string
	bufferSize int
}

func getTransport(key transportKey) *http.Transport {
	if transport, ok := transports.Get(key); ok {
		return transport
	}
	caBundle := key.caBundle
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caBundle != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(caBundle)) // An invalid bundle trusts no certificate.
	}
	transport := &http.Transport{
		Proxy:                  selectCheckedProxy,
		DialContext:            dialer.DialContext,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    10 * time.Second,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		ReadBufferSize:         key.bufferSize,
		WriteBufferSize:        key.bufferSize,
		MaxIdleConnsPerHost:    maxIdleConnections,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
		// Compression is not requested, because it delays events and each decoder takes memory.
		DisableCompression: true,
	}
	transports.Add(key, transport)
	return transport
}

// NewClient returns a client for short requests that trusts caBundle and follows no redirect.
func NewClient(caBundle string, timeout time.Duration) *http.Client {
	return &http.Client{
		Transport:     GetTransport(caBundle),
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// FetchBody sends a request and returns the body of a 200 response of up to 1 MiB.
func FetchBody(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s responded with status %d", request.URL.Host, response.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, 1<<20))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("%s responded with more than 1 MiB", request.URL.Host)
	}
	return body, err
}
