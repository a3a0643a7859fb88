package enforcer

import (
	"context"
	"errors"
	"sync"

	"toolremit.dev/toolremit/internal/policy"
)

// openRequests tracks the slow upstream requests whose responses have not been closed, so that a block can cancel them.
type openRequests struct {
	mu       sync.Mutex
	requests map[*openRequest]struct{}
}

type openRequest struct {
	caller *policy.Caller
	cancel context.CancelCauseFunc
}

// blockWatcher implements httpclient.Watcher for one caller.
type blockWatcher struct {
	policies *policyStore
	caller   *policy.Caller
}

// checkBlock returns an error if the current policy, which may be newer than the call's, blocks the caller.
func (w *blockWatcher) checkBlock() error {
	return getBlockError(w.policies.current.Load().policy, w.caller)
}

func getBlockError(current *policy.Policy, caller *policy.Caller) error {
	if message := current.DescribeBlock(caller); message != "" {
		return errors.New(message)
	}
	return nil
}

func (w *blockWatcher) WatchRequest(cancel context.CancelCauseFunc) (stop func()) {
	set, request := &w.policies.requests, &openRequest{caller: w.caller, cancel: cancel}
	set.mu.Lock()
	set.requests[request] = struct{}{}
	set.mu.Unlock()
	if err := w.checkBlock(); err != nil {
		cancel(err)
	}
	return func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		delete(set.requests, request)
	}
}

// cancelBlocked cancels the requests of the callers that current blocks. current must already be stored, so that a
// request which is added later checks it.
func (s *openRequests) cancelBlocked(current *policy.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for request := range s.requests {
		if err := getBlockError(current, request.caller); err != nil {
			request.cancel(err)
		}
	}
}
