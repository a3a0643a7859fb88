package feed

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestSlowNamespaceOccupiesOnlyOneWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newAgentQueue()
		resume := make(chan struct{})
		defer q.namespaces.ShutDown()
		startedCounts := map[string]*atomic.Int32{"slow": {}, "other": {}}
		for range workerCount {
			go q.runWorker(func(a *agentState) {
				startedCounts[a.Namespace].Add(1)
				if a.Namespace == "slow" {
					<-resume
				}
			})
		}
		assertStartedCounts := func(slow, other int32) {
			t.Helper()
			synctest.Wait()
			if startedCounts["slow"].Load() != slow || startedCounts["other"].Load() != other {
				t.Errorf(
					"workers started %d and %d agents, expected %d and %d", startedCounts["slow"].Load(),
					startedCounts["other"].Load(), slow, other,
				)
			}
		}

		first := &agentState{Namespace: "slow"}
		q.enqueue(first)
		for range 99 {
			q.enqueue(&agentState{Agent: first.Agent})
		}
		q.enqueue(&agentState{Namespace: "other"})
		assertStartedCounts(1, 1)

		// Changes that arrive while an agent is being processed enqueue it exactly once more.
		q.enqueue(first)
		q.enqueue(first)
		close(resume)
		assertStartedCounts(101, 1)
	})
}
