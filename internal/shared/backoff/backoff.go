// Package backoff spaces the attempts of a retry loop.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff doubles a delay from Initial to Maximum. Each actual delay is a random 50% to 100% of that, so that
// clients which failed together do not retry together. It is not safe for concurrent use.
type Backoff struct {
	Initial, Maximum time.Duration

	current time.Duration
}

// NextDelay returns the delay before the next attempt.
func (b *Backoff) NextDelay() time.Duration {
	b.current = min(max(2*b.current, b.Initial), b.Maximum)
	return b.current - rand.N(b.current/2+1) //nolint:gosec // Jitter is no secret.
}

// Wait sleeps for NextDelay.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.NextDelay()) }

// Reset returns to the Initial delay.
func (b *Backoff) Reset() { b.current = 0 }

// Sleep returns nil after delay, or the error of ctx if that ends first.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}
