package server

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlowQueriesDoNotBlockAFastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slowCount = 10
		limiter := newQueryLimiter()
		finish := make(chan struct{})
		var finishedCount atomic.Int64
		for i := range slowCount {
			go func() {
				err := limiter.runQuery(t.Context(), strconv.Itoa(i/2), func(ctx context.Context) error {
					select {
					case <-finish:
						return nil
					case <-ctx.Done():
						return ctx.Err()
					}
				})
				if err == nil {
					finishedCount.Add(1)
				}
			}()
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := limiter.runQuery(ctx, "other", func(context.Context) error { return nil }); err != nil {
			t.Errorf("the fast query failed: %v", err)
		}
		close(finish)
		synctest.Wait()
		if finishedCount.Load() != slowCount {
			t.Errorf("%d slow queries finished, expected %d", finishedCount.Load(), slowCount)
		}
	})
}
