package ledger

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"toolremit.dev/toolremit/internal/ledger/store"
)

const pingTimeout = 2 * time.Second

// newReadinessHandler serves the manager's probe. Anyone can reach it, so it pings the database at
// most once a second, and its response has no details.
func newReadinessHandler(ctx context.Context, database *store.Maintenance) http.Handler {
	var mutex sync.Mutex
	var pingError error
	pingLimiter := rate.Sometimes{Interval: time.Second}
	isReady := func() bool {
		mutex.Lock()
		defer mutex.Unlock()
		pingLimiter.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, pingTimeout)
			defer cancel()
			pingError = database.Ping(ctx)
		})
		return pingError == nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !isReady() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}
