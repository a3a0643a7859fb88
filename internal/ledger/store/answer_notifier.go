package store

import (
	"context"
	"sync"
	"time"
)

// answerPollInterval bounds how late a process detects an answer that another process stored.
const answerPollInterval = 50 * time.Millisecond

// answerNotifier signals its subscribers when a hold of their namespace is answered or withdrawn, by any process. It
// runs one small query for all subscribers, and none while it has no subscriber. It polls because SQLite has no
// notifications, and PostgreSQL's do not pass through a pooler in transaction mode.
type answerNotifier struct {
	backend backend
	// wakeup starts the next poll early.
	wakeup chan struct{}

	mu sync.Mutex
	// subscribers maps each subscriber's channel to its namespace.
	subscribers map[chan struct{}]string
	// answerCounts is the result of the last successful poll.
	answerCounts map[string]int64
	isPolling    bool
}

func newAnswerNotifier(backend backend) *answerNotifier {
	return &answerNotifier{backend: backend, wakeup: make(chan struct{}, 1), subscribers: map[chan struct{}]string{}}
}

// subscribe returns a channel that receives a value after each later answer in namespace, and sometimes spuriously.
func (n *answerNotifier) subscribe(namespace string) (answered <-chan struct{}, unsubscribe func()) {
	signal := make(chan struct{}, 1)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.subscribers[signal] = namespace
	if !n.isPolling {
		n.isPolling = true
		go n.pollWhileSubscribed()
	}
	return signal, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.subscribers, signal)
	}
}

// pollNow triggers a poll after a local transaction that may have answered a hold.
func (n *answerNotifier) pollNow() { sendSignal(n.wakeup) }

func (n *answerNotifier) pollWhileSubscribed() {
	for hasSubscribers := true; hasSubscribers; {
		select {
		case <-n.wakeup:
		case <-time.After(answerPollInterval):
		}
		hasSubscribers = n.pollAnswerCounts()
	}
}

func (n *answerNotifier) pollAnswerCounts() (hasSubscribers bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var counts map[string]int64
	err := n.backend.runStateTxn(ctx, Tenant{}, accessRead, func(state stateTxn) error {
		counts = state.listAnswerCounts()
		return nil
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	// After a failure the next poll finds the same changes. The subscribers' own queries report the error.
	if err == nil {
		for signal, namespace := range n.subscribers {
			if counts[namespace] != n.answerCounts[namespace] {
				sendSignal(signal)
			}
		}
		n.answerCounts = counts
	}
	n.isPolling = len(n.subscribers) > 0
	return n.isPolling
}

func sendSignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
