package manager

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-logr/logr"

	"toolremit.dev/toolremit/internal/shared/httpx"
)

const requestTimeout = 30 * time.Second

// serveHTTP serves HTTP/1.1 at address until ctx ends. It uses TLS if config is not nil.
func (r *replica) serveHTTP(ctx context.Context, address string, config *tls.Config, handler http.Handler) error {
	listener, err := httpx.Listen(address, config)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: 32 << 10,
		ReadHeaderTimeout: requestTimeout, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout,
		// Any client in the cluster can fail a handshake, so those errors are logged at debug level.
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(r.log), slog.LevelDebug),
	}
	return httpx.Serve(ctx, server, listener, 0)
}
