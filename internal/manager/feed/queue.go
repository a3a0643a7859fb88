package feed

import (
	"sync"

	"k8s.io/client-go/util/workqueue"
)

// agentQueue distributes agents to workers. Namespaces are served round-robin, each by one worker at a time, so a
// namespace with many or slow agents does not occupy the other workers.
type agentQueue struct {
	namespaces workqueue.TypedInterface[string]

	mu            sync.Mutex
	pendingAgents map[string][]*agentState
}

func newAgentQueue() *agentQueue {
	return &agentQueue{namespaces: workqueue.NewTyped[string](), pendingAgents: map[string][]*agentState{}}
}

func (q *agentQueue) enqueue(a *agentState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !a.isQueued {
		a.isQueued = true
		q.pendingAgents[a.Namespace] = append(q.pendingAgents[a.Namespace], a)
		q.namespaces.Add(a.Namespace)
	}
}

// runWorker calls process for each queued agent, and returns once q.namespaces is shut down.
func (q *agentQueue) runWorker(process func(*agentState)) {
	for name, done := q.namespaces.Get(); !done; name, done = q.namespaces.Get() {
		if a := q.dequeue(name); a != nil {
			process(a)
		}
		q.namespaces.Done(name)
	}
}

func (q *agentQueue) dequeue(namespace string) *agentState {
	q.mu.Lock()
	defer q.mu.Unlock()
	agents := q.pendingAgents[namespace]
	if len(agents) == 0 {
		delete(q.pendingAgents, namespace)
		return nil
	}
	q.pendingAgents[namespace] = agents[1:]
	agents[0].isQueued = false
	q.namespaces.Add(namespace)
	return agents[0]
}
