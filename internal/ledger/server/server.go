// Package server serves the ledger to sidecars and to readers of the audit trail.
package server

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

const (
	// maxValues bounds what a request decodes to: three bytes of JSON can decode to hundreds of bytes.
	maxValues = 1 << 17
	// ioTimeout is the timeout for reading a request, and again for writing its response, so that a slow or dead
	// client releases its limiter capacity.
	ioTimeout = 30 * time.Second
	// A short request can have a large response, so its minimum weight is about the size of a long list of labels,
	// or of holds.
	minRequestWeight = 64 << 10
	holdsWeight      = 4 << 20
	holdWeight       = 2 * store.MaxHeldArguments
	// minWatchWeight is about the memory of an idle connection.
	minWatchWeight = 4 << 10
)

// Sidecar is an authenticated sidecar.
type Sidecar struct {
	auth.Sidecar
	NamespaceUID string
	// IsGateway is true if the gateway acts for the sidecar's pod.
	IsGateway bool
}

// Config configures a server.
type Config struct {
	Store *store.Store
	// AuthenticateSidecar identifies the sidecar that sent a request. It is the only source of a record's agent.
	AuthenticateSidecar func(*http.Request) (Sidecar, error)
	// AuthenticateReader returns the tenant that a token may read, or the zero Tenant for all.
	AuthenticateReader func(ctx context.Context, token string) (store.Tenant, error)
	// OnShipment, if set, is called with the tenant of each shipment.
	OnShipment func(context.Context, store.Tenant)
	Metrics    prometheus.Registerer
}

type server struct {
	Config
	// These limit the bytes of in-flight requests, so that many sidecars with full spools cannot exhaust memory.
	// Shipments and watches have separate limiters, so that an admission waits for neither.
	shipments, watches, requests *tenantlimit.Limiter
	metrics                      *metrics
}

// New returns the ledger's API.
func New(config Config) http.Handler {
	s := &server{Config: config, metrics: newMetrics(config),
		shipments: tenantlimit.NewLimiter(2*ledgerapi.MaxRequestBytes, ledgerapi.MaxRequestBytes),
		watches:   tenantlimit.NewLimiter(2*ledgerapi.MaxRequestBytes, ledgerapi.MaxRequestBytes),
		requests:  tenantlimit.NewLimiter(2*ledgerapi.MaxRequestBytes, ledgerapi.MaxRequestBytes)}
	mux := http.NewServeMux()
	for path, handler := range map[string]sidecarHandler{
		ledgerapi.PathShip:        s.receiveShipment,
		ledgerapi.PathRecords:     s.receiveRecords,
		ledgerapi.PathAdmit:       withJSONRequest(s.admitCalls),
		pathAdmitV1:               withJSONRequest(s.admitCallsV1),
		ledgerapi.PathLabels:      withJSONRequest(getLabels),
		ledgerapi.PathAddLabels:   withJSONRequest(addLabels),
		ledgerapi.PathHolds:       withJSONRequest(listHolds),
		ledgerapi.PathGetHold:     withJSONRequest(getHold),
		ledgerapi.PathWatchHolds:  withJSONRequest(watchHolds),
		ledgerapi.PathResolveHold: withJSONRequest(resolveHold),
	} {
		mux.Handle("POST "+path, s.newJSONHandler(path, s.wrapSidecarHandler(path, handler)))
	}
	s.registerQueryRoutes(mux)
	return mux
}

// limitedRequest is a request that holds its limiter capacity until the response, which also uses memory, has been
// written.
type limitedRequest struct {
	*http.Request
	release func()
}

func (e *limitedRequest) acquireCapacity(
	ctx context.Context, limit *tenantlimit.Limiter, namespace string, amount int64,
) error {
	release, err := limit.Acquire(ctx, namespace, amount)
	if err == nil {
		releaseEarlier := e.release
		e.release = func() {
			release()
			releaseEarlier()
		}
	}
	return err
}

// newJSONHandler adapts handler to HTTP. It writes a result as JSON, and an error as text.
func (s *server) newJSONHandler(path string, handler func(*limitedRequest) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		startedAt := time.Now()
		connection := http.NewResponseController(w)
		e := &limitedRequest{Request: r, release: func() {}}
		defer func() { e.release() }()
		// With no body to read, the deadline would end the request's context, and so a long verification.
		if r.ContentLength != 0 {
			_ = connection.SetReadDeadline(startedAt.Add(ioTimeout))
		}
		response, err := handler(e)
		_ = connection.SetWriteDeadline(time.Now().Add(ioTimeout))
		var body []byte
		if err == nil {
			body, err = json.Marshal(response, ledgerapi.JSONOptions)
		}
		code := getStatusCode(err)
		s.metrics.requests.WithLabelValues(path, strconv.Itoa(code)).Observe(time.Since(startedAt).Seconds())
		if err != nil {
			if code >= http.StatusInternalServerError && r.Context().Err() == nil {
				s.metrics.logLimiter.Do(func() { slog.Error("a request failed", "path", path, "error", err) })
			}
			http.Error(w, err.Error(), code)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(body)
	}
}

func getStatusCode(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, store.ErrMalformed):
		return http.StatusBadRequest
	case errors.Is(err, ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, store.ErrQuota):
		return http.StatusInsufficientStorage
	}
	return auth.GetHTTPStatus(err)
}

type sidecarHandler func(ctx context.Context, sidecar Sidecar, agent *store.Agent, body []byte) (any, error)

func (s *server) wrapSidecarHandler(path string, handler sidecarHandler) func(*limitedRequest) (any, error) {
	budget, minWeight := s.requests, int64(minRequestWeight)
	switch path {
	case ledgerapi.PathShip:
		budget = s.shipments
	case ledgerapi.PathWatchHolds:
		budget, minWeight = s.watches, minWatchWeight
	case ledgerapi.PathHolds:
		minWeight = holdsWeight
	case ledgerapi.PathGetHold:
		minWeight = holdWeight
	}
	return func(r *limitedRequest) (any, error) {
		sidecar, err := s.AuthenticateSidecar(r.Request)
		if err != nil {
			return nil, err
		}
		if r.ContentLength < 0 || r.ContentLength > ledgerapi.MaxRequestBytes {
			return nil, fmt.Errorf("%w: the body must state its length, of at most %d bytes", store.ErrMalformed,
				ledgerapi.MaxRequestBytes)
		}
		weight := max(r.ContentLength, minWeight)
		if err := r.acquireCapacity(r.Context(), budget, sidecar.Agent.Namespace, weight); err != nil {
			return nil, err
		}
		body := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, body); err != nil {
			return nil, err
		}
		agent := s.Store.ForClusterAgent(sidecar.NamespaceUID, sidecar.Agent).WithPod(sidecar.Pod)
		if sidecar.IsGateway {
			agent = agent.ForGateway()
		}
		return handler(r.Context(), sidecar, agent, body)
	}
}

func withJSONRequest[T, R any](handler func(context.Context, *store.Agent, T) (R, error)) sidecarHandler {
	return func(ctx context.Context, _ Sidecar, agent *store.Agent, body []byte) (any, error) {
		request, err := decodeJSON[T](body)
		if err != nil {
			return nil, err
		}
		return handler(ctx, agent, request)
	}
}

func decodeJSON[T any](data []byte) (value T, err error) {
	options := ledgerapi.JSONOptions
	if len(data) > maxValues {
		options = json.JoinOptions(options, newValueCountLimit())
	}
	if err := json.Unmarshal(data, &value, options); err != nil {
		return value, fmt.Errorf("%w: %w", store.ErrMalformed, err)
	}
	return value, nil
}

// newValueCountLimit makes decoding fail after maxValues. A call's arguments are kept raw, and count as one.
func newValueCountLimit() json.Options {
	count := 0
	return json.WithUnmarshalers(json.UnmarshalFromFunc(func(*jsontext.Decoder, any) error {
		count++
		if count > maxValues {
			return fmt.Errorf("the request has more than %d values", maxValues)
		}
		return errors.ErrUnsupported // so the value is decoded as usual
	}))
}

func (s *server) receiveShipment(ctx context.Context, sidecar Sidecar, agent *store.Agent, body []byte) (any, error) {
	header, frames, _ := bytes.Cut(body, []byte("\n"))
	shipment, err := decodeJSON[ledgerapi.Shipment](header)
	if err != nil {
		return nil, err
	}
	if s.OnShipment != nil {
		s.OnShipment(ctx, store.Tenant{Namespace: sidecar.Agent.Namespace, UID: sidecar.NamespaceUID})
	}
	records, err := s.Store.AuditLog.ReceiveShipment(ctx, agent, shipment, frames)
	s.metrics.shipped.Add(float64(records))
	return nil, err
}

func (s *server) receiveRecords(_ context.Context, _ Sidecar, agent *store.Agent, body []byte) (any, error) {
	recordCount, err := s.Store.AuditLog.ReceiveRecords(agent, body)
	s.metrics.shipped.Add(float64(recordCount))
	return nil, err
}

func (s *server) admitCalls(
	ctx context.Context, agent *store.Agent, request ledgerapi.AdmitRequest,
) (ledgerapi.AdmitResponse, error) {
	response, err := agent.DecideCalls(ctx, request)
	if err == nil {
		s.metrics.countDecisions(response)
	}
	return response, err
}

func getLabels(ctx context.Context, agent *store.Agent, request ledgerapi.SessionRequest) (any, error) {
	return agent.Labels(ctx, request.Scope)
}

func addLabels(ctx context.Context, agent *store.Agent, request ledgerapi.SessionRequest) (any, error) {
	return nil, agent.AddLabels(ctx, request.Scope, request.Labels)
}

func listHolds(ctx context.Context, agent *store.Agent, request ledgerapi.SessionRequest) (any, error) {
	return agent.ListHolds(ctx, request.Scope)
}

// getHold responds with null if the hold is not found.
func getHold(ctx context.Context, agent *store.Agent, request ledgerapi.SessionRequest) (any, error) {
	if hold, err := agent.GetHold(ctx, request.Scope, request.Hold); !errors.Is(err, ledgerapi.ErrNoHold) {
		return hold, err
	}
	return (*ledgerapi.Hold)(nil), nil
}

func watchHolds(ctx context.Context, agent *store.Agent, request ledgerapi.WatchRequest) (any, error) {
	return agent.WatchHolds(ctx, request)
}

// resolveHold responds with whether the hold was found.
func resolveHold(ctx context.Context, agent *store.Agent, request ledgerapi.SessionRequest) (any, error) {
	if err := agent.ResolveHoldIdempotently(ctx, request); !errors.Is(err, ledgerapi.ErrNoHold) {
		return true, err
	}
	return false, nil
}
