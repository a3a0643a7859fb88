package httpx

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"
)

// defaultReadHeaderTimeout applies to a server that sets no ReadHeaderTimeout.
const defaultReadHeaderTimeout = 10 * time.Second

// Listen opens a TCP listener at address, with TLS unless config is nil.
func Listen(address string, config *tls.Config) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil || config == nil {
		return listener, err
	}
	return tls.NewListener(listener, config), nil
}

// Serve runs server on listener until ctx ends. Requests in progress then have drainTimeout to finish, after which
// their connections are closed. It returns an error only if listener fails.
func Serve(ctx context.Context, server *http.Server, listener net.Listener, drainTimeout time.Duration) error {
	server.ReadHeaderTimeout = cmp.Or(server.ReadHeaderTimeout, defaultReadHeaderTimeout)
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	_ = server.Shutdown(drainCtx) // Streams never end by themselves, so a timeout is no failure.
	<-served                      //nolint:errcheck // It is http.ErrServerClosed.
	return nil
}
