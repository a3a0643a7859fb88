package server

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// ErrForbidden is returned to a reader who is not authorized.
var ErrForbidden = errors.New("forbidden")

const (
	// maxQueriesPerNamespace bounds a namespace's requests in progress. It lets a reader follow its trail while it
	// verifies it.
	maxQueriesPerNamespace = 2
	// maxResponses bounds the query results in memory while their readers receive them.
	maxResponses = 12
)

func (s *server) registerQueryRoutes(mux *http.ServeMux) {
	requests := tenantlimit.NewLimiter(math.MaxInt64, maxQueriesPerNamespace)
	responses := tenantlimit.NewLimiter(maxResponses, maxQueriesPerNamespace)
	queries := newQueryLimiter()
	for path, handler := range map[string]func(context.Context, store.QueryRequest) (any, error){
		ledgerapi.PathCalls: func(ctx context.Context, q store.QueryRequest) (any, error) {
			return s.Store.AuditLog.ListCalls(ctx, q.Query)
		},
		ledgerapi.PathChanges: func(ctx context.Context, q store.QueryRequest) (any, error) {
			return s.Store.AuditLog.ListChanges(ctx, q.Filter, q.After)
		},
		ledgerapi.PathCounts: func(ctx context.Context, q store.QueryRequest) (any, error) {
			return s.Store.AuditLog.CountCalls(ctx, q.Filter, q.Step)
		},
		ledgerapi.PathVerify: func(ctx context.Context, q store.QueryRequest) (any, error) {
			return s.Store.AuditLog.VerifyTenant(ctx, store.Tenant{Namespace: q.Namespace, UID: q.NamespaceUID})
		},
	} {
		mux.Handle("GET "+path, s.newJSONHandler(path, func(r *limitedRequest) (any, error) {
			reader, err := s.AuthenticateReader(r.Context(), r.Header.Get(ledgerapi.HeaderToken))
			if err != nil {
				return nil, err
			}
			query, err := decodeJSON[store.QueryRequest]([]byte(r.URL.Query().Get(ledgerapi.QueryParameter)))
			if err != nil {
				return nil, err
			}
			if reader.Namespace != "" && reader.Namespace != query.Namespace {
				return nil, fmt.Errorf("%w: the token reads only the namespace %s", ErrForbidden, reader.Namespace)
			}
			query.NamespaceUID = reader.UID
			if err := r.acquireCapacity(r.Context(), requests, reader.Namespace, 1); err != nil {
				return nil, err
			}
			if path == ledgerapi.PathVerify {
				// Verification acquires a slot for each of its transactions, and its response is small.
				return handler(r.Context(), query)
			}
			var response any
			err = queries.runQuery(r.Context(), reader.Namespace, func(ctx context.Context) (err error) {
				if response, err = handler(ctx, query); err != nil {
					return err
				}
				return r.acquireCapacity(ctx, responses, reader.Namespace, 1)
			})
			return response, err
		}))
	}
}
