package backoff

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestDelayDoublesToTheMaximumWithJitter(t *testing.T) {
	b := Backoff{Initial: time.Second, Maximum: 5 * time.Second}
	for range 100 {
		for _, expected := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, b.Maximum, b.Maximum} {
			if delay := b.NextDelay(); delay < expected/2 || delay > expected {
				t.Fatalf("got %s, expected %s to %s", delay, expected/2, expected)
			}
		}
		b.Reset()
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	b := Backoff{Initial: time.Hour, Maximum: time.Hour}
	if err := b.Wait(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected %v", err, context.Canceled)
	}
}
