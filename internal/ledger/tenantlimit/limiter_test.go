package tenantlimit

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestBusyNamespaceDoesNotStarveOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := NewLimiter(1, 1)
		served := make(chan string)
		acquireAsync := func(ctx context.Context, namespace string) {
			go func() {
				if release, err := limit.Acquire(ctx, namespace, 1); err == nil {
					served <- namespace
					release()
				}
			}()
			synctest.Wait()
		}
		for range 10 {
			acquireAsync(t.Context(), "busy")
		}
		cancellable, cancel := context.WithCancel(t.Context())
		acquireAsync(cancellable, "cancelled")
		acquireAsync(t.Context(), "quiet")
		cancel()
		synctest.Wait()
		for index := range 11 {
			if actual := <-served; (actual == "quiet") != (index == 1) {
				t.Errorf("acquisition %d was by %s, expected quiet at index 1 only", index, actual)
			}
		}
		synctest.Wait()
		if len(limit.namespaces) > 0 {
			t.Errorf("got the namespace semaphores %v, expected none", limit.namespaces)
		}
	})
}
