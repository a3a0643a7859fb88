package guard

import (
	"context"
	"net"
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/shared/httpx"
)

// drainTimeout is how long calls in progress have to finish when the guard stops.
const drainTimeout = 5 * time.Second

// Serve serves one of g's handlers until ctx ends, and keeps the connections within g's memory budget.
func (g *Guard) Serve(ctx context.Context, handler http.Handler, listener net.Listener) error {
	server := &http.Server{
		Handler: handler,
		// ReadTimeout ends with the request's body, so it does not limit a response's stream.
		ReadTimeout:       time.Minute,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    maxHeaderBytes,
	}
	listener = g.budget.WrapListener(httpx.NewWriteTimeoutListener(listener), server)
	return httpx.Serve(ctx, server, listener, drainTimeout)
}

// maxHeaderBytes is large enough for a token whose scope names a few thousand tools.
const maxHeaderBytes = 256 << 10

// SplitHeapLimit divides a stdio guard's heap between Config.HeapLimit and Stdio.HeapLimit. With one
// budget, a request that waits for a server to read could hold the memory that the server's output needs.
func SplitHeapLimit(heapLimit int64) (requests, output int64) {
	return heapLimit / 5 * 2, heapLimit / 5 * 3
}
