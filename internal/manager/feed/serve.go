package feed

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// ServeHTTP opens a sidecar's stream.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.checkAvailable(); err != nil {
		rejectStream(w, err, http.StatusServiceUnavailable)
		return
	}
	sidecar, err := h.Authenticator.AuthenticateRequest(r)
	if err != nil {
		h.Log.V(1).Info("Rejected a stream", "from", r.RemoteAddr, "cause", err.Error())
		rejectStream(w, err, auth.GetHTTPStatus(err))
		return
	}
	if r.Header.Get("Upgrade") != feedapi.UpgradeProtocol {
		rejectStream(w, fmt.Errorf("the request must upgrade to %s", feedapi.UpgradeProtocol),
			http.StatusUpgradeRequired)
		return
	}
	s := newSession(h, sidecar)
	s.isLegacy = feedapi.IsLegacy(r.Header)
	h.registerSession(s)
	// The check follows registerSession, so that a deletion is either detected here or revokes the session.
	err = h.checkAccount(r.Context(), s)
	if err == nil {
		err = h.prepareSnapshot(r.Context(), s.agent, r.Header.Get(feedapi.HeaderLastSeenVersion))
	}
	if err != nil {
		h.unregisterSession(s)
		rejectStream(w, err, auth.GetHTTPStatus(err))
		return
	}
	// Hijacking frees the server's buffers and this goroutine's stack, for each of thousands of streams.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		h.unregisterSession(s)
		rejectStream(w, err, http.StatusHTTPVersionNotSupported)
		return
	}
	_ = conn.SetDeadline(time.Time{}) // fails only on a closed connection, which the first read finds
	go s.serve(conn, r.Header.Get(feedapi.HeaderCachedVersion))
}

func rejectStream(w http.ResponseWriter, cause error, status int) {
	rejectedStreams.WithLabelValues(fmt.Sprint(status)).Inc()
	http.Error(w, cause.Error(), status)
}

func (h *Hub) checkAvailable() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isDraining {
		return errDraining
	}
	if err := h.confirmError.Load(); err != nil {
		return fmt.Errorf("the manager cannot confirm that its policy is current: %w", *err)
	}
	return nil
}

// prepareSnapshot ensures that a has a snapshot that is no older than lastSeenVersion. Versions have no order, so
// if they differ, the cache is compared with the API server.
func (h *Hub) prepareSnapshot(ctx context.Context, a *agentState, lastSeenVersion string) error {
	// The snapshot is shared, so one sidecar's cancelled request must not cancel the build.
	h.refreshSnapshot(context.WithoutCancel(ctx), a)
	current := a.snapshot.Load()
	if current == nil {
		return errStarting
	}
	if lastSeenVersion == "" || lastSeenVersion == current.Version {
		return nil
	}
	if err := h.confirmNamespace(ctx, a.namespace, a.Namespace); err != nil {
		return err
	}
	h.refreshSnapshot(context.WithoutCancel(ctx), a)
	return nil
}

// confirmNamespace shares one comparison among all the sidecars that arrived before it began.
func (h *Hub) confirmNamespace(ctx context.Context, namespace *namespaceState, name string) error {
	arrivalTime := time.Now()
	namespace.confirmMutex.Lock()
	defer namespace.confirmMutex.Unlock()
	if namespace.confirmStartTime.Before(arrivalTime) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), confirmTimeout)
		defer cancel()
		namespace.confirmStartTime = time.Now()
		namespace.confirmErr = h.PolicyCache.Confirm(ctx, name)
		h.RefreshNamespace(name)
	}
	return namespace.confirmErr
}
