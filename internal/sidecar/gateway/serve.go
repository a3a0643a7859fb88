package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
)

const (
	// requestOverheadBytes estimates the memory of an open request, excluding headers, body and reservation.
	requestOverheadBytes = 24 << 10
	// maxUploadBytesPerNamespace bounds the bodies of open requests, which adapters may store on disk.
	maxUploadBytesPerNamespace = 2 << 30
	// snapshotTimeout is how long a pod's first requests wait for its policy.
	snapshotTimeout = 15 * time.Second
)

var (
	errStopping      = errors.New("this replica of the gateway is stopping")
	errEncodedBody   = errors.New("the gateway accepts no request with a Content-Encoding")
	errLimitExceeded = errors.New("a limit of the gateway is reached")
)

// ServeHTTP passes a sidecar's request to the instance of its pod.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := g.serveRequest(w, r)
	if err == nil {
		return
	}
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, errUnauthenticated):
		status = http.StatusUnauthorized
	case errors.Is(err, errEncodedBody):
		status = http.StatusUnsupportedMediaType
	case errors.Is(err, errLimitExceeded):
		status = http.StatusTooManyRequests
	}
	rejectedRequests.WithLabelValues(strconv.Itoa(status)).Inc()
	w.Header().Set(gatewayapi.HeaderRejected, "true")
	http.Error(w, err.Error(), status)
}

// serveRequest returns an error only if it has written nothing.
func (g *Gateway) serveRequest(w http.ResponseWriter, r *http.Request) error {
	if r.Header["Content-Encoding"] != nil {
		// A sidecar decodes each body, and the quotas must count decoded bytes.
		return errEncodedBody
	}
	weight := estimateRequestBytes(r)
	pod, err := g.authenticateRequest(r, weight)
	if err != nil {
		return err
	}
	defer g.releaseInstance(pod)
	namespace := pod.Agent.Namespace
	if !g.openRequests.tryAcquire(namespace, weight) {
		return fmt.Errorf("%w: the namespace %s has too many open requests", errLimitExceeded, namespace)
	}
	defer g.openRequests.release(namespace, weight)
	g.connections.setOwner(r.Context(), pod.UID)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(pod.ctx, cancel)()
	if err := pod.waitForSnapshot(ctx); err != nil {
		return err
	}
	r = r.WithContext(ctx)
	r.Header.Del("Authorization")
	if r.ContentLength < 0 || r.ContentLength > streamWindowBytes {
		body := &meteredBody{ReadCloser: r.Body, quota: g.uploads, namespace: namespace}
		defer body.releaseQuota()
		r.Body = body
	}
	pod.hosted.ServeHTTP(w, r)
	return nil
}

// authenticateRequest returns the instance of the pod that sent r. The caller must release it.
func (g *Gateway) authenticateRequest(r *http.Request, weight int64) (*instance, error) {
	token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !ok {
		return nil, errUnauthenticated
	}
	digest := sha256.Sum256([]byte(token))
	if pod := g.acquireKnownInstance(digest); pod != nil {
		return pod, nil
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if !g.unauthenticated.tryAcquire(host, weight) {
		return nil, fmt.Errorf("%w: too many requests from %s wait for authentication", errLimitExceeded, host)
	}
	defer g.unauthenticated.release(host, weight)
	pod, expiry, err := g.reviewer.reviewToken(host, token)
	if err != nil {
		return nil, err
	}
	return g.acquireInstance(pod, digest, expiry)
}

func estimateRequestBytes(r *http.Request) int64 {
	const headerEntryBytes = 96
	size := requestOverheadBytes + len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + headerEntryBytes
		}
	}
	if r.ContentLength < 0 {
		return int64(size) + streamWindowBytes
	}
	return int64(size) + min(r.ContentLength, streamWindowBytes)
}

// meteredBody charges what is read to a namespace's quota.
type meteredBody struct {
	io.ReadCloser
	quota     *quota
	namespace string

	// An upstream request may still read the body after its handler has returned.
	mu         sync.Mutex
	readBytes  int64
	isReleased bool
}

func (b *meteredBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	if n == 0 {
		return 0, err
	}
	if b.isReleased || !b.quota.tryAcquire(b.namespace, int64(n)) {
		return 0, fmt.Errorf("%w: the namespace %s has too many uploads in progress", errLimitExceeded, b.namespace)
	}
	b.readBytes += int64(n)
	return n, err
}

func (b *meteredBody) releaseQuota() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isReleased = true
	b.quota.release(b.namespace, b.readBytes)
}
