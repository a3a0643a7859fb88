package ledger

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/shared/httpx"
)

// serveHTTP serves handler at address until ctx ends, then drains requests for up to 5 seconds.
func serveHTTP(
	ctx context.Context, address string, handler http.Handler, config *tls.Config, onListening func(),
) error {
	listener, err := httpx.Listen(address, config)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		// This fits a query position that covers 10,000 namespaces.
		MaxHeaderBytes: 128 << 10,
		// Any client can cause a failed handshake, so these are logged at debug level.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	slog.Info("listening", "address", listener.Addr().String(), "tls", config != nil)
	onListening()
	return httpx.Serve(ctx, server, listener, 5*time.Second)
}
