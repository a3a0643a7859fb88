package audit

import (
	"context"
	"io"
	"sync"
	"time"
)

const (
	logInterval        = 100 * time.Millisecond
	maxPendingLogBytes = 1 << 20
)

// Log writes decisions to a pod's log, without arguments, claims or messages. It is not the audit trail: if
// the log's reader blocks, lines are dropped and calls continue.
type Log struct {
	mu      sync.Mutex
	pending []byte
	wake    chan struct{}
}

// NewLog returns a Log that collects lines for Run.
func NewLog() *Log { return &Log{wake: make(chan struct{}, 1)} }

// Add queues a decision record.
func (l *Log) Add(record *Record) {
	stripped := *record
	stripped.Arguments = nil
	stripped.ArgumentsDigest = ""
	stripped.Claims = nil
	stripped.HeaderClaims = nil
	stripped.Message = ""
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == 0 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	if len(l.pending) < maxPendingLogBytes {
		l.pending = append(stripped.Append(l.pending), '\n')
	}
}

// Run writes lines to out in batches until ctx ends, and then flushes the remaining lines.
func (l *Log) Run(ctx context.Context, out io.Writer) {
	var batch []byte
	for done := false; !done; {
		select {
		case <-l.wake:
			time.Sleep(logInterval)
		case <-ctx.Done():
			done = true
		}
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		l.mu.Unlock()
		_, _ = out.Write(batch)
	}
}
