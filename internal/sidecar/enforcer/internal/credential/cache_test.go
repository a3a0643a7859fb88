package credential

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

func TestTokensAreRenewedEarlyAndKeptWhileRenewalFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := newTokenCache()
		fetches := 0
		var outage error
		assertTokenAfter := func(wait time.Duration, expected string) {
			t.Helper()
			time.Sleep(wait)
			actual, err := tokens.getToken(t.Context(), time.Now(), []string{"client"},
				func(context.Context) (feedapi.Credential, error) {
					if outage != nil {
						return feedapi.Credential{}, outage
					}
					fetches++
					return feedapi.Credential{
						Value:   fmt.Sprint("token-", fetches),
						Expires: time.Now().Add(100 * time.Minute),
					}, nil
				})
			synctest.Wait()
			if actual != expected || (err != nil) != (expected == "") {
				t.Fatalf("got %q, %v; expected %q", actual, err, expected)
			}
		}
		assertTokenAfter(0, "token-1")
		assertTokenAfter(49*time.Minute, "token-1")
		assertTokenAfter(2*time.Minute, "token-1") // The renewal runs in the background.
		assertTokenAfter(0, "token-2")
		outage = errors.New("down")
		assertTokenAfter(80*time.Minute, "token-2")
		assertTokenAfter(15*time.Minute, "")
		outage = nil
		assertTokenAfter(0, "token-3")
	})
}
